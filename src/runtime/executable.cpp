#include "runtime/executable.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "ir/symbols.hpp"
#include "runtime/stats.hpp"

namespace anygpu {
namespace {

/// Not where a framework's own formula takes a few numbers through float64.
bool leans_on_float64(const Graph& graph) {
  constexpr int64_t few = 1024;
  return std::ranges::any_of(sequence(graph.value_count()), [&](int64_t number) {
    const auto value = static_cast<Value>(number);
    const int64_t elements = graph.elements(value).hint();
    return graph.dtype(value) == DType::F64 &&
           (elements > few || contains(graph.results, value) ||
            (elements > 1 && graph.producer(value).is<Parameter>()));
  });
}

void tell_of_emulation(const Graph& graph, const DeviceProfile& device) {
  static std::atomic<bool> is_told = false;
  if (!is_told && leans_on_float64(graph) && !is_told.exchange(true))
    say(text("{} has no float64, so it is computed in software, which is slow", device.name));
}

void show_if_asked(const std::string& name, Plan plan, const backend::Backend& backend) {
  const auto sources =
      mapped(plan.kernels, [&](const auto& kernel) { return backend.print(kernel); });
  for (size_t i = 0; i < sources.size(); ++i) plan.kernels[i].name = sources[i].name;
  if (debugging("kernels")) say(text("kernels of {}:\n{}", name, backend.program_text(sources)));
  if (debugging("plan")) say(text("plan of {}:\n{}", name, show(plan)));
}

/// A driver may allow one kernel smaller groups than it allows in general, and says so only once
/// that is built.
int64_t allowed_group_size(const LoadedPlan& loaded, int64_t assumed) {
  for (const BuiltKernelPtr& kernel : loaded.kernels) {
    const int64_t allowed = std::max<int64_t>(kernel->function->max_items(), 1);
    if (allowed < kernel->items) assumed = std::min(assumed, allowed);
  }
  return assumed;
}

}  // namespace

Executable::Executable(Device& device, const Program& program, Strategy strategy, Purpose purpose,
                       std::optional<DeviceProfile> profile, std::optional<Plan> planned)
    : device_(device) {
  backend::refuse_forked_child();
  if (!profile) profile = device.trusted_profile();
  const bool is_work = purpose == Purpose::Work;
  std::atomic<int64_t>& built = is_work ? stats().kernels_built : stats().tuning_kernels_built;
  // The profile loses something each time round, so a tile that was asked for may no longer do.
  for (;; strategy.choose_tile = nullptr) {
    if (!planned) {
      planned = is_work || purpose == Purpose::Tuned
                    ? device.plans().plan_for(program, *profile, strategy)
                    : compile(program, *profile, strategy);
    }
    Plan plan = std::move(*planned);
    planned.reset();
    if (!program.is_quiet && (debugging("kernels") || debugging("plan")))
      show_if_asked(program.name, plan, *device.info().backend);
    const auto build_meanwhile = [&] { device.library().get(plan.kernels, built); };
    if (purpose != Purpose::SelfTest &&
        !device.approves(plan.variants, *profile, build_meanwhile)) {
      profile = device.trusted_profile();
      continue;
    }
    loaded_ = load_plan(device, program.name, program.graph.types(program.graph.results),
                        std::move(plan), built);
    const int64_t allowed = allowed_group_size(loaded_, profile->max_group_size);
    if (std::exchange(profile->max_group_size, allowed) == allowed) break;
  }
  if (purpose != Purpose::SelfTest && !profile->has_float64)
    tell_of_emulation(program.graph, *profile);
}

Executable::Executable(const Executable& symbolic, const Binding& binding)
    : device_(symbolic.device_), loaded_(symbolic.loaded_) {
  for (Type& type : loaded_.result_types) type.shape = binding(std::move(type.shape));
  loaded_.plan = bound(std::move(loaded_.plan), binding, device_.profile());
}

}  // namespace anygpu

#include "runtime/executable.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "runtime/stats.hpp"

namespace anygpu {
namespace {

/// Not where a framework's own formula takes a few numbers through float64.
bool leans_on_float64(const Graph& graph) {
  constexpr int64_t few = 1024;
  return std::ranges::any_of(sequence(graph.value_count()), [&](int64_t number) {
    const auto value = static_cast<Value>(number);
    return graph.dtype(value) == DType::F64 &&
           (graph.elements(value) > few || contains(graph.results, value) ||
            (graph.elements(value) > 1 && graph.producer(value).is<Parameter>()));
  });
}

void tell_of_emulation(const Graph& graph, const DeviceProfile& device) {
  static std::atomic<bool> is_told = false;
  if (!is_told && leans_on_float64(graph) && !is_told.exchange(true))
    say(text("{} has no float64, so it is computed in software, which is slow", device.name));
}

}  // namespace

std::optional<LoadedPlan> load_plan(Device& device, const Program& program, DeviceProfile profile,
                                    CompileOptions options, std::atomic<int64_t>& built,
                                    const std::function<bool(const Plan&)>& approves) {
  LoadedPlan loaded{program.name, program.graph.types(program.graph.results)};
  Plan& plan = loaded.plan;
  // A driver may allow one kernel smaller groups than it allows in general, and says so only now.
  for (;; options.choose_tile = nullptr) {
    plan = compile(program, profile, options);
    if (!approves(plan)) return std::nullopt;
    loaded.functions = device.library().get(plan.kernels, built);
    const int64_t assumed = profile.max_group_size;
    for (size_t i = 0; i < plan.kernels.size(); ++i) {
      const int64_t allowed = std::max<int64_t>(loaded.functions[i]->max_items(), 1);
      if (allowed < plan.kernels[i].items)
        profile.max_group_size = std::min(profile.max_group_size, allowed);
    }
    if (profile.max_group_size == assumed) break;
  }
  loaded.stopping = plan_stopping(plan);
  loaded.constants = each(plan.constants, [&](const auto& tensor) {
    return device.upload(tensor->type, tensor->bytes);
  });
  return loaded;
}

CompileOptions requested_options() {
  const auto is_on = [](const char* variable) {
    const std::string word = lower_case(trim(environment(variable).value_or("on")));
    require(word == "on" || word == "off", "{} is on or off, not '{}'", variable, word);
    return word == "on";
  };
  CompileOptions options{is_on("ANYGPU_DEV_FOLD"), is_on("ANYGPU_WINOGRAD")};
  if (environment("ANYGPU_DEV_ATTENTION"))
    options.attention =
        is_on("ANYGPU_DEV_ATTENTION") ? std::optional(Fusing::Always) : std::nullopt;
  return options;
}

Executable::Executable(Device& device, Program program, CompileOptions options, Purpose purpose,
                       Preparer prepare)
    : device_(device),
      program_(std::move(program)),
      prepare_(std::move(prepare)),
      result_types_(program_.graph.types(program_.graph.results)),
      options_(std::move(options)) {
  opencl::refuse_forked_child();
  if (purpose == Purpose::Work) ++stats().programs_compiled;
  Tuner& tuner = device.tuner();
  const bool is_tunable = purpose == Purpose::Work && !options_.choose_tile;
  if (is_tunable)
    options_.choose_tile = [&tuner](const ProductSize& size, Splitting how) {
      return tuner.choose(size, how);
    };
  start(purpose, is_tunable);
  is_donated_ = loaded_->plan.is_donated;
}

void Executable::start(Purpose purpose, bool is_tunable) const {
  Tuner& tuner = device_.tuner();
  {
    const SlowNotice notice(
        text("compiling {} for {}; later runs use the cache", name(), device_.profile().name));
    Tuner::Products products;
    loaded_ = load(purpose, is_tunable ? &products : nullptr);
    seconds_per_run_ = tuner.estimate(products);
    untuned_ = tuner.worth_tuning(std::move(products));
  }
  if (tuner.mode() == Tuning::Now && !untuned_.empty()) {
    say(text("tuning {} products of {}", untuned_.size(), name()));
    while (!untuned_.empty()) tune_one();
  }
}

std::shared_ptr<const LoadedPlan> Executable::load(Purpose purpose,
                                                   Tuner::Products* products) const {
  CompileOptions options = options_;
  options.products = products;
  auto& built = purpose == Purpose::Work ? stats().kernels_built : stats().tuning_kernels_built;
  std::optional<LoadedPlan> approved;
  for (; !approved; options.choose_tile = nullptr) {
    const DeviceProfile profile = device_.trusted_profile();
    approved = load_plan(device_, program_, profile, options, built, [&](const Plan& plan) {
      return device_.approves(plan.variants, profile);
    });
    if (approved && !profile.has_float64) tell_of_emulation(program_.graph, profile);
  }
  LoadedPlan& loaded = *approved;
  if (!loaded.plan.preparation.results.empty()) loaded.prepared = prepare_(loaded.plan.preparation);
  return std::make_shared<LoadedPlan>(std::move(loaded));
}

void Executable::tune_one() const {
  Tuner& tuner = device_.tuner();
  const auto hottest = std::ranges::max_element(
      untuned_, {}, [&](const auto& entry) { return tuner.estimate({entry}); });
  tuner.tune(hottest->first, hottest->second.graph);
  untuned_.erase(hottest);
  if (!untuned_.empty() && !tuner.is_spent()) return;
  untuned_.clear();
  try {
    loaded_ = load(Purpose::Measuring, nullptr);
  } catch (const Error& error) {
    if (debugging("tuning")) say(text("{} keeps its plan: {}", name(), error.what()));
  }
}

bool Executable::become_leaner(const Plan& tried) const {
  const std::scoped_lock lock(mutex_);
  if (!options_.is_lean && may_become_leaner_) {
    CompileOptions lean = options_;
    lean.is_lean = true;
    may_become_leaner_ = compile(program_, device_.trusted_profile(), lean).temporary_bytes() <
                         tried.temporary_bytes();
    if (!may_become_leaner_) return false;
    say(text("{} is short of memory, and changes to slower algorithms that need less", name()));
    options_ = lean;
    loaded_ = load(Purpose::Work, nullptr);
  }
  return loaded_->plan.temporary_bytes() < tried.temporary_bytes();
}

std::shared_ptr<const Plan> Executable::plan() const {
  const std::scoped_lock lock(mutex_);
  return {loaded_, &loaded_->plan};
}

Outcome Executable::run(const std::vector<Argument>& arguments) const {
  opencl::refuse_forked_child();
  std::unique_lock lock(mutex_);
  ++stats().programs_run;
  constexpr int64_t hot = 16;
  if (++runs_ > hot && std::exchange(options_.is_one_of_many, false)) start(Purpose::Work, true);
  if (!untuned_.empty() && device_.tuner().earn(seconds_per_run_)) tune_one();
  const std::shared_ptr<const LoadedPlan> loaded = loaded_;
  lock.unlock();
  try {
    if (!loaded->prepared) return run_plan(device_, *loaded, arguments);
    const auto more =
        each(*loaded->prepared, [](const Buffer& buffer) { return Argument{&buffer}; });
    return run_plan(device_, *loaded, concat(arguments, more));
  } catch (const BrokenRun&) {
    throw;
  } catch (const Error& error) {
    if (error.fault() != Fault::OutOfMemory || !become_leaner(loaded->plan)) throw;
  }
  return run(arguments);
}

}  // namespace anygpu

#include "runtime/executable.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "runtime/stats.hpp"

namespace anygpu {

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
  LoadedPlan loaded{name(), result_types_};
  Plan& plan = loaded.plan;
  // A driver may allow one kernel smaller groups than it allows in general, and says so only now.
  CompileOptions options = options_;
  options.products = products;
  for (DeviceProfile profile = device_.profile();; options.choose_tile = nullptr) {
    plan = compile(program_, profile, options);
    loaded.functions = device_.library().get(plan.kernels, purpose == Purpose::Work
                                                               ? stats().kernels_built
                                                               : stats().tuning_kernels_built);
    const int64_t assumed = profile.max_group_size;
    for (size_t i = 0; i < plan.kernels.size(); ++i) {
      const int64_t allowed = std::max<int64_t>(loaded.functions[i]->max_items(), 1);
      if (allowed < plan.kernels[i].items)
        profile.max_group_size = std::min(profile.max_group_size, allowed);
    }
    if (profile.max_group_size == assumed) break;
  }
  loaded.constants = each(plan.constants, [&](const auto& tensor) {
    return device_.upload(tensor->type, tensor->bytes);
  });
  if (!plan.preparation.results.empty()) loaded.prepared = prepare_(plan.preparation);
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
  if (!options_.is_lean) {
    CompileOptions lean = options_;
    lean.is_lean = true;
    if (compile(program_, device_.profile(), lean).temporary_bytes() >= tried.temporary_bytes())
      return false;
    say(text("{} is short of memory, and changes to slower algorithms that need less", name()));
    options_ = lean;
    loaded_ = load(Purpose::Work, nullptr);
  }
  return loaded_->plan.temporary_bytes() < tried.temporary_bytes();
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

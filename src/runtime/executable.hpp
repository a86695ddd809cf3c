#pragma once

#include "compiler/compile.hpp"
#include "runtime/run.hpp"

namespace anygpu {

/// What is built for measuring is counted apart, and is not tuned itself.
enum class Purpose : uint8_t { Work, Measuring };

/// The defaults, but for what ANYGPU_WINOGRAD, ANYGPU_DEV_FOLD and ANYGPU_DEV_ATTENTION change.
CompileOptions requested_options();

/// Of programs that differ in shape alone, a front end has so many specialised at once.
constexpr int64_t kShapesToSpecialize = 2;

/// Compiles the program, builds its kernels, counting them in `built`, and uploads its constants.
/// Nothing is built of a plan that is not approved.
std::optional<LoadedPlan> load_plan(Device& device, const Program& program, DeviceProfile profile,
                                    CompileOptions options, std::atomic<int64_t>& built,
                                    const std::function<bool(const Plan&)>& approves);

/// Gives the results of a plan's preparation.
using Preparer = std::function<std::shared_ptr<const std::vector<Buffer>>(const Graph&)>;

/// A program, compiled and built for a device. It runs on the cost model's tiles at once, and
/// changes to a new plan when the tuner is through with its products, when memory is short, or when
/// it is one of many and has turned out hot.
class Executable {
 public:
  Executable(Device& device, Program program, CompileOptions options = {},
             Purpose purpose = Purpose::Work, Preparer prepare = nullptr);

  const std::string& name() const { return program_.name; }
  const std::vector<Type>& result_types() const { return result_types_; }
  /// For each argument, whether a run may take its buffer.
  const std::vector<bool>& is_donated() const { return is_donated_; }
  /// The one that the next run takes.
  std::shared_ptr<const Plan> plan() const;

  /// See run_plan(). Any thread may call it.
  Outcome run(const std::vector<Argument>& arguments) const;

 private:
  std::shared_ptr<const LoadedPlan> load(Purpose purpose, Tuner::Products* products) const;
  void start(Purpose purpose, bool is_tunable) const;
  void tune_one() const;
  /// Changes to a plan with fewer temporaries than `tried`, if there is one.
  bool become_leaner(const Plan& tried) const;

  Device& device_;
  Program program_;
  Preparer prepare_;
  std::vector<Type> result_types_;
  std::vector<bool> is_donated_;

  mutable std::mutex mutex_;  ///< Guards all below.
  mutable int64_t runs_ = 0;
  mutable CompileOptions options_;
  mutable std::shared_ptr<const LoadedPlan> loaded_;
  mutable Tuner::Products untuned_;
  mutable double seconds_per_run_ = 0;
  mutable bool may_become_leaner_ = true;
};

}  // namespace anygpu

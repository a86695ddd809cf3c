#pragma once

#include "compiler/compile.hpp"
#include "runtime/run.hpp"

namespace anygpu {

enum class Purpose : uint8_t {
  Work,
  Tuned,      ///< It replaces one that works. Its kernels are counted as the tuner's.
  Measuring,  ///< Likewise, and its plan is not stored.
  SelfTest,   ///< Likewise, and its kernels are not tested first.
};

/// A program, compiled by one strategy and built for a device. It never changes.
class Executable {
 public:
  /// For the device's trusted profile, unless another is given. `planned` is what they compile to,
  /// if the caller has that already.
  Executable(Device& device, const Program& program, Strategy strategy = {},
             Purpose purpose = Purpose::Work, std::optional<DeviceProfile> profile = std::nullopt,
             std::optional<Plan> planned = std::nullopt);

  /// That of a symbolic program, at those sizes. It shares the kernels and the constants.
  Executable(const Executable& symbolic, const Binding& binding);

  const LoadedPlan& loaded() const { return loaded_; }
  const Plan& plan() const { return loaded_.plan; }

  /// See run_plan(). Any thread may call it.
  Outcome run(const std::vector<Argument>& arguments, RunOptions options = {}) const {
    return run_plan(device_, loaded_, arguments, options);
  }

 private:
  Device& device_;
  LoadedPlan loaded_;
};

}  // namespace anygpu

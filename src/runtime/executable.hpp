#pragma once

#include "compiler/compile.hpp"
#include "runtime/device.hpp"

namespace anygpu {

struct Argument {
  const Buffer* buffer = nullptr;
  /// The caller gives the buffer up, if the program asks for it.
  bool may_donate = false;
};

struct Outcome {
  std::vector<Buffer> results;
  EventPtr done;
};

/// A program, compiled and built for a device.
class Executable {
 public:
  Executable(Device& device, const Program& program, const CompileOptions& options = {});

  const std::string& name() const { return name_; }
  const Plan& plan() const { return plan_; }
  const std::vector<Type>& result_types() const { return result_types_; }

  /// Queues the work and returns. It waits only to read the condition of a loop or a branch. All
  /// memory is taken before anything is overwritten, so if that fails the arguments are intact.
  Outcome run(const std::vector<Argument>& arguments) const;

 private:
  friend class Run;

  Device& device_;
  std::string name_;
  std::vector<Type> result_types_;
  Plan plan_;
  std::vector<const opencl::Function*> functions_;
  std::vector<Buffer> constants_;
};

}  // namespace anygpu

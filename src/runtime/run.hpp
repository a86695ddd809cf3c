#pragma once

#include "compiler/plan.hpp"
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

/// A plan with its kernels built and its constants on the device.
struct LoadedPlan {
  std::string name;
  std::vector<Type> result_types;
  Plan plan;
  std::vector<const opencl::Function*> functions;
  std::vector<Buffer> constants;
};

/// Queues the work and returns. It waits only to read the condition of a loop or a branch. All
/// memory is taken before anything is overwritten, so if that fails the arguments are intact.
Outcome run_plan(Device& device, const LoadedPlan& loaded, const std::vector<Argument>& arguments);

}  // namespace anygpu

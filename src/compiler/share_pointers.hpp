#pragma once

#include <map>

#include "compiler/plan.hpp"

namespace anygpu {

struct Unprinted {
  std::string name;
  KernelCode code;
};

/// Prints the kernels, given by their numbers in the plan, again for each launch in a loop, with
/// one pointer for all that it reads in an arena and one for all that it writes there. A loop of
/// brief kernels waits for the host, and each pointer adds 7% to what a launch costs NVIDIA's
/// driver.
void share_pointers(Plan& plan, const std::map<int, Unprinted>& unprinted);

}  // namespace anygpu

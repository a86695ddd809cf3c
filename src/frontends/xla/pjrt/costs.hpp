#pragma once

// The figures behind JAX's cost_analysis() and memory_analysis(). As in XLA, the body of a loop
// counts once, and a branch counts as its dearest side.

#include "frontends/xla/pjrt/abi.hpp"
#include "runtime/run.hpp"

namespace anygpu::pjrt {

/// The arithmetic that the program asks for, whichever algorithms carry it out.
double count_flops(const Graph& graph);

/// What the plan's kernels and copies read and write.
double bytes_accessed(const Plan& plan);

abi::Footprint footprint(const LoadedPlan& loaded);

}  // namespace anygpu::pjrt

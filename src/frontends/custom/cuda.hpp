#pragma once

#include "ir/graph.hpp"

namespace anygpu::cuda {

/// One launch of a thread's code, which python/anygpu/_cuda has read from the user's source. The
/// parameters are the name, the grid, the block, the bytes of shared memory, how many of the first
/// inputs are written, and then an input and an offset for each of the kernel's parameters.
Values write(Graph& graph, std::string_view code, std::string_view parameters);

}  // namespace anygpu::cuda

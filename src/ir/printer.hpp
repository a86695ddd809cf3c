#pragma once

#include "ir/graph.hpp"

namespace anygpu {

/// One line a node, as in `%3 = add(%1, %2) : f32[8]`. Splats are shown where they are used.
std::string show(const Graph& graph);

}  // namespace anygpu

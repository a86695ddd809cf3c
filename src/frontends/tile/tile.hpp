#pragma once

#include "ir/graph.hpp"

namespace anygpu::tile {

/// Writes a Tile function of the graph's parameters, and returns its results. `parameters` has a
/// word for each input: "_" takes the next parameter, "i3" is an integer, and "f" comes before a
/// double's bits. Each further word, such as "d101", gives instead the gradients of those of the
/// parameters so far that have a 1, and takes one more for each result that is a float.
/// With just "?", the source is only parsed.
Values write(Graph& graph, std::string_view source, std::string_view parameters);

}  // namespace anygpu::tile

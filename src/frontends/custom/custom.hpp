// Users' own ops. To a framework, such an op is one text: its kind on the first line, its
// parameters on the second, and then its source.
#pragma once

#include "ir/graph.hpp"

namespace anygpu::custom {

/// The op's graph for inputs of these types. Any thread may call it, and the latest are kept.
std::shared_ptr<const Graph> graph_of(std::string_view op, const std::vector<Type>& inputs);

/// Appends that graph, and returns its results.
Values expand(Graph& graph, std::string_view op, const Values& inputs);

}  // namespace anygpu::custom

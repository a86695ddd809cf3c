#pragma once

#include "ir/graph.hpp"

namespace anygpu {

/// The graph's meaning, computed plainly and slowly on the host. It is the tests' oracle and folds
/// small constants; it never runs a user's program.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& arguments);

std::vector<Tensor> interpret_node(const Op& op, const std::vector<Tensor>& operands,
                                   const std::vector<Type>& results,
                                   const std::vector<Graph>& regions);

}  // namespace anygpu

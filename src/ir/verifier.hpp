#pragma once

#include "ir/graph.hpp"

namespace anygpu {

/// Checks a node's operands, attributes and regions against its result types. Graph::add calls it,
/// so no ill-typed graph can be built, by a front end or by a pass.
void verify_node(const Graph& graph, const Node& node, const std::vector<Type>& results);

/// Refuses dimension numbers that repeat or lie outside the rank.
void check_dims(const Ints& dims, int64_t rank);
void check_window(const Window& window);

Shape result_shape(const Convolution& convolution, const Shape& input, const Shape& filter);
Shape result_shape(const Contraction& contraction, const Shape& lhs, const Shape& rhs);

}  // namespace anygpu

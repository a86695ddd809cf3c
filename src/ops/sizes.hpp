#pragma once

// Small tensors of whole numbers that hold sizes, as an exported model computes its shapes in.

#include "ops/expression.hpp"

namespace anygpu {

/// A tensor of those elements. It is a constant if all are plain.
Expr tensor_of(Graph& graph, const Shape& elements, const Type& type);

/// The elements, if they follow from constants and symbolic sizes by simple arithmetic.
std::optional<Shape> elements_of(const Expr& tensor);

}  // namespace anygpu

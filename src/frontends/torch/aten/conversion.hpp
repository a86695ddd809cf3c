#pragma once

#include "ops/expression.hpp"

namespace anygpu::aten {

/// What becomes of numbers beyond the range of float8_e4m3fn. It depends on PyTorch's version.
enum class Float8Overflow : uint8_t { Nan, Largest };

/// A conversion as PyTorch's CPU makes it. Expr::to() is XLA's, which differs at the types' edges.
Expr converted(const Expr& x, DType dtype, Float8Overflow overflow);

}  // namespace anygpu::aten

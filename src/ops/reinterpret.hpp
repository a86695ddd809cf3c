#pragma once

#include "ops/expression.hpp"

namespace anygpu {

/// The same bytes as a tensor of another type, little-endian. The sizes in bytes must agree.
Expr reinterpret(const Expr& tensor, const Type& type);

}  // namespace anygpu

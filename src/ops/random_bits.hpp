#pragma once

#include "ops/expression.hpp"

// Appends the counter-based generators of Salmon and others (2011), with the bits laid out as XLA
// has them. The state is u64: a key, and a counter. Each gives the next state and the bits.
namespace anygpu {

Exprs threefry_bits(const Expr& state, const Type& type);
Exprs philox_bits(const Expr& state, const Type& type);

/// Two u32 for each element of the shape, from a key and the first of their counters (u64 scalars).
Exprs threefry_words(const Expr& key, const Expr& first, const Shape& shape);

/// From such words: in [0, 1), with as many bits as the type holds. 16-bit floats come as float32.
Expr unit_interval(const Exprs& words, DType dtype);
Expr standard_normal(const Exprs& words, DType dtype);

}  // namespace anygpu

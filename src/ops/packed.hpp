#pragma once

#include "ops/expression.hpp"

// Weights of a few bits each. These formulas are pointwise, so a product computes them as it loads.
namespace anygpu {

enum class BitOrder : uint8_t { LowFirst, HighFirst };

/// The codes of so many bits in each unsigned word, as u32. They lengthen the last dimension.
Expr unpacked_codes(const Expr& words, int64_t bits, BitOrder order = BitOrder::LowFirst);

/// The same codes, low first, as float32 and less a small whole number. It has their shape, or is
/// the same for all.
Expr unpacked_minus(const Expr& words, int64_t bits, const Operand& zero);

/// Each element `block` times in a row along the dimension, up to that size.
Expr for_each_in_block(const Expr& given, int64_t dim, int64_t block, Size size);

/// x[rows, k] by the transpose of float32 weights[n, k], as float32. With several rows the weights
/// are rounded to the type of `x`, so that matrix units can take them.
Expr times_unpacked(const Expr& x, const Expr& weights);

}  // namespace anygpu

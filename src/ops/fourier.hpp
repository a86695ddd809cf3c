#pragma once

#include "ops/expression.hpp"

// Appends discrete Fourier transforms of the last dimensions, of any length, in n log n steps.
namespace anygpu {

Expr fourier(const Expr& x, int64_t dims);
/// Divides by the number of points.
Expr inverse_fourier(const Expr& x, int64_t dims);

/// Of the last dimension, only the frequencies up to half its length are kept.
Expr real_fourier(const Expr& x, int64_t dims);
/// `length` is that of the result's last dimension.
Expr inverse_real_fourier(const Expr& x, int64_t dims, int64_t length);

}  // namespace anygpu

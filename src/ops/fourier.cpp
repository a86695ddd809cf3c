#include "ops/fourier.hpp"

#include <bit>
#include <cmath>
#include <numbers>

#include "base/error.hpp"
#include "ops/complex.hpp"

namespace anygpu {
namespace {

/// A factor of the length is transformed by a matrix product.
constexpr int64_t kUsualFactor = 32;
constexpr int64_t kLargestFactor = 127;
constexpr int64_t kLongest = int64_t{1} << 28;

/// A matrix of powers of the root of unity exp(sign 2 pi i / order).
Expr powers(Graph& graph, const Shape& shape, int64_t order, int sign,
            const std::function<int64_t(int64_t row, int64_t column)>& exponent) {
  Tensor table = Tensor::zeros({DType::C64, shape});
  for (int64_t i = 0; i < product(shape); ++i) {
    const int64_t power = exponent(i / shape[1], i % shape[1]) % order;
    const double angle =
        2 * std::numbers::pi * sign * static_cast<double>(power) / static_cast<double>(order);
    const auto bits = [&](double part) {
      return Scalar::of(DType::F32, 4 * power % order == 0 ? std::round(part) : part).bits;
    };
    table.set(i, {DType::C64, bits(std::cos(angle)) | bits(std::sin(angle)) << 32U});
  }
  return {graph, constant(graph, std::move(table))};
}

/// 1 if all prime factors are large.
int64_t first_factor(int64_t length) {
  for (int64_t factor = kUsualFactor; factor > 1; --factor) {
    if (length % factor == 0) return factor;
  }
  for (int64_t factor = kUsualFactor + 1; factor <= kLargestFactor; ++factor) {
    if (length % factor == 0) return factor;
  }
  return 1;
}

Expr transform_rows(const Expr& x, int sign);

/// Bluestein's way: a convolution with a chirp, by transforms of a power of two.
Expr by_convolution(const Expr& x, int sign) {
  const int64_t length = x.size(1);
  const int64_t size = power_above(2 * length - 1);
  const Expr chirp =
      powers(x.graph(), {1, length}, 2 * length, sign, [](int64_t, int64_t i) { return i * i; });
  const Expr wrapped = joined(
      {chirp.padded(1, 0, size - 2 * length + 1), chirp.sliced(1, 1, length).reversed({1})}, 1);
  const Expr spectrum = transform_rows((chirp * x).padded(1, 0, size - length), -1) *
                        transform_rows(conjugate(wrapped), -1);
  return transform_rows(spectrum, 1).sliced(1, 0, length) * chirp / static_cast<double>(size);
}

Expr transform_rows(const Expr& x, int sign) {
  const int64_t rows = x.size(0);
  const int64_t length = x.size(1);
  if (length == 1) return x.to(DType::C64);
  const int64_t factor = first_factor(length);
  if (factor == 1) return by_convolution(x, sign);

  Graph& graph = x.graph();
  const int64_t rest = length / factor;
  const Expr matrix = powers(graph, {factor, factor}, factor, sign, std::multiplies<>());
  const Expr columns = x.with(contract(graph, x.reshaped({rows, factor, rest}).value(),
                                       matrix.value(), {{0, 1, 2}, {1, 3}, {0, 3, 2}}, DType::C64));
  if (rest == 1) return columns.reshaped(x.shape());
  const Expr twiddles = powers(graph, {factor, rest}, length, sign, std::multiplies<>());
  const Expr turned = columns * twiddles.reshaped({1, factor, rest});
  return transform_rows(turned.reshaped({rows * factor, rest}), sign)
      .reshaped({rows, factor, rest})
      .transposed({0, 2, 1})
      .reshaped(x.shape());
}

/// Along the dimensions from `first` to `limit`, which count from the end.
Expr transform(Expr x, int64_t first, int64_t limit, int sign) {
  const int64_t rank = std::ssize(x.shape());
  require(first <= limit && -first <= rank, "there are not so many dimensions to transform");
  if (x.dtype() == DType::F64) fail(Fault::Unsupported, "complex128 is not supported: use float32");
  for (int64_t dim = rank + first; dim < rank + limit && product(x.shape()) > 0; ++dim) {
    const int64_t length = x.size(dim);
    if (length > kLongest) fail(Fault::Unsupported, "a transform may have 2^28 points at most");
    Ints swap = sequence(rank);
    std::swap(swap[dim], swap.back());
    const Expr moved = x.transposed(swap);
    x = transform_rows(moved.reshaped({product(x.shape()) / length, length}), sign)
            .reshaped(moved.shape())
            .transposed(swap);
    if (sign > 0) x = x / static_cast<double>(length);
  }
  return x;
}

}  // namespace

Expr fourier(const Expr& x, int64_t dims) { return transform(x, -dims, 0, -1).to(DType::C64); }

Expr inverse_fourier(const Expr& x, int64_t dims) {
  return transform(x, -dims, 0, 1).to(DType::C64);
}

Expr real_fourier(const Expr& x, int64_t dims) {
  const Expr whole = fourier(x, 1);
  const int64_t last = std::ssize(x.shape()) - 1;
  const int64_t kept = std::min(x.size(last), x.size(last) / 2 + 1);
  return transform(whole.sliced(last, 0, kept), -dims, -1, -1);
}

Expr inverse_real_fourier(const Expr& x, int64_t dims, int64_t length) {
  const Expr given = transform(x, -dims, -1, 1);
  const int64_t last = std::ssize(x.shape()) - 1;
  if (length == 0) return real_part(given).sliced(last, 0, 0);
  // Of the terms that are their own mirror images, the imaginary parts are not read.
  const Expr twice = given.positions(last) * 2;
  const Expr is_own_mirror = equal(twice, 0) | equal(twice, static_cast<double>(length));
  const Expr half = where(is_own_mirror, real_part(given).to(DType::C64), given);
  const Expr mirror = conjugate(half.sliced(last, 1, length - x.size(last) + 1).reversed({last}));
  return real_part(inverse_fourier(joined({half, mirror}, last), 1));
}

}  // namespace anygpu

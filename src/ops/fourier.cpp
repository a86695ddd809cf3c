#include "ops/fourier.hpp"

#include <cmath>
#include <numbers>
#include <numeric>

#include "base/error.hpp"
#include "ops/complex.hpp"

namespace anygpu {
namespace {

/// A line of this length fits twice into the local memory of any card.
constexpr int64_t kLongestInLoop = 1600;
/// A prime above the radices, and up to this, is transformed by a matrix product.
constexpr int64_t kLargestPrime = 127;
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

/// Their product divides the length, and is at most kLongestInLoop.
Ints radices_of(int64_t length) {
  Ints found;
  int64_t covered = 1;
  for (const int64_t radix : {4, 2, 3, 5, 7}) {
    for (; length / covered % radix == 0 && covered * radix <= kLongestInLoop; covered *= radix)
      found.push_back(radix);
  }
  return found;
}

/// Stockham's algorithm, as a loop that can be one kernel. In each trip a result is a polynomial in
/// one twiddle factor, whose coefficients are as many of the last results as the radix says.
Expr by_stages(const Expr& x, const Ints& radices, int sign) {
  const int64_t length = x.size(1);
  const int64_t trips = std::ssize(radices);
  Ints spans{1};
  std::vector<double> firsts;
  std::vector<double> strides;
  for (const int64_t radix : radices) {
    const int64_t span = spans.back();
    spans.push_back(span * radix);
    const int64_t stride = length / radix;
    strides.push_back(static_cast<double>(stride));
    for (int64_t i = 0; i < length; ++i) {
      const int64_t first = i / spans.back() * span + i % span;
      firsts.push_back(static_cast<double>(first));
    }
  }
  const Expr twiddles =
      powers(x.graph(), {trips, length}, length, sign,
             [&](int64_t trip, int64_t i) { return i * (length / spans[trip + 1]); });
  const auto table = [&](const std::vector<double>& numbers) {
    const Type type{DType::S32, {trips, std::ssize(numbers) / trips}};
    return x.with(constant(x.graph(), Tensor::from(type, numbers)));
  };
  const auto stage = [&](const Expr& trip, const Exprs& state) {
    const auto coefficient = [&](int64_t power) {
      const Expr at =
          state[2].taken(0, trip) + state[3].taken(0, trip) * static_cast<double>(power);
      const Expr found = state[0].taken(1, at);
      return power < std::ranges::min(radices) ? found
                                               : where(at < static_cast<double>(length), found, 0);
    };
    int64_t power = std::ranges::max(radices) - 1;
    Expr sum = coefficient(power);
    while (power > 0) sum = sum * state[1].taken(0, trip) + coefficient(--power);
    return Exprs{sum};
  };
  return repeat(trips, {x.to(DType::C64), twiddles, table(firsts), table(strides)}, stage)[0];
}

Expr by_product(const Expr& x, int sign) {
  const int64_t length = x.size(1);
  const Expr matrix = powers(x.graph(), {length, length}, length, sign, std::multiplies<>());
  return x.with(
      contract(x.graph(), x.value(), matrix.value(), {{0, 1}, {1, 2}, {0, 2}}, DType::C64));
}

/// The part of the length that is transformed at once, or all of it if its prime factors are large.
int64_t first_factor(int64_t length) {
  const Ints radices = radices_of(length);
  if (!radices.empty())
    return std::reduce(radices.begin(), radices.end(), int64_t{1}, std::multiplies<>());
  for (int64_t factor = 2; factor <= kLargestPrime; ++factor) {
    if (length % factor == 0) return factor;
  }
  return length;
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
  const Size rows = x.size(0);
  const int64_t length = x.size(1);
  if (length == 1) return x.to(DType::C64);
  const int64_t factor = first_factor(length);
  if (factor == length) {
    if (const Ints radices = radices_of(length); !radices.empty())
      return by_stages(x, radices, sign);
    return length <= kLargestPrime ? by_product(x, sign) : by_convolution(x, sign);
  }

  // A row is a matrix. Its columns are transformed, and then its rows.
  const auto transposed = [&](const Expr& lines, int64_t height) {
    const int64_t width = length / height;
    return lines.reshaped({rows, height, width})
        .transposed({0, 2, 1})
        .reshaped({rows * width, height});
  };
  const int64_t rest = length / factor;
  const Expr twiddles = powers(x.graph(), {rest, factor}, length, sign, std::multiplies<>());
  const Expr turned = transform_rows(transposed(x, factor), sign).reshaped(x.shape()) *
                      twiddles.reshaped({1, length});
  return transposed(transform_rows(transposed(turned, rest), sign), factor).reshaped(x.shape());
}

/// Along the dimensions from `first` to `limit`, which count from the end.
Expr transform(Expr x, int64_t first, int64_t limit, int sign) {
  const int64_t rank = std::ssize(x.shape());
  require(first <= limit && -first <= rank, "there are not so many dimensions to transform");
  if (x.dtype() == DType::F64) fail(Fault::Unsupported, "complex128 is not supported: use float32");
  for (int64_t dim = rank + first; dim < rank + limit && x.elements() > 0; ++dim) {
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

/// Drops the imaginary parts of the frequencies that are their own mirror images.
Expr real_at_the_ends(const Expr& spectrum, int64_t length) {
  const Expr twice = spectrum.positions(spectrum.rank() - 1) * 2;
  const Expr is_own_mirror = equal(twice, 0) | equal(twice, static_cast<double>(length));
  return where(is_own_mirror, real_part(spectrum).to(DType::C64), spectrum);
}

/// For real rows of an even length: a transform of half that, of which the odd elements are the
/// imaginary parts.
Expr half_spectrum(const Expr& x) {
  const int64_t half = x.size(1) / 2;
  const auto part = [&](int64_t which) {
    return x.reshaped({x.size(0), half, 2}).sliced(2, which, which + 1).reshaped({x.size(0), half});
  };
  const Expr both = transform(complex_of(part(0), part(1)), -1, 0, -1);
  const Expr turn =
      powers(x.graph(), {1, half + 1}, 2 * half, -1, [](int64_t, int64_t i) { return i; });
  const auto points = static_cast<double>(half);
  const Expr own = both.taken(1, turn.positions(1) % points) * 0.5;
  const Expr mirror = conjugate(both.taken(1, (points - turn.positions(1)) % points)) * 0.5;
  const Expr odd = (own - mirror) * turn;
  const Expr even = own + mirror;
  return complex_of(real_part(even) + imag_part(odd), imag_part(even) - real_part(odd));
}

}  // namespace

Expr fourier(const Expr& x, int64_t dims) { return transform(x, -dims, 0, -1).to(DType::C64); }

Expr inverse_fourier(const Expr& x, int64_t dims) {
  return transform(x, -dims, 0, 1).to(DType::C64);
}

Expr real_fourier(const Expr& x, int64_t dims) {
  require(x.rank() > 0, "there are not so many dimensions to transform");
  const int64_t last = x.rank() - 1;
  const int64_t length = x.size(last);
  const int64_t kept = std::min(length, length / 2 + 1);
  const bool is_halved = x.dtype() == DType::F32 && length % 2 == 0 && x.elements() > 0;
  const Expr rows = is_halved ? half_spectrum(x.reshaped({x.elements() / length, length}))
                              : fourier(x, 1).sliced(last, 0, kept);
  const Expr spectrum = rows.reshaped(concat(sublist(x.shape(), 0, last), {kept}));
  return transform(real_at_the_ends(spectrum, length), -dims, -1, -1);
}

Expr inverse_real_fourier(const Expr& x, int64_t dims, int64_t length) {
  const Expr given = transform(x, -dims, -1, 1);
  const int64_t last = std::ssize(x.shape()) - 1;
  if (length == 0) return real_part(given).sliced(last, 0, 0);
  const Expr half = real_at_the_ends(given, length);
  const Expr mirror = conjugate(half.sliced(last, 1, length - x.size(last) + 1).reversed({last}));
  return real_part(inverse_fourier(joined({half, mirror}, last), 1));
}

}  // namespace anygpu

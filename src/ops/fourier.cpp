#include "ops/fourier.hpp"

#include <cmath>
#include <numbers>

#include "base/error.hpp"
#include "ops/complex.hpp"

namespace anygpu {
namespace {

/// A prime above the radices, and up to this, is transformed by a matrix product.
constexpr int64_t kLargestPrime = 127;
constexpr int64_t kLongest = int64_t{1} << 28;

/// exp(-2 pi i power / order).
Scalar root_of_unity(int64_t power, int64_t order) {
  const double angle =
      -2 * std::numbers::pi * static_cast<double>(power % order) / static_cast<double>(order);
  const auto bits = [&](double part) {
    return Scalar::of(DType::F32, 4 * (power % order) % order == 0 ? std::round(part) : part).bits;
  };
  return {DType::C64, bits(std::cos(angle)) | bits(std::sin(angle)) << 32U};
}

/// A matrix of powers of that root.
Expr powers(Graph& graph, const Shape& shape, int64_t order,
            const std::function<int64_t(int64_t row, int64_t column)>& exponent) {
  Tensor table = Tensor::zeros({DType::C64, shape});
  for (int64_t i = 0; i < product(shape); ++i)
    table.set(i, root_of_unity(exponent(i / shape[1], i % shape[1]), order));
  return {graph, constant(graph, std::move(table))};
}

/// Their product divides the length, and is at most `most`. The odd ones come first, so that the
/// frequency at half the length meets no twiddle factor, and a real signal's stays real.
Ints radices_of(int64_t length, int64_t most) {
  const int twos = std::countr_zero(static_cast<uint64_t>(length | most));
  const int stages = (twos + 2) / 3;
  Ints found = mapped(sequence(stages),
                      [&](int64_t i) { return int64_t{1} << (twos + stages - 1 - i) / stages; });
  for (const int64_t radix : {3, 5, 7, 11, 13}) {
    while (length / product(found) % radix == 0 && product(found) * radix <= most)
      found.insert(found.begin(), radix);
  }
  return found;
}

// Below, tensors are [outer, length, inner].

Expr by_stages(const Expr& x, const Ints& radices) {
  Graph& graph = x.graph();
  Tensor twiddles = Tensor::zeros({DType::U64, {product(radices) - radices.back()}});
  int64_t count = 0;
  for (size_t stage = 0; stage + 1 < radices.size(); ++stage) {
    const int64_t span = product(sublist(radices, stage + 1));
    for (int64_t i = span; i < radices[stage] * span; ++i)
      twiddles.set(count++,
                   {DType::U64, root_of_unity(i / span * (i % span), radices[stage] * span).bits});
  }
  const Value bits = x.to(DType::C64).bits_as(DType::U64).value();
  const Values operands{bits, constant(graph, std::move(twiddles))};
  return x.with(graph.add(Fourier{radices}, operands, graph.type(bits))).bits_as(DType::C64);
}

Expr by_product(const Expr& x) {
  const int64_t length = x.size(1);
  const Expr matrix = powers(x.graph(), {length, length}, length, std::multiplies<>());
  return x.with(
      contract(x.graph(), x.value(), matrix.value(), {{0, 1, 2}, {1, 3}, {0, 3, 2}}, DType::C64));
}

/// The part of the length that is transformed first, or all of it if that is a prime. Its lines lie
/// side by side, so a group should have room for several.
int64_t first_factor(int64_t length) {
  const Ints radices = radices_of(length, length > 256 * Fourier::kLongest ? 1024 : 256);
  if (!radices.empty()) return product(radices);
  for (int64_t factor = 2; factor <= kLargestPrime; ++factor) {
    if (length % factor == 0) return factor;
  }
  return length;
}

Expr transform_lines(const Expr& x);

/// Between two of these, a transform is the inverse one times the length.
Expr with_parts_exchanged(const Expr& x) { return complex_of(imag_part(x), real_part(x)); }

/// Bluestein's way: a convolution with a chirp, by transforms of a power of two.
Expr by_convolution(const Expr& x) {
  const int64_t length = x.size(1);
  const int64_t size = power_above(2 * length - 1);
  const Expr chirp = powers(x.graph(), {length, 1}, 2 * length, [](int64_t i, int64_t) {
                       return i * i;
                     }).reshaped({1, length, 1});
  const Expr wrapped = joined(
      {chirp.padded(1, 0, size - 2 * length + 1), chirp.sliced(1, 1, length).reversed({1})}, 1);
  const Expr spectrum = transform_lines((chirp * x).padded(1, 0, size - length)) *
                        transform_lines(conjugate(wrapped));
  const Expr sums = with_parts_exchanged(transform_lines(with_parts_exchanged(spectrum)));
  return sums.sliced(1, 0, length) * chirp / static_cast<double>(size);
}

Expr transform_lines(const Expr& x) {
  const int64_t length = x.size(1);
  if (length == 1) return x.to(DType::C64);
  if (const Ints radices = radices_of(length, Fourier::kLongest); product(radices) == length)
    return by_stages(x, radices);
  const int64_t factor = first_factor(length);
  if (factor == length) return length <= kLargestPrime ? by_product(x) : by_convolution(x);

  // A line is a matrix. Its columns are transformed, and then its rows.
  const int64_t rest = length / factor;
  const Expr twiddles = powers(x.graph(), {factor, rest}, length, std::multiplies<>());
  const Expr turned =
      transform_lines(x.reshaped({x.size(0), factor, rest * x.size(2)})).reshaped(x.shape()) *
      twiddles.reshaped({1, length, 1});
  return transform_lines(turned.reshaped({x.size(0) * factor, rest, x.size(2)}))
      .reshaped({x.size(0), factor, rest, x.size(2)})
      .transposed({0, 2, 1, 3})
      .reshaped(x.shape());
}

/// Along the dimensions from `first` to `limit`, which count from the end.
Expr transform(Expr x, int64_t first, int64_t limit, int sign) {
  const Shape shape = x.shape();
  const int64_t rank = std::ssize(shape);
  require(first <= limit && -first <= rank, "there are not so many dimensions to transform");
  if (x.dtype() == DType::F64) fail(Fault::Unsupported, "complex128 is not supported: use float32");
  for (int64_t dim = rank + first; dim < rank + limit && x.elements() > 0; ++dim) {
    const int64_t length = shape[dim];
    if (length > kLongest) fail(Fault::Unsupported, "a transform may have 2^28 points at most");
    x = x.reshaped({product(sublist(shape, 0, dim)), length, product(sublist(shape, dim + 1))});
    x = sign < 0 ? transform_lines(x)
                 : with_parts_exchanged(transform_lines(with_parts_exchanged(x.to(DType::C64)))) /
                       static_cast<double>(length);
    x = x.reshaped(shape);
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
      powers(x.graph(), {1, half + 1}, 2 * half, [](int64_t, int64_t i) { return i; });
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

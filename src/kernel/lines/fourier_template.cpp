#include <cmath>
#include <numbers>

#include "kernel/lines/lines.hpp"

namespace anygpu {
namespace {

struct Complex {
  Reg real = -1;
  Reg imag = -1;
};

using Points = std::vector<Complex>;

/// Short transforms, in registers.
class Butterflies {
 public:
  explicit Butterflies(Builder& builder) : b_(builder) {}

  Points transform(const Points& points) {
    const int64_t count = std::ssize(points);
    if (count % 2 == 1) return of_odd_length(points);
    const auto half = [&](int64_t first) {
      return transform(
          mapped(sequence(count / 2), [&](int64_t i) { return points[2 * i + first]; }));
    };
    const Points even = half(0);
    const Points odd = half(1);
    Points results(count);
    for (int64_t k = 0; k < count / 2; ++k) {
      const Complex term = turned(odd[k], k, count);
      results[k] = both(Fn::Add, even[k], term);
      results[k + count / 2] = both(Fn::Sub, even[k], term);
    }
    return results;
  }

  Complex times(Complex a, Complex b) {
    const auto product = [&](Reg x, Reg y) { return b_.apply(Fn::Mul, {x, y}); };
    return {b_.multiply_add(a.real, b.real, b_.apply(Fn::Neg, {product(a.imag, b.imag)})),
            b_.multiply_add(a.real, b.imag, product(a.imag, b.real))};
  }

 private:
  /// exp(-2 pi i power / order).
  Complex root(int64_t power, int64_t order) {
    const double angle =
        -2 * std::numbers::pi * static_cast<double>(power) / static_cast<double>(order);
    return {b_.literal(Scalar::of(DType::F32, std::cos(angle))),
            b_.literal(Scalar::of(DType::F32, std::sin(angle)))};
  }

  Complex turned(Complex z, int64_t power, int64_t order) {
    if (power == 0) return z;
    if (4 * power == order) return {z.imag, b_.apply(Fn::Neg, {z.real})};
    return times(z, root(power, order));
  }

  Complex both(Fn fn, Complex a, Complex b) {
    return {b_.apply(fn, {a.real, b.real}), b_.apply(fn, {a.imag, b.imag})};
  }

  Complex plus_scaled(Complex sum, Complex z, Reg factor) {
    return {b_.multiply_add(z.real, factor, sum.real), b_.multiply_add(z.imag, factor, sum.imag)};
  }

  /// Points and results that mirror each other share their products.
  Points of_odd_length(const Points& points) {
    const int64_t count = std::ssize(points);
    const Reg zero = b_.literal({DType::F32, 0});
    Points results(count, points[0]);
    for (int64_t k = 1; 2 * k < count; ++k) {
      results[0] = both(Fn::Add, results[0], both(Fn::Add, points[k], points[count - k]));
      Complex cosines = points[0];
      Complex sines{zero, zero};
      for (int64_t j = 1; 2 * j < count; ++j) {
        const Complex factor = root(j * k % count, count);
        cosines = plus_scaled(cosines, both(Fn::Add, points[j], points[count - j]), factor.real);
        sines = plus_scaled(sines, both(Fn::Sub, points[j], points[count - j]), factor.imag);
      }
      results[k] = both(Fn::Sub, cosines, turned(sines, 1, 4));
      results[count - k] = both(Fn::Add, cosines, turned(sines, 1, 4));
    }
    return results;
  }

  Builder& b_;
};

/// Decimation in frequency. A butterfly writes the places of local memory that it has read, so the
/// results end up with their digits reversed, and the last stage takes them in that order. The
/// first stage reads the operand, and the last stores the result.
class FourierTemplate {
 public:
  FourierTemplate(Builder& builder, const LineWork& work, const Ints& radices)
      : b_(builder), work_(work), radices_(radices) {}

  void emit() {
    if (radices_.size() > 1) array_ = b_.local_array(DType::F32, 2 * work_.lines * padded_length());
    for (size_t stage = 0; stage < radices_.size(); ++stage) {
      if (stage > 0 && work_.items > 1) b_.barrier();
      const int64_t butterflies = length_ / radices_[stage];
      b_.loop(b_.item_id(work_.items), work_.lines * butterflies, work_.items, 1,
              [&](const Index& turn) {
                emit_butterfly(stage, work_.across ? turn % work_.lines : turn / butterflies,
                               work_.across ? turn / work_.lines : turn % butterflies);
              });
    }
  }

 private:
  int64_t span_of(size_t stage) const { return product(sublist(radices_, stage + 1)); }

  /// The parts that the first stage makes start in different banks.
  int64_t padded_length() const { return length_ + radices_[0]; }
  Index address(const Index& line, const Index& position) const {
    const Index padded = position + position / span_of(0);
    return (work_.across ? padded * work_.lines + line : line * padded_length() + padded) * 2;
  }

  /// The place of the butterfly's first point. The others follow a span apart.
  Index first_point(size_t stage, Index number) const {
    const int64_t span = span_of(stage);
    if (span > 1) return number / span * (span * radices_[stage]) + number % span;
    Index first;
    for (size_t earlier = 0; earlier < stage; ++earlier) {
      first = first + number % radices_[earlier] * span_of(earlier);
      number = number / radices_[earlier];
    }
    return first;
  }

  Reg shifted(Fn fn, Reg bits) {
    return b_.apply(fn, {bits, b_.literal(Scalar::of_integer(DType::U64, 32))});
  }
  Complex unpacked(Reg bits) {
    const auto part = [&](Reg low) {
      return b_.cast(Fn::Bitcast, b_.cast(Fn::Convert, low, DType::U32), DType::F32);
    };
    return {part(bits), part(shifted(Fn::ShiftRight, bits))};
  }
  Reg packed(Complex z) {
    const auto bits = [&](Reg part) {
      return b_.cast(Fn::Convert, b_.cast(Fn::Bitcast, part, DType::U32), DType::U64);
    };
    return b_.apply(Fn::Or, {bits(z.real), shifted(Fn::ShiftLeft, bits(z.imag))});
  }

  void emit_butterfly(size_t stage, const Index& in_group, const Index& number) {
    const GroupLine line(b_, work_, in_group);
    const int64_t radix = radices_[stage];
    const int64_t span = span_of(stage);
    const Index first = first_point(stage, number);
    Butterflies arithmetic(b_);
    const Points results = arithmetic.transform(mapped(sequence(radix), [&](int64_t j) {
      if (stage == 0) return unpacked(emit_body(b_, work_.element, line.at(first + j * span))[0]);
      const Reg pair = b_.load(array_, address(in_group, first + j * span), 2);
      return Complex{b_.lane(pair, 0), b_.lane(pair, 1)};
    }));
    for (int64_t q = 0; q < radix; ++q) {
      Complex z = results[q];
      if (span == 1) {
        emit_body(b_, work_.finish, line.at(number + q * (length_ / radix), {packed(z)}));
        continue;
      }
      if (q > 0) {
        const Index twiddle = number % span + (length_ - radix * span + (q - 1) * span);
        z = arithmetic.times(z, unpacked(emit_body(b_, work_.start, {{twiddle}})[0]));
      }
      b_.store(array_, address(in_group, first + q * span), b_.pack({z.real, z.imag}));
    }
  }

  Builder& b_;
  const LineWork& work_;
  const Ints& radices_;
  int64_t length_ = product(radices_);
  int array_ = -1;
};

}  // namespace

void emit_lines(Builder& builder, const LineWork& work, const Fourier& op) {
  FourierTemplate(builder, work, op.radices).emit();
}

}  // namespace anygpu

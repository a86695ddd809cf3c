#include "kernel/numerics.hpp"

#include <cmath>

namespace anygpu {
namespace {

constexpr double kSmallestNormalF16 = 0x1p-14;

class Numerics {
 public:
  explicit Numerics(Builder& builder) : b_(builder) {}

  Reg function(Fn fn, DType from, DType to, const Regs& in) {
    if (fn == Fn::Convert) return convert(in[0], from, to);
    if (fn == Fn::Bitcast) return decode(encode(in[0], from), to);
    if (fn != Fn::Select && is_emulated(from)) return b_.on_float64(fn, to, in);
    if (fn == Fn::Select || from == DType::Pred || is_comparison(fn)) return b_.apply(fn, in);
    if (!is_float(from)) return on_integers(fn, from, in);
    const Reg result = on_floats(fn, in.front(), in.back());
    const bool is_exact = fn == Fn::Max || fn == Fn::Min || fn == Fn::Neg || fn == Fn::Abs;
    return is_half(to) && !is_exact ? round_to_half(result, to) : result;
  }

  /// A value's bits, as an unsigned integer.
  Reg encode(Reg value, DType dtype) {
    if (!is_half(dtype)) return as(value, integer_type(bytes_of(dtype), false));
    // What has just been rounded has no NaN whose bits would count.
    const Workarounds& lacks = b_.workarounds();
    if (dtype == DType::F16 && b_.instruction(value).code == Code::RoundToFloat16 &&
        b_.type(value).lanes > 1 && !lacks.converts_halves && !lacks.keeps_to_registers)
      return b_.float16_bits(value);
    const Reg bits = as(value, DType::U32);
    const Reg upper = with(Fn::ShiftRight, bits, 16);
    if (dtype == DType::BF16) return to(upper, DType::U16);
    const Reg size = as(with(Fn::And, bits, 0x7FFFFFFF), DType::F32);
    const Reg shifted = with(Fn::ShiftRight, as(size, DType::U32), 13);
    const Reg normal = with(Fn::Sub, shifted, 112 << 10);
    const Reg tiny = to(with(Fn::Mul, with(Fn::Min, size, 1), 0x1p24), DType::U32);
    const Reg special = with(Fn::And, shifted, 0x7FFF);
    const Reg finite = select(with(Fn::Lt, size, kSmallestNormalF16), tiny, normal);
    const Reg magnitude = select(with(Fn::Lt, size, INFINITY), finite, special);
    return to(b_.apply(Fn::Or, {magnitude, with(Fn::And, upper, 0x8000)}), DType::U16);
  }

  Reg decode(Reg bits, DType dtype) {
    if (!is_half(dtype)) return as(bits, dtype);
    const Reg wide = to(bits, DType::U32);
    const Reg upper = with(Fn::ShiftLeft, wide, 16);
    if (dtype == DType::BF16) return as(upper, DType::F32);
    const Reg size = with(Fn::And, wide, 0x7FFF);
    const Reg shifted = with(Fn::ShiftLeft, size, 13);
    const Reg tiny = as(with(Fn::Mul, to(size, DType::F32), 0x1p-24), DType::U32);
    const Reg finite = select(with(Fn::Lt, size, 0x400), tiny, with(Fn::Add, shifted, 112 << 23));
    const Reg magnitude =
        select(with(Fn::Lt, size, 0x7C00), finite, with(Fn::Or, shifted, 255 << 23));
    return as(b_.apply(Fn::Or, {magnitude, with(Fn::And, upper, 0x80000000U)}), DType::F32);
  }

  Reg convert(Reg value, DType from, DType target) {
    if (from == target) return value;
    if (is_emulated(from)) return from_emulated(value, target);
    if (target == DType::Pred) return with(Fn::Ne, value, 0);
    if (from == DType::Pred) {
      return select(value, b_.literal(Scalar::of(target, 1)), b_.literal({target, 0}));
    }
    if (is_emulated(target))
      return b_.on_float64(Fn::Convert, target, {to(value, bridge_to(from))}, 1);
    if (is_float(from) && is_integer(target)) {
      // Saturation should turn NaN into zero, but drivers differ.
      value = select(is_nan(value), b_.literal_like(value, 0), value);
    }
    const Reg converted = to(value, arithmetic_type(target));
    return is_half(target) ? round_to_half(converted, target) : converted;
  }

 private:
  Reg with(Fn fn, Reg a, double number) { return b_.apply(fn, {a, b_.literal_like(a, number)}); }
  Reg select(Reg condition, Reg a, Reg b) { return b_.apply(Fn::Select, {condition, a, b}); }
  Reg as(Reg value, DType dtype) { return b_.cast(Fn::Bitcast, value, dtype); }
  Reg to(Reg value, DType dtype) { return b_.cast(Fn::Convert, value, dtype); }
  Reg is_nan(Reg value) { return b_.apply(Fn::Ne, {value, value}); }

  bool is_emulated(DType dtype) const {
    return dtype == DType::F64 && b_.workarounds().emulates_float64;
  }

  /// The type by way of which an emulated float64 is converted to or from another.
  static DType bridge_to(DType dtype) {
    return is_float(dtype) ? DType::F32 : integer_type(8, is_signed(dtype));
  }

  Reg from_emulated(Reg value, DType target) {
    if (target == DType::Pred)
      return b_.on_float64(Fn::Ne, target, {value, b_.literal_like(value, 0)});
    const DType bridge = bridge_to(target);
    Reg wide = b_.on_float64(Fn::Convert, bridge, {value});
    if (is_integer(target) && target != bridge) {
      wide = with(Fn::Max, wide, Scalar::of(target, -INFINITY).real());
      wide = with(Fn::Min, wide, Scalar::of(target, INFINITY).real());
    }
    return convert(wide, bridge, target);
  }

  /// Two parts of 12 bits each, whose products are exact.
  std::pair<Reg, Reg> split(Reg x) {
    const Reg high =
        as(with(Fn::And, with(Fn::Add, as(x, DType::U32), 0x800), 0xFFFFF000U), DType::F32);
    return {high, b_.apply(Fn::Sub, {x, high})};
  }

  /// A driver may allow a quotient or a square root to be 2.5 or 3 steps off, so that 41 / 41 may
  /// be below 1. One step of Newton's method on the exact remainder `a - estimate * b` rounds it
  /// correctly, but for one case in a million that is nearly a tie. It needs no fma(), and comes
  /// out the same whether a driver fuses its products or not.
  Reg corrected(Reg estimate, Reg a, Reg b, Reg slope) {
    const auto [e_high, e_low] = split(estimate);
    const auto [b_high, b_low] = split(b);
    Reg remainder = a;
    for (const auto& [x, y] : {std::pair(e_high, b_high), std::pair(e_high, b_low),
                               std::pair(e_low, b_high), std::pair(e_low, b_low)})
      remainder = b_.multiply_add(b_.apply(Fn::Neg, {x}), y, remainder);
    const Reg step = b_.apply(Fn::Div, {remainder, slope});
    // Near the ends of the range, the parts overflow or are flushed to zero.
    const auto size = [&](Reg x) { return b_.apply(Fn::Abs, {x}); };
    const Reg is_sound =
        b_.apply(Fn::And, {b_.apply(Fn::Lt, {size(step), size(estimate)}),
                           b_.apply(Fn::Lt, {b_.literal_like(a, 0x1p-78), size(a)})});
    return select(is_sound, b_.apply(Fn::Add, {estimate, step}), estimate);
  }

  /// To the nearest, and to even on a tie.
  Reg round_to_half(Reg value, DType dtype) {
    if (dtype == DType::F16) return b_.round_to_float16(value);
    const Reg bits = as(value, DType::U32);
    const Reg odd = with(Fn::And, with(Fn::ShiftRight, bits, 16), 1);
    const Reg rounded =
        with(Fn::And, with(Fn::Add, b_.apply(Fn::Add, {bits, odd}), 0x7FFF), 0xFFFF0000U);
    return as(select(is_nan(value), b_.literal_like(bits, 0x7FC00000), rounded), DType::F32);
  }

  Reg on_floats(Fn fn, Reg a, Reg b) {
    if (fn == Fn::Sign) {
      const Reg one = b_.literal_like(a, 1);
      const Reg rest = select(b_.apply(Fn::Lt, {b_.literal_like(a, 0), a}), one, a);
      return select(with(Fn::Lt, a, 0), b_.literal_like(a, -1), rest);
    }
    if (fn == Fn::Tanh) {
      // One driver's stops one step short of 1, which would leave a saturated unit a gradient.
      const Reg rest = select(with(Fn::Lt, a, -20), b_.literal_like(a, -1), b_.apply(fn, {a}));
      return select(b_.apply(Fn::Lt, {b_.literal_like(a, 20), a}), b_.literal_like(a, 1), rest);
    }
    if (b_.workarounds().corrects_quotients && b_.type(a).dtype == DType::F32) {
      if (fn == Fn::Div) return corrected(b_.apply(fn, {a, b}), a, b, b);
      if (fn == Fn::Sqrt) {
        const Reg root = b_.apply(fn, {a});
        return corrected(root, a, root, with(Fn::Mul, root, 2));
      }
    }
    if (fn == Fn::Rem) {
      // One driver's fmod of vectors of doubles is wrong for large quotients.
      const Ints lanes = sequence(std::max(b_.type(a).lanes, b_.type(b).lanes));
      return b_.pack(
          mapped(lanes, [&](int64_t i) { return b_.apply(fn, {b_.lane(a, i), b_.lane(b, i)}); }));
    }
    if (fn != Fn::Max && fn != Fn::Min) return b_.apply(fn, arity(fn) == 1 ? Regs{a} : Regs{a, b});
    const auto is_number = [&](Reg reg) {
      const Instruction& made = b_.instruction(reg);
      return made.code == Code::Literal && !std::isnan(made.literal.real());
    };
    if (is_number(a)) std::swap(a, b);
    Reg b_wins = b_.apply(Fn::Le, fn == Fn::Max ? Regs{a, b} : Regs{b, a});
    if (!is_number(b)) b_wins = b_.apply(Fn::Or, {b_wins, is_nan(b)});
    return select(b_wins, b, a);
  }

  Reg on_integers(Fn fn, DType dtype, const Regs& in) {
    if (fn == Fn::Max || fn == Fn::Min || fn == Fn::Popcount || fn == Fn::Clz)
      return b_.apply(fn, in);
    // Unsigned and at least 32 bits wide, nothing overflows and nothing is promoted.
    const int64_t bytes = std::max<int64_t>(bytes_of(dtype), 4);
    const auto widen = [&](Reg value, bool with_sign) {
      return to(as(value, integer_type(bytes_of(dtype), with_sign)),
                integer_type(bytes, with_sign));
    };
    const auto narrow = [&](Reg value) {
      const Reg positive = as(value, integer_type(bytes, false));
      return as(to(positive, integer_type(bytes_of(dtype), false)), dtype);
    };
    const Reg a = widen(in.front(), false);
    const Reg b = widen(in.back(), false);
    const Reg zero = b_.literal_like(a, 0);
    const auto last_bit = static_cast<double>(bits_of(dtype) - 1);
    switch (fn) {
      case Fn::Abs: return narrow(select(with(Fn::Lt, in[0], 0), b_.apply(Fn::Neg, {a}), a));
      case Fn::Sign: return with(Fn::Max, with(Fn::Min, in[0], 1), -1);
      case Fn::Div:
      case Fn::Rem:
        return narrow(divide(fn, widen(in[0], is_signed(dtype)), widen(in[1], is_signed(dtype))));
      case Fn::ShiftLeft:
      case Fn::ShiftRight:
        return narrow(select(with(Fn::Le, b, last_bit), b_.apply(fn, {a, b}), zero));
      case Fn::ShiftRightSigned: {
        const Reg count = as(with(Fn::Min, b, last_bit), integer_type(bytes, true));
        return narrow(b_.apply(Fn::ShiftRight, {widen(in[0], true), count}));
      }
      default: return narrow(b_.apply(fn, arity(fn) == 1 ? Regs{a} : Regs{a, b}));
    }
  }

  /// Of the magnitudes, which cannot overflow. A guarded signed division also crashes llvmpipe.
  Reg divide(Fn fn, Reg a, Reg b) {
    const DType dtype = b_.type(a).dtype;
    const DType natural = integer_type(bytes_of(dtype), false);
    const auto negated_by = [&](Reg sign, Reg value) {
      if (!is_signed(dtype)) return value;
      return select(with(Fn::Lt, sign, 0), b_.apply(Fn::Neg, {value}), value);
    };
    const Reg divisor = with(Fn::Max, negated_by(b, as(b, natural)), 1);
    const Reg size = b_.apply(fn, {negated_by(a, as(a, natural)), divisor});
    const Reg result = negated_by(fn == Fn::Div ? b_.apply(Fn::Xor, {a, b}) : a, size);
    const Reg by_zero = fn == Fn::Div ? b_.literal(Scalar::of_integer(dtype, -1)) : a;
    return select(with(Fn::Eq, b, 0), by_zero, as(result, dtype));
  }

  Builder& b_;
};

}  // namespace

Reg emit_function(Builder& builder, Fn fn, DType from, DType to, const Regs& operands) {
  return Numerics(builder).function(fn, from, to, operands);
}

DType memory_type(const Builder& builder, DType dtype) {
  if (dtype == DType::Pred) return DType::U8;
  return dtype == DType::BF16 || (dtype == DType::F16 && builder.looks_at_half_bits()) ? DType::U16
                                                                                       : dtype;
}

Reg from_memory(Builder& builder, Reg loaded, DType dtype) {
  if (dtype == DType::Pred) return Numerics(builder).convert(loaded, DType::U8, dtype);
  return memory_type(builder, dtype) == dtype ? loaded : Numerics(builder).decode(loaded, dtype);
}

Reg to_memory(Builder& builder, Reg value, DType dtype) {
  if (dtype == DType::Pred) return Numerics(builder).convert(value, dtype, DType::U8);
  return memory_type(builder, dtype) == dtype ? value : Numerics(builder).encode(value, dtype);
}

}  // namespace anygpu

#include "frontends/torch/aten/conversion.hpp"

#include <cmath>

#include "ops/complex.hpp"

namespace anygpu::aten {
namespace {

/// By way of an integer of 32 or 64 bits, which wraps into the type. What not even that one holds
/// becomes its least value.
Expr whole_of(const Expr& x, DType dtype) {
  if (dtype == DType::U64) return where(x < 0, x.to(DType::S64).to(dtype), x.to(dtype));
  const bool is_long = dtype == DType::S64 || dtype == DType::U32 || dtype == DType::U8;
  const double limit = std::ldexp(1.0, is_long ? 63 : 31);
  return where(x < limit, x, -limit).to(is_long ? DType::S64 : DType::S32).to(dtype);
}

/// A float64 as a float32 whose last bit is set if any was lost. Rounding that again to a narrower
/// type gives what a single rounding would.
Expr rounded_to_odd(const Expr& x) {
  const Expr nearest = x.to(DType::F32);
  const Expr back = nearest.to(DType::F64);
  const Expr is_larger = magnitude(back) > magnitude(x);
  const Expr is_inexact = is_larger | (magnitude(back) < magnitude(x));
  return ((nearest.bits_as(DType::U32) - is_larger.to(DType::U32)) | is_inexact.to(DType::U32))
      .bits_as(DType::F32);
}

/// The sign is ignored, and zero becomes the least power.
Expr nearest_power_of_two(const Expr& x) {
  const Expr bits = x.bits_as(DType::U32) & 0x7FFFFFFF;
  const Expr code = where(bits < 0x600000, 0, smaller((bits + 0x400000) >> 23, 0xFF));
  return code.to(DType::U8).bits_as(DType::F8E8M0FNU);
}

Expr float8_of(const Expr& x, DType dtype, Float8Overflow overflow) {
  if (dtype == DType::F8E8M0FNU) return nearest_power_of_two(x);
  if (dtype == DType::F8E4M3FN && overflow == Float8Overflow::Largest)
    return where(x > 448, 448, where(x < -448, -448, x)).to(dtype);
  if (dtype != DType::F8E5M2) return x.to(dtype);
  const Expr code = x.to(dtype).bits_as(DType::U8);
  return where(is_nan(x), code | 0x7F, code).bits_as(dtype);
}

}  // namespace

Expr converted(const Expr& x, DType dtype, Float8Overflow overflow) {
  if (x.dtype() == dtype || dtype == DType::Pred || is_complex(dtype)) return x.to(dtype);
  if (is_complex(x.dtype())) return converted(real_part(x), dtype, overflow);
  if (is_integer(dtype)) {
    const DType wide = computed_as(x.dtype());
    return is_float(wide) ? whole_of(x.to(wide), dtype) : x.to(dtype);
  }
  if (bytes_of(dtype) >= 4) return x.to(dtype);
  const Expr single = x.dtype() == DType::F64 ? rounded_to_odd(x) : x.to(DType::F32);
  return is_half(dtype) ? single.to(dtype) : float8_of(single, dtype, overflow);
}

}  // namespace anygpu::aten

// Casts, and the ways to and from quantised types.
#include "frontends/models/onnx/call.hpp"
#include "ops/packed.hpp"
#include "ops/reinterpret.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;

/// The least and the largest finite value, of the types that conversions may saturate to.
std::optional<std::pair<double, double>> limits_of(DType dtype) {
  using enum DType;
  static const std::map<DType, double> floats{
      {F8E4M3FN, 448}, {F8E4M3FNUZ, 240}, {F8E5M2, 57344}, {F8E5M2FNUZ, 57344}, {F4E2M1FN, 6}};
  if (floats.contains(dtype)) return std::pair(-floats.at(dtype), floats.at(dtype));
  if (!is_integer(arithmetic_type(dtype))) return std::nullopt;
  const double count = std::ldexp(1.0, static_cast<int>(bits_of(dtype)));
  const double least = is_signed(arithmetic_type(dtype)) ? -count / 2 : 0;
  return std::pair(least, least + count - 1);
}

Expr saturated(const Expr& x, DType dtype) {
  const auto limits = limits_of(dtype);
  return (limits ? smaller(larger(x, limits->first), limits->second) : x).to(dtype);
}

Expr to_power_of_two(C call, const Expr& x) {
  const std::string mode = call.choice("round_mode", {"up", "down", "nearest"});
  const double carry =
      std::map<std::string, double>{{"up", 0x7FFFFF}, {"down", 0}, {"nearest", 0x400000}}.at(mode);
  const Expr bits = magnitude(x).bits_as(DType::U32);
  const Expr code = where(bits <= 0x400000, 0, (bits + carry) >> 23);
  const Expr kept = call.flag("saturate", true) ? smaller(code, 0xFE)
                                                : where(bits < 0x400000, 0xFF, smaller(code, 0xFF));
  return where(is_nan(x), 0xFF, kept).to(DType::U8).bits_as(DType::F8E8M0FNU);
}

Expr cast(C call, DType dtype) {
  const Expr x = call.in();
  if (dtype == x.dtype() || !is_narrow(dtype)) return x.to(dtype);
  if (dtype == DType::F8E8M0FNU) return to_power_of_two(call, x.to(DType::F32));
  if (!is_narrow_float(dtype)) {
    // A whole number wraps. A float out of range is undefined, and is 0 in ONNX's own evaluator.
    const Expr whole = x.to(DType::S32);
    const bool wraps = !is_float(arithmetic_type(x.dtype()));
    return (wraps ? whole : where(equal(whole.to(dtype).to(DType::S32), whole), whole, 0))
        .to(dtype);
  }
  return call.flag("saturate", true) ? saturated(x.to(DType::F32), dtype) : x.to(dtype);
}

/// A scale or zero point, for the whole tensor, each place along an axis, or each block there.
Expr per_element(C call, const Expr& given, const Expr& x) {
  if (given.elements() == 1) return given.reshaped({});
  const int64_t dim = call.axis(x.rank(), 1);
  if (call.integer("block_size", 0) == 0) {
    require(given.elements() == x.size(dim), "the scales do not fit the axis");
    return along(given, dim, x.rank());
  }
  const int64_t block = call.positive("block_size");
  require(given.rank() == x.rank() && given.size(dim) == ceil_div(x.size(dim), block),
          "the scales do not fit the blocks");
  return for_each_in_block(given, dim, block, x.size(dim));
}

Data quantize(C call) {
  const Expr x = call.in();
  const DType dtype = call.has(2) ? call.in(2).dtype() : call.dtype("output_dtype", DType::U8);
  require(call.dtype("output_dtype", dtype) == dtype,
          "'output_dtype' is not the zero point's type");
  const DType precision =
      call.dtype("precision", is_float(call.in(1).dtype()) ? call.in(1).dtype() : DType::F32);
  const Expr scaled =
      (x.to(precision) / per_element(call, call.in(1), x).to(precision)).to(computed_as(precision));
  if (is_narrow_float(dtype) && !call.flag("saturate", true)) return {scaled.to(dtype)};
  return {quantized(
      scaled, call.has(2) ? std::optional(per_element(call, call.in(2), x)) : std::nullopt, dtype)};
}

Data dequantize(C call) {
  Expr x = call.in().to(DType::F32);
  if (call.has(2)) x = x - per_element(call, call.in(2).to(DType::F32), x);
  return {(x * per_element(call, call.in(1).to(DType::F32), x))
              .to(call.dtype("output_dtype", call.in(1).dtype()))};
}

Data dynamic_quantize(C call) {
  const Expr x = call.wide();
  const Expr least = smaller(x.reduced(Fn::Min, sequence(x.rank())).reshaped({}), 0);
  const Expr span = larger(x.reduced(Fn::Max, sequence(x.rank())).reshaped({}), 0) - least;
  const Expr scale = where(equal(span, 0), 1, span / 255);
  const Expr zero = quantized(-least / scale, std::nullopt, DType::U8);
  return {quantized(x / scale, zero, DType::U8), scale, zero};
}

}  // namespace

Expr quantized(const Expr& scaled, const std::optional<Expr>& zero, DType dtype) {
  const Expr rounded = is_narrow_float(dtype) ? scaled : apply(Fn::RoundEven, {scaled});
  return saturated(zero ? rounded + zero->to(scaled.dtype()) : rounded, dtype);
}

Lowerings conversion_lowerings() {
  return {
      {"Cast", [](C c) { return Data{cast(c, c.dtype("to", c.in().dtype()))}; }},
      {"CastLike", [](C c) { return Data{cast(c, c.in(1).dtype())}; }},
      {"BitCast",
       [](C c) {
         const DType dtype = c.dtype("to", c.in().dtype());
         require(bytes_of(dtype) == bytes_of(c.in().dtype()), "the two types differ in width");
         return Data{reinterpret(c.in(), {dtype, c.in().shape()})};
       }},
      {"QuantizeLinear", quantize},
      {"DequantizeLinear", dequantize},
      {"DynamicQuantizeLinear", dynamic_quantize},
      {"com.microsoft.QuantizeLinear", quantize},
      {"com.microsoft.DequantizeLinear", dequantize},
  };
}

}  // namespace anygpu::onnx

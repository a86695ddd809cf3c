// Casts and quantised arithmetic.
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

Expr quantized(const Expr& scaled, const std::optional<Expr>& zero, DType dtype) {
  const Expr rounded = is_narrow_float(dtype) ? scaled : apply(Fn::RoundEven, {scaled});
  return saturated(zero ? rounded + zero->to(scaled.dtype()) : rounded, dtype);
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

/// A vector runs along that dimension, counted from the end if it is negative.
Expr per_axis(const Expr& given, int64_t dim, int64_t rank) {
  if (given.elements() == 1) return given.reshaped({});
  return given.rank() == 1 ? along(given, from_front(dim, rank), rank) : with_rank(given, rank);
}

Expr minus_zero_point(C call, size_t input, size_t zero, int64_t dim) {
  const DType dtype = is_narrow_float(call.in(input).dtype()) ? DType::F32 : DType::S32;
  const Expr x = call.in(input).to(dtype);
  return call.has(zero) ? x - per_axis(call.in(zero).to(dtype), dim, x.rank()) : x;
}

/// For QLinearConv and QLinearMatMul. The two scales run along these dimensions of the sums.
Data requantized(C call, const Expr& sums, int64_t first, int64_t second) {
  const Expr scale = per_axis(call.in(1).to(DType::F32), first, sums.rank()) *
                     per_axis(call.in(4).to(DType::F32), second, sums.rank());
  return {quantized(sums.to(DType::F32) * (scale / call.in(6).to(DType::F32).reshaped({})),
                    call.in(7).reshaped({}), call.in(7).dtype())};
}

/// For MatMulIntegerToFloat and DynamicQuantizeMatMul.
Data rescaled(C call, const Expr& sums, const Expr& a_scale, const Expr& b_scale, size_t bias) {
  const Expr y = sums.to(DType::F32) * (per_axis(a_scale.to(DType::F32), -1, sums.rank()) *
                                        per_axis(b_scale.to(DType::F32), -1, sums.rank()));
  return {(call.has(bias) ? y + per_axis(call.wide(bias), -1, y.rank()) : y).to(b_scale.dtype())};
}

int64_t bits_of_codes(C call) {
  const int64_t bits = call.integer("bits", 4);
  if (!contains(Ints{2, 4, 8}, bits))
    fail(Fault::Unsupported, "codes of {} bits are not supported", bits);
  return bits;
}

Data product_with_codes(C call) {
  if (call.has(4) || call.integer("weight_prepacked", 0) != 0)
    fail(Fault::Unsupported, "'g_idx' and 'weight_prepacked' are not supported");
  const int64_t n = call.positive("N");
  const int64_t k = call.positive("K");
  const int64_t block = call.positive("block_size");
  const int64_t blocks = ceil_div(k, block);
  const int64_t bits = bits_of_codes(call);
  const auto bytes = [&](size_t input, int64_t codes) {
    const int64_t count = ceil_div(codes * bits, 8);
    return call.of_length(input, n * count).reshaped({n, count});
  };
  const auto spread = [&](const Expr& given) {
    return for_each_in_block(given.to(DType::F32).reshaped({n, blocks}), 1, block, blocks * block);
  };
  const Expr stored = bytes(1, blocks * block);
  const Expr centred = [&] {
    if (!call.has(3)) return unpacked_minus(stored, bits, static_cast<double>(1 << (bits - 1)));
    if (call.in(3).dtype() == DType::U8)
      return unpacked_minus(stored, bits,
                            spread(unpacked_codes(bytes(3, blocks), bits).sliced(1, 0, blocks)));
    return unpacked_minus(stored, bits, 0) - spread(call.of_length(3, n * blocks));
  }();
  const Expr x = call.in();
  require(x.rank() > 0 && x.shape().back() == k, "the input's last size is not K, {}", k);
  const Shape front = sublist(x.shape(), 0, x.rank() - 1);
  const Expr y = times_unpacked(x.reshaped({product(front), k}),
                                (centred * spread(call.of_length(2, n * blocks))).sliced(1, 0, k));
  return {call.narrow(call.has(5) ? y + along(call.of_length(5, n).to(DType::F32), 1, 2) : y)
              .reshaped(concat(front, {n}))};
}

Data gather_codes(C call) {
  const bool is_bytes = call.in().dtype() == DType::U8;
  const int64_t bits = is_bytes ? bits_of_codes(call) : 0;
  const auto numbers = [&](size_t input) {
    return (is_bytes ? unpacked_codes(call.in(input), bits) : call.in(input)).to(DType::F32);
  };
  const Expr codes = numbers(0);
  const Expr scales = call.of_rank(2, codes.rank()).to(DType::F32);
  const int64_t dim = from_front(call.integer("quantize_axis", 1), codes.rank());
  const int64_t block = call.integer("block_size", 128) == 0 ? codes.size(dim).hint()
                                                             : call.positive("block_size", 128);
  require(scales.size(dim) == ceil_div(codes.size(dim), block), "the scales do not fit the blocks");
  const auto spread = [&](const Expr& given) {
    return for_each_in_block(given, dim, block, codes.size(dim));
  };
  const int64_t last = codes.rank() - 1;
  const Expr centred = call.has(3) ? codes - spread(numbers(3).sliced(last, 0, scales.size(last)))
                                   : codes - (is_bytes ? 1 << (bits - 1) : 0);
  const Expr table = (centred * spread(scales)).to(call.in(2).dtype());
  return {Addressing::by_slice(table.shape(), call.in(1),
                               from_front(call.integer("gather_axis", 0), table.rank()),
                               Negatives::FromEnd, call.index_check())
              .take(table)};
}

}  // namespace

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
      {"MatMulInteger",
       [](C c) {
         return Data{matmul(minus_zero_point(c, 0, 2, -2), minus_zero_point(c, 1, 3, -1))};
       }},
      {"com.microsoft.MatMulNBits", product_with_codes},
      {"com.microsoft.GatherBlockQuantized", gather_codes},
      {"com.microsoft.MatMulIntegerToFloat",
       [](C c) {
         return rescaled(c, matmul(minus_zero_point(c, 0, 4, -2), minus_zero_point(c, 1, 5, -1)),
                         c.in(2), c.in(3), 6);
       }},
      {"com.microsoft.DynamicQuantizeMatMul",
       [](C c) {
         const Data a = dynamic_quantize(c);
         const Expr centred = a[0].as_tensor().to(DType::S32) - a[2].as_tensor().to(DType::S32);
         return rescaled(c, matmul(centred, minus_zero_point(c, 1, 3, -1)), a[1].as_tensor(),
                         c.in(2), 4);
       }},
      {"ConvInteger",
       [](C c) {
         return Data{convolved(c, minus_zero_point(c, 0, 2, 1), minus_zero_point(c, 1, 3, 0))};
       }},
      {"QLinearMatMul",
       [](C c) {
         return requantized(c, matmul(minus_zero_point(c, 0, 2, -2), minus_zero_point(c, 3, 5, -1)),
                            -2, -1);
       }},
      {"QLinearConv",
       [](C c) {
         const Expr sums = convolved(c, minus_zero_point(c, 0, 2, 1), minus_zero_point(c, 3, 5, 0));
         return requantized(c, c.has(8) ? sums + along(c.in(8), 1, sums.rank()) : sums, 1, 1);
       }},
  };
}

}  // namespace anygpu::onnx

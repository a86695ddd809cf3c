// Arithmetic on quantised tensors. Products of integers are exact, and the rest goes through
// floats.
#include "frontends/models/onnx/call.hpp"
#include "ops/packed.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;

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

/// Of the input with that number, whose scale and zero point follow it.
Expr real_values(C call, size_t input) {
  return minus_zero_point(call, input, input + 2, -1).to(DType::F32) *
         per_axis(call.wide(input + 1), -1, call.in(input).rank());
}

/// By the scale with that number, and the zero point that follows it.
Data as_result(C call, const Expr& y, size_t scale, DType dtype) {
  const auto zero =
      call.has(scale + 1) ? std::optional(call.of_length(scale + 1, 1).reshaped({})) : std::nullopt;
  return {quantized(y / call.of_length(scale, 1).reshaped({}), zero, zero ? zero->dtype() : dtype)};
}

/// An operation of the standard, on so many quantised inputs from `first` on.
Lowering through_floats(const std::string& type, size_t count, size_t first = 0) {
  return [=](C call) {
    const bool is_last = call.flag("channels_last");
    const int64_t last = call.in(first).rank() - 1;
    Data operands = sublist(call.inputs, 0, first);
    for (size_t i = 0; i < count; ++i) {
      const Expr x = real_values(call, first + 3 * i);
      operands.emplace_back(is_last ? move_axis(x, last, 1) : x);
    }
    const Expr y = call.as(type, operands).at(0).as_tensor();
    return as_result(call, is_last ? move_axis(y, 1, last) : y, first + 3 * count,
                     call.in(first).dtype());
  };
}

Data quantized_softmax(C call) {
  const Expr x = real_values(call, 0);
  const int64_t dim = call.axis(x.rank(), -1);
  const Shape lines = concat(sublist(x.shape(), 0, dim), {product(sublist(x.shape(), dim))});
  const Expr y = softmax(call.integer("opset", 13) < 13 ? x.reshaped(lines) : x, dim);
  return as_result(call, y.reshaped(x.shape()), 3, call.in().dtype());
}

Data quantized_concat(C call) {
  Data parts;
  for (size_t i = 2; i < call.inputs.size(); i += 3) parts.emplace_back(real_values(call, i));
  return as_result(call, call.as("Concat", parts).at(0).as_tensor(), 0, call.in(1).dtype());
}

Data quantized_gemm(C call) {
  const auto factor = [&](size_t input, const char* name) {
    const Expr x = call.of_rank(input, 2).to(DType::S32);
    const Expr upright = call.flag(name) ? x.transposed({1, 0}) : x;
    return upright - per_axis(call.in(input + 2).to(DType::S32), -1, 2);
  };
  const Expr sums = matmul(factor(0, "transA"), factor(3, "transB"));
  const Expr y =
      (call.has(6) ? sums + with_rank(call.in(6), 2) : sums).to(DType::F32) *
      (per_axis(call.in(1), -1, 2) * per_axis(call.in(4), -1, 2) * call.real("alpha", 1));
  return call.has(7) ? as_result(call, y, 7, call.in().dtype()) : Data{y};
}

/// The weights are [directions, inputs, gates]. The input and the state are not rounded to 8 bits.
Data quantized_lstm(C call) {
  Data operands = sublist(call.inputs, 0, 8);
  for (const size_t input : {1, 2}) {
    const Expr codes = call.of_rank(input, 3).to(DType::F32);
    const auto each = [&](size_t number) {
      return reshaped(call.in(number).to(DType::F32), {codes.size(0), 1, -1});
    };
    operands[input] = ((codes - each(7 + 2 * input)) * each(6 + 2 * input)).transposed({0, 2, 1});
  }
  return call.as("LSTM", operands);
}

}  // namespace

Lowerings quantized_lowerings() {
  return {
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
         const Data a = c.as("DynamicQuantizeLinear", {c.in()});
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
      {"com.microsoft.DynamicQuantizeLSTM", quantized_lstm},
      {"com.microsoft.QGemm", quantized_gemm},
      {"com.microsoft.QLinearAdd", through_floats("Add", 2)},
      {"com.microsoft.QLinearAveragePool", through_floats("AveragePool", 1)},
      {"com.microsoft.QLinearConcat", quantized_concat},
      {"com.microsoft.QLinearGlobalAveragePool", through_floats("GlobalAveragePool", 1)},
      {"com.microsoft.QLinearLeakyRelu", through_floats("LeakyRelu", 1)},
      {"com.microsoft.QLinearMul", through_floats("Mul", 2)},
      {"com.microsoft.QLinearSigmoid", through_floats("Sigmoid", 1)},
      {"com.microsoft.QLinearSoftmax", quantized_softmax},
      {"com.microsoft.QLinearWhere", through_floats("Where", 2, 1)},
  };
}

}  // namespace anygpu::onnx

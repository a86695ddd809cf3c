// What ONNX Runtime's optimisers make of several of the standard's operations, but for attention.
#include "frontends/models/onnx/call.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;

/// With the input of that number added along the last dimensions, if it is there.
Expr plus(C call, const Expr& x, size_t input) {
  return call.has(input) ? x + with_rank(call.in(input).to(x.dtype()), x.rank()) : x;
}

Expr gelu(const Expr& x, bool is_approximate) { return x * gelu_gate(x, is_approximate); }

Lowering biased_gelu(bool is_approximate) {
  return
      [=](C call) { return Data{call.narrow(gelu(plus(call, call.wide(), 1), is_approximate))}; };
}

Data split_gelu(C call) {
  const Expr x = plus(call, call.of_rank(0, 3).to(DType::F32), 1);
  const Size half = x.size(2) / 2;
  return {call.narrow(x.sliced(2, 0, half) * gelu(x.sliced(2, half, 2 * half), false))};
}

/// Over the last dimension. `scale` is an input's number, and the bias follows it.
Data normalized(C call, const Expr& x, size_t scale, bool is_centred) {
  const Datum bias = is_centred && call.has(scale + 1) ? call.in(scale + 1) : Datum();
  Data results =
      call.as(is_centred ? "LayerNormalization" : "RMSNormalization", {x, call.in(scale), bias},
              {{"epsilon", real_attribute(call.real("epsilon", 1e-12))}});
  results[0] = results[0].as_tensor().to(call.in(scale).dtype());
  return results;
}

Lowering skip_normalization(bool is_centred) {
  return [=](C call) {
    const Expr sum = plus(call, plus(call, call.wide(), 1), is_centred ? 4 : 3);
    Data results = normalized(call, sum, 2, is_centred);
    if (!is_centred) {
      const Expr squares = mean_of(sum * sum, {sum.rank() - 1});
      results = {results[0], squares.filled(0), 1 / root(squares + call.real("epsilon", 1e-12))};
    }
    results.emplace_back(call.narrow(sum));
    return results;
  };
}

Data embed_and_normalize(C call) {
  const Expr tokens = call.of_rank(0, 2);
  const auto rows = [&](size_t table, const Expr& indices) {
    return Addressing::by_slice(call.of_rank(table, 2).shape(), indices, 0, Negatives::Outside,
                                call.index_check())
        .take(call.wide(table));
  };
  Expr sum = rows(2, tokens) + rows(3, call.has(8) ? call.of_rank(8, 2) : tokens.positions(1));
  if (call.has(1)) sum = sum + rows(4, call.of_rank(1, 2));
  const Expr is_token =
      call.has(7) ? equal(call.of_rank(7, 2), 1).to(DType::S32) : tokens.filled(0);
  return {normalized(call, sum, 5, true)[0], squeezed(is_token.reduced(Fn::Add, {1}), 1),
          sum.to(call.in(2).dtype())};
}

Data group_norm(C call, const Expr& x) {
  const bool is_last = call.flag("channels_last", true);
  const Expr y =
      call.as("GroupNormalization", {is_last ? move_axis(x, 3, 1) : x, call.in(1), call.in(2)},
              {{"num_groups", call.attribute("groups")}})
          .at(0)
          .as_tensor();
  const Expr activated = call.flag("activation") ? y * sigmoid(y) : y;
  return {call.narrow(is_last ? move_axis(activated, 1, 3) : activated), call.narrow(x)};
}

Data skip_group_norm(C call) {
  if (!call.flag("channels_last", true)) fail(Fault::Unsupported, "its channels must be last");
  const Expr skip =
      call.wide(3).rank() == 2 ? unsqueezed(unsqueezed(call.wide(3), 1), 1) : call.wide(3);
  return group_norm(call, plus(call, call.of_rank(0, 4).to(DType::F32) + skip, 4));
}

/// By the attribute `activation`, which names an operation, with up to three numbers for it.
Data activated(C call, const Expr& x, const std::vector<std::optional<double>>& numbers) {
  const std::string type = call.choice(
      "activation", {"Identity", "Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu",
                     "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  if (type == "Clip")
    return {call.narrow(
        smaller(larger(x, numbers.at(0).value_or(-INFINITY)), numbers.at(1).value_or(INFINITY)))};
  Call plain{call.op, call.scope};
  const std::array names{"alpha", "beta", "gamma"};
  for (size_t i = 0; i < std::min(numbers.size(), names.size()); ++i) {
    if (const std::optional<double> number = numbers[i])
      plain.attributes[names.at(i)] = real_attribute(*number);
  }
  return {call.narrow(plain.as(type, {x}).at(0).as_tensor())};
}

Data fused_convolution(C call) {
  const Expr y = call.as("Conv", sublist(call.inputs, 0, 3)).at(0).as_tensor();
  const auto numbers = call.has_attribute("activation_params")
                           ? call.attribute("activation_params").reals
                           : std::vector<double>();
  return activated(call, plus(call, y, 3), {numbers.begin(), numbers.end()});
}

Data fused_gemm(C call) {
  const auto numbers =
      mapped(std::vector{"activation_alpha", "activation_beta", "activation_gamma"},
             [&](const char* name) {
               return call.has_attribute(name) ? std::optional(call.real(name, 0)) : std::nullopt;
             });
  return activated(call, call.as("Gemm", call.inputs).at(0).as_tensor(), numbers);
}

Data fused_matmul(C call) {
  const auto factor = [&](size_t input, const std::string& letter) {
    const int64_t rank = call.in(input).rank();
    if (rank < 2) return call.in(input);
    const Expr x =
        call.flag("transBatch" + letter) ? move_axis(call.in(input), 0, rank - 2) : call.in(input);
    return call.flag("trans" + letter) ? move_axis(x, rank - 1, rank - 2) : x;
  };
  return {call.narrow(matmul(factor(0, "A"), factor(1, "B")) * call.real("alpha", 1))};
}

Data channels_last_convolution(C call) {
  Data operands = call.inputs;
  const int64_t last = call.in().rank() - 1;
  for (const size_t i : {0, 1}) operands[i] = move_axis(call.of_rank(i, last + 1), last, 1);
  return {move_axis(call.as("Conv", operands).at(0).as_tensor(), 1, last)};
}

}  // namespace

Lowerings fused_layer_lowerings() {
  return {
      {"com.microsoft.BiasAdd",
       [](C c) { return Data{c.narrow(plus(c, plus(c, c.wide(), 1), 2))}; }},
      {"com.microsoft.BiasGelu", biased_gelu(false)},
      {"com.microsoft.BiasSplitGelu", split_gelu},
      {"com.microsoft.EmbedLayerNormalization", embed_and_normalize},
      {"com.microsoft.FastGelu", biased_gelu(true)},
      {"com.microsoft.FusedConv", fused_convolution},
      {"com.microsoft.FusedGemm", fused_gemm},
      {"com.microsoft.FusedMatMul", fused_matmul},
      {"com.microsoft.Gelu", biased_gelu(false)},
      {"com.microsoft.GemmFastGelu",
       [](C c) { return Data{c.narrow(gelu(plus(c, matmul(c.in(0), c.in(1)), 2), true))}; }},
      {"com.microsoft.GroupNorm",
       [](C c) { return group_norm(c, c.of_rank(0, 4).to(DType::F32)); }},
      {"com.microsoft.NhwcConv", channels_last_convolution},
      {"com.microsoft.QuickGelu",
       [](C c) { return Data{c.narrow(c.wide() * sigmoid(c.wide() * c.real("alpha", 1.702)))}; }},
      {"com.microsoft.SkipGroupNorm", skip_group_norm},
      {"com.microsoft.SkipLayerNormalization", skip_normalization(true)},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_normalization(false)},
      {"com.microsoft.TransposeMatMul", fused_matmul},
  };
}

}  // namespace anygpu::onnx

// Normalisations and losses.
#include "frontends/models/onnx/call.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;

Expr inverse_std(C call, const Expr& variance) {
  return 1 / root(variance + call.real("epsilon", 1e-5));
}

Expr variance_of(const Expr& centred, const Ints& dims) { return mean_of(centred * centred, dims); }

Expr standardized(C call, const Expr& x, const Ints& dims) {
  const Expr centred = x - mean_of(x, dims);
  return centred * inverse_std(call, variance_of(centred, dims));
}

Expr by_channel(C call, size_t input, const Expr& x) {
  return along(call.of_length(input, x.size(1)).to(x.dtype()), 1, x.rank());
}

Data batch_normalization(C call) {
  const Expr x = call.in().rank() == 1 ? unsqueezed(call.wide(), 1) : call.wide();
  const bool trains = call.flag("training_mode");
  const Ints dims = other_dims(x.rank(), {1});
  const Expr mean = trains ? mean_of(x, dims) : by_channel(call, 3, x);
  const Expr variance = trains ? variance_of(x - mean, dims) : by_channel(call, 4, x);
  const Expr y =
      (x - mean) * (by_channel(call, 1, x) * inverse_std(call, variance)) + by_channel(call, 2, x);
  const Expr result = call.narrow(y).reshaped(call.in().shape());
  if (!trains && (call.wants(1) || call.wants(2)))
    fail(call.opset() < 14 ? Fault::Unsupported : Fault::InvalidInput,
         "it gives statistics only with training_mode=1, from opset 14 on");
  if (!trains) return {result};
  const auto running = [&](size_t input, const Expr& now) {
    const double momentum = call.real("momentum", 0.9);
    return (by_channel(call, input, x) * momentum + now * (1 - momentum))
        .reshaped(call.in(input).shape())
        .to(call.in(input).dtype());
  };
  return {result, running(3, mean), running(4, variance)};
}

Data layer_normalization(C call) {
  const Expr x = call.wide();
  const Ints dims = sublist(sequence(x.rank()), call.axis(x.rank(), -1));
  const auto operand = [&](size_t input) {
    return with_rank(call.in(input).to(x.dtype()), x.rank()).spread(x.shape());
  };
  if (call.op.type != "LayerNormalization")
    return {(x * inverse_std(call, variance_of(x, dims)) * operand(1)).to(call.in(1).dtype())};
  const Expr mean = mean_of(x, dims);
  const Expr inverse = inverse_std(call, variance_of(x - mean, dims));
  const Expr y = (x - mean) * inverse * operand(1);
  const DType stash = call.dtype("stash_type", DType::F32);
  return {call.narrow(call.has(2) ? y + operand(2) : y), mean.to(stash), inverse.to(stash)};
}

Data group_normalization(C call) {
  const Expr x = call.wide();
  const int64_t groups =
      call.op.type == "InstanceNormalization" ? int64_t{x.size(1)} : call.positive("num_groups");
  const Expr grouped = reshaped(x, concat({x.size(0), groups, -1}, sublist(x.shape(), 2)));
  const Expr unit = standardized(call, grouped, sublist(sequence(grouped.rank()), 2));
  // Before opset 21, the scale and the bias have an element a group.
  const Expr y = call.in(1).elements() == x.size(1) ? unit.reshaped(x.shape()) : unit;
  return {call.narrow((y * by_channel(call, 1, y) + by_channel(call, 2, y)).reshaped(x.shape()))};
}

Data local_response_normalization(C call) {
  const Expr x = call.wide();
  const int64_t size = call.positive("size");
  std::vector<Window> windows(x.rank());
  windows.at(1) = {.size = size, .pad_low = (size - 1) / 2, .pad_high = size / 2};
  const Expr sums =
      pooled(x * x, Fn::Add, windows) * (call.real("alpha", 1e-4) / static_cast<double>(size));
  return {call.narrow(x / apply(Fn::Pow, {sums + call.real("bias", 1), call.real("beta", 0.75)}))};
}

Data lp_normalization(C call) {
  const Expr x = call.wide();
  const Ints dims{call.axis(x.rank(), -1)};
  const int64_t order = call.integer("p", 2);
  require(order == 1 || order == 2, "'p' is 1 or 2, not {}", order);
  const Expr norm =
      order == 1 ? magnitude(x).reduced(Fn::Add, dims) : root((x * x).reduced(Fn::Add, dims));
  return {call.narrow(where(equal(norm, 0), 0, x / norm))};
}

Data mean_variance_normalization(C call) {
  const Expr x = call.wide();
  const Ints dims = from_front(call.integers("axes", {0, 2, 3}), x.rank());
  const Expr centred = x - mean_of(x, dims);
  return {call.narrow(centred / (root(variance_of(centred, dims)) + call.real("epsilon", 1e-9)))};
}

Expr nll_loss(C call, const Expr& log_probs) {
  const Expr target = unsqueezed(call.of_rank(1, log_probs.rank() - 1), 1).to(DType::S64);
  const Expr is_ignored =
      call.has_attribute("ignore_index")
          ? equal(target, static_cast<double>(call.attribute("ignore_index").integers.at(0)))
          : target < target;
  const Expr index = where(is_ignored, 0, target);
  const Addressing points =
      Addressing::by_element(log_probs.shape(), index, 1, Negatives::Outside, call.index_check());
  const Expr weights =
      where(is_ignored, 0,
            call.has(2) ? points.take(by_channel(call, 2, log_probs).spread(log_probs.shape()))
                        : call.number(1, log_probs.dtype()));
  const Expr losses = where(is_ignored, 0, -points.take(log_probs) * weights);
  const std::string reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return call.narrow(squeezed(losses, 1));
  const auto total = [](const Expr& x) {
    return x.reduced(Fn::Add, sequence(x.rank())).reshaped({});
  };
  return call.narrow(reduction == "sum" ? total(losses) : total(losses) / total(weights));
}

}  // namespace

Lowerings layer_lowerings() {
  return {
      {"BatchNormalization", batch_normalization},
      {"LayerNormalization", layer_normalization},
      {"RMSNormalization", layer_normalization},
      {"SimplifiedLayerNormalization", layer_normalization},
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", group_normalization},
      {"LRN", local_response_normalization},
      {"LpNormalization", lp_normalization},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"NegativeLogLikelihoodLoss", [](C c) { return Data{nll_loss(c, c.wide())}; }},
      {"SoftmaxCrossEntropyLoss",
       [](C c) {
         const Expr log_probs = log_softmax(c.wide(), from_front(1, c.in().rank()));
         return Data{nll_loss(c, log_probs), c.narrow(log_probs)};
       }},
  };
}

}  // namespace anygpu::onnx

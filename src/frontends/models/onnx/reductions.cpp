#include "frontends/models/onnx/call.hpp"
#include "ops/sorting.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;
using E = const Expr&;
using D = const Ints&;

Expr with_keepdims(C call, const Expr& kept, const Ints& dims) {
  return call.flag("keepdims", true)
             ? kept
             : kept.reshaped(pick(kept.shape(), other_dims(kept.rank(), dims)));
}

Lowering reduction(const std::function<Expr(E, D)>& formula) {
  return [formula](C call) {
    const Expr x = call.wide();
    const Ints axes = call.list("axes", 1);
    const Ints dims = axes.empty() && !call.flag("noop_with_empty_axes")
                          ? sequence(x.rank())
                          : from_front(axes, x.rank());
    return Data{call.narrow(with_keepdims(call, formula(x, dims), dims))};
  };
}

Expr as_float(E x) { return is_float(x.dtype()) ? x : x.to(DType::F32); }

Expr log_sum_exp(E given, D dims) {
  const Expr x = as_float(given);
  const Expr top = x.reduced(Fn::Max, dims);
  const Expr shift = where(is_finite(top), top, 0);
  return apply(Fn::Log, {apply(Fn::Exp, {x - shift}).reduced(Fn::Add, dims)}) + shift;
}

Lowering arg_max_or_min(Fn fn) {
  return [fn](C call) {
    const Expr x = call.wide();
    const int64_t dim = call.axis(x.rank(), 0);
    require(x.size(dim) > 0, "the axis is empty");
    const Expr found = call.flag("select_last_index") ? static_cast<double>(x.size(dim) - 1) -
                                                            extreme(x.reversed({dim}), fn, dim)[1]
                                                      : extreme(x, fn, dim)[1];
    return Data{with_keepdims(call, unsqueezed(found, dim), {dim}).to(DType::S64)};
  };
}

/// Before opset 13, the axis and all after it count as one.
Lowering along_axis(Expr (*formula)(E, int64_t)) {
  return [formula](C call) {
    const Expr x = call.wide();
    if (call.opset() >= 13) return Data{call.narrow(formula(x, call.axis(x.rank(), -1)))};
    const int64_t dim = call.axis(x.rank(), 1);
    const Expr rows =
        x.reshaped(concat(sublist(x.shape(), 0, dim), {product(sublist(x.shape(), dim))}));
    return Data{call.narrow(formula(rows, dim).reshaped(x.shape()))};
  };
}

Expr hardmax(E x, int64_t dim) {
  return equal(unsqueezed(extreme(x, Fn::Max, dim)[1], dim), x.positions(dim));
}

Lowering cumulative(Fn fn) {
  return [fn](C call) {
    Expr x = call.wide();
    const int64_t dim = from_front(call.known(1, 0), x.rank());
    const Ints backwards = call.flag("reverse") ? Ints{dim} : Ints{};
    x = x.reversed(backwards);
    if (call.flag("exclusive"))
      x = where(equal(x.positions(dim), 0), fn == Fn::Mul ? 1 : 0, x.padded(dim, 1, -1));
    return Data{call.narrow(running_total(x, fn, dim).reversed(backwards))};
  };
}

Data top_k(C call) {
  const Expr x = call.wide();
  const int64_t dim = call.axis(x.rank(), -1);
  const int64_t count = call.known(1, call.integer("k", 0));
  require(count >= 0 && count <= x.size(dim), "k is {}, and the axis has {}", count, x.size(dim));
  const bool is_largest = call.flag("largest", true);
  const Exprs found = count == 1 && x.size(dim) > 0
                          ? mapped(extreme(x, is_largest ? Fn::Max : Fn::Min, dim),
                                   [&](E one) { return unsqueezed(one, dim); })
                          : sorted(x, dim, is_largest, count);
  return {call.narrow(found[0]), found[1].to(DType::S64)};
}

}  // namespace

Lowerings reduction_lowerings() {
  return {
      {"ReduceSum", reduction([](E x, D dims) { return x.reduced(Fn::Add, dims); })},
      {"ReduceProd", reduction([](E x, D dims) { return x.reduced(Fn::Mul, dims); })},
      {"ReduceMax", reduction([](E x, D dims) { return x.reduced(Fn::Max, dims); })},
      {"ReduceMin", reduction([](E x, D dims) { return x.reduced(Fn::Min, dims); })},
      {"ReduceMean", reduction(mean_of)},
      {"ReduceL1", reduction([](E x, D dims) { return magnitude(x).reduced(Fn::Add, dims); })},
      {"ReduceL2",
       reduction([](E x, D dims) { return root(as_float((x * x).reduced(Fn::Add, dims))); })},
      {"ReduceSumSquare", reduction([](E x, D dims) { return (x * x).reduced(Fn::Add, dims); })},
      {"ReduceLogSum",
       reduction([](E x, D dims) { return apply(Fn::Log, {as_float(x.reduced(Fn::Add, dims))}); })},
      {"ReduceLogSumExp", reduction(log_sum_exp)},
      {"ArgMax", arg_max_or_min(Fn::Max)},
      {"ArgMin", arg_max_or_min(Fn::Min)},
      {"Softmax", along_axis(softmax)},
      {"LogSoftmax", along_axis(log_softmax)},
      {"Hardmax", along_axis(hardmax)},
      {"CumSum", cumulative(Fn::Add)},
      {"CumProd", cumulative(Fn::Mul)},
      {"LogCumSumExp",
       [](C c) { return Data{c.narrow(running_log_sum(c.wide(), c.axis(c.in().rank(), 0)))}; }},
      {"TopK", top_k},
  };
}

}  // namespace anygpu::onnx

#include "frontends/torch/aten/call.hpp"
#include "ir/verifier.hpp"
#include "ops/complex.hpp"
#include "ops/layers.hpp"
#include "ops/scanning.hpp"
#include "ops/sorting.hpp"

namespace anygpu::aten {
namespace {

Expr at_least_a_vector(const Expr& x) { return with_rank(x, 1); }

/// No list, or an empty one, means all.
Ints dims_of(const Call& call, const Expr& x) {
  const auto rank = std::ssize(x.shape());
  Ints dims = mapped(call.integers("dim"), [&](int64_t dim) { return dim < 0 ? dim + rank : dim; });
  check_dims(dims, rank);
  return dims.empty() ? sequence(rank) : dims;
}

/// The operand in the result's type, and then in the one that this is computed in.
Expr terms(Call& call) {
  const DType dtype = call.result().dtype;
  return at_least_a_vector(call.cast(call.tensor(), dtype).to(computed_as(dtype)));
}

Lowering reduction(Fn fn) {
  return [fn](Call& call) {
    // Bytes of truth would wrap.
    const Expr x = call.result().dtype == DType::Pred ? terms(call).to(DType::S64) : terms(call);
    return Exprs{x.reduced(fn, dims_of(call, x))};
  };
}

Lowering any_or_all(Fn max_or_min) {
  return [=](Call& call) {
    const Expr x = at_least_a_vector(call.tensor().to(DType::Pred).to(DType::S32));
    const bool reduces_none = call.has("dim") && call.integers("dim").empty();
    return Exprs{(reduces_none ? x : x.reduced(max_or_min, dims_of(call, x))) > 0};
  };
}

/// The exclusive or of the elements, each widened to 64 bits.
Exprs hash_of(Call& call) {
  require(call.integer("mode") == 0, "there is no mode {}", call.integer("mode"));
  const Expr x = at_least_a_vector(call.wide());
  const Expr bits = x.to(is_float(x.dtype()) ? DType::F64 : DType::S64).bits_as(DType::U64);
  return {bits.reduced(Fn::Xor, dims_of(call, x))};
}

Exprs with_position(Call& call, Fn max_or_min) {
  const Expr x = at_least_a_vector(call.wide());
  if (!call.has("dim")) return extreme(x.reshaped({product(x.shape())}), max_or_min, 0);
  return extreme(x, max_or_min, call.dim(std::ssize(x.shape())));
}

Lowering max_or_min(Fn fn) {
  return [fn](Call& call) {
    if (call.has("dim")) return with_position(call, fn);
    require(product(call.shape()) > 0,
            "Expected reduction dim to be specified for input.numel() == 0");
    return reduction(fn)(call);
  };
}

/// In two passes, which loses nothing where the mean is large.
Exprs variance_and_mean(Call& call) {
  const Expr x = at_least_a_vector(call.wide());
  const Ints dims = dims_of(call, x);
  const double count = static_cast<double>(product(pick(x.shape(), dims))) -
                       (call.has("correction") ? call.real("correction") : 1);
  const Expr mean = mean_of(x, dims);
  const Expr variance = squared_magnitude(x - mean).reduced(Fn::Add, dims) / std::max(count, 0.0);
  return sublist(Exprs{call.name().starts_with("std") ? root(variance) : variance, mean}, 0,
                 call.result_count());
}

Exprs running(const Exprs& operands, const Values& starts, const Call& call, const Graph& region) {
  Graph& graph = operands[0].graph();
  return exprs_of(graph, running_totals(graph, values_of(operands), starts,
                                        call.dim(std::ssize(operands[0].shape())), region));
}

Lowering accumulation(Fn fn) {
  return [fn](Call& call) {
    const Expr x = terms(call);
    return Exprs{running_total(x, fn, call.dim(x.rank()))};
  };
}

/// Of equals, PyTorch gives the last, so positions are counted down.
Lowering running_extreme(Fn fn) {
  return [fn](Call& call) {
    const Expr x = terms(call);
    const Expr places = -x.positions(call.dim(std::ssize(x.shape()))).spread(x.shape());
    const Exprs found = running({x, places}, extreme_starts(x.graph(), fn, x.dtype()), call,
                                extreme_region(fn, x.dtype()));
    return Exprs{found[0], -found[1]};
  };
}

template <class Formula>
Lowering along_dim(Formula formula) {
  return [formula](Call& call) {
    const Expr x = terms(call);
    return Exprs{formula(x, call.dim(std::ssize(x.shape())))};
  };
}

Exprs top_k(Call& call) {
  const Expr x = terms(call);
  const int64_t dim = call.dim(x.rank());
  const bool is_largest = call.flag("largest");
  if (call.integer("k") == 1 && is_largest) return extreme(x, Fn::Max, dim);
  return sorted(x, dim, is_largest, call.integer("k"));
}

Exprs softmax_gradient(Call& call) {
  const Expr back = at_least_a_vector(call.wide("grad_output"));
  const Expr y = at_least_a_vector(call.wide("output")).to(back.dtype());
  const Ints dims{call.dim(std::ssize(y.shape()))};
  if (call.name().starts_with("_log"))
    return {back - apply(Fn::Exp, {y}) * back.reduced(Fn::Add, dims)};
  return {y * (back - (back * y).reduced(Fn::Add, dims))};
}

}  // namespace

Lowerings reduction_lowerings() {
  return {
      {"sum", reduction(Fn::Add)},
      {"prod", reduction(Fn::Mul)},
      {"amax", reduction(Fn::Max)},
      {"amin", reduction(Fn::Min)},
      {"any", any_or_all(Fn::Max)},
      {"all", any_or_all(Fn::Min)},
      {"hash_tensor", hash_of},
      {"max", max_or_min(Fn::Max)},
      {"min", max_or_min(Fn::Min)},
      {"argmax", [](Call& c) { return Exprs{with_position(c, Fn::Max)[1]}; }},
      {"argmin", [](Call& c) { return Exprs{with_position(c, Fn::Min)[1]}; }},
      {"mean",
       [](Call& c) {
         const Expr x = terms(c);
         return Exprs{mean_of(x, dims_of(c, x))};
       }},
      {"var", variance_and_mean},
      {"var_mean", variance_and_mean},
      {"std", variance_and_mean},
      {"std_mean", variance_and_mean},
      {"cumsum", accumulation(Fn::Add)},
      {"cumprod", accumulation(Fn::Mul)},
      {"cummax", running_extreme(Fn::Max)},
      {"cummin", running_extreme(Fn::Min)},
      {"logcumsumexp", along_dim(running_log_sum)},
      {"sort",
       [](Call& c) {
         const Expr x = terms(c);
         return sorted(x, c.dim(std::ssize(x.shape())), c.flag("descending"));
       }},
      {"topk", top_k},
      {"_softmax", along_dim(softmax)},
      {"_log_softmax", along_dim(log_softmax)},
      {"_safe_softmax", along_dim(masked_softmax)},
      {"_softmax_backward_data", softmax_gradient},
      {"_log_softmax_backward_data", softmax_gradient},
  };
}

}  // namespace anygpu::aten

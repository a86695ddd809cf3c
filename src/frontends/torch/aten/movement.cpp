#include "ops/movement.hpp"
#include "frontends/torch/aten/call.hpp"
#include "ir/verifier.hpp"
#include "ops/addressing.hpp"

// Making, copying and indexing tensors.

namespace anygpu::aten {
namespace {

Lowering filled_with(const char* argument) {
  return [=](Call& call) { return Exprs{call.operand(argument, call.result().dtype)}; };
}

Lowering filled(double value) {
  return [=](Call& call) {
    return Exprs{Expr(call.graph(), splat(call.graph(), Scalar::of(DType::F32, value), {}))};
  };
}

Exprs count_up(Call& call) {
  for (const char* argument : {"start", "end", "step"}) {
    if (call.has(argument)) call.real(argument);  // The length depends on them.
  }
  const Type type = call.result();
  const DType dtype = is_integer(type.dtype) ? DType::S64 : computed_as(type.dtype);
  Expr line(call.graph(), iota(call.graph(), {dtype, type.shape}, axes_of(type.shape)[0]));
  if (call.has("step")) line = line * call.number("step", dtype);
  return {call.has("start") ? line + call.number("start", dtype) : line};
}

Exprs concatenated(Call& call) {
  Exprs parts;
  for (const std::optional<Expr>& one : call.tensors("tensors")) {
    if (one && product(one->shape()) > 0) parts.push_back(one->to(call.result().dtype));
  }
  return {joined(parts, call.dim(call.result().rank()))};
}

Exprs padded(Call& call) {
  const Expr x = call.tensor();
  const Ints edges = call.integers("pad");
  std::vector<Padding> paddings(x.shape().size());
  for (size_t i = 0; 2 * i < edges.size(); ++i)
    paddings.at(paddings.size() - 1 - i) = {edges[2 * i], edges.at(2 * i + 1)};
  if (const double value = call.real("value"); value == 0 && !std::signbit(value))
    return {x.with(pad(call.graph(), x.value(), paddings))};
  return {x.with(pad(call.graph(), x.value(), paddings, call.number("value", x.dtype()).value()))};
}

Exprs flipped(Call& call) {
  const Expr x = with_rank(call.tensor(), 1);
  return {x.reversed(mapped(call.integers("dims"), [&](int64_t dim) {
    return dim < 0 ? dim + std::ssize(x.shape()) : dim;
  }))};
}

Addressing::Check check_of(Call& call) {
  if (call.name().starts_with("_unsafe") || call.name().starts_with("unchecked")) return nullptr;
  return [&call](const Expr& is_outside) {
    call.refuse_where(is_outside, text("index out of range in an earlier aten::{}", call.name()));
  };
}

Addressing by_element(Call& call, const Expr& tensor) {
  return Addressing::by_element(tensor.shape(), with_rank(call.tensor("index"), 1),
                                call.dim(tensor.rank()), Negatives::Outside, check_of(call));
}

Addressing by_slice(Call& call, const Expr& tensor) {
  const Expr index = call.tensor("index");
  return Addressing::by_slice(tensor.shape(), index.reshaped({index.elements()}),
                              call.dim(tensor.rank()), Negatives::Outside, check_of(call));
}

Addressing by_arrays(Call& call, const Expr& tensor) {
  return Addressing::by_arrays(tensor.shape(), call.tensors("indices"), Negatives::FromEnd,
                               check_of(call));
}

Lowering taking(Addressing (*address)(Call&, const Expr&)) {
  return [=](Call& call) {
    const Expr tensor = with_rank(call.tensor(), 1);
    return Exprs{address(call, tensor).take(tensor)};
  };
}

/// If any index is out of range, nothing is put.
Addressing all_or_nothing(Call& call, Addressing where) {
  if (const std::optional<Expr> is_accepted = call.is_accepted()) where.only_if(*is_accepted);
  return where;
}

Exprs put_by_arrays(Call& call) {
  const Expr target = call.tensor();
  const Addressing where = all_or_nothing(call, by_arrays(call, target));
  Expr values = call.tensor("values");
  while (values.shape().size() > where.shape().size())
    values = values.reshaped(sublist(values.shape(), 1));
  return {where.put(target, with_rank(values, std::ssize(where.shape())),
                    call.flag("accumulate") ? std::optional(Fn::Add) : std::nullopt)};
}

/// With the ways to combine of scatter, scatter_reduce and index_reduce.
Expr put_and_reduce(Call& call, const Addressing& where, Expr target, const Expr& updates) {
  static const std::map<std::string, std::pair<Fn, double>> ways{
      {"add", {Fn::Add, 0}},        {"sum", {Fn::Add, 0}},  {"mean", {Fn::Add, 0}},
      {"multiply", {Fn::Mul, 1}},   {"prod", {Fn::Mul, 1}}, {"amax", {Fn::Max, -INFINITY}},
      {"amin", {Fn::Min, INFINITY}}};
  const std::string way = call.name().ends_with("_add") ? "add" : call.word("reduce");
  if (way.empty()) return where.put(target, updates, std::nullopt);
  require(ways.contains(way), "there is no reduction '{}'", way);
  const auto [fn, neutral] = ways.at(way);
  const bool counts_self = !call.has("include_self") || call.flag("include_self");
  if (way == "mean") return where.average(target, updates, counts_self);
  if (!counts_self)
    target =
        where.put(target, updates.to(computed_as(target.dtype())).filled(neutral), std::nullopt);
  return where.put(target, updates, fn);
}

Exprs put_by_element(Call& call) {
  const Expr target = with_rank(call.tensor(), 1);
  const Addressing where = all_or_nothing(call, by_element(call, target));
  if (product(where.shape()) == 0) return {target};
  if (call.has("value"))
    return {put_and_reduce(call, where, target, call.number("value", target.dtype()))};
  Expr updates = with_rank(call.tensor("src"), 1);
  for (int64_t dim = 0; dim < std::ssize(where.shape()); ++dim)
    updates = updates.sliced(dim, 0, where.shape()[dim]);
  return {put_and_reduce(call, where, target, updates)};
}

Exprs put_sorted(Call& call) {
  Addressing where = by_element(call, call.tensor());
  where.assume_sorted();
  return {put_and_reduce(call, where, call.tensor(), call.tensor("src"))};
}

Exprs put_by_slice(Call& call) {
  const Expr target = with_rank(call.tensor(), 1);
  const Addressing where = all_or_nothing(call, by_slice(call, target));
  Expr updates = call.tensor("source").reshaped(where.shape());
  if (call.has("alpha")) {
    const Expr alpha = call.number("alpha", updates.dtype());
    updates = updates.dtype() == DType::Pred ? updates & alpha : updates * alpha;
  }
  return {put_and_reduce(call, where, target, updates)};
}

}  // namespace

Lowerings movement_lowerings() {
  return {
      {"copy", filled_with("src")},
      {"clone", filled_with("self")},
      {"_to_copy", filled_with("self")},
      {"fill", filled_with("value")},
      {"full", filled_with("fill_value")},
      {"scalar_tensor", filled_with("s")},
      {"empty", filled(0)},
      {"empty_strided", filled(0)},
      {"zero", filled(0)},
      {"zeros", filled(0)},
      {"ones", filled(1)},
      {"arange", count_up},
      {"cat", concatenated},
      {"constant_pad_nd", padded},
      {"flip", flipped},
      {"gather", taking(by_element)},
      {"unchecked_gather", taking(by_element)},
      {"index_select", taking(by_slice)},
      {"index", taking(by_arrays)},
      {"_unsafe_index", taking(by_arrays)},
      {"index_put", put_by_arrays},
      {"_index_put_impl", put_by_arrays},
      {"_unsafe_index_put", put_by_arrays},
      {"scatter", put_by_element},
      {"scatter_add", put_by_element},
      {"unchecked_scatter_add", put_by_element},
      {"unchecked_sorted_scatter", put_sorted},
      {"scatter_reduce", put_by_element},
      {"index_add", put_by_slice},
      {"index_copy", put_by_slice},
      {"index_reduce", put_by_slice},
  };
}

}  // namespace anygpu::aten

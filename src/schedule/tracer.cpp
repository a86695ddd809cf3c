#include "schedule/tracer.hpp"

#include "base/error.hpp"

namespace anygpu {

using Kind = Step::Kind;

constexpr int64_t kMostReadUnguarded = 4096;

Tracer::Key Tracer::key(Value value, const Coordinates& at, const Guard& guard) const {
  return {value, flatten(at, graph_.shape(value)), guard};
}

int Tracer::read(Value value, const Coordinates& at, const Guard& guard) {
  if (const auto scalar = graph_.splat_value(value)) return literal(*scalar);
  Key wanted = key(value, at, guard);
  auto& [tensor, address, bounds] = wanted;
  // A bias under a padded window needs no bounds check, and is then loaded once for all of it.
  if (stored_[value] && graph_.elements(value).is_plain() &&
      graph_.elements(value) <= kMostReadUnguarded &&
      Guard().within(address, graph_.elements(value)).always()) {
    bounds = {};
  }
  if (const auto found = known_.find(wanted); found != known_.end()) return found->second;
  const int step = stored_[value]
                       ? body.add({Kind::Load, graph_.dtype(value), value, address, bounds})
                       : make(value, at, guard);
  return known_[wanted] = step;
}

int Tracer::compute(Value value, const Coordinates& at, const Guard& guard) {
  const int step = make(value, at, guard);
  return known_[key(value, at, guard)] = step;
}

int Tracer::input(DType dtype, int number) { return body.add({Kind::Input, dtype, number}); }

int Tracer::input(Value value, const Coordinates& at, int number) {
  return known_[key(value, at, {})] = input(graph_.dtype(value), number);
}

int Tracer::make(Value value, const Coordinates& at, const Guard& guard) {
  const Node& node = graph_.producer(value);
  const DType dtype = graph_.dtype(value);
  if (const auto* op = node.as<Splat>()) return literal(op->value);
  if (const auto* op = node.as<Iota>()) return position(op->value.substitute(at), dtype);
  if (const auto* op = node.as<Elementwise>()) {
    return apply(op->fn, dtype, mapped(node.operands, [&](Value v) { return read(v, at, guard); }));
  }
  if (node.is<Materialize>()) return read(node.operands[0], at, guard);
  ensure(node.is<View>(), "only views and elementwise ops are fused");
  return make_view(node, at, guard);
}

int Tracer::make_view(const Node& node, const Coordinates& at, const Guard& guard) {
  const IndexMap map = follow(node, std::get<View>(node.op).map, at, guard);
  const Guard inside = Guard(guard).also(map.guard);
  if (inside.never()) return read(node.operands[1], at, guard);
  const int source = read(node.operands[0], map.coordinates, inside);
  if (inside == guard) return source;
  const auto fill = graph_.splat_value(node.operands[1]);
  const Step* made = &body.steps[source];
  if (made->kind == Kind::Apply && made->fn == Fn::Convert) made = &body.steps[made->operands[0]];
  const bool is_zero_outside =
      made->kind == Kind::Load && Guard(made->guard).also(inside) == made->guard;
  if (fill && fill->bits == 0 && is_zero_outside) return source;
  const int test = body.add({.kind = Kind::Test, .dtype = DType::Pred, .guard = map.guard});
  return apply(Fn::Select, graph_.dtype(node.operands[0]),
               {test, source, read(node.operands[1], at, guard)});
}

IndexMap Tracer::follow(const Node& node, const IndexMap& map, Coordinates at, const Guard& guard) {
  const Coordinates point = at;
  for (size_t i = 0; i < map.dynamic.size(); ++i) {
    const Range range = map.dynamic[i];
    const int raw = read(node.operands[2 + i], point, guard);
    ensure(range.low <= range.high, "an index has somewhere to point");
    if (range.low.is_plain() && range.high.is_plain() &&
        (body.steps[raw].kind == Kind::Literal || range.low == range.high)) {
      at.emplace_back(std::clamp<Size>(body.steps[raw].literal.integer(), range.low, range.high));
      continue;
    }
    const int above = apply(Fn::Max, DType::S32, {raw, position(range.low, DType::S32)});
    const int within = apply(Fn::Min, DType::S32, {above, position(range.high, DType::S32)});
    body.add({.kind = Kind::Bind, .number = next_variable_, .operands = {within}, .range = range});
    at.push_back(Index::variable(next_variable_++, range));
  }
  return {mapped(map.coordinates, [&](const Index& index) { return index.substitute(at); }),
          map.guard.substitute(at)};
}

std::vector<int> Tracer::call(const Graph& region, const std::vector<int>& arguments) {
  const std::vector<bool> nothing_stored(region.value_count(), false);
  Tracer inner(region, nothing_stored);
  inner.body = std::move(body);
  inner.next_variable_ = next_variable_;
  for (size_t i = 0; i < arguments.size(); ++i) {
    inner.known_[inner.key(region.parameters()[i], {}, {})] = arguments[i];
  }
  std::vector<int> results = mapped(region.results, [&](Value v) { return inner.read(v, {}); });
  body = std::move(inner.body);
  next_variable_ = inner.next_variable_;
  return results;
}

int Tracer::literal(Scalar value) {
  return body.add({.kind = Kind::Literal, .dtype = value.dtype, .literal = value});
}

int Tracer::position(const Index& index, DType dtype) {
  if (index.is_constant() && index.is_plain())
    return literal(Scalar::of_integer(dtype, index.constant()));
  return body.add({.kind = Kind::Position, .dtype = dtype, .index = index});
}

int Tracer::apply(Fn fn, DType dtype, std::vector<int> operands) {
  return body.add({.kind = Kind::Apply, .dtype = dtype, .fn = fn, .operands = std::move(operands)});
}

}  // namespace anygpu

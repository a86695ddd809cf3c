#include "ops/control.hpp"

#include "base/error.hpp"
#include "ops/build.hpp"
#include "ops/indexing.hpp"

namespace anygpu {

Values loop_while(Graph& graph, const Values& state, const LoopRegion& condition,
                  const LoopRegion& body) {
  const std::vector<Type> types = graph.types(state);
  std::vector<Graph> regions(2);
  for (Graph& region : regions) {
    region.origin = graph.origin;
    for (const Type& type : types) region.add_parameter(type);
  }
  const Values before = regions[0].parameters();
  regions[0].results = condition(regions[0], before);
  const Values after = body(regions[1], before);
  regions[1].results = concat(after, sublist(before, after.size()));
  return graph.add(Loop{}, state, types, std::move(regions));
}

Values counted_loop(Graph& graph, Size trips, const Values& state, const Trip& trip) {
  const auto condition = [&](Graph& region, const Values& in) {
    const Value limit = iota(region, {DType::S32, {}}, trips);
    return Values{apply(region, Fn::Lt, {in[0], limit})};
  };
  const auto body = [&](Graph& region, const Values& in) {
    const Values after = trip(region, in[0], sublist(in, 1));
    return concat({apply(region, Fn::Add, {in[0], splat_like(region, in[0], 1)})}, after);
  };
  return sublist(
      loop_while(graph, concat({splat(graph, {DType::S32, 0}, {})}, state), condition, body), 1);
}

bool is_counter(const Graph& graph, Value start, const Graph& body, size_t number) {
  const Node& step = body.producer(body.results[number]);
  return graph.shape(start).empty() && graph.splat_value(start) == Scalar{DType::S32, 0} &&
         step.is(Fn::Add) && step.operands[0] == body.parameters()[number] &&
         body.splat_value(step.operands[1]) == Scalar{DType::S32, 1};
}

int64_t count_uses(const Graph& graph, Value value) {
  int64_t count = std::ranges::count(graph.results, value);
  for (const Node& user : graph.nodes()) count += std::ranges::count(user.operands, value);
  return count;
}

bool fills_by_rows(const Graph& body, size_t number, Value counter, Size trips) {
  const Value stack = body.parameters()[number];
  const Value next = body.results[number];
  const Node& node = body.producer(next);
  const auto* op = node.as<Scatter>();
  if (op == nullptr || node.operands.size() != 3 || node.operands[0] != stack ||
      !op->map.guard.always() || body.shape(stack).empty() ||
      !same_structure(node.regions[0], overwriting_region(body.dtype(stack))))
    return false;
  const Shape row = concat({1}, sublist(body.shape(stack), 1));
  Coordinates at = axes_of(row);
  at[0] = Index::variable(static_cast<int>(row.size()), {0, trips - 1});
  const Node& position = body.producer(node.operands[2]);
  const auto* spread = position.as<View>();
  return body.shape(stack)[0] == trips && body.shape(node.operands[1]) == row &&
         op->map.coordinates == at && spread != nullptr && spread->map.guard.always() &&
         position.operands[0] == counter && count_uses(body, stack) == 1 &&
         count_uses(body, next) == 1;
}

std::optional<Values> apply_region(Graph& graph, const Graph& region, const Values& arguments) {
  require(!arguments.empty() && arguments.size() == region.parameters().size(),
          "a region gets the wrong number of arguments");
  const Shape shape = graph.shape(arguments[0]);
  Values values;
  for (const Node& node : region.nodes()) {
    if (!node.is<Parameter, Splat, Elementwise, View>() || region.elements(node.results[0]) != 1)
      return std::nullopt;
    const Values operands = pick(values, node.operands);
    if (const auto* parameter = node.as<Parameter>()) {
      values.push_back(arguments[parameter->number]);
    } else if (const auto* op = node.as<View>()) {
      if (!op->map.guard.always()) return std::nullopt;
      values.push_back(operands[0]);
    } else {
      values.push_back(graph.add(node.op, operands, {region.dtype(node.results[0]), shape}));
    }
  }
  return pick(values, region.results);
}

}  // namespace anygpu

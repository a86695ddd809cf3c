#include "ir/control.hpp"

#include "base/error.hpp"
#include "ir/build.hpp"

namespace anygpu {

Values counted_loop(Graph& graph, int64_t trips, const Values& state, const Trip& trip) {
  const Values operands = concat({splat(graph, {DType::S32, 0}, {})}, state);
  const std::vector<Type> types = graph.types(operands);
  Graph condition;
  condition.origin = graph.origin;
  for (const Type& type : types) condition.add_parameter(type);
  Graph body = condition;
  const Value counter = body.parameters()[0];
  const Value limit = splat(condition, Scalar::of_integer(DType::S32, trips), {});
  condition.results = {apply(condition, Fn::Lt, {counter, limit})};

  const Values before = part(body.parameters(), 1);
  const Values after = trip(body, counter, before);
  body.results = concat({apply(body, Fn::Add, {counter, splat_like(body, counter, 1)})},
                        concat(after, part(before, after.size())));
  return part(graph.add(Loop{}, operands, types, {std::move(condition), std::move(body)}), 1);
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

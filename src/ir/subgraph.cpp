#include "ir/subgraph.hpp"
#include "base/error.hpp"

#include <map>
#include <set>

namespace anygpu {

Values ancestors(const Graph& graph, const Values& results,
                 const std::function<bool(Value)>& is_given) {
  std::set<Value> seen;
  for (Values open = results; !open.empty();) {
    const Value value = open.back();
    open.pop_back();
    if (!seen.insert(value).second || is_given(value)) continue;
    const Values& operands = graph.producer(value).operands;
    open.insert(open.end(), operands.begin(), operands.end());
  }
  return {seen.begin(), seen.end()};
}

Graph subgraph(const Graph& graph, const Values& parameters, const Values& results) {
  Graph part;
  std::map<Value, Value> renamed;
  const auto rename = [&](Value value) { return renamed.at(value); };
  for (const Value value : parameters) renamed[value] = part.add_parameter(graph.type(value));
  for (const Value value :
       ancestors(graph, results, [&](Value one) { return renamed.contains(one); })) {
    if (renamed.contains(value)) continue;
    const Node& node = graph.producer(value);
    ensure(!node.is<Parameter>(), "a subgraph is given all that it needs");
    part.origin = node.origin;
    const Values made =
        part.add(node.op, mapped(node.operands, rename), graph.types(node.results), node.regions);
    for (size_t i = 0; i < made.size(); ++i) renamed.emplace(node.results[i], made[i]);
  }
  part.results = mapped(results, rename);
  return part;
}

}  // namespace anygpu

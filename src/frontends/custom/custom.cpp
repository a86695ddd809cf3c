#include "frontends/custom/custom.hpp"

#include <map>
#include <mutex>

#include "base/error.hpp"
#include "frontends/custom/cuda.hpp"
#include "frontends/tile/tile.hpp"
#include "ops/build.hpp"

namespace anygpu::custom {
namespace {

constexpr size_t kMostKept = 256;

/// Is given a graph that has only its parameters, and returns the results.
using Writer = Values (*)(Graph& graph, std::string_view source, std::string_view parameters);

Writer writer_of(std::string_view kind) {
  static const std::map<std::string_view, Writer> writers{
      {"cuda", cuda::write},
      {"tile", tile::write},
  };
  require(writers.contains(kind), "there is no such kind of custom op");
  return writers.at(kind);
}

std::string_view take_line(std::string_view& rest) {
  const size_t end = rest.find('\n');
  require(end != std::string_view::npos, "a custom op lacks its source");
  return std::exchange(rest, rest.substr(end + 1)).substr(0, end);
}

}  // namespace

std::shared_ptr<const Graph> graph_of(std::string_view op, const std::vector<Type>& inputs) {
  static std::mutex mutex;
  static std::map<std::string, std::shared_ptr<const Graph>> kept;
  const std::string key =
      text("{}\n{}", join(inputs, "", [](const Type& type) { return show(type); }), op);
  if (const std::scoped_lock lock(mutex); kept.contains(key)) return kept.at(key);

  const Writer write = writer_of(take_line(op));
  const std::string_view parameters = take_line(op);
  auto graph = std::make_shared<Graph>();
  for (const Type& type : inputs) graph->add_parameter(type);
  graph->results = write(*graph, op, parameters);

  const std::scoped_lock lock(mutex);
  if (kept.size() >= kMostKept) kept.clear();
  return kept[key] = graph;
}

Values expand(Graph& graph, std::string_view op, const Values& inputs) {
  return inline_call(graph, *graph_of(op, graph.types(inputs)), inputs);
}

}  // namespace anygpu::custom

#include "passes/scores.hpp"

#include <set>

#include "ir/contraction.hpp"

namespace anygpu {
namespace {

/// Longer products are too dear to compute twice.
constexpr int64_t kLongestHead = 256;

std::optional<int64_t> source_dim(const IndexMap& map, const Shape& source, int64_t dim,
                                  int64_t size) {
  const auto mentions = [&](const Index& index) { return index.mentions(static_cast<int>(dim)); };
  if (!map.dynamic.empty() || std::ranges::any_of(map.guard.bounds(), mentions))
    return std::nullopt;
  const int64_t count = std::ranges::count_if(map.coordinates, mentions);
  if (count == 0) return kNoDim;
  const int found = position_of(map.coordinates, Index::axis(static_cast<int>(dim), size));
  if (count > 1 || found == std::ssize(source) || source[found] != size) return std::nullopt;
  return found;
}

bool keeps_size(const Graph& graph, const Node& node, int64_t elements) {
  return node.is<Elementwise, View>() && graph.elements(node.results[0]) == elements;
}

/// All values of the seed's size that come from short products alone, and meet the seed.
std::set<Value> relatives(const Graph& graph, Value seed) {
  const int64_t elements = graph.elements(seed);
  std::map<Value, Values> neighbours;
  for (const Node& node : graph.nodes()) {
    const Value value = node.results.empty() ? -1 : node.results[0];
    if (makes_scores(graph, node) && graph.elements(value) == elements) neighbours[value];
    for (const Value operand : keeps_size(graph, node, elements) ? node.operands : Values()) {
      if (!neighbours.contains(operand)) continue;
      neighbours[operand].push_back(value);
      neighbours[value].push_back(operand);
    }
  }
  std::set<Value> found;
  for (Values open{seed}; !open.empty();) {
    const Value value = open.back();
    open.pop_back();
    if (found.insert(value).second) open = concat(open, neighbours[value]);
  }
  return found;
}

/// Carries the queries' dimension from one value to all others. False if they disagree.
bool spread_query_dim(const Graph& graph, const std::set<Value>& values,
                      std::map<Value, int64_t>& dims) {
  for (size_t known = 0; std::exchange(known, dims.size()) < dims.size();) {
    for (const Value value : values) {
      const Node& node = graph.producer(value);
      for (size_t i = 0; i < node.operands.size(); ++i) {
        const Value operand = node.operands[i];
        if (!values.contains(operand)) continue;
        if (dims.contains(operand)) dims.emplace(value, result_dim(graph, node, i, dims[operand]));
        if (!dims.contains(value)) continue;
        if (dims[value] == kNoDim) return false;
        const int64_t dim = operand_dim(graph, node, i, dims[value]).value_or(kNoDim);
        if (dim == kNoDim || dims.emplace(operand, dim).first->second != dim) return false;
      }
    }
  }
  return dims.size() == values.size();
}

}  // namespace

bool makes_scores(const Graph& graph, const Node& node) {
  const auto* op = node.as<Contraction>();
  if (op == nullptr) return false;
  const MatrixForm form = matrix_form(graph, *op, node.operands);
  return form.k.size() <= kLongestHead &&
         std::min(form.m.size(), form.n.size()) >= 2 * form.k.size();
}

std::optional<Scores> scores_around(const Graph& graph, Value seed) {
  const std::set<Value> values = relatives(graph, seed);
  const auto is_score = [&](Value value) { return values.contains(value); };
  if (std::ranges::any_of(graph.results, is_score)) return std::nullopt;
  Scores scores{.elements = graph.elements(seed)};
  for (int number = 0; number < std::ssize(graph.nodes()); ++number) {
    const Node& node = graph.nodes()[number];
    const int64_t count = std::ranges::count_if(node.operands, is_score);
    if (count == 0 || keeps_size(graph, node, scores.elements)) continue;
    const auto* op = node.as<Reduce>();
    const bool is_sum = op != nullptr && !op->ordered && node.results.size() == 1 &&
                        graph.splat_value(node.operands[1]);
    if (count > 1 || !(is_sum || node.is<Contraction>())) return std::nullopt;
    scores.sinks.push_back(number);
    // Queries are the longest dimension that the first reduction, a softmax's, leaves.
    if (op == nullptr || scores.queries > 0) continue;
    const Shape shape = graph.shape(node.operands[0]);
    scores.keys = product(pick(shape, op->dims));
    for (const int64_t dim : other_dims(std::ssize(shape), op->dims)) {
      if (shape[dim] < scores.queries) continue;
      scores.queries = shape[dim];
      scores.query_dim = {{node.operands[0], dim}};
    }
  }
  if (scores.queries < 2 || !spread_query_dim(graph, values, scores.query_dim)) return std::nullopt;
  return scores;
}

std::optional<int64_t> operand_dim(const Graph& graph, const Node& node, size_t operand,
                                   int64_t dim) {
  const Shape shape = graph.shape(node.operands[operand]);
  if (const auto* op = node.as<Contraction>()) {
    const Ints& labels = operand == 0 ? op->lhs : op->rhs;
    return contains(labels, op->result[dim]) ? position_of(labels, op->result[dim]) : kNoDim;
  }
  if (const auto* op = node.as<Reduce>())
    return operand == 0 ? other_dims(std::ssize(shape), op->dims)[dim] : kNoDim;
  if (const auto* op = node.as<View>(); op != nullptr && operand == 0)
    return source_dim(op->map, shape, dim, graph.shape(node.results[0])[dim]);
  return node.is<Elementwise, View>() ? std::optional(dim) : std::nullopt;
}

int64_t result_dim(const Graph& graph, const Node& node, size_t operand, int64_t dim) {
  for (int64_t own = 0; own < graph.type(node.results[0]).rank(); ++own) {
    if (operand_dim(graph, node, operand, own) == dim) return own;
  }
  return kNoDim;
}

}  // namespace anygpu

#include "passes/attention/scores.hpp"

#include <set>

#include "ir/contraction.hpp"

namespace anygpu {
namespace {

/// Longer products are too dear to compute twice.
constexpr int64_t kLongestHead = 512;

std::optional<int64_t> source_dim(const IndexMap& map, const Shape& source, int64_t dim,
                                  Size size) {
  const auto mentions = [&](const Index& index) { return index.mentions(static_cast<int>(dim)); };
  if (!map.dynamic.empty() || std::ranges::any_of(map.guard.bounds(), mentions))
    return std::nullopt;
  const int64_t count = std::ranges::count_if(map.coordinates, mentions);
  if (count == 0) return kNoDim;
  const int found = position_of(map.coordinates, Index::axis(static_cast<int>(dim), size));
  if (count > 1 || found == std::ssize(source) || source[found] != size) return std::nullopt;
  return found;
}

bool keeps_size(const Graph& graph, const Node& node, Size elements) {
  return node.is<Elementwise, View>() && graph.elements(node.results[0]) == elements;
}

/// For each score, those that it is made of, and those that are made of it.
std::map<Value, Values> neighbours_among_scores(const Graph& graph) {
  std::map<Value, Values> neighbours;
  for (const Node& node : graph.nodes()) {
    if (makes_scores(graph, node)) neighbours[node.results[0]];
    for (const Value operand : node.operands) {
      if (!neighbours.contains(operand) || !keeps_size(graph, node, graph.elements(operand)))
        continue;
      neighbours[operand].push_back(node.results[0]);
      neighbours[node.results[0]].push_back(operand);
    }
  }
  return neighbours;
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
  return form.k.size().is_plain() && form.k.size() <= kLongestHead &&
         std::min(form.m.size().hint(), form.n.size().hint()) >= 2 * form.k.size();
}

std::vector<ScoreFamily> score_families(const Graph& graph) {
  const std::map<Value, Values> neighbours = neighbours_among_scores(graph);
  std::vector<ScoreFamily> families;
  std::map<Value, size_t> family_of;
  for (const auto& [first, unused] : neighbours) {
    if (!family_of.contains(first)) families.emplace_back();
    for (Values open{first}; !open.empty();) {
      const Value value = open.back();
      open.pop_back();
      if (family_of.emplace(value, families.size() - 1).second)
        open = concat(open, neighbours.at(value));
    }
    families[family_of[first]].values.push_back(first);
  }
  for (const Node& node : graph.nodes()) {
    for (const Value operand : node.operands) {
      const auto found = family_of.find(operand);
      if (found == family_of.end() || keeps_size(graph, node, graph.elements(operand))) continue;
      ScoreFamily& family = families[found->second];
      family.is_wanted_whole |= !node.is<Reduce, Contraction>();
      if (!family.is_wanted_whole) add_once(family.users, node.results[0]);
    }
  }
  for (const Value result : graph.results) {
    if (family_of.contains(result)) families[family_of[result]].is_wanted_whole = true;
  }
  return families;
}

std::optional<Scores> scores_around(const Graph& graph, Value seed) {
  const ScoreFamily family = filtered(score_families(graph), [&](const ScoreFamily& one) {
                               return contains(one.values, seed);
                             }).at(0);
  if (family.is_wanted_whole) return std::nullopt;
  const std::set<Value> values(family.values.begin(), family.values.end());
  Scores scores{.elements = graph.elements(seed)};
  for (const Value user : family.users) {
    const int number = graph.producer_number(user);
    const Node& node = graph.nodes()[number];
    const int64_t count =
        std::ranges::count_if(node.operands, [&](Value v) { return values.contains(v); });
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

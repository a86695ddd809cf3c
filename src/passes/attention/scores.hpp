#pragma once

#include <map>

#include "ir/graph.hpp"

namespace anygpu {

/// Tensors with an element for each query and key: short products, and what is made of them element
/// by element. Nothing here knows of softmax, so masks, biases, dropout and gradients are all
/// alike. Those of a family hang together.
struct ScoreFamily {
  Values values;                 ///< Ascending, so the first is a product.
  Values users;                  ///< The reductions and products that read them, in order.
  bool is_wanted_whole = false;  ///< By anything else.
};

std::vector<ScoreFamily> score_families(const Graph& graph);

/// A family, with the dimension along which it can be cut.
struct Scores {
  std::map<Value, int64_t> query_dim;  ///< For each of them.
  std::vector<int> sinks;              ///< The reductions and products that read them, in order.
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t elements = 0;  ///< Of each.
};

/// Whether the node is a product of short vectors, and far larger than its operands.
bool makes_scores(const Graph& graph, const Node& node);

/// The scores that hang together with the seed. Nothing if anything but a sink needs them whole.
std::optional<Scores> scores_around(const Graph& graph, Value seed);

constexpr int64_t kNoDim = -1;

/// The dimension of an operand that runs along `dim` of the node's result, element for element;
/// kNoDim if each of the result's slices needs all of the operand; nothing if neither is so.
std::optional<int64_t> operand_dim(const Graph& graph, const Node& node, size_t operand,
                                   int64_t dim);

/// The other way round, or kNoDim.
int64_t result_dim(const Graph& graph, const Node& node, size_t operand, int64_t dim);

}  // namespace anygpu

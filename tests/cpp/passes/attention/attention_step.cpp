#include "passes/attention/attention_step.hpp"

#include "ops/layers.hpp"
#include "passes/passes.hpp"

namespace anygpu {

Graph AttentionStep::graph() const {
  Graph g;
  const auto tensor = [&](DType type, const Shape& shape) {
    return Expr(g, g.add_parameter({type, shape}));
  };
  const auto product_of = [&](const Expr& a, const Expr& b, Contraction labels) {
    labels.precision = precision;
    return a.with(contract(g, a.to(dtype).value(), b.to(dtype).value(), labels, DType::F32));
  };
  const Expr q = tensor(dtype, {queries, 2, width});
  const Expr k = tensor(dtype, {keys, 2, width});
  const Expr v = tensor(dtype, {keys, 2, width});
  const Contraction to_scores{{0, 1, 2}, {3, 1, 2}, {1, 0, 3}};
  const Contraction over_keys{{1, 0, 3}, {3, 1, 2}, {0, 1, 2}};
  const Contraction over_queries{{1, 0, 3}, {0, 1, 2}, {3, 1, 2}};
  Expr scores = product_of(q, k, to_scores);
  if (has_bias) scores = scores + tensor(DType::F32, {2, 1, keys});
  const Expr shares =
      zeroes_hidden_rows ? masked_softmax(mask(scores), 2) : softmax(mask(scores), 2);
  const Expr is_kept = tensor(DType::Pred, has_dropout ? scores.shape() : Shape());
  const auto dropped = [&](const Expr& x) { return has_dropout ? where(is_kept, x / 0.5, 0) : x; };
  const Expr weights = dropped(shares);
  const Expr out = product_of(weights, v, over_keys);
  const Expr back = apply(Fn::Tanh, {out});
  const Expr pulled = dropped(product_of(back, v, to_scores));
  const Expr change = shares * (pulled - (pulled * shares).reduced(Fn::Add, {2}));
  g.results = values_of({out, product_of(weights, back, over_queries),
                         product_of(change, k, over_keys), product_of(change, q, over_queries)});
  if (has_bias) g.results.push_back(change.reduced(Fn::Add, {1}).value());
  return simplify(std::move(g), true);
}

Expr causal(const Expr& scores) {
  return where(scores.positions(2) <= scores.positions(1), scores, -1e9);
}

int64_t count_flash_attention(const Graph& graph) {
  return std::ranges::count_if(graph.nodes(), &Node::is<FlashAttention>);
}

}  // namespace anygpu

#pragma once

#include "ops/expression.hpp"

namespace anygpu {

/// Attention over two heads, as a framework spells it, with the gradients of queries, keys and
/// values. Those three are the first parameters.
struct AttentionStep {
  Size queries = 64;
  Size keys = 64;
  int64_t width = 4;
  /// Makes the exponents of the scores, which are [head, query, key].
  std::function<Expr(const Expr&)> mask = [](const Expr& scores) { return scores; };
  DType dtype = DType::F32;  ///< Of what goes into products.
  Precision precision = Precision::Full;
  bool has_dropout = false;
  bool has_bias = false;  ///< One for each key, with its gradient.
  bool zeroes_hidden_rows = false;

  Graph graph() const;
};

Expr causal(const Expr& scores);

int64_t count_flash_attention(const Graph& graph);

}  // namespace anygpu

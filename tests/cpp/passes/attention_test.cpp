#include "ir/expression.hpp"
#include "ir/layers.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

constexpr int64_t kHeads = 2;

Expr product_of(const Expr& a, const Expr& b, const Contraction& labels) {
  return a.with(contract(a.graph(), a.value(), b.value(), labels, DType::F32));
}

/// Causal attention with a bias for each key, and all of its gradients.
Graph attention_step(int64_t queries, int64_t keys, int64_t width) {
  Graph g;
  const auto tensor = [&](const Shape& shape) { return Expr(g, f32(g, shape)); };
  const Expr q = tensor({queries, kHeads, width});
  const Expr k = tensor({keys, kHeads, width});
  const Expr v = tensor({keys, kHeads, width});
  const Expr bias = tensor({kHeads, 1, keys});
  const Contraction to_scores{{0, 1, 2}, {3, 1, 2}, {1, 0, 3}};
  const Contraction over_keys{{1, 0, 3}, {3, 1, 2}, {0, 1, 2}};
  const Contraction over_queries{{1, 0, 3}, {0, 1, 2}, {3, 1, 2}};
  const Expr scores = product_of(q, k, to_scores) + bias;
  const Expr shares = softmax(where(scores.positions(2) <= scores.positions(1), scores, -1e9), 2);
  const Expr out = product_of(shares, v, over_keys);
  const Expr back = apply(Fn::Tanh, {out});
  const Expr pulled = product_of(back, v, to_scores);
  const Expr change = shares * (pulled - (pulled * shares).reduced(Fn::Add, {2}));
  g.results = values_of({out, product_of(shares, back, over_queries), change.reduced(Fn::Add, {1}),
                         product_of(change, k, over_keys), product_of(change, q, over_queries)});
  return g;
}

DeviceProfile tiny_card() {
  DeviceProfile profile = profile_of(Target::SmallGpu);
  profile.memory_bytes = 1 << 19;
  return profile;
}

TEST(Attention, KeepsItsMeaningInBlocks) {
  for (const auto& [queries, keys] : {std::pair{64, 64}, {37, 50}, {130, 24}}) {
    const Graph g = simplify(attention_step(queries, keys, 4), true);
    const Graph blocked = block_attention(g, tiny_card(), true);
    for (const Node& node : blocked.nodes())
      EXPECT_LT(blocked.elements(node.results[0]), queries * keys) << show(blocked);
    const std::vector<Tensor> arguments = Random(0).arguments(g);
    const std::vector<Tensor> expected = interpret(g, arguments);
    const std::vector<Tensor> actual = interpret(blocked, arguments);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(are_close(actual[i], expected[i], 1e-5));
    if (queries == 37) expect_as_interpreted(Target::Rx580, blocked);
  }
}

TEST(Attention, IsLeftWholeWhereItFitsOrItsScoresAreWanted) {
  Graph g = simplify(attention_step(64, 64, 4), true);
  EXPECT_TRUE(same_structure(block_attention(g, known_profile("rx580"), false), g));
  const auto scores = std::ranges::find_if(g.nodes(), &Node::is<Contraction>);
  g.results.push_back(scores->results[0]);
  EXPECT_THAT(show(block_attention(g, tiny_card(), true)),
              testing::Not(testing::HasSubstr("loop")));
}

TEST(Attention, TakesMemoryLinearInTheLength) {
  const auto bytes = [](int64_t length) {
    return compile({"test", attention_step(length, length, 64)}, known_profile("rx570"))
        .temporary_bytes();
  };
  // Whole, the scores alone would take 2 GiB and 32 GiB.
  EXPECT_LT(bytes(16384), int64_t{1} << 29);
  EXPECT_LT(bytes(65536), 2 * bytes(16384));
}

}  // namespace
}  // namespace anygpu

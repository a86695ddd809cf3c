#include <cmath>

#include "ir/subgraph.hpp"
#include "ops/control.hpp"
#include "ops/layers.hpp"
#include "passes/attention/attention_step.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Graph fused(const Graph& graph) {
  return fuse_attention(graph, known_profile("rx580"), Fusing::Always);
}

/// The first 70 queries see no key at all.
Expr is_open(const Expr& scores) {
  return (scores.positions(2) <= scores.positions(1)) & (scores.positions(2) >= 70);
}
Expr padded_on_the_left(const Expr& scores) { return where(is_open(scores), scores, -3e38); }
Expr plus_infinities(const Expr& scores) {
  return scores + where(is_open(scores), scores.filled(0), -kInfinity);
}
Expr in_a_window(const Expr& scores) {
  const Expr near = magnitude(scores.positions(2) - scores.positions(1)) < 20;
  return where(near, apply(Fn::Tanh, {scores / 3}) * 3, -kInfinity);
}
Expr by_lengths(const Expr& scores) {
  const Expr lengths = scores.with(scores.graph().add_parameter({DType::S32, {2, 1, 1}}));
  return where(scores.positions(2) < lengths * 6, scores, -1e9);
}

void expect_same_meaning(const Graph& graph, int64_t sweeps, const std::vector<Tensor>& arguments,
                         double tolerance = 1e-5,
                         const DeviceProfile& device = known_profile("rx580")) {
  const Graph swept = fuse_attention(graph, device, Fusing::Always);
  ASSERT_EQ(count_flash_attention(swept), sweeps) << show(swept);
  const std::vector<Tensor> expected = interpret(graph, arguments);
  const std::vector<Tensor> actual = interpret(swept, arguments);
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(are_close(actual[i], expected[i], tolerance)) << "result " << i;
}

/// The first block of columns for each block of rows, and then the ends, of a head.
Ints span_of(const Graph& graph, bool is_softmax) {
  Graph swept = fused(graph);
  const auto sweep = std::ranges::find_if(swept.nodes(), [&](const Node& node) {
    return node.is<FlashAttention>() && (is_softmax || node.as<FlashAttention>()->sums == 2);
  });
  swept.results = sublist(sweep->operands, 0, 2);
  swept = simplify(std::move(swept), false);
  Ints span;
  for (const Tensor& ends : interpret(swept, Random(0).arguments(swept))) {
    for (int64_t i = 0; i < ends.type.shape[1]; ++i) span.push_back(ends.at(i).integer());
  }
  return span;
}

TEST(Fusing, KeepsTheMeaningUnderEveryMask) {
  for (const AttentionStep& step : std::vector<AttentionStep>{
           {.queries = 30, .keys = 70},
           {.queries = 130, .keys = 130, .mask = padded_on_the_left},
           {.queries = 100, .keys = 90, .mask = plus_infinities},
           {.queries = 100, .keys = 90, .mask = plus_infinities, .zeroes_hidden_rows = true},
           {.queries = 140, .keys = 135, .mask = in_a_window, .has_dropout = true},
           {.queries = 20, .keys = 130, .mask = by_lengths}}) {
    const Graph g = step.graph();
    expect_same_meaning(g, 3, Random(1).arguments(g));
  }
}

TEST(Fusing, TakesWideHeadsInParts) {
  EXPECT_EQ(count_flash_attention(fused(AttentionStep{320, 320, 160}.graph())), 3);
  EXPECT_EQ(count_flash_attention(fused(AttentionStep{1024, 1024, 512}.graph())), 16);
  DeviceProfile cramped = known_profile("rx580");
  cramped.local_bytes = 26 << 10;
  const Graph g = AttentionStep{.queries = 132, .keys = 132, .width = 66, .mask = causal}.graph();
  expect_same_meaning(g, 8, Random(1).arguments(g), 1e-5, cramped);
}

TEST(Fusing, SumsABiasesGradientInASweepOfItsOwn) {
  const Graph g =
      AttentionStep{.queries = 70, .keys = 80, .mask = causal, .has_bias = true}.graph();
  expect_same_meaning(g, 4, Random(1).arguments(g));
}

TEST(Fusing, ServesABackwardPassThatMakesItsSoftmaxAgain) {
  Graph g = AttentionStep{.queries = 70, .keys = 80, .mask = causal, .has_dropout = true}.graph();
  const Value back = std::ranges::find_if(g.nodes(), [](const Node& node) {
                       return node.is(Fn::Tanh);
                     })->results[0];
  g = subgraph(g, concat(g.parameters(), {back}), sublist(g.results, 1));
  expect_same_meaning(g, 3, Random(1).arguments(g));
}

TEST(Fusing, LeavesOutOnlyWhatTheMaskHides) {
  const auto step = [](Expr (*mask)(const Expr&)) {
    return AttentionStep{256, 256, 4, mask}.graph();
  };
  EXPECT_EQ(span_of(step(causal), true), (Ints{0, 0, 0, 0, 1, 2, 3, 4}));
  EXPECT_EQ(span_of(step(causal), false), (Ints{0, 1, 2, 3, 4, 4, 4, 4}));
  EXPECT_EQ(span_of(step(in_a_window), true), (Ints{0, 0, 1, 2, 2, 3, 4, 4}));
  // A query that sees no key takes the mean of all.
  EXPECT_EQ(span_of(step(padded_on_the_left), true), (Ints{0, 0, 1, 1, 4, 4, 3, 4}));
  // A large score would get through this one.
  const auto weak = [](const Expr& scores) {
    return scores + where(is_open(scores), scores.filled(0), -1e4);
  };
  EXPECT_EQ(span_of(step(weak), true), (Ints{0, 0, 0, 0, 4, 4, 4, 4}));
}

TEST(Fusing, TakesAHiddenBlockIfAHugeScoreMayGetThroughTheMask) {
  const auto lowered = [](const Expr& scores) { return scores + causal(scores.filled(0)); };
  for (const AttentionStep& step :
       {AttentionStep{130, 130, 4, lowered}, AttentionStep{130, 130, 4, causal}}) {
    Graph g = step.graph();
    EXPECT_EQ(span_of(g, true), (Ints{0, 0, 0, 1, 2, 3}));
    g.results.resize(1);
    std::vector<Tensor> arguments = Random(1).arguments(g);
    arguments[0].set(0, Scalar::of(DType::F32, 1e6));
    arguments[1].set(0, Scalar::of(DType::F32, -1e6));
    arguments[1].set(int64_t{129} * 8, Scalar::of(DType::F32, 1e6));
    expect_same_meaning(g, 1, arguments);
  }
}

TEST(Fusing, StoresNoMask) {
  const auto all_at_once = [](const Expr& scores) {
    return by_lengths(causal(in_a_window(scores)));
  };
  const Graph g = AttentionStep{32768, 32768, 16, all_at_once}.graph();
  EXPECT_LT(compile({"test", g}, known_profile("rx570")).temporary_bytes(), int64_t{1} << 26);
}

TEST(Fusing, TakesEveryBlockToSaveMemory) {
  const Graph g = AttentionStep{256, 256, 4, causal}.graph();
  const Graph thrifty = fuse_attention(g, known_profile("rx580"), Fusing::ToSaveMemory);
  EXPECT_EQ(count_flash_attention(thrifty), 3);
  for (const Node& node : thrifty.nodes())
    EXPECT_TRUE(!node.is<Reduce>() || thrifty.elements(node.operands[0]) < int64_t{256} * 256);
}

TEST(Fusing, IsLeftOutWhereItCannotServe) {
  Graph wanted = AttentionStep{}.graph();
  wanted.results.push_back(
      std::ranges::find_if(wanted.nodes(), &Node::is<Contraction>)->results[0]);
  EXPECT_TRUE(same_structure(fused(wanted), wanted));
  const auto turned = [](const Expr& scores) { return scores + scores.transposed({0, 2, 1}); };
  const auto compared = [](const Expr& scores) { return where(equal(scores, 0), -1, scores); };
  EXPECT_EQ(count_flash_attention(fused(AttentionStep{.mask = compared}.graph())), 0);
  EXPECT_EQ(count_flash_attention(
                fuse_attention(AttentionStep{}.graph(), known_profile("mali-g76"), Fusing::Always)),
            0);
  const Graph symmetric = AttentionStep{.mask = turned}.graph();
  expect_same_meaning(symmetric, count_flash_attention(fused(symmetric)),
                      Random(1).arguments(symmetric));
}

TEST(Fusing, GivesUpIfTheValuesNeedTheSoftmax) {
  Graph g;
  const Expr x(g, f32(g, {64, 4}));
  const Expr scores =
      x.with(contract(g, x.value(), x.value(), {{0, 2}, {1, 2}, {0, 1}}, DType::F32));
  const Expr values = x * scores.reduced(Fn::Max, {1});
  g.results = {contract(g, softmax(scores, 1).value(), values.value(), {{0, 1}, {1, 2}, {0, 2}},
                        DType::F32)};
  g = simplify(std::move(g), true);
  expect_same_meaning(g, 0, Random(1).arguments(g));
}

TEST(Fusing, ReachesIntoLoops) {
  Graph step = AttentionStep{}.graph();
  Graph g;
  const Values state = mapped(step.types(step.parameters()),
                              [&](const Type& type) { return g.add_parameter(type); });
  g.results = counted_loop(g, 2, state, [&](Graph& body, Value /*counter*/, const Values& in) {
    return concat(sublist(inline_call(body, step, in), 0, 3), sublist(in, 3));
  });
  EXPECT_THAT(show(fused(g)), testing::HasSubstr("flash_attention"));
  expect_same_meaning(g, 0, Random(1).arguments(g));
}

void expect_on_device(Target target, const Graph& graph, std::vector<Tensor> arguments = {}) {
  ASSERT_GT(count_flash_attention(fused(graph)), 0);
  expect_as_interpreted(target, graph, {{.attention = Fusing::Always}, 1e-5, std::move(arguments)});
}

TEST(SweepTemplates, ForwardAndBackward) {
  expect_on_device(
      Target::Rx580,
      AttentionStep{.queries = 75, .keys = 70, .width = 5, .mask = causal, .has_dropout = true}
          .graph());
}

TEST(SweepTemplates, InfinitiesAndNaNsGoWhereTheyWould) {
  Graph g = AttentionStep{.queries = 80,
                          .keys = 132,
                          .width = 36,
                          .mask = plus_infinities,
                          .zeroes_hidden_rows = true}
                .graph();
  g.results.resize(1);
  std::vector<Tensor> arguments = Random(0).arguments(g);
  for (const auto& [query, value] :
       {std::pair{3, std::nan("")}, {75, std::nan("")}, {77, kInfinity}, {78, 1e4}})
    arguments[0].set(int64_t{query} * 72, Scalar::of(DType::F32, value));
  expect_on_device(Target::SmallGpu, g, arguments);
}

}  // namespace
}  // namespace anygpu

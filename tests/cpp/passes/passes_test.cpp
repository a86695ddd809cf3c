#include "passes/passes.hpp"

#include "ops/control.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

using testing::HasSubstr;
using testing::Not;

void expect_same_meaning(const Graph& before, const Graph& after) {
  const std::vector<Tensor> arguments = Random(0).arguments(before);
  EXPECT_TRUE(are_close(interpret(after, arguments)[0], interpret(before, arguments)[0], 2e-5))
      << show(before) << show(after);
}

TEST(Simplify, MergesRepeatsAndDropsIdentities) {
  Graph g;
  const Value x = f32(g, {2, 3});
  const Value twice = transpose(g, transpose(g, x, {1, 0}), {1, 0});
  const Value one = apply(g, Fn::Exp, {splat_like(g, x, 0)});
  g.results = {
      apply(g, Fn::Add,
            {apply(g, Fn::Tanh, {x}), apply(g, Fn::Tanh, {apply(g, Fn::Mul, {twice, one})})})};
  EXPECT_EQ(show(simplify(g, true)),
            "%0 = parameter() : f32[2,3]\n"
            "%1 = tanh(%0) : f32[2,3]\n"
            "%2 = add(%1, %1) : f32[2,3]\n"
            "return %2\n");
}

TEST(Simplify, ComputesBeforeBroadcasting) {
  Graph g;
  g.results = {apply(g, Fn::Sqrt, {broadcast(g, f32(g, {3}), {100, 3}, {1})})};
  EXPECT_THAT(show(simplify(g, true)), HasSubstr("sqrt(%0) : f32[3]"));
}

TEST(Simplify, FoldsATransposeIntoAProduct) {
  Graph g;
  const Value a = f32(g, {2, 3});
  g.results = {
      transpose(g, contract(g, a, f32(g, {3, 4}), {{0, 1}, {1, 2}, {0, 2}}, DType::F32), {1, 0})};
  EXPECT_THAT(show(simplify(g, true)),
              HasSubstr("%2 = contract(%0, %1) ab,bc->ca : f32[4,2]\nreturn %2"));
}

TEST(Simplify, AnEmptySumIsZero) {
  Graph g;
  g.results = {sum(g, f32(g, {0, 3}), {0})};
  EXPECT_THAT(show(simplify(g, true)), HasSubstr("return 0"));
}

TEST(AnalyzeLoops, CountsTrips) {
  Graph g;
  g.results = counted_loop(g, 7, {f32(g, {})}, [](Graph& body, Value, const Values& state) {
    return Values{apply(body, Fn::Sin, state)};
  });
  EXPECT_THAT(show(analyze_loops(g)), HasSubstr("7 times"));
}

TEST(AnalyzeLoops, DropsOnlyTheStateThatIsNeitherReadNorChanged) {
  Graph g;
  const Values last = counted_loop(g, 3, {f32(g, {2}), f32(g, {2}), f32(g, {2}), f32(g, {2})},
                                   [](Graph& body, Value, const Values& state) {
                                     const Value next = apply(body, Fn::Sin, {state[1]});
                                     return Values{state[0], next, state[3], state[3]};
                                   });
  g.results = {apply(g, Fn::Add, {apply(g, Fn::Mul, {last[0], last[1]}), last[2]})};
  const Graph analyzed = analyze_loops(g);
  const auto loop = std::ranges::find_if(analyzed.nodes(), &Node::is<Loop>);
  EXPECT_EQ(loop->operands.size(), 4) << "the counter and three tensors\n" << show(analyzed);
  expect_same_meaning(g, analyzed);
}

TEST(FactorSums, LeavesOnlyWhatVariesUnderTheSum) {
  Graph g;
  const Value x = f32(g, {50, 3});
  const Value scaled = apply(g, Fn::Mul, {broadcast(g, f32(g, {3}), {50, 3}, {1}), x});
  g.results = {sum(g, apply(g, Fn::Neg, {scaled}), {0})};
  EXPECT_THAT(show(factor_sums(g)), HasSubstr("reduce(%0, 0)"));
  expect_same_meaning(g, factor_sums(g));
}

TEST(FactorSums, KeepsASumInRangeThatItsFactorKeptThere) {
  Graph g;
  const Value x = f32(g, {50, 3});
  const Value scaled = apply(g, Fn::Mul, {broadcast(g, f32(g, {3}), {50, 3}, {1}), x});
  g.results = {sum(g, apply(g, Fn::Neg, {scaled}), {0})};
  std::vector<Tensor> arguments = Random(1).arguments(g);
  for (int64_t i = 0; i < 150; ++i) arguments[0].set(i, Scalar::of(DType::F32, 3e38));
  for (int64_t i = 0; i < 3; ++i)
    arguments[1].set(i, Scalar::of(DType::F32, 1e-30 * static_cast<double>(i)));
  EXPECT_TRUE(are_close(interpret(factor_sums(g), arguments)[0], interpret(g, arguments)[0], 1e-5));
}

TEST(LowerConvolutions, KeepsTheirMeaning) {
  Random random(3);
  for (int round = 0; round < 150; ++round) {
    Graph g;
    g.results = {random_convolution(g, random)};
    const DeviceProfile device = profile_of(round % 2 == 0 ? Target::Rx580 : Target::Cpu);
    const Graph lowered = lower_contractions(simplify(lower_convolutions(g, device), true), device);
    EXPECT_THAT(show(lowered), Not(HasSubstr("convolution")));
    expect_same_meaning(g, lowered);
  }
}

TEST(LowerConvolutions, SkipsTheZerosOfADilatedInput) {
  Graph g;
  const Value x = f32(g, {1, 8, 16});
  const Window window{.size = 4, .pad_low = 2, .pad_high = 2, .input_dilation = 2};
  g.results = {
      convolve(g, x, f32(g, {4, 16, 16}), {{0, 2, 1}, {2, 1, 0}, {0, 2, 1}, {window}}, DType::F32)};
  // Two phases of eight steps, each with two of the four taps.
  EXPECT_THAT(show(lower_convolutions(g, profile_of(Target::Rx580))), HasSubstr(": f32[2,8,2,16]"));
}

TEST(SplitSums, CutsLongSumsWithFewResults) {
  const DeviceProfile device = profile_of(Target::Rx580);
  const TileChooser choose = [&](const ProductSize& size, Splitting how) {
    return choose_tile(size, how, device);
  };
  Graph g;
  const Value a = f32(g, {4999, 5});
  for (const Value result : {sum(g, a, {0}), sum(g, a, {0, 1}),
                             contract(g, a, a, {{0, 1}, {0, 2}, {1, 2}}, DType::F32)}) {
    g.results = {result};
    const Graph split = split_sums(g, device, choose);
    EXPECT_THAT(show(split), HasSubstr("view"));
    const std::vector<Tensor> whole_numbers{Tensor::from(
        g.type(a),
        mapped(sequence(g.elements(a)), [](int64_t i) { return static_cast<double>(i % 7); }))};
    EXPECT_EQ(interpret(split, whole_numbers), interpret(g, whole_numbers));
  }
}

}  // namespace
}  // namespace anygpu

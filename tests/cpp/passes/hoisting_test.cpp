#include "ops/indexing.hpp"
#include "ops/layers.hpp"
#include "ops/linear_algebra.hpp"
#include "passes/passes.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

template <class Kind>
int64_t count_of(const Graph& graph) {
  return std::ranges::count_if(graph.nodes(), [](const Node& node) { return node.is<Kind>(); });
}

void expect_same_results(const std::vector<Tensor>& found, const std::vector<Tensor>& expected) {
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(are_close(found[i], expected[i], 2e-5));
}

TEST(HoistProducts, LeavesARecurrentLayerOneProductATrip) {
  Graph g;
  const Exprs start = exprs_of(
      g, {f32(g, {3, 4}), f32(g, {4, 4}), f32(g, {5, 3, 2}), f32(g, {2, 4}), f32(g, {4, 4})});
  g.results = values_of(sublist(
      repeat(5, start,
             [](const Expr& trip, const Exprs& state) {
               const auto times = [&](const Expr& a, const Expr& b, int64_t summed) {
                 const Contraction labels{summed == 0 ? Ints{1, 0} : Ints{0, 1}, {1, 2}, {0, 2}};
                 return a.with(contract(a.graph(), a.value(), b.value(), labels, DType::F32));
               };
               const Value zero = trip.filled(0).value();
               const Expr row = trip.with(dynamic_slice(trip.graph(), state[2].value(),
                                                        {trip.value(), zero, zero}, {1, 3, 2}));
               const Expr next = apply(Fn::Tanh, {times(row.reshaped({3, 2}), state[3], 1) +
                                                  times(state[0], state[4], 1)});
               return Exprs{next, state[1] + times(state[0], next, 0)};
             }),
      0, 2));
  const Graph hoisted = hoist_products(analyze_loops(simplify(g, true)), profile_of(Target::Rx580));
  const auto loop = std::ranges::find_if(hoisted.nodes(), &Node::is<Loop>);
  EXPECT_EQ(count_of<Contraction>(loop->regions[1]), 1) << show(hoisted);
  EXPECT_FALSE(contains(loop->operands, hoisted.parameters()[1])) << "the total has left it";
  const std::vector<Tensor> arguments = Random(0).arguments(g);
  expect_same_results(interpret(hoisted, arguments), interpret(g, arguments));
}

TEST(MoveChannelsLast, KeepsTheMeaningAndTurnsTheImageOnce) {
  Graph g;
  const PlainConvolution how{{{3, 1, 1, 1}, {3, 1, 1, 1}}};
  const Exprs in = exprs_of(
      g, {f32(g, {2, 3, 10, 8}), f32(g, {5, 3, 3, 3}), f32(g, {1, 5, 1, 1}), f32(g, {7, 5, 3, 3})});
  const Expr hidden =
      pooled(larger(how.forward(in[0], in[1]) + in[2], 0), Fn::Max, {{}, {}, {2, 2}, {2, 2}});
  g.results = {how.forward(hidden, in[3]).value()};
  const Graph moved = move_channels_last(simplify(g, true));
  EXPECT_EQ(count_of<Materialize>(moved), 3) << "the image and two filters\n" << show(moved);
  const std::vector<Tensor> arguments = Random(0).arguments(g);
  expect_same_results(interpret(moved, arguments), interpret(g, arguments));
}

TEST(HoistFixedWork, KeepsWhatFollowsFromWeightsBeforeItIsBroadcast) {
  Graph g;
  const Exprs in = exprs_of(g, {f32(g, {1, 4}), f32(g, {1, 4}), f32(g, {64, 4})});
  g.results = {(in[2] * (in[0] / root(magnitude(in[1]))) + in[1]).value()};
  Graph preparation;
  const Graph rest = hoist_fixed_work(g, 2, preparation);
  EXPECT_EQ(preparation.types(preparation.results), (std::vector<Type>{{DType::F32, {1, 4}}}));
  EXPECT_EQ(count_of<Elementwise>(rest), 2);
  const std::vector<Tensor> arguments = Random(0).arguments(g);
  expect_same_results(
      interpret(rest, concat(arguments, interpret(preparation, sublist(arguments, 0, 2)))),
      interpret(g, arguments));
}

}  // namespace
}  // namespace anygpu

#include "ops/addressing.hpp"
#include "ops/expression.hpp"
#include "passes/passes.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

TEST(Scatters, UpdatesOfABatchMeetInTheirOrder) {
  // Neither sums nor overwrites would show a wrong order.
  Graph region;
  const Expr old(region, region.add_parameter({DType::S32, {}}));
  const Expr update(region, region.add_parameter({DType::S32, {}}));
  region.results = {(old * 3 - update).value()};
  for (const int64_t rounds : {2, 7, 8, 9, 37}) {
    Graph g;
    const Values operands{g.add_parameter({DType::S32, {4, 5}}),
                          g.add_parameter({DType::S32, {rounds, 5}}),
                          g.add_parameter({DType::S32, {rounds, 5}})};
    const Index row = Index::variable(2, {-1, 4});
    const Scatter op{{{row, Index::axis(1, 5)}, Guard().within(row, 4), {{-1, 4}}}, {0}};
    g.results = g.add(op, operands, {g.type(operands[0])}, {region});
    std::vector<Tensor> arguments = Random(0).arguments(g);
    arguments[2] = Tensor::from(arguments[2].type, mapped(sequence(rounds * 5), [](int64_t i) {
                                  return static_cast<double>(i * i % 11 % 6 - 1);
                                }));
    expect_as_interpreted(Target::Rx580, g, {.tolerance = 0, .arguments = arguments});
  }
}

TEST(Scatters, AHistogramOfIntegersIsCountedInCopiesAtomically) {
  Graph g;
  const Expr bins(g, g.add_parameter({DType::S32, {17, 2}}));
  const Expr counts(g, g.add_parameter({DType::S32, {2051, 2}}));
  const Expr index(g, g.add_parameter({DType::S32, {2051}}));
  g.results = {Addressing::by_slice(bins.shape(), index, 0, Negatives::Outside, nullptr)
                   .put(bins, counts, Fn::Add)
                   .value()};
  const DeviceProfile device = profile_of(Target::Rx580);
  const Graph split = split_sums(sort_scatters(g, device), device, nullptr);
  const auto found =
      std::ranges::find_if(split.nodes(), [](const Node& n) { return n.is<Scatter>(); });
  ASSERT_NE(found, split.nodes().end());
  EXPECT_TRUE(found->as<Scatter>()->is_atomic);
  expect_as_interpreted(Target::Rx580, g, {.tolerance = 0});
}

}  // namespace
}  // namespace anygpu

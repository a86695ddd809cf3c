#include "ops/expression.hpp"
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

}  // namespace
}  // namespace anygpu

// What would cost a build or a wait for each step.

#include "ops/expression.hpp"
#include "runtime/stats.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

Graph unrolled_recurrence(int64_t steps) {
  Graph g;
  const Expr inputs(g, f32(g, {steps, 4, 8}));
  const Value weights = f32(g, {8, 8});
  Expr state(g, f32(g, {4, 8}));
  for (int64_t t = 0; t < steps; ++t) {
    const Expr mixed(g, contract(g, state.value(), weights, {{0, 1}, {1, 2}, {0, 2}}, DType::F32));
    state = apply(Fn::Tanh, {mixed + inputs.sliced(0, t, t + 1).reshaped({4, 8}) /
                                         static_cast<double>(t + 2)});
  }
  g.results = {state.value()};
  return g;
}

TEST(Cliffs, StepsThatDifferInNumbersShareTheirKernel) {
  EXPECT_EQ(compile({"test", unrolled_recurrence(40)}, known_profile("rx580")).kernels.size(), 1);
  expect_as_interpreted(Target::Rx580, unrolled_recurrence(9));
}

TEST(Cliffs, AResultUnderAnotherShapeIsWrittenOnce) {
  Graph g;
  const Expr sums = Expr(g, f32(g, {300, 500, 2})).reduced(Fn::Add, {2});
  g.results = values_of({sums.reshaped({150000}), sums.transposed({1, 0, 2}).sliced(1, 7, 9)});
  EXPECT_EQ(compile({"test", g}, known_profile("rx580")).temporary_bytes(), 0);
  expect_as_interpreted(Target::Rx580, g);
}

TEST(Cliffs, AShortLoopIsAskedOnceInSeveralTrips) {
  Graph g;
  const Expr x(g, f32(g, {5}));
  const Expr limit(g, f32(g, {}));
  const Exprs last = repeat_while(
      {x, limit.filled(0), limit}, [](const Exprs& state) { return state[1] < state[2]; },
      [](const Exprs& state) { return Exprs{state[0] + state[1], state[1] + 1}; });
  g.results = values_of(last);
  Device& device = device_as(Target::Rx580);
  const Executable executable(device, {"test", g});
  const auto bytes_read = [&](double trips) {
    const std::vector arguments{Random(0).tensor(g.type(0)), Tensor::from(g.type(1), {trips})};
    const int64_t before = stats().bytes_downloaded;
    EXPECT_EQ(run_on(device, executable, arguments), interpret(g, arguments));
    return stats().bytes_downloaded - before;
  };
  const int64_t without_trips = bytes_read(0);
  EXPECT_EQ(bytes_read(1) - without_trips, 1);
  EXPECT_EQ(bytes_read(83) - without_trips, 11);
}

}  // namespace
}  // namespace anygpu

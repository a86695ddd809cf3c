// Counted loops that are one kernel.

#include "base/system.hpp"
#include "ops/control.hpp"
#include "ops/indexing.hpp"
#include "ops/layers.hpp"
#include "ops/linear_algebra.hpp"
#include "runtime/known_answers.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

using Step = std::function<Exprs(const Expr& trip, const Exprs& state)>;

Graph looping(int64_t trips, const std::vector<Type>& state, const Step& step) {
  Graph g;
  const Exprs first =
      mapped(state, [&](const Type& type) { return Expr(g, g.add_parameter(type)); });
  g.results = values_of(repeat(trips, first, step));
  return g;
}

bool has_loop_of_launches(const Plan& plan) {
  return std::ranges::any_of(
      plan.commands, [](const Command& one) { return std::holds_alternative<Repeat>(one.action); });
}

Plan plan_of(const Graph& g, Target target = Target::Rx580) {
  return compile({"test", g}, profile_of(target));
}

Expr with_row(const Expr& stack, const Expr& number, const Expr& row) {
  const Value zero = number.filled(0).value();
  return stack.with(dynamic_update_slice(stack.graph(), stack.value(),
                                         row.reshaped(concat({1}, row.shape())).value(),
                                         {number.value(), zero, zero}));
}

Type floats(const Shape& shape) { return {DType::F32, shape}; }

class LoopTemplates : public testing::TestWithParam<Target> {
 protected:
  static void expect_one_kernel(const Graph& g) {
    EXPECT_FALSE(has_loop_of_launches(plan_of(g, GetParam())));
    expect_as_interpreted(GetParam(), g, {.tolerance = 1e-4});
  }
};
INSTANTIATE_TEST_SUITE_P(All, LoopTemplates, testing::Values(Target::Rx580, Target::Cpu),
                         testing::PrintToStringParamName());

TEST_P(LoopTemplates, AStateIsReadAcrossItemsAfterAnyNumberOfTrips) {
  for (const int64_t trips : {1, 2, 5}) {
    for (const Shape& shape : {Shape{1, 300}, Shape{3, 130}, Shape{64, 5}}) {
      expect_one_kernel(looping(trips, {floats(shape)}, [](const Expr& trip, const Exprs& now) {
        return Exprs{now[0].reversed({1}) * 0.5 + now[0].taken(1, trip) - now[0].padded(1, 1, -1)};
      }));
    }
  }
}

TEST_P(LoopTemplates, RowsThatReadEachOtherStayInOneGroup) {
  expect_one_kernel(looping(4, {floats({4, 130})}, [](const Expr& /*trip*/, const Exprs& now) {
    return Exprs{now[0].padded(0, 1, -1) - now[0].reduced(Fn::Max, {0}) * 0.5};
  }));
}

TEST_P(LoopTemplates, WhatAllRowsShareIsComputedByEachGroup) {
  const Step step = [](const Expr& /*trip*/, const Exprs& now) {
    return Exprs{now[0] * 0.5 + now[1].reversed({1}) - now[2],
                 now[1] - now[1].reduced(Fn::Min, {1}), now[2] * 0.9};
  };
  expect_one_kernel(looping(3, {floats({4, 128}), floats({1, 128}), floats({})}, step));
}

TEST_P(LoopTemplates, StatesOfEveryTypeTradePlaces) {
  for (const DType dtype : {DType::F16, DType::BF16, DType::U8, DType::S64, DType::F64}) {
    const Type type{dtype, {2, 70}};
    const Step step = [](const Expr& /*trip*/, const Exprs& now) {
      return Exprs{now[1], where(now[2], now[0].reversed({1}), now[1]), now[2] ^ (now[0] < now[1])};
    };
    expect_one_kernel(looping(3, {type, type, {DType::Pred, type.shape}}, step));
  }
}

TEST_P(LoopTemplates, ASmallRecurrentLayerFillsOneStackAndChangesAnother) {
  const Step step = [](const Expr& trip, const Exprs& now) {
    const Expr mixed = now[0].with(contract(trip.graph(), now[0].value(), now[4].value(),
                                            {{0, 1}, {1, 2}, {0, 2}}, DType::F32));
    const Expr next = apply(Fn::Tanh, {mixed + now[3].taken(0, trip).reshaped({6, 24})});
    return Exprs{next, with_row(now[1], trip, next), with_row(now[2], 5 - trip / 2, mixed)};
  };
  const Type stack = floats({5, 6, 24});
  expect_one_kernel(
      looping(5, {floats({6, 24}), stack, floats({7, 6, 24}), stack, floats({24, 24})}, step));
}

TEST_P(LoopTemplates, AStateIsChangedInPlacesThatItPicks) {
  const Step step = [](const Expr& trip, const Exprs& now) {
    const Expr best =
        extreme(now[0], Fn::Max, 0)[1].reshaped({1, 2, 40}).sliced(1, 0, 1).sliced(2, 0, 1);
    const Expr first =
        with_row(now[0], best.reshaped({}), -now[0].taken(0, trip).reshaped({2, 40}));
    return Exprs{with_row(first, trip, first.reduced(Fn::Add, {0}).reshaped({2, 40}) * 0.1)};
  };
  expect_one_kernel(looping(4, {floats({6, 2, 40})}, step));
}

/// Whole numbers, so that any stray access shows. `a` and `b` are [rows, columns].
Expr random_op(Random& random, const Expr& trip, const Expr& a, const Expr& b) {
  // Rows that read each other keep a loop in one group, so that is rare.
  const int64_t dim = random.one_in(6) ? 0 : 1;
  switch (random.between(0, 8)) {
    case 0: return a - b.reversed({dim});
    case 1: return a + b.reduced(Fn::Max, {dim});
    case 2: return a.taken(dim, b & 7) ^ trip;
    case 3: return b - a.taken(dim, trip);
    case 4: return a.padded(dim, 1, -1) + b;
    case 5: return a - b.sliced(0, 0, 1).reversed({1});
    case 6: {
      const Values corner{trip.filled(0).value(), trip.value()};
      return a.with(dynamic_update_slice(a.graph(), a.value(), b.sliced(1, 0, 2).value(), corner));
    }
    case 7: return where(a < b, a * 3, b.reduced(Fn::Add, {dim}));
    default: return b;
  }
}

TEST_P(LoopTemplates, RandomBodiesAgreeWithTheInterpreter) {
  const int rounds = std::stoi(environment("ANYGPU_TEST_ROUNDS").value_or("1"));
  for (int seed = 0; seed < 6 * rounds; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Type type{DType::S32, random.choice<Shape>({{2, 130}, {12, 40}, {1, 300}, {96, 3}})};
    const int64_t trips = random.between(1, 5);
    const Type stack{DType::S32, concat({trips + random.between(0, 1)}, type.shape)};
    const Step step = [&](const Expr& trip, const Exprs& now) {
      Exprs pool{now[0], now[1], now[3], now[4].taken(0, trip).reshaped(type.shape)};
      for (int64_t count = random.between(1, 6); count > 0; --count) {
        const Expr a = random.choice(pool);
        pool.push_back(random_op(random, trip, a, random.choice(pool)));
      }
      return Exprs{pool.back(), random.choice(pool), with_row(now[2], trip, random.choice(pool))};
    };
    expect_as_interpreted(GetParam(), looping(trips, {type, type, stack, type, stack}, step),
                          {.tolerance = 0});
  }
}

TEST(LocalLoops, ACounterThatIsUsedAfterwardsIsStored) {
  Graph g;
  const Expr x(g, f32(g, {2, 200}));
  const Exprs done = repeat_while(
      {x.with(splat(g, {DType::S32, 0}, {})), x}, [](const Exprs& now) { return now[0] < 7; },
      [](const Exprs& now) { return Exprs{now[0] + 1, now[1].reversed({1}) + 1}; });
  g.results = values_of(done);
  expect_as_interpreted(Target::Rx580, g);
}

TEST(LocalLoops, WhatIsTooLargeOrTooLongStaysALoopOfLaunches) {
  const Step step = [](const Expr& /*trip*/, const Exprs& now) {
    return Exprs{now[0].reversed({0}) * 0.5 + 1};
  };
  EXPECT_FALSE(has_loop_of_launches(plan_of(looping(1000, {floats({2000})}, step))));
  EXPECT_TRUE(has_loop_of_launches(plan_of(looping(1000, {floats({200000})}, step))));
  EXPECT_TRUE(has_loop_of_launches(plan_of(looping(100000000, {floats({2000})}, step))));
}

TEST(LocalLoops, StacksDoNotMakeAWideLayerWorthOneKernel) {
  const Step step = [](const Expr& trip, const Exprs& now) {
    const Expr next = trip.with(contract(trip.graph(), now[0].value(), now.back().value(),
                                         {{0, 1}, {1, 2}, {0, 2}}, DType::F32));
    Exprs state{next};
    for (const Expr& stack : sublist(now, 1, now.size() - 1))
      state.push_back(with_row(stack, trip, next + static_cast<double>(state.size())));
    return state;
  };
  const std::vector<Type> stacks(12, floats({50, 8, 384}));
  EXPECT_TRUE(has_loop_of_launches(plan_of(
      looping(50, concat(concat({floats({8, 384})}, stacks), {floats({384, 384})}), step))));
}

TEST(LocalLoops, TheSelfTestChecksOneAndCanTurnThemOff) {
  const DeviceProfile profile = profile_of(Target::Rx580);
  const Check check = check_for({Variant::LocalLoop{}}, profile);
  EXPECT_FALSE(has_loop_of_launches(compile(check.program, profile)));
  EXPECT_TRUE(
      has_loop_of_launches(compile(check.program, without(profile, check.suspects[0]).value())));
}

TEST(LocalLoops, ABatchOfSmallMatricesIsFactoredInOneLaunch) {
  Graph g;
  g.results = {cholesky_so_far({g, f32(g, {1000, 16, 16})}).value()};
  EXPECT_EQ(plan_of(g).commands.size(), 1);
  EXPECT_FALSE(has_loop_of_launches(plan_of(g)));
}

}  // namespace
}  // namespace anygpu

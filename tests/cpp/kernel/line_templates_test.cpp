// Scans, sorts by digits and Fourier transforms.

#include <cmath>

#include "ops/complex.hpp"
#include "ops/fourier.hpp"
#include "ops/layers.hpp"
#include "ops/radix.hpp"
#include "ops/scanning.hpp"
#include "runtime/known_answers.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

class LineTemplates : public testing::TestWithParam<Target> {};
INSTANTIATE_TEST_SUITE_P(All, LineTemplates, testing::Values(Target::Rx580, Target::Cpu),
                         testing::PrintToStringParamName());

Expr input(Graph& g, DType dtype, const Shape& shape) {
  return {g, g.add_parameter({dtype, shape})};
}

std::vector<Tensor> results_of(Target target, const Graph& g, const std::vector<Tensor>& arguments,
                               const Strategy& strategy = {}) {
  return run_on(device_as(target), Executable(device_as(target), {"test", g}, strategy), arguments);
}

/// A chain of maps x -> a x + b, whose order matters.
Exprs chained(const Expr& a, const Expr& b) {
  Graph region;
  const Exprs in =
      mapped(sequence(4), [&](int64_t /*i*/) { return input(region, DType::U32, {}); });
  region.results = values_of({in[0] * in[2], in[1] * in[2] + in[3]});
  Graph& g = a.graph();
  const Values starts{splat(g, {DType::U32, 1}, {}), splat(g, {DType::U32, 0}, {})};
  return exprs_of(g, running_totals(g, values_of({a, b}), starts, 1, region));
}

TEST_P(LineTemplates, RunningTotalsKeepTheirOrderAtEveryLength) {
  for (const Shape& shape : {Shape{70, 3, 1}, Shape{5, 100, 1}, Shape{1, 4096, 1},
                             Shape{2, 8195, 1}, Shape{2, 37, 48}, Shape{1, 4100, 3}}) {
    SCOPED_TRACE(show(Type{DType::U32, shape}));
    Graph g;
    const Expr a = input(g, DType::U32, shape) | 1;
    const Expr b = input(g, DType::U32, shape);
    g.results = values_of(concat(chained(a, b), {running_total(b, Fn::Add, 1) * 3}));
    Random random(0);
    const std::vector<Tensor> arguments = random.arguments(g);
    std::vector<Tensor> expected(3, arguments[0]);
    const int64_t inner = shape[2];
    for (int64_t i = 0; i < product(shape); ++i) {
      const auto before = [&](int result, uint64_t first) {
        return i / inner % shape[1] == 0 ? first : expected[result].at(i - inner).bits;
      };
      const uint64_t factor = arguments[0].at(i).bits | 1U;
      const uint64_t term = arguments[1].at(i).bits;
      expected[0].set(i, {DType::U32, before(0, 1) * factor & UINT32_MAX});
      expected[1].set(i, {DType::U32, (before(1, 0) * factor + term) & UINT32_MAX});
      expected[2].set(i, {DType::U32, before(2, 0) + 3 * term});
    }
    EXPECT_TRUE(results_of(GetParam(), g, arguments) == expected);
    EXPECT_TRUE(interpret(g, arguments) == expected);
  }
}

TEST_P(LineTemplates, RunningTotalsOfEveryType) {
  Graph g;
  for (const DType dtype : {DType::F16, DType::BF16, DType::F64, DType::S8, DType::S64}) {
    const Expr x = input(g, dtype, {3, 72});
    g.results.push_back(running_total(x.to(DType::S32).to(dtype), Fn::Add, 1).value());
    const Value least = splat(g, Scalar::of(dtype, -INFINITY), {});
    g.results.push_back(
        running_totals(g, {x.value()}, {least}, 1, binary_region(Fn::Max, dtype))[0]);
  }
  const Value truths = (input(g, DType::F32, {200, 2}) > 0.97).value();
  g.results.push_back(running_totals(g, {truths}, {splat(g, {DType::Pred, 0}, {})}, 0,
                                     binary_region(Fn::Or, DType::Pred))[0]);
  expect_as_interpreted(GetParam(), g, {.tolerance = 0});
}

TEST(Lines, ALongSumOfHalvesGoesOnGrowing) {
  Graph g;
  g.results = {running_total(input(g, DType::BF16, {2048, 2}), Fn::Add, 0).value()};
  const Tensor ones = Tensor::from({DType::BF16, {2048, 2}}, std::vector<double>(4096, 1));
  EXPECT_EQ(results_of(Target::Cpu, g, {ones})[0].at(4095).real(), 2048);
}

TEST_P(LineTemplates, DigitsAreSortedStablyHoweverTheyAreSpread) {
  const Type type{DType::U32, {3, 4500}};
  Random random(0);
  // One row has few values, one all, and one the same as what pads it.
  const auto keys = mapped(sequence(type.elements()), [&](int64_t i) {
    const std::array all{random.between(0, 3) * 129, random.between(0, 0xFFFF), int64_t{0xFFFF}};
    return static_cast<double>(all.at(i / 4500));
  });
  Graph g;
  g.results = {order_by_digits(input(g, type.dtype, type.shape), 16).value()};
  const Tensor order = results_of(GetParam(), g, {Tensor::from(type, keys)})[0];
  for (int64_t row = 0; row < 3; ++row) {
    Ints expected = sequence(4500);
    std::ranges::stable_sort(expected, {}, [&](int64_t i) { return keys[row * 4500 + i]; });
    EXPECT_TRUE(expected == mapped(sequence(4500),
                                   [&](int64_t i) { return order.at(row * 4500 + i).integer(); }));
  }
}

TEST_P(LineTemplates, FourierTransformsOfRowsAndColumns) {
  for (const Shape& shape :
       {Shape{5, 8}, Shape{3, 1024}, Shape{400, 3}, Shape{63, 22}, Shape{13, 6}}) {
    SCOPED_TRACE(show(Type{DType::F32, shape}));
    Graph g;
    const Expr real = input(g, DType::F32, shape);
    const Expr spectrum = fourier(complex_of(real, input(g, DType::F32, shape)), 2);
    g.results = values_of({real_part(spectrum), imag_part(spectrum)});
    expect_as_interpreted(GetParam(), g, {.tolerance = 5e-5});
  }
}

TEST(Lines, ARealSignalsHighestFrequencyIsReal) {
  for (const int64_t length : {10, 60, 400}) {
    Graph g;
    g.results = {imag_part(fourier(input(g, DType::F32, {length}), 1)).value()};
    const auto signal = mapped(sequence(length), [](int64_t i) { return std::sin(i * i); });
    const Tensor given = Tensor::from({DType::F32, {length}}, signal);
    EXPECT_EQ(results_of(Target::Cpu, g, {given})[0].at(length / 2).real(), 0) << length;
  }
}

TEST_P(LineTemplates, SizesMayComeAtRunTime) {
  Graph g;
  const Expr x = input(g, DType::F32, {9, 60, 5});
  const Expr spectrum = fourier(x, 2);
  g.results =
      values_of({running_total(x, Fn::Add, 1), running_total(x.reshaped({9, 300}), Fn::Add, 1),
                 running_total(input(g, DType::S32, {9000}), Fn::Add, 0), real_part(spectrum)});
  expect_as_interpreted(GetParam(), g, {{.specialization = Specialization::Never}, 5e-5});
}

TEST(Lines, ALongLineIsSlicedAtItsBlocks) {
  Graph g;
  const Expr totals = running_total(input(g, DType::S32, {50001}), Fn::Add, 0);
  const Expr spectrum = fourier(input(g, DType::F32, {300, 64}), 1);
  g.results = values_of(
      {totals.reversed({0}).reduced(Fn::Add, {0}), real_part(spectrum).reduced(Fn::Max, {0})});
  const Strategy sliced{.slicing = {40000, 30000}};
  EXPECT_GT(compile({"test", g}, profile_of(Target::Rx580), sliced).commands.size(), 12);
  expect_as_interpreted(Target::Rx580, g, {sliced, 5e-5});
}

TEST(Lines, TheSelfTestChecksEachAndCanDoWithoutBarriers) {
  const DeviceProfile safer = without(profile_of(Target::Rx580), kSharedLines).value();
  Device device(test_device_as(safer));
  for (const Variant::Lines& kind : {Variant::Lines{Scan{}}, {DigitOrder{}}, {Fourier{}}}) {
    const Check check = check_for({kind}, safer);
    EXPECT_EQ(check.suspects[0], kSharedLines);
    const auto text_for = [&](const DeviceProfile& profile) {
      return program_text(compile(check.program, profile));
    };
    EXPECT_THAT(text_for(profile_of(Target::Rx580)), testing::HasSubstr("barrier"));
    EXPECT_THAT(text_for(safer), testing::Not(testing::HasSubstr("barrier")));
    expect_as_interpreted(device, check.program.graph, {.tolerance = 1e-4});
  }
}

}  // namespace
}  // namespace anygpu

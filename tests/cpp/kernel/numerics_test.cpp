#include <cmath>

#include "ops/indexing.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

/// Every pair of a type's awkward values, as two tensors.
std::vector<Tensor> awkward_pairs(DType dtype) {
  const std::vector<double> values =
      is_float(dtype) ? std::vector<double>{0,  -0.0, 1,    -1,    0.5, -2.5,     3.5,       0.3,
                                            77, -300, 3e-6, 65519, 3e9, INFINITY, -INFINITY, NAN}
                      : std::vector<double>{0,  1,  -1, 2,  -2, 7,   -7,       8,
                                            16, 31, 32, 63, 64, 100, INFINITY, -INFINITY};
  std::vector<double> first;
  std::vector<double> second;
  for (const double value : values) {
    first.insert(first.end(), values.size(), value);
    second = concat(second, values);
  }
  const Type type{dtype, {std::ssize(first)}};
  return {Tensor::from(type, first), Tensor::from(type, second)};
}

/// A step or two of a half, and OpenCL's bounds on its functions otherwise.
double tolerance_for(DType dtype) {
  if (is_half(dtype)) return dtype == DType::F16 ? 0x1p-10 : 0x1p-7;
  return dtype == DType::F64 ? 1e-14 : 2e-6;
}

class Numerics : public testing::TestWithParam<std::tuple<Target, DType>> {};

// On the large GPU these tensors get scalar code, and on the small one vectors.
TEST_P(Numerics, EveryFunctionOnAwkwardValues) {
  const auto [target, dtype] = GetParam();
  const std::vector<Tensor> arguments = awkward_pairs(dtype);
  Graph g;
  const Values in{g.add_parameter(arguments[0].type), g.add_parameter(arguments[0].type)};
  for (auto fn = Fn::Neg; fn < Fn::Select; fn = static_cast<Fn>(static_cast<int>(fn) + 1)) {
    if (accepts(fn, dtype)) g.results.push_back(apply(g, fn, sublist(in, 0, arity(fn))));
  }
  expect_as_interpreted(target, g, {.tolerance = tolerance_for(dtype), .arguments = arguments});

  // These are exact.
  g.results = {apply(g, Fn::Select, {convert(g, in[1], DType::Pred), in[0], in[1]})};
  for (auto to = DType::Pred; to <= DType::F64; to = static_cast<DType>(static_cast<int>(to) + 1)) {
    g.results.push_back(convert(g, in[0], to));
    // A half's conversions must also round where the result stays in a register.
    if (is_half(to)) g.results.push_back(convert(g, g.results.back(), DType::F32));
    const bool may_be_tiny = is_float(to) && to != DType::F16;
    if (bytes_of(to) == bytes_of(dtype) && to != DType::Pred && dtype != DType::Pred &&
        !may_be_tiny && !(is_float(dtype) && is_float(to))) {
      g.results.push_back(bitcast(g, in[0], to));
    }
  }
  expect_as_interpreted(target, g, {.tolerance = 0, .arguments = arguments});
}

INSTANTIATE_TEST_SUITE_P(All, Numerics,
                         testing::Combine(testing::Values(Target::Rx580, Target::Cpu),
                                          testing::Values(DType::Pred, DType::S8, DType::U16,
                                                          DType::S32, DType::U32, DType::S64,
                                                          DType::U64, DType::F16, DType::BF16,
                                                          DType::F32, DType::F64)),
                         [](const auto& info) {
                           return testing::PrintToString(std::get<0>(info.param)) + "_" +
                                  std::string(name(std::get<1>(info.param)));
                         });

TEST(Rounding, AProductIsNotFusedWithASum) {
  Graph g;
  const Values in{f32(g, {1000}), f32(g, {1000}), f32(g, {1000})};
  g.results = {apply(g, Fn::Add, {apply(g, Fn::Mul, {in[0], in[1]}), in[2]})};
  expect_as_interpreted(Target::Rx580, g, {.tolerance = 0});
}

TEST(Rounding, ASumOfHalvesKeepsGrowing) {
  for (const DType dtype : {DType::F16, DType::BF16}) {
    Graph g;
    const Value ones = g.add_parameter({dtype, {8160, 4}});
    const Value start = splat(g, Scalar::of(dtype, 32), {});
    g.results = concat({sum(g, ones, {0})},
                       reduce(g, {ones}, {start}, {{0}}, binary_region(Fn::Add, dtype)));
    const Indexing rows{
        .window_dims = {1}, .collapsed_dims = {0}, .indexed_dims = {0}, .vector_dim = 1};
    g.results.push_back(scatter(g, splat(g, {dtype, 0}, {2, 4}), splat(g, {DType::S32, 0}, {8160}),
                                ones, rows, false, binary_region(Fn::Add, dtype)));
    const Tensor given = Tensor::from(g.type(ones), std::vector<double>(g.elements(ones), 1));
    for (const Target target : {Target::Rx580, Target::NoLocal, Target::Cpu}) {
      Device& device = device_as(target);
      const std::vector<Tensor> sums = run_on(device, Executable(device, {"test", g}), {given});
      EXPECT_EQ(sums[0].at(3).real(), 8160) << target;
      EXPECT_EQ(sums[1].at(3).real(), 8192) << target;
      EXPECT_EQ(sums[2].at(3).real(), 8160) << target;
    }
  }
}

}  // namespace
}  // namespace anygpu

// float64 in software, against the host's own.

#include <cmath>

#include "support.hpp"

namespace anygpu {
namespace {

constexpr int64_t kCount = 6000;

/// Any bits at all, numbers of everyday sizes, and numbers near 1, in turn.
Tensor numbers(Random& random) {
  Tensor tensor = Tensor::zeros({DType::F64, {kCount}});
  for (int64_t i = 0; i < kCount; ++i) {
    const auto half = [&] { return static_cast<uint64_t>(random.between(0, 0xFFFFFFFF)); };
    const uint64_t bits = half() << 32 | half();
    const double unit = static_cast<double>(static_cast<int64_t>(bits)) * 0x1p-63;
    const auto power = static_cast<int>(random.between(-10, 10));
    const std::array kinds{std::bit_cast<double>(bits), std::ldexp(unit, power),
                           1 + std::ldexp(unit, 2 * power - 25)};
    tensor.set(i, Scalar::of(DType::F64, random.one_in(4)
                                             ? random.choice<double>({kinds.begin(), kinds.end()})
                                             : kinds.at(i % 3)));
  }
  return tensor;
}

/// In units in the last place.
double distance(double actual, double expected) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return 0;
  if (!std::isfinite(actual) || !std::isfinite(expected)) return INFINITY;
  return std::abs(actual - expected) / std::ldexp(1.0, std::max(std::ilogb(expected), -1022) - 52);
}

TEST(Float64InSoftware, ArithmeticIsExactAndFunctionsNearlySo) {
  Random random(0);
  const std::vector<Tensor> arguments{numbers(random), numbers(random)};
  Graph g;
  const Values in{g.add_parameter(arguments[0].type), g.add_parameter(arguments[0].type)};
  std::vector<Fn> fns;
  for (auto fn = Fn::Neg; fn < Fn::Eq; fn = static_cast<Fn>(static_cast<int>(fn) + 1)) {
    if (accepts(fn, DType::F64)) fns.push_back(fn);
  }
  g.results = mapped(fns, [&](Fn fn) { return apply(g, fn, sublist(in, 0, arity(fn))); });
  const DeviceProfile profile = known_profile("rx580");
  for (const backend::Source& kernel : sources_of(compile({"test", g}, profile)))
    EXPECT_THAT(kernel.text, testing::Not(testing::HasSubstr("double")));

  Device device(test_device_as(profile));
  const std::vector<Tensor> actual = run_on(device, Executable(device, {"test", g}), arguments);
  const std::vector<Tensor> expected = interpret(g, arguments);
  for (size_t i = 0; i < fns.size(); ++i) {
    const bool is_exact = fns[i] <= Fn::Sqrt || (fns[i] >= Fn::Add && fns[i] <= Fn::Rem);
    double worst = 0;
    for (int64_t at = 0; at < kCount; ++at)
      worst = std::max(worst, distance(actual[i].at(at).real(), expected[i].at(at).real()));
    // The host's functions are a few units off themselves.
    EXPECT_LE(worst, is_exact ? 0 : 4) << name(fns[i]);
  }
}

}  // namespace
}  // namespace anygpu

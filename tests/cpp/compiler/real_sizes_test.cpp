// The compiler against the interpreter at real sizes. scripts/check-gpu runs thousands of these.

#include "compiler/real_sizes.hpp"

#include <cmath>

#include "base/system.hpp"
#include "compiler/composer.hpp"
#include "ir/subgraph.hpp"

namespace anygpu {
namespace {

testing::AssertionResult agree(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual == expected) return testing::AssertionSuccess();
  if (!is_float(expected.type.dtype)) return are_close(actual, expected, 0);
  const int64_t count = expected.type.elements();
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (const double e = expected.at(i).real(); std::isfinite(e))
      largest = std::max(largest, std::abs(e));
  }
  for (int64_t i = 0; i < count; ++i) {
    const double a = actual.at(i).real();
    const double e = expected.at(i).real();
    if (a == e || (std::isnan(a) && std::isnan(e)) || std::abs(a - e) <= tolerance * largest)
      continue;
    return testing::AssertionFailure()
           << text("element {} of {} is {}, not {}", i, show(actual.type), a, e);
  }
  return testing::AssertionSuccess();
}

Device& own_device() {
  static auto* const device = new Device(test_device_info());
  return *device;
}

class RealSizes : public testing::TestWithParam<std::tuple<int, Workload>> {};

TEST_P(RealSizes, AgreeWithTheInterpreter) {
  const auto [round, workload] = GetParam();
  const int turn = round + static_cast<int>(workload);
  const DType dtype =
      std::array{DType::F32, DType::F16, DType::F32, DType::BF16, DType::F64}.at(turn % 5);
  Device& device = turn % 3 == 0 ? device_as(Target::Rx580) : own_device();
  const uint64_t seed = 16 * round + static_cast<int>(workload);
  RealSizedCase made = real_sized_case(workload, dtype, seed);
  const Graph& graph = made.program.graph;
  const auto interpreted = [&] {
    return interpret(subgraph(graph, graph.parameters(), graph.results), made.arguments);
  };
  std::vector<Tensor> expected = interpreted();
  const auto check = [&](std::string_view how, const Executable& executable) {
    const std::vector<Tensor> actual = run_on(device, executable, made.arguments);
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_TRUE(agree(actual[i], expected[i], made.tolerance)) << text(
          "in result {}, {} for {}, of ({})", i, how, device.profile().name,
          join(graph.types(graph.parameters()), ", ", [](const Type& type) { return show(type); }));
    }
  };
  made.options.specialization = Specialization::Never;
  check("generic", Executable(device, made.program, made.options));
  made.options.specialization = Specialization::Always;
  check("specialised", Executable(device, made.program, made.options));

  // In turn all sizes are symbols, or every other one.
  Symbols symbols;
  Ints values;
  std::map<int64_t, Size> known{{1, 1}};
  const auto vary = [&](const Shape& shape) {
    return mapped(hints(shape), [&](int64_t size) {
      const int64_t step = size % 8 == 0 ? 4 : 1;
      if (known.contains(size)) return known[size];
      if (round % 3 != 0 && (known.size() + round) % 2 == 0) return known[size] = size;
      return known[size] = step * symbols.add({values.emplace_back(size / step)}, 2);
    });
  };
  Program symbolic = real_sized_case(workload, dtype, seed, vary).program;
  symbolic.symbols = &symbols;
  if (workload == Workload::Composed) {
    // Its choices depend on which sizes are symbols.
    made.program.graph = bound(symbolic.graph, Binding(symbols, values));
    made.arguments = Composer(seed).arguments(graph);
    expected = interpreted();
  }
  const Executable general(device, symbolic, made.options);
  const Binding binding(symbols, values);
  ASSERT_TRUE(binding.meets_conditions());
  check("symbolic", Executable(general, binding));
}

INSTANTIATE_TEST_SUITE_P(
    All, RealSizes,
    testing::Combine(testing::Range(0, std::stoi(environment("ANYGPU_TEST_ROUNDS").value_or("1"))),
                     testing::Values(Workload::Maps, Workload::Reductions, Workload::Rows,
                                     Workload::Products, Workload::Convolutions,
                                     Workload::Attention, Workload::Indexing, Workload::Scans,
                                     Workload::Composed, Workload::Loops)),
    [](const auto& info) {
      return text("{}_{}", testing::PrintToString(std::get<1>(info.param)),
                  std::get<0>(info.param));
    });

}  // namespace
}  // namespace anygpu

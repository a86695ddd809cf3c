// The whole compiler against the interpreter: passes, fusion, donation and arenas together.

#include "base/system.hpp"
#include "compiler/composer.hpp"

namespace anygpu {
namespace {

class RandomPrograms : public OnEveryTarget {};

TEST_P(RandomPrograms, AgreeWithTheInterpreterExactly) {
  uint64_t seed = 4 * static_cast<uint64_t>(GetParam());
  // Where a launch is cheap, small tensors are fused as large ones are.
  for (const double seconds_per_launch : {5e-6, 1e-9}) {
    DeviceProfile profile = profile_of(GetParam());
    profile.seconds_per_launch = seconds_per_launch;
    Device device(test_device_as(profile));
    for (const auto how : {Specialization::Always, Specialization::Never}) {
      SCOPED_TRACE(text("seed {}", seed));
      Composer composer(seed++);
      const Program program = composer.program(16);
      const std::vector<Tensor> arguments = composer.arguments(program.graph);
      const Executable executable(device, program,
                                  {.allow_winograd = false, .specialization = how});
      const std::vector<Tensor> actual = run_on(device, executable, arguments);
      const std::vector<Tensor> expected = interpret(program.graph, arguments);
      for (size_t i = 0; i < expected.size(); ++i)
        EXPECT_TRUE(are_close(actual[i], expected[i], 0)) << "result " << i;
    }
  }
}

/// With symbols for two of the sizes. Returns at how many of twelve pairs of values its one plan
/// ran.
int64_t run_at_many_sizes(Device& device, uint64_t seed) {
  const std::vector<Ints> sizes{{10, 3}, {21, 6}, {2, 2}, {4, 4}, {8, 2}, {16, 3},
                                {5, 6},  {1, 3},  {7, 1}, {1, 1}, {0, 2}, {3, 0}};
  SCOPED_TRACE(text("seed {}", seed));
  Symbols symbols;
  const Shape two{symbols.add({21, 10}, 0), symbols.add({6, 3}, 0) * (seed % 2 == 0 ? 4 : 1)};
  Random random(seed);
  Composer composer(seed, false, DType::F32, [&](Shape shape) {
    for (Size& size : shape) size = std::min<Size>(size, 8);
    for (const Size symbol : two) {
      if (!random.one_in(3)) shape[random.between(0, std::ssize(shape) - 1)] = symbol;
    }
    return shape;
  });
  Program program = composer.program(10);
  program.symbols = &symbols;
  const Executable general(device, program,
                           {.allow_winograd = false, .specialization = Specialization::Always});
  int64_t served = 0;
  for (const Ints& values : sizes) {
    const Binding binding(symbols, values);
    if (!binding.meets_conditions()) continue;
    SCOPED_TRACE(join(values, " and "));
    const Graph graph = bound(program.graph, binding);
    const std::vector<Tensor> arguments = composer.arguments(graph);
    const std::vector<Tensor> actual = run_on(device, Executable(general, binding), arguments);
    const std::vector<Tensor> expected = interpret(graph, arguments);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(are_close(actual[i], expected[i], 0)) << "result " << i;
    ++served;
  }
  return served;
}

TEST(SymbolicPlans, TransposeAfterSectionsOfChangingSize) {
  Symbols symbols;
  const Size rows = 10 * symbols.add({35, 3}, 2);
  Program program{"test"};
  Graph& g = program.graph;
  for (int64_t i = 0; i < 4; ++i) {
    g.results.push_back(apply(g, Fn::Neg, {f32(g, {rows, 200 + 8 * i})}));
    g.results.push_back(transpose(g, f32(g, {600 + 8 * i, 200}), {1, 0}));
  }
  program.symbols = &symbols;
  for (const Target target : {Target::Rx580, Target::Cpu}) {
    Device& device = device_as(target);
    const Executable general(device, program, {.specialization = Specialization::Always});
    const Binding binding(symbols, {3});
    const Graph graph = bound(g, binding);
    const std::vector<Tensor> arguments = Random(0).arguments(graph);
    EXPECT_TRUE(run_on(device, Executable(general, binding), arguments) ==
                interpret(graph, arguments));
  }
}

TEST_P(RandomPrograms, ServeManySizesWithOnePlan) {
  const int rounds = std::stoi(environment("ANYGPU_TEST_ROUNDS").value_or("1"));
  for (int round = 0; round < rounds; ++round)
    EXPECT_GE(run_at_many_sizes(device_as(GetParam()), 4 * round + static_cast<int>(GetParam())),
              1);
}

TEST(RandomProgram, ServesZeroAndOneWithThatPlanToo) {
  // Most plans divide by a size somewhere, and so ask that it is not 0.
  for (const uint64_t seed : {21, 29})
    EXPECT_GE(run_at_many_sizes(device_as(Target::SmallGpu), seed), 11);
}

ANYGPU_ON_EVERY_TARGET(RandomPrograms);

}  // namespace
}  // namespace anygpu

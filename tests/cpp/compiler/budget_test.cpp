// Slicing, reordering and recomputing, and tensors that no allocation holds.

#include "base/system.hpp"
#include "compiler/composer.hpp"
#include "ops/indexing.hpp"
#include "passes/attention/attention_step.hpp"
#include "runtime/stats.hpp"

namespace anygpu {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;

int rounds(int usual) {
  const auto asked = environment("ANYGPU_TEST_ROUNDS");
  return asked ? std::stoi(*asked) : usual;
}

void expect_same(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                 double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(are_close(actual[i], expected[i], tolerance)) << "result " << i;
}

/// Returns whether anything was cut.
bool expect_same_in_slices(const Graph& graph, const std::vector<Tensor>& arguments,
                           Slicing slicing, double tolerance) {
  const Graph sliced = slice_tensors(graph, profile_of(Target::Rx580), slicing, {});
  expect_same(interpret(sliced, arguments), interpret(graph, arguments), tolerance);
  return !same_structure(sliced, graph);
}

Value product_of(Graph& g, Value a, Value b, const Contraction& labels = {{0, 1}, {1, 2}, {0, 2}}) {
  return contract(g, a, b, labels, DType::F32);
}

/// The gradients of the logarithm of a sum of exponentials, by the rows and by the vocabulary.
Graph language_head(int64_t rows, int64_t width, int64_t words) {
  Graph g;
  const Value hidden = f32(g, {rows, width});
  const Value table = f32(g, {width, words});
  const Value raised = apply(g, Fn::Exp, {product_of(g, hidden, table)});
  const Value sums = sum(g, raised, {1});
  const Value shares = apply(g, Fn::Div, {raised, broadcast(g, sums, {rows, words}, {0})});
  g.results = {sum(g, apply(g, Fn::Log, {sums}), {0}),
               product_of(g, shares, table, {{0, 2}, {1, 2}, {0, 1}}),
               product_of(g, hidden, shares, {{0, 1}, {0, 2}, {1, 2}})};
  return g;
}

/// A training step of layers with a sine behind each. It gives the weights' gradients.
Graph deep_network(int64_t layers, int64_t rows, int64_t width) {
  Graph g;
  Values inputs{f32(g, {rows, width})};
  Values weights;
  Values sums;
  for (int64_t i = 0; i < layers; ++i) {
    weights.push_back(f32(g, {width, width}));
    sums.push_back(product_of(g, inputs.back(), weights.back()));
    inputs.push_back(apply(g, Fn::Sin, {sums.back()}));
  }
  Value back = inputs.back();
  for (int64_t i = layers; i-- > 0;) {
    back = apply(g, Fn::Mul, {back, sums[i]});
    g.results.push_back(product_of(g, inputs[i], back, {{0, 1}, {0, 2}, {1, 2}}));
    back = product_of(g, back, weights[i], {{0, 2}, {1, 2}, {0, 1}});
  }
  return g;
}

int64_t flops_of(const Plan& plan) {
  double flops = 0;
  for (const Command& command : plan.commands) {
    if (const auto* launch = std::get_if<Launch>(&command.action)) flops += launch->cost.flops;
  }
  return static_cast<int64_t>(flops);
}

TEST(Slicing, KeepsTheMeaningOfRandomPrograms) {
  const DeviceProfile device = profile_of(Target::Rx580);
  int cut = 0;
  for (int seed = 0; seed < rounds(20); ++seed) {
    SCOPED_TRACE(text("seed {}", seed));
    Composer composer(seed);
    const Graph graph = simplify(lower_convolutions(composer.program(12).graph, device), false);
    const int64_t piece = int64_t{128} << (seed % 5);
    cut += expect_same_in_slices(graph, composer.arguments(graph), {2 * piece, piece}, 0) ? 1 : 0;
  }
  EXPECT_GE(cut, rounds(20) / 2);
}

TEST(Slicing, LeavesWholeWhatWouldTakeTooManyPieces) {
  Graph g;
  const Value square = apply(g, Fn::Sin, {f32(g, {100'000, 100'000})});
  const Type type = g.type(square);
  const Value twice = g.add(Contraction{{0, 2}, {2, 1}, {0, 1}}, {square, square}, type);
  g.results = {sum(g, g.add(Contraction{{0, 2}, {2, 1}, {0, 1}}, {twice, twice}, type), {0, 1})};
  const Graph after = slice_tensors(g, known_profile("rx580"), {1 << 30, 1 << 27}, {});
  EXPECT_EQ(after.nodes().size(), g.nodes().size());
}

TEST(Slicing, CutsWinogradsTransformsAndFusedAttention) {
  DeviceProfile device = profile_of(Target::SmallGpu);
  device.seconds_per_launch = 0;
  device.bytes_per_second *= 1000;
  Graph g;
  Value image = f32(g, {1, 10, 5, 32});
  const Window window{.size = 3, .pad_low = 1, .pad_high = 1};
  const Convolution same{{0, 3, 1, 2}, {3, 2, 0, 1}, {0, 3, 1, 2}, {window, window}};
  for (int layer = 0; layer < 2; ++layer)
    image = convolve(g, apply(g, Fn::Sin, {image}), f32(g, {3, 3, 32, 32}), same, DType::F32);
  g.results = {image};
  const Graph attention =
      AttentionStep{70, 70, 4, causal, DType::F32, Precision::Full, false, true}.graph();
  for (const auto& [graph, op, piece] :
       {std::tuple{use_winograd(g, device), "transform", 4096},
        {fuse_attention(simplify(attention, true), device, Fusing::Always), "attention", 1200}}) {
    ASSERT_THAT(show(graph), testing::HasSubstr(op));
    EXPECT_TRUE(expect_same_in_slices(graph, Random(0).arguments(graph), {piece, piece}, 1e-3));
  }
}

TEST(Budget, RandomProgramsAgreeUnderAnyAndInChunks) {
  int refused = 0;
  for (int seed = 0; seed < rounds(2); ++seed) {
    SCOPED_TRACE(text("seed {}", seed));
    DeviceProfile profile = profile_of(seed % 4 == 3 ? Target::Cpu : Target::SmallGpu);
    Composer composer(seed);
    const Program program = composer.program(10);
    const std::vector<Tensor> arguments = composer.arguments(program.graph);
    Strategy strategy{.allow_winograd = false, .budget = 1, .slicing = {4096, 2048}};
    if (seed % 2 == 1) {
      profile.max_allocation_bytes = 8192;
      strategy.slicing = {};
    }
    Device device(test_device_as(profile));
    const Executable executable(device, program, strategy);
    // What a loop or a branch takes and gives stays whole, and a kernel reads only so many pieces.
    if (executable.plan().largest().bytes() > profile.max_allocation_bytes) {
      ++refused;
      EXPECT_THAT([&] { run_on(device, executable, arguments); }, fails_with("largest allocation"));
      continue;
    }
    expect_same(run_on(device, executable, arguments), interpret(program.graph, arguments), 0);
  }
  EXPECT_LE(refused, rounds(2) / 4);
}

TEST(Budget, LogitsGoThroughAPieceAtATimeAndAreMadeOnce) {
  const Program program{"test", language_head(8192, 256, 128256)};
  const DeviceProfile device = known_profile("rx570");
  const Plan plan =
      compile(program, device, {.budget = 800 * kMiB, .slicing = {128 * kMiB, 128 * kMiB}});
  // Whole, they take 3.9 GiB.
  EXPECT_LT(plan.temporary_bytes(), 800 * kMiB);
  EXPECT_LT(flops_of(plan), int64_t{61} * 8192 * 256 * 128256 / 10);
  EXPECT_LE(compile(program, device).largest().bytes(), device.max_allocation_bytes);
}

TEST(Budget, RecomputingGivesTheSameBitsInLessMemory) {
  const Program program{"test", deep_network(8, 256, 8)};
  Device& device = device_as(Target::Rx580);
  const Executable ample(device, program, {.specialization = Specialization::Always});
  const int64_t half = ample.plan().temporary_bytes() / 2;
  const Executable thrifty(device, program,
                           {.specialization = Specialization::Always, .budget = half / 8 * 7});
  EXPECT_LE(thrifty.plan().temporary_bytes(), half);
  EXPECT_GT(flops_of(thrifty.plan()), flops_of(ample.plan()));
  const std::vector<Tensor> arguments = Random(0).arguments(program.graph);
  EXPECT_TRUE(run_on(device, thrifty, arguments) == run_on(device, ample, arguments));
}

TEST(Budget, WithoutOneCheapMapsAreRecomputedAndGradientsHoldActivations) {
  constexpr int64_t side = 4096;
  constexpr int64_t layers = 12;
  const Plan plan = compile({"test", deep_network(layers, side, side)}, known_profile("rx580"));
  // The backward pass reads two tensors of each layer.
  EXPECT_LE(plan.temporary_bytes(), layers / 2 * 4 * side * side);
  EXPECT_EQ(flops_of(plan), (3 * layers - 1) * 2 * side * side * side);
}

}  // namespace
}  // namespace anygpu

// These compile for a card that is not there.

#include "ops/indexing.hpp"
#include "schedule/arenas.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

using testing::HasSubstr;
using testing::Not;

Plan for_rx580(const Graph& graph, const Aliases& aliases = {}) {
  return compile({"test", graph, aliases}, known_profile("rx580"),
                 {.allow_winograd = false, .specialization = Specialization::Always});
}

TEST(Fusion, AConvolutionTakesItsPaddingBiasAndActivation) {
  Graph g;
  const Value x = pad(g, f32(g, {8, 56, 56, 64}), {{}, {1, 1}, {1, 1}, {}});
  const Convolution how{{0, 3, 1, 2}, {3, 2, 0, 1}, {0, 3, 1, 2}, {{.size = 3}, {.size = 3}}};
  const Value y = convolve(g, x, f32(g, {3, 3, 64, 64}), how, DType::F32);
  const Value biased = apply(g, Fn::Add, {y, broadcast(g, f32(g, {64}), g.shape(y), {3})});
  g.results = {apply(g, Fn::Max, {biased, splat_like(g, y, 0)})};
  const Plan plan = for_rx580(g);
  EXPECT_EQ(plan.commands.size(), 1) << show(plan);
  EXPECT_TRUE(plan.arena_bytes.empty());
  EXPECT_THAT(sources_of(plan)[0].text, HasSubstr("global const float4*"));
  EXPECT_THAT(program_text(plan), Not(HasSubstr("fma")));
}

TEST(Fusion, SumsOfOneTensorShareAPass) {
  Graph g;
  const Value x = f32(g, {100000, 64});
  g.results = {sum(g, x, {0}), sum(g, apply(g, Fn::Mul, {x, x}), {0})};
  EXPECT_EQ(for_rx580(g).commands.size(), 2);
}

TEST(Fusion, BriefSumsOfOneShapeShareALaunch) {
  for (const auto& [length, launches] : {std::pair{100, 2}, {100'000, 4}}) {
    Graph g;
    for (int i = 0; i < 16; ++i) g.results.push_back(sum(g, f32(g, {length}), {0}));
    EXPECT_EQ(for_rx580(g).commands.size(), launches);
    expect_as_interpreted(Target::Rx580, g, {.tolerance = 1e-4});
  }
}

TEST(Fusion, SharingALaunchKeepsNoLargeTensorAlive) {
  const auto plan_for = [](int layers) {
    Graph g;
    Value x = f32(g, {2048, 1024});
    for (int layer = 0; layer < layers; ++layer) {
      const Value weights = f32(g, {1024, 1024});
      g.results.push_back(sum(g, x, {0}));
      g.results.push_back(contract(g, x, x, {{0, 1}, {0, 2}, {1, 2}}, DType::F32));
      x = contract(g, x, weights, {{0, 1}, {1, 2}, {0, 2}}, DType::F32);
    }
    return for_rx580(g);
  };
  EXPECT_LT(plan_for(16).temporary_bytes(), plan_for(3).temporary_bytes() + (1 << 20));
}

TEST(Fusion, ASoftmaxIsOneLaunch) {
  Graph g;
  const Value raised = apply(g, Fn::Exp, {f32(g, {4096, 1000})});
  g.results = {apply(g, Fn::Div, {raised, broadcast(g, sum(g, raised, {1}), {4096, 1000}, {0})})};
  EXPECT_EQ(for_rx580(g).commands.size(), 1);
}

TEST(Fusion, SmallUpdatesShareALaunchAndStayInPlace) {
  Graph g;
  Aliases aliases;
  for (int i = 0; i < 10; ++i) {
    g.results.push_back(apply(g, Fn::Sqrt, {f32(g, {100 + i})}));
    aliases.push_back(i);
  }
  const Plan plan = for_rx580(g, aliases);
  EXPECT_EQ(plan.commands.size(), 1);
  EXPECT_EQ(plan.results, aliases);
}

TEST(Fusion, AMapAndTheKeepingOfItsResultShareALaunch) {
  for (const bool is_in_step : {true, false}) {
    Graph g;
    const Value cell = apply(g, Fn::Tanh, {f32(g, {1, 8, 8})});
    g.results = {g.add(Materialize{}, {cell}, g.type(cell))};
    const Value kept = is_in_step ? g.results[0] : transpose(g, g.results[0], {0, 2, 1});
    const Value stack = f32(g, {5, 8, 8});
    const Value trip = g.add_parameter({DType::S32, {}});
    g.results.push_back(dynamic_update_slice(g, stack, kept, {trip, trip, trip}));
    EXPECT_EQ(for_rx580(g, {-1, 1}).commands.size(), is_in_step ? 1 : 2);
    expect_as_interpreted(Target::Rx580, g);
  }
}

TEST(Plans, CountOnlyTheBytesThatALaunchAsksFor) {
  Graph g;
  g.results = {apply(g, Fn::Neg, {slice_dim(g, f32(g, {100, 10}), 0, 3, 4)})};
  EXPECT_EQ(std::get<Launch>(for_rx580(g).commands[0].action).cost.bytes, 80);
}

TEST(Fusion, RepeatsDoNotMultiplyThroughViews) {
  Graph g;
  Value x = f32(g, {4096});
  for (int64_t size = 2048; size >= 1; size /= 2) {
    x = apply(g, Fn::Add, {slice_dim(g, x, 0, 0, size), slice_dim(g, x, 0, size, 2 * size)});
  }
  g.results = {x};
  Graph stencil;
  Value y = f32(stencil, {64, 64});
  for (int round = 0; round < 12; ++round) {
    const Value moved = pad(stencil, slice_dim(stencil, y, 0, 1, 64), {{0, 1}, {}});
    y = apply(stencil, Fn::Add, {moved, transpose(stencil, y, {1, 0})});
  }
  stencil.results = {y};
  for (const Graph& graph : {g, stencil}) {
    for (const backend::Source& kernel : sources_of(for_rx580(graph)))
      EXPECT_LT(kernel.text.size(), 50'000);
    expect_as_interpreted(Target::Rx580, graph);
  }
}

TEST(Fusion, KeepsWithinTheArgumentLimit) {
  Graph g;
  Value total = f32(g, {10});
  for (int i = 0; i < 500; ++i) total = apply(g, Fn::Add, {total, f32(g, {10})});
  g.results = {total};
  for (const auto mode : {Specialization::Always, Specialization::Never}) {
    for (const NamedKernel& kernel :
         compile({"test", g}, known_profile("rx580"), {.specialization = mode}).kernels) {
      EXPECT_LE(argument_bytes(*kernel.code), 1024);
    }
  }
}

TEST(Kernels, EqualOnesAreGeneratedOnce) {
  Graph g;
  Value x = f32(g, {512, 512});
  for (int layer = 0; layer < 5; ++layer)
    x = contract(g, x, f32(g, {512, 512}), {{0, 1}, {1, 2}, {0, 2}}, DType::F32);
  g.results = {x};
  const Plan plan = for_rx580(g);
  EXPECT_EQ(plan.kernels.size() * 5, plan.commands.size());
}

TEST(Kernels, IndicesAreWideOnlyForHugeTensors) {
  DeviceProfile roomy = known_profile("rx580");
  roomy.memory_bytes = roomy.max_allocation_bytes = int64_t{1} << 36;
  for (const int64_t size : {int64_t{1} << 20, int64_t{1} << 32}) {
    Graph g;
    g.results = {apply(g, Fn::Neg, {f32(g, {size})})};
    const Plan plan = compile({"test", g}, roomy, {.specialization = Specialization::Always});
    EXPECT_EQ(sources_of(plan)[0].text.find("long") != std::string::npos, size > INT32_MAX);
  }
}

TEST(Kernels, ALayersNameStaysAComment) {
  Graph g;
  g.origin = std::make_shared<std::string>("conv*/\nkernel void evil() {} \\");
  g.results = {apply(g, Fn::Neg, {f32(g, {4})})};
  EXPECT_THAT(program_text(for_rx580(g)), HasSubstr("// conv_/_kernel void evil() __ _\n"));
}

TEST(Kernels, OnlyHalvesOnADeviceThatHasThemUseMatrixUnits) {
  for (const DType dtype : {DType::F16, DType::F32}) {
    for (const bool has_units : {true, false}) {
      DeviceProfile device = known_profile("rx580");
      if (has_units) device.matrix_unit = kNvidiaMma;
      Graph g;
      const Value x = g.add_parameter({dtype, {512, 512}});
      g.results = {contract(g, x, x, {{0, 1}, {1, 2}, {0, 2}}, dtype)};
      const std::string source = program_text(compile({"test", g}, device));
      EXPECT_EQ(source.find("asm") != std::string::npos, has_units && dtype == DType::F16);
    }
  }
}

TEST(Kernels, ExactnessIsGivenUpOnlyWhereTheProgramAllowsIt) {
  for (const Precision precision :
       {Precision::Full, Precision::TensorFloat32, Precision::Float16}) {
    const auto uses = [&](const DeviceProfile& device, DType dtype, const char* helper) {
      Graph g;
      const Value x = g.add_parameter({dtype, {512, 512}});
      g.results = {contract(g, x, x, {{0, 1}, {1, 2}, {0, 2}, precision}, dtype)};
      return program_text(compile({"test", g}, device)).find(helper) != std::string::npos;
    };
    DeviceProfile with_units = known_profile("rx580");
    with_units.matrix_unit = kNvidiaMma;
    EXPECT_EQ(uses(with_units, DType::F32, "mma_tf32"), precision == Precision::TensorFloat32);
    EXPECT_EQ(uses(known_profile("vega56"), DType::F16, "madd_pairs"),
              precision == Precision::Float16);
    EXPECT_FALSE(uses(known_profile("rx580"), DType::F16, "madd_pairs"));
  }
}

TEST(Arenas, LiveTensorsNeverOverlapAndNoArenaOutgrowsTheLimit) {
  Random random(4);
  const auto tensors = mapped(sequence(300), [&](int64_t) {
    const auto first = static_cast<int>(random.between(0, 200));
    return Lifetime{random.between(1, 5000), first,
                    first + static_cast<int>(random.between(0, 20))};
  });
  const Packing packing = pack_into_arenas(tensors, 16384);
  EXPECT_GT(packing.arena_bytes.size(), 1);
  EXPECT_LT(packing.arena_bytes.size(), 10);
  EXPECT_LE(std::ranges::max(packing.arena_bytes), 16384);
  for (size_t a = 0; a < tensors.size(); ++a) {
    const auto [arena, offset] = packing.locations[a];
    ASSERT_LE(offset + tensors[a].bytes, packing.arena_bytes[arena]);
    for (size_t b = 0; b < a; ++b) {
      const Packing::Location other = packing.locations[b];
      ASSERT_TRUE(arena != other.arena || tensors[a].last < tensors[b].first ||
                  tensors[b].last < tensors[a].first || offset + tensors[a].bytes <= other.offset ||
                  other.offset + tensors[b].bytes <= offset);
    }
  }
}

}  // namespace
}  // namespace anygpu

// The kernels for matrix units on a device that has none: plain OpenCL stands in for the one
// instruction, with the elements dealt out to the 32 items as the hardware deals them.

#include "base/hash.hpp"
#include "passes/attention/attention_step.hpp"
#include "runtime/stats.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

constexpr const char* kEmulation = R"(#ifndef has_mma_f16
#define has_mma_f16
#define has_mma_bf16
#define has_mma_tf32
#define mma_f16(a, b, c) emulate(0, a, b, c, meeting)
#define mma_bf16(a, b, c) emulate(1, a, b, c, meeting)
#define mma_tf32(a, b, c) emulate(2, a, b, c, meeting)
float2 terms_of(int kind, uint word) {
  if (kind == 0) return vload_half2(0, (half*)&word);
  return as_float2(kind == 1 ? (uint2)(word << 16, word & 0xFFFF0000u) : (uint2)(word & ~0x1FFFu, 0));
}
float4 emulate(int kind, uint4 a, uint2 b, float4 c, local uint* meeting) {
  const int lane = get_local_id(0) % 32;
  local uint* team = meeting + get_local_id(0) / 32 * 192;
  vstore4(a, 0, team + lane * 6);
  vstore2(b, 0, team + lane * 6 + 4);
  barrier(CLK_LOCAL_MEM_FENCE);
  float sums[4] = {c.x, c.y, c.z, c.w};
  #pragma unroll 1
  for (int i = 0; i < 32; ++i) {
    const int word = i % 8, row = lane / 4 + i / 16 * 8, column = lane % 4 * 2 + i / 8 % 2;
    const float2 both = terms_of(kind, team[(row % 8 * 4 + word % 4) * 6 + word / 4 * 2 + row / 8]) *
                        terms_of(kind, team[(column * 4 + word % 4) * 6 + 4 + word / 4]);
    sums[i / 8] += both.x + both.y;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return vload4(0, sums);
}
#endif
)";

void emulate_units(KernelSource& kernel) {
  std::string& source = kernel.text;
  const std::string name = text("{}_{}", kernel.name, digest(kEmulation).substr(0, 8));
  const size_t start = source.find(kernel.name + "(");
  source.insert(source.find('{', start) + 1, text("local uint meeting[{}];", 6 * kernel.items));
  source = kEmulation + source.replace(start, kernel.name.size(), name);
  kernel.name = name;
}

DeviceProfile with_units() {
  DeviceProfile profile = known_profile("rx580");
  profile.has_matrix_units = true;
  profile.local_bytes = int64_t{26} * 1024;  // The rest is for the emulation.
  return profile;
}

/// PoCL takes long to build each barrier, so most tests keep to few sums an item.
Tile any_tile(Random& random, Operands operands, int64_t sums) {
  return random.choice(those(candidate_tiles(with_units(), operands), [&](const Tile& tile) {
    return tile.item_rows * tile.item_columns == sums;
  }));
}

std::vector<Tensor> run_emulated(const Graph& graph, const CompileOptions& options,
                                 const std::vector<Tensor>& arguments) {
  LoadedPlan loaded{"test", graph.types(graph.results),
                    compile({"test", graph}, with_units(), options)};
  EXPECT_THAT(program_text(loaded.plan.kernels), testing::HasSubstr("mma.sync"));
  std::ranges::for_each(loaded.plan.kernels, emulate_units);
  Device& device = device_as(Target::Rx580);
  loaded.functions = device.library().get(loaded.plan.kernels, stats().kernels_built);
  const auto buffers = each(
      arguments, [&](const Tensor& tensor) { return device.upload(tensor.type, tensor.bytes); });
  const auto given = each(buffers, [](const Buffer& buffer) { return Argument{&buffer}; });
  return each(run_plan(device, loaded, given).results,
              [&](const Buffer& buffer) { return device.download(buffer); });
}

void expect_exact(const Graph& graph, Random& random, Specialization specialization,
                  int64_t sums = 32) {
  const TileChooser choose = [&](const ProductSize& size, Splitting /*splitting*/) {
    return TileChoice{any_tile(random, size.operands, sums), size.k};
  };
  const CompileOptions options{
      .allow_winograd = false, .specialization = specialization, .choose_tile = choose};
  // Small whole numbers leave nothing to round.
  const auto arguments = each(graph.types(graph.parameters()), [&](const Type& type) {
    return Tensor::from(type, each(sequence(type.elements()), [&](int64_t) {
                          return static_cast<double>(random.between(-3, 3));
                        }));
  });
  EXPECT_TRUE(
      are_close(run_emulated(graph, options, arguments)[0], interpret(graph, arguments)[0], 0))
      << show(graph);
}

Graph product_of(DType dtype, const Shape& sizes, bool rows_along_k, bool columns_along_k) {
  const Contraction labels{rows_along_k ? Ints{0, 2} : Ints{2, 0},
                           columns_along_k ? Ints{1, 2} : Ints{2, 1},
                           {0, 1},
                           dtype == DType::F32 ? Precision::TensorFloat32 : Precision::Full};
  Graph g;
  const Value lhs = g.add_parameter({dtype, pick(sizes, labels.lhs)});
  g.results = {
      contract(g, lhs, g.add_parameter({dtype, pick(sizes, labels.rhs)}), labels, DType::F32)};
  return g;
}

TEST(EmulatedUnits, EveryWayToFetch) {
  Random random(2);
  // A size's divisors decide how wide its vectors are.
  for (const Shape& sizes : {Shape{36, 40, 104}, Shape{34, 22, 36}, Shape{21, 33, 35}}) {
    for (const bool along_k : {true, false}) {
      for (const DType dtype : {random.one_in(2) ? DType::F16 : DType::BF16, DType::F32})
        expect_exact(product_of(dtype, sizes, along_k, !along_k), random, Specialization::Always);
    }
  }
}

TEST(EmulatedUnits, APaddedConvolution) {
  Random random(1);
  const Window window{3, 2, 1, 1};
  Graph g;
  const Value x = g.add_parameter({DType::F16, {2, 9, 9, 8}});
  g.results = {convolve(g, x, g.add_parameter({DType::F16, {3, 3, 8, 24}}),
                        {{0, 3, 1, 2}, {3, 2, 0, 1}, {0, 3, 1, 2}, {window, window}}, DType::F32)};
  expect_exact(g, random, Specialization::Always, 64);
}

TEST(EmulatedUnits, FusedAttention) {
  Graph g = AttentionStep{70, 100, 24, causal, DType::F16}.graph();
  g.results.resize(1);
  ASSERT_EQ(count_sweeps(fuse_attention(g, with_units(), Fusing::Always)), 1);
  const std::vector<Tensor> arguments = Random(0).arguments(g);
  // The weights are rounded to float16 before their division, not after.
  EXPECT_TRUE(are_close(run_emulated(g, {.attention = Fusing::Always}, arguments)[0],
                        interpret(g, arguments)[0], 1e-3));
}

TEST(EmulatedUnits, SizesAtRunTime) {
  Random random(1);
  expect_exact(product_of(DType::F16, {136, 120, 72}, true, false), random, Specialization::Never);
}

}  // namespace
}  // namespace anygpu

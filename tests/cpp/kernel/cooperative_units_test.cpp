// The kernels for cooperative matrix units. lavapipe has one, which its own profile does not use.

#include "target/cooperative_units.hpp"

#include <fstream>

#include "backend/vulkan/gpu.hpp"

#include "base/system.hpp"
#include "passes/attention/attention_step.hpp"
#include "runtime/self_test.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

DeviceProfile with_unit(int unit) {
  DeviceProfile profile = known_profile("rx580");
  profile.matrix_unit = unit;
  return profile;
}

bool uses_blocks(const Plan& plan) {
  return std::ranges::any_of(
      plan.kernels, [](const NamedKernel& one) { return one.code->cooperative_unit.has_value(); });
}

class CooperativeUnits : public testing::Test {
 protected:
  void SetUp() override {
    if (!is_tested_under("Vulkan")) GTEST_SKIP() << "scripts/check-vulkan runs it";
    const auto unit =
        vulkan::Description::of(static_cast<VkPhysicalDevice>(test_device_info().id))->matrix_unit;
    if (!unit) GTEST_SKIP() << "the device has none";
    use(with_unit(*unit));
  }

  void use(const DeviceProfile& profile) { device_.emplace(test_device_as(profile)); }
  Device& device() { return *device_; }

  void expect_on_unit(const Graph& graph, const Comparison& how) {
    EXPECT_TRUE(uses_blocks(compile({"test", graph}, device().profile(), how.options)));
    expect_as_interpreted(device(), graph, how);
  }

  /// With any tile, of two operands of float16.
  void expect_product(const Graph& graph, int seed,
                      Specialization specialization = Specialization::Always) {
    const Tile tile = Random(seed).choice(candidate_tiles(device().profile(), Operands::Float16));
    const TileChooser choose = [&](const ProductSize& size, Splitting /*how*/) {
      return TileChoice{tile, size.k};
    };
    expect_on_unit(
        graph,
        {{.allow_winograd = false, .specialization = specialization, .choose_tile = choose}});
  }

 private:
  std::optional<Device> device_;
};

TEST_F(CooperativeUnits, EveryWayToFetch) {
  int seed = 0;
  for (const Shape& sizes : {Shape{36, 40, 104}, Shape{34, 22, 36}, Shape{21, 33, 35}}) {
    for (const bool along_k : {true, false})
      expect_product(product_of(DType::F16, sizes, along_k, !along_k), ++seed);
  }
}

TEST_F(CooperativeUnits, SizesAtRunTime) {
  expect_product(product_of(DType::F16, {136, 120, 72}, true, false), 0, Specialization::Never);
}

TEST_F(CooperativeUnits, APaddedConvolution) {
  const Window window{3, 2, 1, 1};
  Graph g;
  const Value x = g.add_parameter({DType::F16, {2, 9, 9, 8}});
  g.results = {convolve(g, x, g.add_parameter({DType::F16, {3, 3, 8, 24}}),
                        {{0, 3, 1, 2}, {3, 2, 0, 1}, {0, 3, 1, 2}, {window, window}}, DType::F32)};
  expect_product(g, 1);
}

TEST_F(CooperativeUnits, FusedAttention) {
  Graph g = AttentionStep{70, 100, 16, causal, DType::F16}.graph();
  g.results.resize(1);
  // Attention is fused only if it would fit in float32 too.
  DeviceProfile roomy = device().profile();
  roomy.local_bytes = int64_t{34} * 1024;
  use(roomy);
  ASSERT_EQ(count_flash_attention(fuse_attention(g, roomy, Fusing::Always)), 1);
  // The weights are rounded to float16 before their division, not after.
  expect_on_unit(g, {{.attention = Fusing::Always}, 1e-3});
}

TEST_F(CooperativeUnits, PassTheSelfTestWithAGradientOfAttention) {
  DeviceOptions options;
  const ScratchFolder folder;
  options.cache_folder = folder.path;
  options.tests_variants = true;
  Device tested(device().info(), options);
  const AttentionSize one{.depths = {16}, .widths = {16}, .operands = Operands::Float16};
  const AttentionSize two{.depths = {16, 16}, .widths = {16, 16}, .operands = Operands::Float16};
  ASSERT_TRUE(attention_tile(two, tested.profile()).value().on_units());
  EXPECT_TRUE(tested.approves({{Variant::Attention{one, true}}, {Variant::Attention{two, false}}},
                              tested.profile()));
}

TEST_F(CooperativeUnits, OtherDevicesShapesAreValidSpirv) {
  const std::optional<std::string> validator = environment("SPIRV_VAL");
  if (!validator) GTEST_SKIP() << "scripts/with-lavapipe names the validator";
  const ScratchFolder folder;
  for (int unit = kFirstCooperativeUnit; unit < std::ssize(matrix_units()); ++unit) {
    const DType dtype = cooperative_unit(unit)->takes_bfloat16 ? DType::BF16 : DType::F16;
    const Plan plan =
        compile({"test", product_of(dtype, {512, 512, 512}, true, false)}, with_unit(unit));
    ASSERT_TRUE(uses_blocks(plan));
    std::ofstream(folder.path / "kernel.spv", std::ios::binary)
        << device().info().backend->print(plan.kernels[0]).text;
    const std::string command =
        text("'{}' --target-env vulkan1.2 '{}'", *validator, (folder.path / "kernel.spv").string());
    EXPECT_EQ(std::system(command.c_str()), 0) << unit;  // NOLINT(bugprone-command-processor)
  }
}

}  // namespace
}  // namespace anygpu

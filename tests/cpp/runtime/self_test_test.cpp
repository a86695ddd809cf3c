#include "passes/attention/attention_step.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

TEST(VariantTester, AttentionStaysFusedWithoutMatrixUnitsThatFail) {
  // Any other driver refuses their instruction.
  if (test_device_info().profile.matrix_unit) GTEST_SKIP() << "the device's own work";
  DeviceProfile profile = known_profile("rx580");
  profile.wavefront = 32;
  profile.matrix_unit = kNvidiaMma;
  const ScratchFolder cache;
  Device device(test_device_as(profile), {.cache_folder = cache.path, .tests_variants = true});
  Graph g = AttentionStep{.width = 16, .dtype = DType::F16}.graph();
  g.results.resize(1);
  const Strategy options{.attention = Fusing::Always};
  const auto source_for = [&](const DeviceProfile& target) {
    return program_text(compile({"test", g}, target, options));
  };
  ASSERT_THAT(source_for(profile), testing::HasSubstr("mma"));

  expect_as_interpreted(device, g, {options, 1e-2});
  EXPECT_THAT(source_for(device.trusted_profile()),
              testing::AllOf(testing::HasSubstr("flash_attention"),
                             testing::Not(testing::HasSubstr("mma"))));
}

}  // namespace
}  // namespace anygpu

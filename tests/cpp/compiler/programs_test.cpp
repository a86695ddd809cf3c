// The whole compiler against the interpreter: passes, fusion, donation and arenas together.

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

ANYGPU_ON_EVERY_TARGET(RandomPrograms);

}  // namespace
}  // namespace anygpu

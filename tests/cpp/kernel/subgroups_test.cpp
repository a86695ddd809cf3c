// Reductions that shuffle. Under OpenCL, local memory stands in for the instruction.

#include "backend/opencl/opencl.hpp"
#include "ops/layers.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

class WithEmulatedShuffles : public opencl::OpenCL {
 public:
  backend::Source print(const NamedKernel& kernel) const override {
    const std::string emulation = R"(#ifndef has_shuffle_xor
#define has_shuffle_xor
#define shuffle_xor(x, distance) emulate_shuffle(x, distance, meeting)
uint emulate_shuffle(uint x, int distance, local uint* meeting) {
  barrier(CLK_LOCAL_MEM_FENCE);
  meeting[get_local_id(0)] = x;
  barrier(CLK_LOCAL_MEM_FENCE);
  return meeting[get_local_id(0) ^ distance];
}
#endif
)";
    backend::Source source = OpenCL::print({kernel.name + "_emulated", kernel.code});
    source.text.insert(source.text.find('{', source.text.find(source.name + "(")) + 1,
                       text("local uint meeting[{}];", kernel.code->items));
    source.text.insert(0, emulation);
    return source;
  }
};

TEST(Subgroups, GiveTheBitsThatLocalMemoryGives) {
  Graph g;
  const Expr rows(g, f32(g, {5, 700}));
  const Expr columns(g, f32(g, {3000, 2}));
  g.results =
      values_of({softmax(rows, 1), columns.reduced(Fn::Add, {0}), extreme(rows, Fn::Max, 1)[1]});
  const Strategy strategy{.specialization = Specialization::Always};
  backend::DeviceInfo info = test_device_as(profile_of(Target::Rx580));
  Device plain(info);
  const WithEmulatedShuffles emulating;
  if (is_tested_under("OpenCL")) info.backend = &emulating;
  info.profile.subgroup_size = 8;
  Device shuffling(info);
  ASSERT_THAT(program_text(compile({"test", g}, info.profile, strategy)),
              testing::HasSubstr("= shuffle_xor("));
  const std::vector<Tensor> arguments = Random(0).arguments(g);
  EXPECT_EQ(run_on(shuffling, Executable(shuffling, {"test", g}, strategy), arguments),
            run_on(plain, Executable(plain, {"test", g}, strategy), arguments));
}

}  // namespace
}  // namespace anygpu

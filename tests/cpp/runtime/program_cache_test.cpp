#include "base/files.hpp"
#include "runtime/stats.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

namespace fs = std::filesystem;

/// x times a constant of that length, whose elements are all different.
Program scaling(int64_t length, double first = 1) {
  Program program{"scale"};
  Graph& g = program.graph;
  const Tensor factors = Tensor::from(
      {DType::F32, {length}},
      mapped(sequence(length), [&](int64_t i) { return first + static_cast<double>(i); }));
  g.results = {apply(g, Fn::Mul, {f32(g, {length}), constant(g, factors)})};
  return program;
}

void expect_right(Device& device, CachedProgram& cached, const Program& program) {
  const std::vector<Tensor> arguments = Random(0).arguments(program.graph);
  EXPECT_EQ(run_on(device, cached, arguments), interpret(program.graph, arguments));
}

class StoredPlans : public testing::Test {
 protected:
  /// How many programs a new process would compile.
  int64_t compiled_by_a_start(const Program& program,
                              const backend::DeviceInfo& info = test_device_info()) const {
    const int64_t before = stats().programs_compiled;
    Device device(info, {folder_.path});
    expect_right(device, *device.programs().lend(program), program);
    return stats().programs_compiled - before;
  }

  std::vector<fs::path> files() const {
    return {fs::directory_iterator(folder_.path / DiskCache::kPlans.folder), {}};
  }

 private:
  ScratchFolder folder_;
};

TEST_F(StoredPlans, ServeOnlyTheSameProgramOnTheSameDevice) {
  EXPECT_EQ(compiled_by_a_start(scaling(100)), 1);
  EXPECT_EQ(compiled_by_a_start(scaling(100)), 0);
  EXPECT_EQ(compiled_by_a_start(scaling(100, 2)), 1);
  backend::DeviceInfo other = test_device_info();
  other.profile.compute_units += 1;
  EXPECT_EQ(compiled_by_a_start(scaling(100), other), 1);
}

TEST_F(StoredPlans, AreCompiledAgainIfDamagedOrForeign) {
  compiled_by_a_start(scaling(100));
  const fs::path path = files().at(0);
  const std::string whole = read_file(path).value();
  compiled_by_a_start(scaling(101));
  const fs::path other = files().at(files()[0] == path ? 1 : 0);
  std::string flipped = whole;
  ++flipped[flipped.size() / 2];
  for (const std::string& contents :
       {flipped, whole.substr(0, whole.size() / 2), std::string(), read_file(other).value()}) {
    replace_file(path, contents);
    EXPECT_EQ(compiled_by_a_start(scaling(100)), 1);
    EXPECT_EQ(compiled_by_a_start(scaling(100)), 0);
  }
}

TEST_F(StoredPlans, HoldNoneOfTheProgramsConstants) {
  compiled_by_a_start(scaling(100'000));
  EXPECT_LT(fs::file_size(files().at(0)), 10'000);
}

TEST(ProgramCache, KeepsWhatRanLastUpToItsBytes) {
  Device& device = device_as(Target::Cpu);
  ProgramCache cache(device, 1 << 20);
  const Program hot = scaling(10'000);
  const std::weak_ptr<CachedProgram> first = cache.get(hot);
  const std::weak_ptr<CachedProgram> second = cache.get(scaling(10'000, 2));
  for (int i = 3; i < 30; ++i) {
    cache.get(scaling(10'000, i));
    ASSERT_FALSE(first.expired());
    expect_right(device, *first.lock(), hot);
    EXPECT_LE(cache.bytes(), 1 << 20);
  }
  EXPECT_TRUE(second.expired());
  EXPECT_EQ(cache.get(hot), first.lock());
}

TEST(ProgramCache, FreesALentProgramWithItsLastUser) {
  Device& device = device_as(Target::Cpu);
  const int64_t before = device.allocator().bytes_in_use();
  auto program = device.programs().lend(scaling(10'000));
  EXPECT_EQ(device.programs().lend(scaling(10'000)), program);
  program.reset();
  EXPECT_EQ(device.allocator().bytes_in_use(), before);
}

TEST(ProgramCache, SpecialisesOneOfManyShapesOnceItIsHot) {
  Device& device = device_as(Target::Cpu);
  ProgramCache cache(device);
  const auto takes_sizes = [](const CachedProgram& program) {
    return !std::get<Launch>(program.executable()->plan().commands.at(0).action).scalars.empty();
  };
  // Of a small program, even the first would take its sizes at run time.
  const auto large = [](int64_t rows) {
    Program program{"products"};
    Graph& g = program.graph;
    const Value square = f32(g, {8, 8});
    g.results = {f32(g, {rows, 8})};
    for (int i = 0; i < 8; ++i)
      g.results = {contract(g, g.results[0], square, {{0, 1}, {1, 2}, {0, 2}}, DType::F32)};
    return program;
  };
  EXPECT_FALSE(takes_sizes(*cache.get(large(16))));
  EXPECT_TRUE(takes_sizes(*cache.get(large(17))));
  const int64_t compiled = stats().programs_compiled;
  const auto third = cache.get(large(18));
  EXPECT_EQ(stats().programs_compiled, compiled);
  EXPECT_TRUE(takes_sizes(*third));
  int64_t round = 0;
  for (int use = 0; use < 100; ++use) third->count_use(round += 10);
  EXPECT_TRUE(takes_sizes(*third));
  for (int use = 0; use < 17; ++use) third->count_use(++round);
  run_on(device, *third, Random(0).arguments(large(18).graph));
  EXPECT_FALSE(takes_sizes(*third));
}

}  // namespace
}  // namespace anygpu

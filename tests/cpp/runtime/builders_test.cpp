#include "runtime/builders.hpp"

#include <fstream>
#include <future>

#include "base/files.hpp"
#include "base/system.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

using std::chrono::milliseconds;

/// Each of `count` sizes needs a kernel.
std::vector<NamedKernel> kernels_for(int64_t count, int64_t first = 3) {
  std::vector<NamedKernel> kernels;
  for (int64_t size = first; size < first + count; ++size) {
    Graph g;
    g.results = {apply(g, Fn::Neg, {f32(g, {size})})};
    const Strategy strategy{.specialization = Specialization::Always};
    kernels = concat(kernels, compile({"negate", g}, test_device_info().profile, strategy).kernels);
  }
  return kernels;
}

class Workers : public testing::Test {
 protected:
  void SetUp() override {
    if (info.building == backend::Building::Alone) GTEST_SKIP() << "the driver has no workers";
  }

  /// In the background, this process builds only what no worker can.
  std::vector<BuiltKernelPtr> get_in_background(KernelLibrary& library,
                                                const std::vector<NamedKernel>& kernels) {
    const SideWork work(Urgency::Background, is_cancelled);
    return library.get(kernels, built);
  }

  std::filesystem::path script(const std::string& commands) const {
    const std::filesystem::path path = folder.path / "worker";
    replace_file(path, "#!/bin/sh\n" + commands);
    std::filesystem::permissions(path, std::filesystem::perms::owner_all);
    return path;
  }

  /// Says that it is ready, with an empty message.
  const std::string greeting = "head -c 8 /dev/zero >&0\n";
  const ScratchFolder folder;
  const backend::DeviceInfo info = test_device_info();
  const std::unique_ptr<backend::Context> context = info.backend->open(info);
  std::atomic<int64_t> built = 0;
  std::atomic<bool> is_cancelled = false;
};

void wait_until(const std::function<bool()>& holds) {
  for (int i = 0; i < 3000 && !holds(); ++i) std::this_thread::sleep_for(milliseconds(10));
  ASSERT_TRUE(holds());
}

TEST_F(Workers, DeliverBinariesAndLeaveWhenIdle) {
  Builders builders(info.address, {.workers = 1, .idle_time = milliseconds(50)});
  const auto order = std::make_shared<Order>(Order{
      .sources = {info.backend->print(kernels_for(1)[0])}, .waiting = {0}, .is_background = true});
  builders.place(order);
  std::string binary;
  while (builders.work_on(*order, [&](const Parcel& parcel) { binary = parcel.binary; })) {
  }
  const auto module = context->load(binary);
  ASSERT_NE(module, nullptr);
  EXPECT_GE(module->function(order->sources[0].name)->max_items(), 1);
  wait_until([&] { return builders.workers() == 0; });
}

TEST_F(Workers, TheirKernelsAreCountedAndStored) {
  const BuilderOptions options{.workers = 2};
  const std::vector<NamedKernel> kernels = kernels_for(3);
  for (int start = 0; start < 2; ++start) {
    KernelLibrary library(*context, info, folder.path, &options);
    EXPECT_THAT(get_in_background(library, concat(kernels, kernels)),
                testing::AllOf(testing::SizeIs(6), testing::Each(testing::NotNull())));
    EXPECT_EQ(built, 3);
    EXPECT_EQ(library.builders().workers() > 0, start == 0);
  }
}

TEST_F(Workers, NoneStartsForAFewKernels) {
  const BuilderOptions options{.workers = 2};
  KernelLibrary library(*context, info, folder.path, &options);
  library.get(kernels_for(2), built);
  EXPECT_EQ(library.builders().workers(), 0);
}

TEST_F(Workers, ThoseOfAllProcessesShareTheirSeats) {
  // A copy has seats that no other test takes.
  BuilderOptions options{.workers = 1, .seats = 1, .idle_time = std::chrono::minutes(10)};
  const std::filesystem::path copy = folder.path / options.program.filename();
  std::filesystem::create_directories(folder.path);
  std::filesystem::copy(std::exchange(options.program, copy), copy);
  KernelLibrary first(*context, info, folder.path, &options);
  KernelLibrary second(*context, info, folder.path, &options);
  get_in_background(first, kernels_for(1));
  get_in_background(second, kernels_for(1, 4));
  EXPECT_EQ(built, 2);
  EXPECT_EQ(first.builders().workers(), 1);
  EXPECT_EQ(second.builders().workers(), 0);
}

TEST_F(Workers, KeepTheirSeatsWhenADriverOpensTheirProgram) {
  if (!std::filesystem::exists("/proc/self/exe")) GTEST_SKIP() << "only under Linux";
  take_seat(1);
  ASSERT_TRUE(std::ifstream("/proc/self/exe").is_open());
  EXPECT_FALSE(take_seat(1));
}

TEST_F(Workers, OneThatFailsCostsOnlyTime) {
  if (!std::filesystem::exists("/bin/sh")) GTEST_SKIP() << "no shell";
  const std::string nonsense = R"(printf '\1\0\0\0\0\0\0\0?' >&0; sleep 60)";
  const std::vector<std::string> failures{"",
                                          "exit 1",
                                          "sleep 60",
                                          greeting + "kill -9 $$",
                                          greeting + "sleep 60",
                                          greeting + nonsense};
  for (const std::string& failure : failures) {
    const BuilderOptions options{
        .workers = 1,
        .program = failure.empty() ? folder.path / "none" : script(failure),
        .patience = milliseconds(100)};
    const ScratchFolder cache;
    KernelLibrary library(*context, info, cache.path, &options);
    built = 0;
    EXPECT_NE(get_in_background(library, kernels_for(1))[0], nullptr) << failure;
    EXPECT_EQ(built, 1) << failure;
    wait_until([&] { return library.builders().workers() == 0; });
  }
}

TEST_F(Workers, ABuildInTheBackgroundHoldsNoOneUpAndCanBeCancelled) {
  if (!std::filesystem::exists("/bin/sh")) GTEST_SKIP() << "no shell";
  const BuilderOptions options{.workers = 1, .program = script(greeting + "sleep 60")};
  KernelLibrary library(*context, info, folder.path, &options);
  const std::vector<NamedKernel> kernels = kernels_for(2);
  auto stuck = std::async(std::launch::async, [&] { get_in_background(library, kernels); });
  wait_until([&] { return library.builders().workers() == 1; });
  EXPECT_NE(library.get({kernels[0]}, built)[0], nullptr);
  is_cancelled = true;
  EXPECT_THAT([&] { stuck.get(); }, fails_with("interrupted"));
  EXPECT_EQ(built, 1);
}

TEST(BuilderOptions, ASmallCardGetsFewWorkers) {
  backend::DeviceInfo info{.building = backend::Building::InProcesses, .context_bytes = 200 << 20};
  info.profile.memory_bytes = int64_t{4} << 30;
  if (environment("ANYGPU_BUILDERS")) GTEST_SKIP() << "the number is given";
  EXPECT_LE(BuilderOptions::for_device(info).workers, std::min<int64_t>(2, usable_cores() - 1));
}

}  // namespace
}  // namespace anygpu

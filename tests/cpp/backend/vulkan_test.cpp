// What no result shows on a driver that runs one command at a time and never fails. The tests watch
// and replace the driver's functions.

#include "backend/vulkan/api.hpp"
#include "kernel/builder.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

/// While it lives, `Function` is `stand_in`, which is also given the real one.
template <auto& Function, class Pointer = std::decay_t<decltype(Function)>>
class Replaced;

template <auto& Function, class Result, class... Arguments>
class Replaced<Function, Result(VKAPI_PTR*)(Arguments...)> {
 public:
  using Real = Result(VKAPI_PTR*)(Arguments...);
  explicit Replaced(std::function<Result(Real, Arguments...)> stand_in) {
    current() = {std::move(stand_in), Function};
    Function = [](Arguments... given) { return current().first(current().second, given...); };
  }
  ~Replaced() { Function = current().second; }
  Replaced(const Replaced&) = delete;
  Replaced& operator=(const Replaced&) = delete;

 private:
  static auto& current() {
    static std::pair<std::function<Result(Real, Arguments...)>, Real> both;
    return both;
  }
};

/// Adds a letter to the log at each call.
template <auto& Function>
Replaced<Function> logged(std::string& log, char letter) {
  return Replaced<Function>([&log, letter](auto real, auto... given) {
    log += letter;
    return real(given...);
  });
}

int64_t share_of_memory(int64_t parts) { return test_device_info().profile.memory_bytes / parts; }

class Vulkan : public testing::Test {
 protected:
  void SetUp() override {
    if (!is_tested_under("Vulkan")) GTEST_SKIP() << "scripts/check-vulkan runs it";
    const backend::DeviceInfo info = test_device_info();
    context_ = info.backend->open(info);
    memory_ = context_->allocate(4096);
    use_kernel(
        [](Builder& b, Reg word) { return b.apply(Fn::Add, {word, b.literal_like(word, 1)}); });
    context_->write(*memory_, 0, std::string(4096, '\0'))->wait();
  }

  /// Has increment() launch to[i] = change(from[i]), with a group for each element.
  void use_kernel(const std::function<Reg(Builder&, Reg)>& change) {
    Builder b(Kernel(), [](Value value) { return value; });
    const Index at = b.group_id(1 << 20);
    const Reg word = change(b, b.load(b.tensor(0, DType::U32), at, 1));
    b.store(b.tensor(1, DType::U32), at, word);
    KernelCode code = b.take_code();
    code.memories[1].written = true;
    const backend::Source source =
        test_device_info().backend->print(name_kernel("test", code, nullptr));
    increment_ = context_->load(context_->build({source})->binary())->function(source.name);
  }

  backend::Context& context() { return *context_; }
  const backend::Memory& memory() { return *memory_; }

  /// The positions and the count are in words.
  void increment(const backend::Memory& in, int64_t from, int64_t to, int64_t count = 4) {
    const std::array<backend::Argument, 4> arguments{{{&in},
                                                      {&in},
                                                      {.tensor = {&in, 4 * from, 4 * count}},
                                                      {.tensor = {&in, 4 * to, 4 * count, true}}}};
    context_->launch(*increment_, arguments, {0, count});
  }
  void increment(int64_t from, int64_t to) { increment(memory(), from, to); }

  uint32_t word(const backend::Memory& in, int64_t position) {
    std::array<char, 4> bytes{};
    context_->read(in, 4 * position, bytes)->wait();
    return std::bit_cast<uint32_t>(bytes);
  }

  /// L for a launch, C for a copy and | for a barrier, without the two that end a submission.
  std::string commands_of(const std::function<void()>& work) {
    std::string log;
    const auto launches = logged<vkCmdDispatch>(log, 'L');
    const auto copies = logged<vkCmdCopyBuffer>(log, 'C');
    const auto barriers = logged<vkCmdPipelineBarrier>(log, '|');
    work();
    context_->finish();
    EXPECT_THAT(log, testing::EndsWith("||"));
    return log.substr(0, log.size() - 2);
  }

 private:
  std::unique_ptr<backend::Context> context_;
  std::unique_ptr<backend::Memory> memory_;
  std::unique_ptr<backend::Function> increment_;
};

TEST_F(Vulkan, ABarrierComesOnlyWhereOneLaunchDependsOnAnother) {
  const auto after_the_first = [&](int64_t from, int64_t to) {
    return commands_of([&] {
      increment(0, 10);
      increment(from, to);
    });
  };
  EXPECT_EQ(after_the_first(0, 20), "LL");
  EXPECT_EQ(after_the_first(6, 14), "LL");
  EXPECT_EQ(after_the_first(13, 20), "L|L");
  EXPECT_EQ(after_the_first(20, 7), "L|L");
  EXPECT_EQ(after_the_first(20, 3), "L|L");
  EXPECT_EQ(commands_of([&] {
              increment(0, 10);
              increment(0, 20);
              context().copy(memory(), 40, memory(), 120, 16);
              increment(20, 40);
              increment(30, 50);
            }),
            "LL|CL|L");
}

TEST_F(Vulkan, APlansIndependentKernelsHaveNoBarrierBetweenThem) {
  Graph g;
  const Value a = f32(g, {64, 64});
  const Value b = f32(g, {64, 48});
  const auto times = [&](Value x, Value y) {
    return contract(g, x, y, {{0, 1}, {1, 2}, {0, 2}}, DType::F32);
  };
  g.results = {times(times(a, a), times(a, b))};
  Device device(test_device_as(profile_of(Target::NoLocal)));
  const Executable executable(device, {"test", g});
  const std::vector<Tensor> arguments = Random(0).arguments(g);
  std::vector<Tensor> results;
  EXPECT_THAT(commands_of([&] { results = run_on(device, executable, arguments); }),
              testing::HasSubstr("|LL|L|"));
  EXPECT_TRUE(are_close(results[0], interpret(g, arguments)[0], 1e-4));
}

TEST_F(Vulkan, WorkThatRepeatsIsRecordedOnce) {
  std::string log;
  const auto recordings = logged<vkBeginCommandBuffer>(log, 'R');
  for (int step = 0; step < 50; ++step) {
    increment(0, 10);
    increment(10, 0);
    context().finish();
  }
  EXPECT_EQ(log, "R");
  EXPECT_EQ(word(memory(), 3), 100);
}

TEST_F(Vulkan, WorkThatNeverRepeatsReusesItsCommandBuffers) {
  std::string log;
  const auto made = logged<vkAllocateCommandBuffers>(log, 'A');
  for (int64_t step = 0; step < 600; ++step) {
    increment(memory(), step, step + 1, 1);
    context().finish();
  }
  EXPECT_LE(log.size(), 256);
  EXPECT_EQ(word(memory(), 600), 600);
}

TEST_F(Vulkan, ALaunchMayHaveMoreGroupsThanADispatch) {
  constexpr int64_t count = 140'000;
  const auto large = context().allocate(8 * count);
  context().write(*large, 0, std::string(8 * count, '\0'))->wait();
  increment(*large, 0, count, count);
  std::string bytes(4 * count, '\0');
  context().read(*large, 4 * count, bytes)->wait();
  EXPECT_EQ(std::ranges::count(bytes, 1), count);
}

TEST_F(Vulkan, AKernelMayHaveMoreArgumentsThanArePushed) {
  for (const int count : {14, 15, 40}) {
    Graph g;
    Value total = f32(g, {300});
    for (int i = 1; i < count; ++i) total = apply(g, Fn::Sub, {f32(g, {300}), total});
    g.results = {total};
    ASSERT_EQ(compile({"test", g}, profile_of(Target::Rx580)).kernels.size(), 1);
    expect_as_interpreted(Target::Rx580, g, {.tolerance = 0});
  }
}

TEST_F(Vulkan, TransfersMayBeLargerThanTheirStaging) {
  std::string given((int64_t{70} << 20) + 3, '\0');
  for (size_t i = 0; i < given.size(); ++i) given[i] = static_cast<char>(i % 251);
  const auto large = context().allocate(std::ssize(given) + 1);
  context().write(*large, 1, given);
  std::string taken(given.size(), '\0');
  context().read(*large, 1, taken);
  context().finish();
  EXPECT_TRUE(taken == given);
}

TEST_F(Vulkan, SmallBlocksShareAllocationsWhichGoWithTheLast) {
  std::string log;
  const auto allocations = logged<vkAllocateMemory>(log, '+');
  const auto releases = logged<vkFreeMemory>(log, '-');
  Random random(0);
  const int64_t largest = share_of_memory(200'000);
  auto blocks = mapped(sequence(5000),
                       [&](int64_t) { return context().allocate(random.between(8, largest)); });
  const auto count = std::ranges::count(log, '+');
  EXPECT_GT(count, 0);
  EXPECT_LT(count, 50);
  for (const int64_t number : random.permutation(5000)) blocks[number].reset();
  EXPECT_EQ(std::ranges::count(log, '-'), count);
}

TEST_F(Vulkan, MemoryIsFreedOnlyAfterItsLastUse) {
  auto large = context().allocate(share_of_memory(100));
  std::string log;
  const auto releases = logged<vkFreeMemory>(log, '-');
  increment(*large, 0, 10);
  large.reset();
  EXPECT_EQ(log, "");
  context().finish();
  EXPECT_EQ(log, "-");
}

TEST_F(Vulkan, TheDeviceLivesOnAfterItsMemoryRunsOut) {
  {
    const Replaced<vkAllocateMemory> full([](auto...) { return VK_ERROR_OUT_OF_DEVICE_MEMORY; });
    EXPECT_THAT([&] { context().allocate(share_of_memory(100)); },
                testing::Throws<Error>(testing::Property(&Error::fault, Fault::OutOfMemory)));
  }
  increment(0, 10);
  EXPECT_EQ(word(memory(), 10), 1);
}

TEST_F(Vulkan, NothingCountsAsDoneAfterAFailedSubmission) {
  increment(0, 10);
  {
    const Replaced<vkQueueSubmit> failing([](auto...) { return VK_ERROR_OUT_OF_HOST_MEMORY; });
    EXPECT_THAT([&] { context().flush(); }, fails_with("the device was lost"));
  }
  EXPECT_THAT([&] { word(memory(), 10); }, fails_with("out of host memory"));
}

TEST_F(Vulkan, NothingCountsAsDoneAfterAFailedWait) {
  increment(0, 10);
  const backend::EventPtr done = context().fence();
  {
    const Replaced<vkWaitSemaphores> failing([](auto...) { return VK_ERROR_DEVICE_LOST; });
    EXPECT_TRUE(done->is_done());
  }
  EXPECT_THAT([&] { done->wait(); }, fails_with("the device was lost"));
  EXPECT_THAT([&] { increment(0, 10); }, fails_with("Start the program again"));
}

TEST_F(Vulkan, WorkThatTheDriverDropsInSilenceIsNoticed) {
  increment(0, 10);
  context().finish();
  const Replaced<vkQueueSubmit> dropping(
      [](auto real, VkQueue queue, uint32_t count, const VkSubmitInfo* given, VkFence fence) {
        VkSubmitInfo empty = *given;
        empty.commandBufferCount = 0;
        return real(queue, count, &empty, fence);
      });
  increment(0, 10);
  EXPECT_THAT([&] { context().finish(); }, fails_with("the driver dropped it"));
}

TEST_F(Vulkan, ALoopRunsAllItsTrips) {
  use_kernel([](Builder& b, Reg word) {
    const Reg total = b.variable(word);
    b.loop(0, 200'000, 1, 0, [&](const Index& trip) {
      b.assign(total, b.apply(Fn::Max,
                              {b.read(total), b.cast(Fn::Convert, b.emit(trip + 1), DType::U32)}));
    });
    return b.read(total);
  });
  increment(0, 10);
  EXPECT_EQ(word(memory(), 10), 200'000);
}

}  // namespace
}  // namespace anygpu

#include "runtime/launch_thread.hpp"

#include <gtest/gtest.h>

#include <future>
#include <thread>

#include "base/error.hpp"

#include "support.hpp"

namespace anygpu {
namespace {

/// What the driver has seen. A launch is known by its number of groups.
struct Seen {
  static constexpr int64_t kFreed = -1;

  Ints commands;
  Ints numbers;  ///< Of all arguments: the bits, and where the tensor starts.
  std::thread::id launcher;
  int64_t refused = 0;
  std::promise<void> flushed;
};

class Driver : public backend::Context {
 public:
  explicit Driver(Seen& seen) : seen_(seen) {}

  std::unique_ptr<backend::Memory> allocate(int64_t /*bytes*/) override {
    return std::make_unique<Memory>(seen_);
  }
  std::span<char> allocate_pinned(int64_t /*bytes*/) override { return {}; }
  std::unique_ptr<backend::Module> build(const std::vector<backend::Source>& /*all*/) override {
    return std::make_unique<Module>();
  }
  std::unique_ptr<backend::Module> load(std::string_view /*binary*/) override { return nullptr; }
  backend::EventPtr launch(backend::Function& /*function*/,
                           std::span<const backend::Argument> arguments,
                           backend::Grid grid) override {
    if (grid.groups == seen_.refused) fail(Fault::OutOfMemory, "no registers");
    seen_.commands.push_back(grid.groups);
    for (const backend::Argument& argument : arguments)
      seen_.numbers.insert(seen_.numbers.end(),
                           {static_cast<int64_t>(argument.bits), argument.tensor.start});
    seen_.launcher = std::this_thread::get_id();
    return nullptr;
  }
  void take_times(bool /*is_on*/) override {}
  void copy(const backend::Memory& /*from*/, int64_t /*from_offset*/, const backend::Memory& /*to*/,
            int64_t /*to_offset*/, int64_t /*bytes*/) override {}
  backend::EventPtr write(const backend::Memory& /*to*/, int64_t /*offset*/,
                          std::span<const char> /*bytes*/) override {
    return fence();
  }
  backend::EventPtr read(const backend::Memory& /*from*/, int64_t /*offset*/,
                         std::span<char> /*bytes*/) override {
    return fence();
  }
  backend::EventPtr fence() override { return std::make_shared<Event>(); }
  void flush() override { seen_.flushed.set_value(); }
  void finish() override {}

 private:
  struct Memory : backend::Memory {
    explicit Memory(Seen& seen) : seen(seen) {}
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;
    ~Memory() override { seen.commands.push_back(Seen::kFreed); }
    Seen& seen;
  };
  struct Event : backend::Event {
    bool is_done() const override { return true; }
    void wait() const override {}
    std::pair<uint64_t, uint64_t> times() const override { return {}; }
  };
  struct Function : backend::Function {
    int64_t max_items() const override { return 1; }
  };
  struct Module : backend::Module {
    std::unique_ptr<backend::Function> function(const std::string& /*name*/) const override {
      return std::make_unique<Function>();
    }
    std::string binary() const override { return ""; }
  };

  Seen& seen_;
};

class LaunchThread : public testing::Test {
 protected:
  void launch(int64_t first, int64_t last) {
    for (int64_t groups = first; groups <= last; ++groups)
      context_->launch(*function_, {}, {.groups = groups});
  }

  Seen seen_;
  std::unique_ptr<backend::Context> context_ = with_launch_thread(std::make_unique<Driver>(seen_));
  std::unique_ptr<backend::Function> function_ = context_->build({})->function("kernel");
};

TEST_F(LaunchThread, IssuesWhatIsFlushedWhileTheCallerGoesOn) {
  launch(1, 3);
  context_->flush();
  seen_.flushed.get_future().wait();
  EXPECT_EQ(seen_.commands, (Ints{1, 2, 3}));
  EXPECT_NE(seen_.launcher, std::this_thread::get_id());
}

TEST_F(LaunchThread, KeepsTheOrderWhoeverIssues) {
  for (int64_t first = 1; first < 5000; first += 50) {
    launch(first, first + 49);
    const backend::EventPtr done = context_->fence();
    if (first % 3 == 0) done->wait();
  }
  context_->finish();
  EXPECT_EQ(seen_.commands, sublist(sequence(5001), 1));
}

TEST_F(LaunchThread, EachLaunchHasItsOwnArguments) {
  const std::unique_ptr<backend::Function> other = context_->build({})->function("kernel");
  Random random(1);
  Ints given;
  for (int launches = 1; launches < 500; ++launches) {
    std::array<backend::Argument, 3> arguments;
    for (backend::Argument& argument : arguments) {
      argument.bits = given.emplace_back(random.between(0, 1));
      argument.tensor.start = given.emplace_back(random.between(0, 1));
    }
    context_->launch(random.one_in(2) ? *other : *function_, arguments, {.groups = 1});
    if (launches % 50 == 0) context_->fence();
  }
  context_->finish();
  EXPECT_EQ(seen_.numbers, given);
}

TEST_F(LaunchThread, FreesMemoryOnlyAfterEarlierCommands) {
  std::unique_ptr<backend::Memory> memory = context_->allocate(8);
  launch(1, 3);
  memory = nullptr;
  EXPECT_EQ(seen_.commands, (Ints{1, 2, 3, Seen::kFreed}));
}

TEST_F(LaunchThread, ARefusedFirstLaunchCostsOnlyItself) {
  seen_.refused = 1;
  EXPECT_THROW(launch(1, 1), Error);
  launch(2, 3);
  context_->finish();
  EXPECT_EQ(seen_.commands, (Ints{2, 3}));
}

TEST_F(LaunchThread, NothingCountsAsDoneAfterALaterRefusal) {
  seen_.refused = 3;
  launch(1, 100);
  EXPECT_THROW(context_->fence()->wait(), Error);
  try {
    context_->finish();
    ADD_FAILURE();
  } catch (const Error& error) {
    EXPECT_EQ(error.fault(), Fault::Driver);
    EXPECT_TRUE(std::string(error.what()).starts_with("the device was lost"));
  }
  EXPECT_EQ(seen_.commands, (Ints{1, 2}));
}

}  // namespace
}  // namespace anygpu

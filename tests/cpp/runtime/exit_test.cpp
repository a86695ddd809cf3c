#include "runtime/exit.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <thread>

#include "runtime/background.hpp"

namespace anygpu {
namespace {

/// Like a driver's compiler, the work makes a static object on its first use.
void exit_under_background_work() {
  static std::atomic<bool> is_working = false;
  struct Compiler {
    Compiler() { is_working = true; }
    Compiler(const Compiler&) = delete;
    Compiler& operator=(const Compiler&) = delete;
    ~Compiler() { std::_Exit(is_working ? 1 : 7); }
  };
  Background background;
  const auto result = background.start([] {
    static const Compiler compiler;
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    is_working = false;
    return nullptr;
  });
  while (!is_working && !result->is_ready) std::this_thread::yield();
  std::exit(0);
}

TEST(Exit, BackgroundWorkEndsBeforeAnyStaticObject) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_under_background_work(), testing::ExitedWithCode(7), "");
}

}  // namespace
}  // namespace anygpu

#include "base/interrupt.hpp"

#include <atomic>
#include <chrono>

#include "base/error.hpp"

namespace anygpu {
namespace {

std::atomic<bool (*)()> interrupt_test = nullptr;

}  // namespace

void set_interrupt_test(bool (*test)()) { interrupt_test = test; }

void stop_if_interrupted() {
  // The test may have to wait for an interpreter's lock.
  thread_local std::chrono::steady_clock::time_point next;
  const auto now = std::chrono::steady_clock::now();
  if (now < next) return;
  next = now + std::chrono::milliseconds(100);
  if (const auto test = interrupt_test.load(); test != nullptr && test())
    fail(Fault::Interrupted, "interrupted");
}

}  // namespace anygpu

#include "base/interrupt.hpp"

#include <atomic>
#include <chrono>

#include "base/error.hpp"

namespace anygpu {
namespace {

std::atomic<bool (*)()> interrupt_test = nullptr;
std::atomic<int64_t> abandonments = 0;
thread_local int64_t abandonments_at_start = INT64_MAX;

}  // namespace

void set_interrupt_test(bool (*test)()) { interrupt_test = test; }

Abandonable::Abandonable() { abandonments_at_start = abandonments; }
Abandonable::~Abandonable() { abandonments_at_start = INT64_MAX; }
void Abandonable::abandon_all() { ++abandonments; }

void stop_if_interrupted() {
  if (abandonments > abandonments_at_start) fail(Fault::Interrupted, "interrupted");
  // The test may have to wait for an interpreter's lock.
  thread_local std::chrono::steady_clock::time_point next;
  const auto now = std::chrono::steady_clock::now();
  if (now < next) return;
  next = now + std::chrono::milliseconds(100);
  if (const auto test = interrupt_test.load(); test != nullptr && test())
    fail(Fault::Interrupted, "interrupted");
}

}  // namespace anygpu

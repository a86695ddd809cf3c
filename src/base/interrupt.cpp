#include "base/interrupt.hpp"

#include <atomic>

#include "base/error.hpp"

namespace anygpu {
namespace {

std::atomic<bool (*)()> interrupt_test = nullptr;
std::atomic<void (*)()> interrupt_postponer = nullptr;
std::atomic<int64_t> abandonments = 0;
thread_local int64_t abandonments_at_start = INT64_MAX;
thread_local int uninterruptible_scopes = 0;

}  // namespace

void set_interrupt_test(bool (*test)()) { interrupt_test = test; }
void set_interrupt_postponer(void (*postponer)()) { interrupt_postponer = postponer; }

Uninterruptible::Uninterruptible() { ++uninterruptible_scopes; }
Uninterruptible::~Uninterruptible() { --uninterruptible_scopes; }

Abandonable::Abandonable() { abandonments_at_start = abandonments; }
Abandonable::~Abandonable() { abandonments_at_start = INT64_MAX; }
void Abandonable::abandon_all() { ++abandonments; }
std::function<bool()> Abandonable::watch() {
  return [at_start = abandonments_at_start] { return abandonments > at_start; };
}

void stop_if_interrupted() {
  if (uninterruptible_scopes > 0) return;
  if (abandonments > abandonments_at_start) fail(Fault::Interrupted, "interrupted");
  if (const auto test = interrupt_test.load(); test != nullptr && test())
    fail(Fault::Interrupted, "interrupted");
}

void postpone_interrupts() {
  if (const auto postponer = interrupt_postponer.load()) postponer();
}

}  // namespace anygpu

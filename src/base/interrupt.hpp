#pragma once

#include <functional>

namespace anygpu {

/// The host program's test of whether its user has asked to stop, as with Ctrl-C. Null for none.
/// It is called often.
void set_interrupt_test(bool (*test)());
/// The host program's part of postpone_interrupts(). Null for none.
void set_interrupt_postponer(void (*postponer)());

/// Throws if the user has, or if this thread's work was abandoned. Long work calls it where it can
/// stop. Most calls only read the clock.
void stop_if_interrupted();

/// A run has used up its arguments, and its results are all that is left of them. The host program
/// is to raise no interrupt until its caller has stored those.
void postpone_interrupts();

/// While it lives, this thread's work does not stop.
class Uninterruptible {
 public:
  Uninterruptible();
  ~Uninterruptible();
  Uninterruptible(const Uninterruptible&) = delete;
  Uninterruptible& operator=(const Uninterruptible&) = delete;
};

/// Marks work that a framework runs on a thread of its own, and may stop waiting for.
class Abandonable {
 public:
  Abandonable();
  ~Abandonable();
  Abandonable(const Abandonable&) = delete;
  Abandonable& operator=(const Abandonable&) = delete;

  /// Has all such work that is under way stop soon.
  static void abandon_all();
  /// Tells any thread whether this thread's work has been abandoned by then.
  static std::function<bool()> watch();
};

}  // namespace anygpu

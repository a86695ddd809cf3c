#pragma once

namespace anygpu {

/// The host program's test of whether its user has asked to stop, as with Ctrl-C. Null for none.
void set_interrupt_test(bool (*test)());

/// Throws if the user has, or if this thread's work was abandoned. Long work calls it where it can
/// stop. Most calls only read the clock.
void stop_if_interrupted();

/// Marks work that a framework runs on a thread of its own, and may stop waiting for.
class Abandonable {
 public:
  Abandonable();
  ~Abandonable();
  Abandonable(const Abandonable&) = delete;
  Abandonable& operator=(const Abandonable&) = delete;

  /// Has all such work that is under way stop soon.
  static void abandon_all();
};

}  // namespace anygpu

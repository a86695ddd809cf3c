#pragma once

#include <nanobind/nanobind.h>

#include <thread>

/// Releases the GIL while it lives. At exit, Python before 3.14 ends a daemon thread that asks for
/// the GIL by unwinding its stack, which nanobind turns into an abort. Such a thread sleeps here.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

#pragma once

#include <nanobind/nanobind.h>

#include <exception>

#include "python/bridge.hpp"

// A signal's handler may use tensors, or let in a thread that does. So none runs while the recorder
// is at work: on Ctrl-C the recorder stops, the handler runs, and unless it raises, the call is
// made again.

inline thread_local bool is_recorder_at_work = false;

/// Whether Ctrl-C waits for its handler.
inline bool has_pending_interrupt() {
  if (PyOS_InterruptOccurred() == 0) return false;
  PyErr_SetInterrupt();  // Asking has cleared it.
  return true;
}

/// Returns false if the work was stopped for Ctrl-C.
template <class Work>
bool unless_interrupted(const Work& work) try {
  is_recorder_at_work = true;
  work();
  is_recorder_at_work = false;
  return true;
} catch (...) {
  is_recorder_at_work = false;
  const std::exception_ptr thrown = std::current_exception();  // Null if the thread is being ended.
  if (thrown && anygpu::bridge::message_of(thrown).value_or("").ends_with("interrupted") &&
      has_pending_interrupt()) {
    return false;
  }
  throw;
}

template <class Work>
void between_signals(const Work& work) {
  while (!unless_interrupted(work)) {
    if (PyErr_CheckSignals() != 0) nanobind::raise_python_error();
  }
}

template <class Work>
auto result_between_signals(const Work& work) {
  decltype(work()) result;
  between_signals([&] { result = work(); });
  return result;
}

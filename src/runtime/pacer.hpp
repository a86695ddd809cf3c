#pragma once

#include <deque>

#include "backend/backend.hpp"

namespace anygpu {

/// Cuts the stream of launches into submissions that no watchdog minds, and keeps the host only a
/// little ahead of the device, so that a program can be stopped. One thread at a time may use it.
class Pacer {
 public:
  Pacer(backend::Context& context, double seconds_per_submission)
      : context_(context), limit_(seconds_per_submission) {}

  /// Comes before each launch, with its expected time. Returns whether it ended a submission.
  bool admit(double seconds);
  /// Ends a submission. The event completes after all that is queued.
  backend::EventPtr submit();

 private:
  struct Submission {
    double seconds = 0;
    int64_t launches = 0;
    backend::EventPtr done;
  };

  backend::Context& context_;
  double limit_;
  Submission open_;
  std::deque<Submission> sent_;
};

}  // namespace anygpu

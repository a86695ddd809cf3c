#include "runtime/pacer.hpp"

#include <utility>

namespace anygpu {
namespace {

/// Some drivers start nothing until they are told to.
constexpr int64_t kLaunchesBetweenFlushes = 64;
constexpr int64_t kLaunchesPerSubmission = 4096;
// How much may be in flight besides the last submission.
constexpr size_t kMostSubmissions = 32;
constexpr double kMostSeconds = 1;
constexpr int64_t kMostLaunches = 2 * kLaunchesPerSubmission;

}  // namespace

bool Pacer::admit(double seconds) {
  const bool is_full = open_.launches == kLaunchesPerSubmission ||
                       (open_.launches > 0 && open_.seconds + seconds > limit_);
  if (is_full) submit();
  if (++open_.launches % kLaunchesBetweenFlushes == 0) context_.flush();
  open_.seconds += seconds;
  return is_full;
}

backend::EventPtr Pacer::submit() {
  open_.done = context_.fence();
  Submission ahead;
  size_t kept = 0;
  for (auto earlier = sent_.rbegin(); earlier != sent_.rend() && kept < kMostSubmissions;
       ++earlier) {
    ahead.seconds += earlier->seconds;
    ahead.launches += earlier->launches;
    if (ahead.seconds > kMostSeconds || ahead.launches > kMostLaunches) break;
    ++kept;
  }
  sent_.push_back(std::exchange(open_, {}));
  for (; sent_.size() > kept + 1; sent_.pop_front()) sent_.front().done->wait();
  return sent_.back().done;
}

}  // namespace anygpu

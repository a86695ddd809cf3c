#pragma once

#include <deque>
#include <mutex>

#include "backend/opencl/api.hpp"
#include "backend/opencl/small_reads.hpp"

namespace anygpu::opencl {

/// Watches the commands of one queue. A driver may fail a command and carry out the later ones, on
/// whatever was in memory. So from the first failure on, nothing on that queue counts as done.
class Health {
 public:
  explicit Health(std::span<char> pinned) : reads(pinned) {}

  SmallReads reads;

  void watch(std::shared_ptr<_cl_event> event);
  /// Throws if a command has failed. `status` is that of a wait that has just returned.
  void check(cl_int status = CL_SUCCESS);

 private:
  std::mutex mutex_;
  std::deque<std::shared_ptr<_cl_event>> pending_;
  cl_int failure_ = CL_SUCCESS;
};

class Event : public backend::Event {
 public:
  /// `number` is that of SmallReads, or 0.
  Event(cl_event event, std::shared_ptr<Health> health, uint64_t number,
        double nanoseconds_per_tick = 1);

  bool is_done() const override;
  void wait() const override;
  std::pair<uint64_t, uint64_t> times() const override;

 private:
  std::shared_ptr<_cl_event> event_;
  std::shared_ptr<Health> health_;
  uint64_t number_;
  double nanoseconds_per_tick_;
};

}  // namespace anygpu::opencl

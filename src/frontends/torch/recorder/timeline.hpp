#pragma once

#include "frontends/torch/recorder/tape.hpp"

namespace anygpu::lazy {

/// For a profiler: tells of each launch when its leading op was recorded, long before it ran.
class Timeline {
 public:
  struct Launch {
    TimedLaunch timed;
    std::string op;
    int64_t recorded_ns = 0;  ///< If that is not known, when it was queued.
  };

  /// By the system's clock.
  static int64_t now();

  /// The steps have been queued as one program, from that time until now.
  void add_run(int64_t start_ns, const std::vector<const Tape::Step*>& steps);
  Launch explain(const TimedLaunch& timed) const;

 private:
  struct Run {
    int64_t start_ns = 0;
    int64_t end_ns = 0;
    std::vector<int64_t> recorded_ns;
  };

  std::vector<Run> runs_;
};

}  // namespace anygpu::lazy

#include "frontends/torch/recorder/timeline.hpp"

#include <chrono>

#include "base/lists.hpp"

namespace anygpu::lazy {

int64_t Timeline::now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

void Timeline::add_run(int64_t start_ns, const std::vector<const Tape::Step*>& steps) {
  runs_.push_back(
      {start_ns, now(), mapped(steps, [](const Tape::Step* step) { return step->recorded_ns; })});
}

Timeline::Launch Timeline::explain(const TimedLaunch& timed) const {
  // Programs gives a step's nodes the origin "name #position", counted within its segment.
  const std::string origin = timed.origin ? *timed.origin : "";
  const size_t mark = origin.rfind(" #");
  Launch launch{timed, origin.substr(0, mark), timed.queued_ns};
  const auto run = std::ranges::lower_bound(runs_, timed.queued_ns, {}, &Run::end_ns);
  if (mark != std::string::npos && run != runs_.end() && run->start_ns <= timed.queued_ns) {
    const size_t position = timed.first_step + std::strtoul(&origin[mark + 2], nullptr, 10);
    if (position < run->recorded_ns.size()) launch.recorded_ns = run->recorded_ns[position];
  }
  return launch;
}

}  // namespace anygpu::lazy

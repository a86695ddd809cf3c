#include "base/log.hpp"

#include <atomic>
#include <cstdio>
#include <sstream>

#include "base/interrupt.hpp"
#include "base/progress.hpp"
#include "base/system.hpp"
#include "base/text.hpp"

namespace anygpu {
namespace {

std::atomic<size_t> progress_width = 0;

/// Writes over the line of progress, without the escape codes that some terminals lack.
void write(const std::string& words) {
  const size_t width = progress_width.exchange(0);
  const std::string erase = width == 0 ? "" : text("\r{}\r", std::string(width, ' '));
  std::fputs((erase + words).c_str(), stderr);
  std::fflush(stderr);
}

}  // namespace

bool debugging(std::string_view topic) {
  const auto setting = environment("ANYGPU_DEBUG");
  if (!setting) return false;
  std::istringstream topics(lower_case(*setting));
  for (std::string item; std::getline(topics, item, ',');) {
    const std::string_view name = trim(item);
    if (name == topic || name == "1" || name == "all") return true;
  }
  return false;
}

void say(std::string_view line) { write(text("anygpu: {}\n", line)); }

void Progress::show(int64_t done) {
  const auto now = std::chrono::steady_clock::now();
  if (!is_wanted_ || now < next_ || !errors_go_to_terminal()) return;
  next_ = now + std::chrono::milliseconds(100);
  was_shown_ = true;
  const std::string line = text("anygpu: {}, {} of {}", doing_, done, total_);
  write("\r" + line);
  progress_width = line.size();
}

Progress::~Progress() {
  if (was_shown_) write("");
}

SlowNotice::SlowNotice(std::string line, std::chrono::milliseconds delay)
    : timer_([this, line = std::move(line), delay, is_abandoned = Abandonable::watch()] {
        std::unique_lock lock(mutex_);
        if (!wake_.wait_for(lock, delay, [this] { return finished_; }) && !is_abandoned())
          say(line);
      }) {}

SlowNotice::~SlowNotice() {
  {
    const std::scoped_lock lock(mutex_);
    finished_ = true;
  }
  wake_.notify_one();
  timer_.join();
}

}  // namespace anygpu

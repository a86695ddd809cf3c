#include "base/log.hpp"

#include <cstdio>
#include <sstream>

#include "base/system.hpp"
#include "base/text.hpp"

namespace anygpu {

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

void say(std::string_view line) {
  std::fputs(text("anygpu: {}\n", line).c_str(), stderr);
  std::fflush(stderr);
}

SlowNotice::SlowNotice(std::string line, std::chrono::milliseconds delay)
    : timer_([this, line = std::move(line), delay] {
        std::unique_lock lock(mutex_);
        if (!wake_.wait_for(lock, delay, [this] { return finished_; })) say(line);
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

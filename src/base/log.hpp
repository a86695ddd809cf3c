#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace anygpu {

/// Whether ANYGPU_DEBUG, a list with commas, names the topic, or is "1" or "all".
bool debugging(std::string_view topic);

/// Writes "anygpu: <line>" to standard error.
void say(std::string_view line);

/// Says a line if it is still alive after the delay, so that a long wait does not look like a hang.
class SlowNotice {
 public:
  explicit SlowNotice(std::string line, std::chrono::milliseconds delay = std::chrono::seconds(2));
  ~SlowNotice();
  SlowNotice(const SlowNotice&) = delete;
  SlowNotice& operator=(const SlowNotice&) = delete;

 private:
  std::mutex mutex_;
  std::condition_variable wake_;
  bool finished_ = false;
  std::thread timer_;
};

}  // namespace anygpu

#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace anygpu {

/// If standard error is a terminal, work that takes over a second keeps a line there up to date.
/// The line goes with this object.
class Progress {
 public:
  Progress(std::string_view doing, int64_t total, bool is_wanted)
      : doing_(doing), total_(total), is_wanted_(is_wanted) {}
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void show(int64_t done);

 private:
  std::string_view doing_;
  int64_t total_;
  bool is_wanted_;
  bool was_shown_ = false;
  std::chrono::steady_clock::time_point next_ =
      std::chrono::steady_clock::now() + std::chrono::seconds(1);
};

}  // namespace anygpu

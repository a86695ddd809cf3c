#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <thread>

#include "runtime/uploader.hpp"

namespace anygpu {

/// Calls back when events complete, from one thread of its own. The driver's own callbacks come
/// late on some drivers, and may not call the driver.
class Waiter {
 public:
  /// Is given the event's error, or null.
  using Callback = std::function<void(const std::exception_ptr&)>;

  Waiter();
  ~Waiter();
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;

  /// Calls back at once if the event is null or done.
  void when_done(EventPtr event, Callback callback);

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::pair<EventPtr, Callback>> pending_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace anygpu

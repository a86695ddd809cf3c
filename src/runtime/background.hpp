#pragma once

#include <atomic>
#include <future>
#include <mutex>

#include "runtime/executable.hpp"

namespace anygpu {

/// Makes executables on a thread of their own, one after the other, behind all builds that someone
/// waits for. It gives up when it goes, and when the process ends.
class Background {
 public:
  using Maker = std::function<std::shared_ptr<const Executable>()>;
  struct Result {
    std::atomic<bool> is_ready = false;
    std::shared_ptr<const Executable> executable;  ///< Null if the maker failed.
  };

  Background();
  ~Background();
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;

  /// Work whose result nobody holds any more is left out.
  std::shared_ptr<const Result> start(Maker make);

  static void stop_all();

 private:
  void stop();

  std::atomic<bool> is_cancelled_ = false;
  std::mutex mutex_;
  std::shared_future<void> last_;
};

}  // namespace anygpu

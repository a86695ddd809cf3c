#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <mutex>
#include <span>

namespace anygpu::opencl {

/// A driver may pass a read into ordinary memory through a thread of its own, which doubles the
/// time of a short one. So those go into pinned memory, and whoever learns that they are done
/// copies them on. Commands are numbered in the order of their queue.
class SmallReads {
 public:
  static constexpr size_t kLargest = size_t{64} << 10;
  static constexpr size_t kMostPending = 16;

  /// `pinned` has room for so many of the largest.
  explicit SmallReads(std::span<char> pinned) : pinned_(pinned) {}

  /// `enqueue` queues a command, and gets the address that it should read into if it is a read for
  /// `bytes`. Gives the command's number.
  template <class Enqueue>
  uint64_t add(std::span<char> bytes, const Enqueue& enqueue) {
    const std::scoped_lock lock(mutex_);
    const bool is_small =
        !bytes.empty() && bytes.size() <= kLargest && pending_.size() < kMostPending;
    char* const place = is_small ? &pinned_[reads_ % kMostPending * kLargest] : bytes.data();
    enqueue(place);
    ++commands_;
    if (is_small) {
      pending_.push_back({commands_, place, bytes});
      ++reads_;
    }
    return commands_;
  }

  uint64_t last() {
    const std::scoped_lock lock(mutex_);
    return commands_;
  }

  /// The command with that number is done, and none has failed.
  void deliver_up_to(uint64_t number) {
    const std::scoped_lock lock(mutex_);
    for (; !pending_.empty() && pending_.front().command <= number; pending_.pop_front())
      std::copy_n(pending_.front().from, pending_.front().to.size(), pending_.front().to.begin());
  }

  /// Before the pinned memory goes. Or after a failure, when the readers may be gone.
  void drop_all() {
    const std::scoped_lock lock(mutex_);
    pending_.clear();
  }

 private:
  struct Read {
    uint64_t command;
    const char* from;
    std::span<char> to;
  };

  std::span<char> pinned_;
  std::mutex mutex_;
  std::deque<Read> pending_;
  uint64_t commands_ = 0;
  size_t reads_ = 0;
};

}  // namespace anygpu::opencl

#pragma once

#include <deque>
#include <list>

#include "backend/vulkan/recording.hpp"

namespace anygpu::vulkan {

/// Gathers commands into numbered submissions, which the device takes one after the other. A
/// program that repeats gives the same scripts again, and those are not recorded a second time.
/// From the first failure on, nothing counts as done. Any thread may call it.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  Queue(const GpuPtr& gpu, Pool& device_memory, std::shared_ptr<Pool> host_memory);
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  const Layout& layout() const { return layout_; }

  /// Null unless the launch is timed.
  backend::EventPtr launch(const KernelLaunch& launch);
  /// `staging` is kept until the copy is done. Its first bytes then go to `destination`, if any.
  void copy(const Span& from, const Span& to, std::unique_ptr<Block> staging = nullptr,
            std::span<char> destination = {});
  /// Submits what is gathered. The event completes after that.
  backend::EventPtr submit();
  /// Lets go of what finished submissions have held.
  void tidy();

 private:
  class Event;
  using Times = std::pair<uint64_t, uint64_t>;

  struct Submission {
    uint64_t number = 0;
    std::unique_ptr<Recording> recording;
    std::map<uint64_t, std::shared_ptr<Resource>> resources;
    std::vector<std::pair<std::unique_ptr<Block>, std::span<char>>> staged;
    std::vector<std::shared_ptr<Times>> times;
  };

  /// These two take the lock. A failure counts as the end, and wait() then throws.
  bool has_ended(uint64_t number, uint64_t nanoseconds);
  void wait(uint64_t number);

  void submit_open();
  std::unique_ptr<Recording> recording_of(Script script);
  void retire(Submission& done);
  void throw_if_lost() const;
  /// Calls `work`. If that fails, commands are lost that their callers take for queued.
  void or_lose(const std::function<void()>& work);

  GpuPtr gpu_;
  std::shared_ptr<Pool> host_memory_;
  VkQueue queue_ = nullptr;
  Layout layout_;
  Owned<VkSemaphore, vkDestroySemaphore> timeline_;  ///< Counts the submissions that have ended.
  std::unique_ptr<Block> table_;

  std::mutex mutex_;
  ScriptWriter writer_;
  Submission open_{1};
  std::deque<Submission> sent_;
  std::list<std::unique_ptr<Recording>> idle_;  ///< The latest first.
  int64_t staged_bytes_ = 0;
  std::string failure_;
};

}  // namespace anygpu::vulkan

#include "backend/vulkan/queue.hpp"

#include <chrono>
#include <cstring>

#include "backend/lost.hpp"
#include "base/error.hpp"

namespace anygpu::vulkan {
namespace {

constexpr size_t kMostRecordings = 256;
constexpr size_t kMostInFlight = 512;
/// A thread that sleeps in the driver wakes some 100 µs late, so a short wait is spent awake.
constexpr std::chrono::microseconds kTimeAwake(3000);

constexpr VkSemaphoreTypeCreateInfo kTimeline{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                              VK_SEMAPHORE_TYPE_TIMELINE};

}  // namespace

class Queue::Event : public backend::Event {
 public:
  Event(std::shared_ptr<Queue> queue, uint64_t number, std::shared_ptr<Times> times = nullptr)
      : queue_(std::move(queue)), number_(number), times_(std::move(times)) {}

  bool is_done() const override {
    return backend::is_forked_child() || queue_->has_ended(number_, 0);
  }
  void wait() const override { queue_->wait(number_); }
  Times times() const override {
    ensure(times_ != nullptr, "only a timed launch has times");
    wait();
    return *times_;
  }

 private:
  std::shared_ptr<Queue> queue_;
  uint64_t number_;
  std::shared_ptr<Times> times_;
};

Queue::Queue(const GpuPtr& gpu, Pool& device_memory, std::shared_ptr<Pool> host_memory)
    : gpu_(gpu),
      host_memory_(std::move(host_memory)),
      layout_(gpu),
      timeline_(gpu, vkCreateSemaphore,
                VkSemaphoreCreateInfo{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &kTimeline},
                "opening the device"),
      table_(device_memory.allocate(Script::kTableBytes)),
      writer_(table_->span().address(),
              gpu->description().core.limits.maxComputeWorkGroupCount[0]) {
  vkGetDeviceQueue(gpu->device(), gpu->description().queue_family, 0, &queue_);
}

Queue::~Queue() {
  if (!backend::is_forked_child()) vkQueueWaitIdle(queue_);
}

backend::EventPtr Queue::launch(const KernelLaunch& launch) {
  const std::scoped_lock lock(mutex_);
  if (!writer_.has_room_for(launch)) submit_open();
  throw_if_lost();
  writer_.launch(launch);
  if (!launch.is_timed) return nullptr;
  return std::make_shared<Event>(shared_from_this(), open_.number,
                                 open_.times.emplace_back(std::make_shared<Times>()));
}

void Queue::copy(const Span& from, const Span& to, std::unique_ptr<Block> staging,
                 std::span<char> destination) {
  const std::scoped_lock lock(mutex_);
  throw_if_lost();
  writer_.copy(from, to);
  if (!staging) return;
  staged_bytes_ += staging->span().bytes;
  open_.staged.emplace_back(std::move(staging), destination);
}

backend::EventPtr Queue::submit() {
  tidy();
  std::unique_lock lock(mutex_);
  submit_open();
  const uint64_t last = open_.number - 1;
  while (failure_.empty() && !sent_.empty() &&
         (sent_.size() > kMostInFlight || staged_bytes_ > Pool::kMostStaged)) {
    const uint64_t oldest = sent_.front().number;
    lock.unlock();
    wait(oldest);
    lock.lock();
  }
  throw_if_lost();
  return std::make_shared<Event>(shared_from_this(), last);
}

void Queue::tidy() {
  backend::refuse_forked_child();
  while (true) {
    std::unique_lock lock(mutex_);
    if (sent_.empty() || !failure_.empty()) return;
    const uint64_t oldest = sent_.front().number;
    lock.unlock();
    if (!has_ended(oldest, 0)) return;
  }
}

bool Queue::has_ended(uint64_t number, uint64_t nanoseconds) {
  std::unique_lock lock(mutex_);
  if (number == open_.number) submit_open();
  if (!failure_.empty() || sent_.empty() || number < sent_.front().number) return true;
  lock.unlock();
  VkSemaphore timeline = timeline_.get();
  const VkSemaphoreWaitInfo awaited{
      VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, nullptr, 0, 1, &timeline, &number};
  const VkResult result = vkWaitSemaphores(gpu_->device(), &awaited, nanoseconds);
  if (result == VK_TIMEOUT) return false;
  lock.lock();
  or_lose([&] {
    check(result, "waiting for it");
    for (; !sent_.empty() && sent_.front().number <= number; sent_.pop_front())
      retire(sent_.front());
  });
  return true;
}

void Queue::wait(uint64_t number) {
  backend::refuse_forked_child();
  const bool is_gpu = gpu_->description().core.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU;
  const auto bedtime = std::chrono::steady_clock::now() + kTimeAwake;
  while (
      !has_ended(number, is_gpu && std::chrono::steady_clock::now() < bedtime ? 0 : UINT64_MAX)) {
  }
  const std::scoped_lock lock(mutex_);
  throw_if_lost();
}

void Queue::submit_open() {
  if (writer_.is_empty()) return;
  or_lose([&] {
    auto [script, resources] = writer_.take();
    open_.recording = recording_of(std::move(script));
    open_.resources = std::move(resources);
    VkCommandBuffer commands = open_.recording->hand_out();
    VkSemaphore timeline = timeline_.get();
    const VkTimelineSemaphoreSubmitInfo count{
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
        .signalSemaphoreValueCount = 1,
        .pSignalSemaphoreValues = &open_.number};
    const VkSubmitInfo work{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .pNext = &count,
                            .commandBufferCount = 1,
                            .pCommandBuffers = &commands,
                            .signalSemaphoreCount = 1,
                            .pSignalSemaphores = &timeline};
    check(vkQueueSubmit(queue_, 1, &work, VK_NULL_HANDLE), "submitting it");
    sent_.push_back(std::exchange(open_, {open_.number + 1}));
  });
}

std::unique_ptr<Recording> Queue::recording_of(Script script) {
  auto found = std::ranges::find(idle_, script, &Recording::script);
  const bool is_known = found != idle_.end();
  if (!is_known && idle_.size() < kMostRecordings)
    idle_.push_back(std::make_unique<Recording>(gpu_, host_memory_->allocate(sizeof(uint32_t))));
  if (!is_known) found = std::prev(idle_.end());
  std::unique_ptr<Recording> recording = std::move(*found);
  idle_.erase(found);
  if (!is_known) recording->record(std::move(script), layout_, table_->span());
  return recording;
}

void Queue::retire(Submission& done) {
  if (!done.recording->has_run()) fail(Fault::Driver, "the driver dropped it");
  for (const auto& [staging, destination] : done.staged) {
    if (!destination.empty())
      std::memcpy(destination.data(), staging->span().mapped(), destination.size());
    staged_bytes_ -= staging->span().bytes;
  }
  const Description& it = gpu_->description();
  const auto nanoseconds = [&](uint64_t ticks) {
    const uint64_t valid = ticks << (64 - it.timestamp_bits) >> (64 - it.timestamp_bits);
    return static_cast<uint64_t>(static_cast<double>(valid) * it.core.limits.timestampPeriod);
  };
  // A double may not hold a time to the nanosecond, but it holds a duration.
  const std::vector<uint64_t> ticks = done.recording->timestamps();
  for (size_t i = 0; i < done.times.size(); ++i) {
    const uint64_t start = nanoseconds(ticks[2 * i]);
    *done.times[i] = {start, start + nanoseconds(ticks[2 * i + 1] - ticks[2 * i])};
  }
  idle_.push_front(std::move(done.recording));
}

void Queue::or_lose(const std::function<void()>& work) try {
  if (failure_.empty()) work();
} catch (const std::exception& error) {
  failure_ = error.what();
}

void Queue::throw_if_lost() const {
  if (!failure_.empty()) backend::fail_as_lost(failure_);
}

}  // namespace anygpu::vulkan

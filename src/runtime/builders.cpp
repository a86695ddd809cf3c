#include "runtime/builders.hpp"

#include <charconv>

#include "base/archive.hpp"
#include "base/files.hpp"
#include "base/log.hpp"
#include "base/system.hpp"

namespace anygpu {
namespace {

constexpr int64_t kMostBuilders = 32;
constexpr int64_t kHostBytesOfWorker = int64_t{400} << 20;

template <class Positions>
int64_t bytes_of(const Order& order, const Positions& kernels) {
  int64_t bytes = 0;
  for (const size_t kernel : kernels) bytes += std::ssize(order.sources[kernel].text);
  return bytes;
}

std::string summary(const Order& order, const Parcel& parcel) {
  return text("{} kernels of {}", parcel.kernels.size(),
              show_bytes(bytes_of(order, parcel.kernels)));
}

void tell(const std::string& event, std::chrono::steady_clock::time_point start) {
  if (!debugging("builds")) return;
  static const auto origin = start;
  const auto seconds = [](auto time) {
    return std::chrono::duration<double>(time - origin).count();
  };
  say(text("{:.3f} to {:.3f} s: {}", seconds(start), seconds(std::chrono::steady_clock::now()),
           event));
}

std::optional<int64_t> requested_builders() {
  const std::optional<std::string> word = environment("ANYGPU_BUILDERS");
  if (!word) return std::nullopt;
  int64_t count = 0;
  const char* end = word->data() + word->size();
  require(std::from_chars(word->data(), end, count).ptr == end && count >= 1,
          "ANYGPU_BUILDERS is a whole number from 1 up, not '{}'", *word);
  return std::min(count, kMostBuilders);
}

}  // namespace

BuilderOptions BuilderOptions::for_device(const backend::DeviceInfo& info) {
  const std::optional<int64_t> requested = requested_builders();
  const int64_t cores = std::min(usable_cores(), kMostBuilders);
  if (info.building == backend::Building::InThreads) return {.threads = requested.value_or(cores)};
  if (info.building == backend::Building::Alone) return {};
  if (requested) return {.workers = *requested - 1};
  // One worker would cost about as much as it gains.
  if (cores <= 2) return {};
  const int64_t workers = std::min({cores - 1, free_host_memory_bytes() / 2 / kHostBytesOfWorker,
                                    info.profile.memory_bytes / 8 / (info.context_bytes + 1)});
  return {.workers = workers, .seats = workers};
}

Builders::Builders(std::string device_address, BuilderOptions options)
    : device_address_(std::move(device_address)), options_(std::move(options)) {}

Builders::~Builders() {
  dismiss_workers();
  for (Worker& worker : workers_) worker.thread.join();
}

void Builders::place(const std::shared_ptr<Order>& order) {
  std::ranges::sort(order->waiting, std::greater<>(),
                    [&](size_t kernel) { return order->sources[kernel].text.size(); });
  const std::scoped_lock lock(mutex_);
  if (orders_.empty() && Clock::now() - last_work_ > options_.idle_time) recent_bytes_ = 0;
  recent_bytes_ += bytes_of(*order, order->waiting);
  // Workers are woken by work_on(), after the caller has taken its own share.
  orders_.push_back(order);
}

void Builders::withdraw(const std::shared_ptr<Order>& order) {
  const std::scoped_lock lock(mutex_);
  std::erase(orders_, order);
  changed_.notify_all();
}

bool Builders::work_on(Order& order, const std::function<void(const Parcel&)>& finish) {
  Lock lock(mutex_);
  if (std::ranges::none_of(orders_, [&](const auto& one) { return one.get() == &order; }))
    return false;
  Parcel parcel;
  if (!order.ready.empty()) {
    parcel = std::move(order.ready.back());
    order.ready.pop_back();
  } else if (!order.waiting.empty() && may_build_here(order)) {
    parcel = deal(order, false);
  }
  if (!order.waiting.empty()) {
    // A worker takes a second or so to start. Many small orders in a row repay that too.
    const int64_t worth =
        recent_bytes_ > bytes_per_second_ ? 3 * recent_bytes_ / bytes_per_second_ : 0;
    hire(std::max<int64_t>(worth, order.is_background ? 1 : 0));
    if (present_ > 0) changed_.notify_all();
  }
  if (parcel.kernels.empty()) {
    if (order.waiting.empty() && order.with_workers == 0) return false;
    progressed_.wait_for(lock, std::chrono::milliseconds(50));
    return true;
  }
  const int64_t builds = parcel.binary.empty() ? 1 : 0;
  const Clock::time_point start = Clock::now();
  building_here_ += builds;
  lock.unlock();
  std::exception_ptr failure;
  try {
    finish(parcel);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  building_here_ -= builds;
  progressed_.notify_all();
  if (failure) std::rethrow_exception(failure);
  tell(text("{} {}", builds > 0 ? "built" : "loaded", summary(order, parcel)), start);
  if (builds > 0) note_speed(bytes_of(order, parcel.kernels), start);
  return true;
}

bool Builders::may_build_here(const Order& order) const {
  if (!order.is_background) return building_here_ < options_.threads;
  // A build in this process holds up all others.
  return workers_allowed() == 0 && building_here_ < ceil_div(options_.threads, 2) &&
         std::ranges::all_of(orders_, &Order::is_background);
}

std::shared_ptr<Order> Builders::order_for_a_worker() const {
  std::shared_ptr<Order> chosen;
  const bool has_room = workers_in_background_ < present_ - present_ / 4;
  for (const std::shared_ptr<Order>& order : orders_) {
    if (order->waiting.empty()) continue;
    if (!order->is_background) return order;
    if (!chosen && has_room) chosen = order;
  }
  return chosen;
}

Parcel Builders::deal(Order& order, bool is_for_worker) const {
  // A build cannot be stopped, so none is to take over a second. Each program has a cost of its
  // own, so they shrink only near the end, where all builders should finish together.
  const int64_t builders = options_.threads + present_;
  const int64_t least = bytes_per_second_ / 5;
  int64_t bytes = order.is_background && !is_for_worker ? least : bytes_per_second_;
  if (builders > 1) bytes = std::clamp(bytes_of(order, order.waiting) / builders, least, bytes);
  // This process also has to load what the workers make, so it takes the short ones.
  const bool takes_longest = is_for_worker || present_ == 0;
  Parcel parcel;
  while (!order.waiting.empty()) {
    const size_t kernel = takes_longest ? order.waiting.front() : order.waiting.back();
    bytes -= std::ssize(order.sources[kernel].text);
    if (bytes < 0 && !parcel.kernels.empty()) break;
    takes_longest ? order.waiting.pop_front() : order.waiting.pop_back();
    parcel.kernels.push_back(kernel);
  }
  return parcel;
}

void Builders::note_speed(int64_t bytes, Clock::time_point start) {
  last_work_ = Clock::now();
  const double seconds = std::chrono::duration<double>(last_work_ - start).count();
  if (bytes < bytes_per_second_ / 2 && seconds < 1) return;
  const auto measured = static_cast<int64_t>(static_cast<double>(bytes) / (seconds + 1e-3));
  bytes_per_second_ = std::clamp<int64_t>(
      (bytes_per_second_ + std::min(measured, 3 * bytes_per_second_)) / 2, 16 << 10, 512 << 10);
}

void Builders::start_workers() {
  const std::scoped_lock lock(mutex_);
  last_work_ = Clock::now();
  hire(most_workers_);
}

void Builders::dismiss_workers() {
  Lock lock(mutex_);
  if (present_ == 0) return;
  const int64_t most = std::exchange(most_workers_, 0);
  for (Worker& worker : workers_) {
    worker.is_dismissed = true;
    if (worker.child != nullptr) worker.child->kill();
  }
  changed_.notify_all();
  progressed_.wait(lock, [&] { return present_ == 0; });
  most_workers_ = most / 2;
}

void Builders::do_without_workers() {
  dismiss_workers();
  const std::scoped_lock lock(mutex_);
  most_workers_ = 0;
}

int64_t Builders::workers() const {
  const std::scoped_lock lock(mutex_);
  return present_;
}

double Builders::seconds_for(int64_t bytes) const {
  const std::scoped_lock lock(mutex_);
  return static_cast<double>(bytes) /
         static_cast<double>(bytes_per_second_ * (options_.threads + workers_allowed()));
}

int64_t Builders::workers_allowed() const {
  return Clock::now() < last_refusal_ + std::chrono::seconds(1) ? present_ : most_workers_;
}

void Builders::hire(int64_t count) {
  workers_.remove_if([](Worker& worker) {
    if (worker.has_left) worker.thread.join();
    return worker.has_left;
  });
  for (; present_ < std::min(count, workers_allowed()); ++present_) {
    Worker& worker = workers_.emplace_back();
    try {
      worker.thread = std::thread([this, &worker] { employ(worker); });
    } catch (const std::system_error&) {
      workers_.pop_back();
      most_workers_ = 0;
      return;
    }
  }
}

void Builders::employ(Worker& worker) {
  std::unique_ptr<Child> child = Child::start(options_.program, options_.patience);
  Lock lock(mutex_);
  worker.child = child.get();
  // After a few failures, none is tried again.
  if (!worker.is_dismissed && !(child && keep_busy(worker, lock)) && !worker.is_dismissed) {
    most_workers_ /= 2;
    if (debugging("builds")) say(text("{} failed", show_path(options_.program)));
  }
  worker.child = nullptr;
  lock.unlock();
  child.reset();
  lock.lock();
  worker.has_left = true;
  --present_;
  changed_.notify_all();
  progressed_.notify_all();
}

bool Builders::keep_busy(const Worker& worker, Lock& lock) {
  const auto ask = [&, &channel = worker.child->channel()](const auto& make_message) {
    lock.unlock();
    std::optional<std::string> answer;
    if (channel.send(make_message())) answer = channel.receive();
    lock.lock();
    return answer;
  };
  const Clock::time_point hired = Clock::now();
  const auto refusal = ask([&] { return archived(process_id(), options_.seats, device_address_); });
  if (!refusal) return false;
  if (!refusal->empty()) {
    last_refusal_ = Clock::now();
    return true;
  }
  tell("a worker started", hired);
  for (const Clock::time_point ready = Clock::now(); !worker.is_dismissed;) {
    const std::shared_ptr<Order> order = order_for_a_worker();
    if (!order) {
      const Clock::time_point end = std::max(ready, last_work_) + options_.idle_time;
      if (Clock::now() >= end) break;
      changed_.wait_until(lock, end);
      continue;
    }
    Parcel parcel = deal(*order, true);
    const Clock::time_point start = Clock::now();
    const int64_t in_background = order->is_background ? 1 : 0;
    ++order->with_workers;
    workers_in_background_ += in_background;
    parcel.binary =
        ask([&] { return archived(pick(order->sources, parcel.kernels)); }).value_or("");
    workers_in_background_ -= in_background;
    --order->with_workers;
    progressed_.notify_all();
    const Parcel& delivered = order->ready.emplace_back(std::move(parcel));
    if (delivered.binary.empty()) return false;
    tell("a worker built " + summary(*order, delivered), start);
    note_speed(bytes_of(*order, delivered.kernels), start);
  }
  return true;
}

}  // namespace anygpu

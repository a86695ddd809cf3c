#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "backend/backend.hpp"
#include "base/child.hpp"

namespace anygpu {

/// Kernels that are built, or loaded, as one program.
struct Parcel {
  std::vector<size_t> kernels;  ///< Positions among the order's sources.
  std::string binary;           ///< Empty if this process is to build them.
  bool is_from_disk = false;
};

/// The kernels that one caller waits for. Once it is placed, only Builders may change it.
struct Order {
  std::vector<backend::Source> sources;
  std::deque<size_t> waiting;  ///< Those that no one has taken, longest first.
  std::vector<Parcel> ready;   ///< For this process to take.
  bool is_background = false;
  int64_t with_workers = 0;  ///< Parcels.
};

struct BuilderOptions {
  int64_t threads = 1;  ///< That may build in this process at once.
  int64_t workers = 0;
  int64_t seats = 0;  ///< For the workers of all processes together. 0 is no limit.
  std::filesystem::path program = program_beside_library("anygpu-builder");
  std::chrono::milliseconds patience = std::chrono::seconds(60);  ///< With a silent worker.
  std::chrono::milliseconds idle_time = std::chrono::seconds(8);  ///< After which one leaves.

  /// What the cores, the host's memory and the device's allow, or ANYGPU_BUILDERS.
  static BuilderOptions for_device(const backend::DeviceInfo& info);
};

/// Deals kernels out to this process and to workers. Most drivers build one program at a time in a
/// process, so a worker is a process: it opens the same device, takes sources and gives binaries.
/// What a worker fails to deliver goes back to this process.
///
/// Each worker has a thread here. Those never call the driver, so the process may end at any time.
class Builders {
 public:
  Builders(std::string device_address, BuilderOptions options);
  ~Builders();
  Builders(const Builders&) = delete;
  Builders& operator=(const Builders&) = delete;

  void place(const std::shared_ptr<Order>& order);
  /// No more of it is dealt out.
  void withdraw(const std::shared_ptr<Order>& order);

  /// Waits a moment for something to do for the order, and does it. False once there is no more.
  /// `finish` loads or builds a parcel.
  bool work_on(Order& order, const std::function<void(const Parcel&)>& finish);

  /// Starts all workers, since there will soon be much to build.
  void start_workers();
  /// Ends them. Fewer are started from then on.
  void dismiss_workers();
  /// Their binaries are of no use.
  void do_without_workers();

  const BuilderOptions& options() const { return options_; }
  int64_t workers() const;
  /// A guess at the time that all builders take for so much source.
  double seconds_for(int64_t bytes) const;

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  struct Worker {
    std::thread thread;
    const Child* child = nullptr;
    bool is_dismissed = false;
    bool has_left = false;
  };

  int64_t workers_allowed() const;
  void hire(int64_t count);
  void employ(Worker& worker);
  /// Returns whether the worker did all that it was given.
  bool keep_busy(const Worker& worker, Lock& lock);
  std::shared_ptr<Order> order_for_a_worker() const;
  bool may_build_here(const Order& order) const;
  Parcel deal(Order& order, bool is_for_worker) const;
  void note_speed(int64_t bytes, Clock::time_point start);

  const std::string device_address_;
  const BuilderOptions options_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;     ///< For workers.
  std::condition_variable progressed_;  ///< For callers.
  std::vector<std::shared_ptr<Order>> orders_;
  std::list<Worker> workers_;
  int64_t present_ = 0;  ///< Workers that have not left.
  int64_t most_workers_ = options_.workers;
  int64_t building_here_ = 0;
  int64_t workers_in_background_ = 0;
  int64_t bytes_per_second_ = 32 << 10;  ///< Of source, for one builder.
  int64_t recent_bytes_ = 0;             ///< Ordered since the last long pause.
  Clock::time_point last_work_;
  Clock::time_point last_refusal_;  ///< Of a seat.
};

}  // namespace anygpu

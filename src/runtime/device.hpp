#pragma once

#include "runtime/allocator.hpp"
#include "runtime/kernel_library.hpp"
#include "runtime/offloader.hpp"
#include "runtime/pacer.hpp"
#include "runtime/plan_store.hpp"
#include "runtime/self_test.hpp"
#include "runtime/tuning/tuner.hpp"
#include "runtime/waiter.hpp"

namespace anygpu {

class Device;
class ProgramCache;

/// A tensor on a device. Copies of it share the memory.
struct Buffer {
  Type type;
  Allocator::Block memory;
  EventPtr ready;  ///< Completes, or fails, when the contents are there. Null if they are.
  Device* device = nullptr;
  /// In the place of `memory`, if the device has no room for it. See Offloader.
  std::shared_ptr<const std::string> on_host;

  bool has_contents() const { return memory || on_host; }
};

/// One launch, as the device timed it.
struct TimedLaunch {
  std::string program;
  std::string kernel;
  Origin origin;
  double flops = 0;
  int64_t bytes = 0;  ///< The sizes of the tensors that it touches.
  EventPtr event;
  int64_t queued_ns = 0;   ///< By the system's clock.
  int64_t first_step = 0;  ///< Where its program starts, if that is a segment of a longer one.
};

struct DeviceOptions {
  std::filesystem::path cache_folder = DiskCache::default_folder();
  Tuning tuning = Tuning::Off;
  bool tests_variants = false;
};

/// An open device. All its work goes through one in-order queue; any thread may use it. It must
/// outlive its buffers and executables.
class Device {
 public:
  explicit Device(backend::DeviceInfo info, const DeviceOptions& options = {});
  ~Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  const backend::DeviceInfo& info() const { return info_; }
  const DeviceProfile& profile() const { return info_.profile; }
  /// See VariantTester.
  DeviceProfile trusted_profile() const { return tester_ ? tester_->profile() : profile(); }
  bool approves(const std::vector<Variant>& variants, const DeviceProfile& compiled_for,
                const std::function<void()>& build_plan = {}) {
    return !tester_ || tester_->approves(variants, compiled_for, build_plan);
  }
  const Allocator& allocator() const { return allocator_; }
  Allocator& allocator() { return allocator_; }
  Offloader& offloader() { return offloader_; }
  Waiter& waiter() { return waiter_; }
  KernelLibrary& library() { return library_; }
  PlanStore& plans() { return plans_; }
  ProgramCache& programs() { return *programs_; }
  Tuner& tuner() { return tuner_; }

  Buffer upload(const Type& type, std::span<const char> bytes,
                Allocator::Fit fit = Allocator::Fit::Exact);
  /// `bytes` must stay until the event completes.
  EventPtr download(const Buffer& buffer, std::span<char> bytes);
  Tensor download(const Buffer& buffer);
  /// All of `from`, to that offset in the memory.
  void copy(const Buffer& from, const backend::Memory& to, int64_t offset);
  void finish() const { context_->finish(); }

  void take_times(bool is_on);
  /// The launches since the last call, all complete. Empty unless the device takes times.
  std::vector<TimedLaunch> take_timed_launches();

 private:
  friend class Run;

  backend::DeviceInfo info_;
  std::unique_ptr<backend::Context> context_;
  Allocator allocator_{*context_, info_.profile, [this] { library_.dismiss_workers(); }};
  KernelLibrary library_;
  PlanStore plans_;
  Uploader uploader_{*context_};
  Offloader offloader_{*this};
  Waiter waiter_;
  std::optional<VariantTester> tester_;
  Tuner tuner_;
  std::unique_ptr<ProgramCache> programs_;

  std::mutex run_mutex_;  ///< One plan is queued at a time. Guards all below.
  Pacer pacer_{*context_, info_.profile.seconds_per_submission};
  bool takes_times_ = false;
  std::vector<TimedLaunch> timed_launches_;
};

}  // namespace anygpu

#pragma once

#include "base/error.hpp"
#include "compiler/plan.hpp"
#include "runtime/device.hpp"
#include "runtime/stopping.hpp"

namespace anygpu {

struct Argument {
  const Buffer* buffer = nullptr;
  /// The caller gives the buffer up, if the program asks for it.
  bool may_donate = false;
  Scalar number;  ///< Stands for the buffer of one of Program::scalars.

  bool is_on_host() const { return buffer != nullptr && buffer->on_host; }
};

struct Outcome {
  std::vector<Buffer> results;
  EventPtr done;
};

/// A plan with its kernels built and its constants on the device.
struct LoadedPlan {
  std::string name;
  std::vector<Type> result_types;
  Plan plan;  ///< Without its kernels, whose code is large and no longer needed.
  Stopping stopping;
  std::vector<BuiltKernelPtr> kernels;
  std::vector<Buffer> constants;
};

/// `built` counts the kernels that are built from source.
LoadedPlan load_plan(Device& device, std::string name, std::vector<Type> result_types, Plan plan,
                     std::atomic<int64_t>& built);

/// A run failed once it had begun: what was donated to it may be overwritten.
class BrokenRun : public Error {
 public:
  explicit BrokenRun(const Error& cause) : Error(cause) {}
};

class Run;
class HeadStart;

struct RunOptions {
  /// If not, more work follows at once, and the outcome has no event.
  bool is_fenced = true;
  Allocator::Fit fit = Allocator::Fit::Exact;
  int64_t first_step = 0;  ///< See TimedLaunch.
  /// The run goes on from it if it has this plan and these arguments. Else it is dropped.
  HeadStart* head_start = nullptr;
};

/// Queues the work and returns. It waits only to read the condition of a loop or a branch, or the
/// operands of a call to the host. All memory is taken before anything is overwritten, so if that
/// fails the arguments are intact. So they are after an interrupt, or a failed call to the host.
Outcome run_plan(Device& device, const LoadedPlan& loaded, const std::vector<Argument>& arguments,
                 RunOptions options = {});

/// The first launches of a run that is only expected, queued while its arguments become known. They
/// overwrite no argument, so a wrong guess costs only the device's time.
class HeadStart {
 public:
  HeadStart(Device& device, std::shared_ptr<const LoadedPlan> loaded, Allocator::Fit fit);
  ~HeadStart();
  HeadStart(const HeadStart&) = delete;
  HeadStart& operator=(const HeadStart&) = delete;

  /// False if it does not have the size that the plan asks for.
  bool give(size_t number, const Argument& argument);
  /// Queues the next launches, as far as their arguments are given and memory is plentiful. After
  /// an error it must be dropped.
  void advance();
  bool was_used() const { return was_used_; }

 private:
  friend Outcome run_plan(Device&, const LoadedPlan&, const std::vector<Argument>&, RunOptions);

  std::shared_ptr<const LoadedPlan> loaded_;
  std::unique_ptr<Run> run_;
  bool was_used_ = false;
};

}  // namespace anygpu

#pragma once

#include <atomic>
#include <cstdint>

namespace anygpu {

/// Counts for the whole process.
struct Stats {
  std::atomic<int64_t> kernels_built = 0;         ///< From source.
  std::atomic<int64_t> kernels_loaded = 0;        ///< From the disk cache.
  std::atomic<int64_t> tuning_kernels_built = 0;  ///< Apart from `kernels_built`.
  std::atomic<int64_t> tuning_milliseconds = 0;
  std::atomic<int64_t> kernels_launched = 0;
  std::atomic<int64_t> bytes_touched = 0;  ///< What launches read and write, each element once.
  std::atomic<int64_t> flops = 0;          ///< In products.
  std::atomic<int64_t> programs_compiled = 0;
  std::atomic<int64_t> programs_loaded = 0;  ///< As plans, from the disk cache.
  std::atomic<int64_t> programs_run = 0;
  std::atomic<int64_t> head_starts = 0;     ///< Runs that began while PyTorch still recorded them.
  std::atomic<int64_t> host_fallbacks = 0;  ///< PyTorch's ops that went through the CPU.
  std::atomic<int64_t> bytes_uploaded = 0;
  std::atomic<int64_t> bytes_downloaded = 0;
  std::atomic<int64_t> bytes_in_use = 0;
  std::atomic<int64_t> peak_bytes = 0;
  std::atomic<int64_t> allocations = 0;  ///< Asked of the driver.
};

Stats& stats();

/// While it lives, what this thread does is left out of all counts but `tuning_kernels_built`. They
/// then do not depend on whether the self-test had to run.
class Uncounted {
 public:
  Uncounted();
  ~Uncounted();
  Uncounted(const Uncounted&) = delete;
  Uncounted& operator=(const Uncounted&) = delete;

 private:
  Stats ignored_;
};

}  // namespace anygpu

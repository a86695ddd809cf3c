#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "backend/opencl/context.hpp"
#include "kernel/generate.hpp"
#include "runtime/disk_cache.hpp"

namespace anygpu {

using FunctionPtr = std::shared_ptr<const opencl::Function>;

/// A device's kernels. Each is built once: those not in memory or on disk go to the driver many
/// to a program, since much of a build's cost is paid by the program, and several programs at once.
class KernelLibrary {
 public:
  KernelLibrary(const opencl::Context& context, const opencl::DeviceInfo& info, DiskCache cache);

  /// `built` counts those built from source.
  std::vector<FunctionPtr> get(const std::vector<KernelSource>& kernels,
                               std::atomic<int64_t>& built);

 private:
  bool load(const std::string& name, std::map<std::string, std::optional<opencl::Module>>& modules);
  void build(const std::vector<KernelSource>& kernels);
  void keep(const std::vector<KernelSource>& kernels, const opencl::Module& module);

  /// Beyond so many, those that no program uses are let go. They are still on disk.
  static constexpr size_t kMostKernels = 4096;
  static constexpr double kSecondsPerBuild = 1;
  static constexpr int64_t kFewestInProgram = 4;

  const opencl::Context& context_;
  std::string key_prefix_;
  DiskCache cache_;
  int64_t builders_;  ///< How many threads may build at once.

  std::mutex mutex_;
  std::map<std::string, FunctionPtr> functions_;
  size_t batch_size_ = 8;
};

}  // namespace anygpu

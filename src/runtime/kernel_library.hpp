#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "backend/backend.hpp"
#include "runtime/disk_cache.hpp"

namespace anygpu {

class Builders;
struct BuilderOptions;

/// All that a launch needs of a kernel.
struct BuiltKernel {
  std::string name;  ///< As in the back end's source.
  std::unique_ptr<backend::Function> function;
  std::vector<KernelParameter> parameters;
  int64_t items = 1;
  int64_t source_bytes = 0;
};
using BuiltKernelPtr = std::shared_ptr<const BuiltKernel>;

enum class Urgency : uint8_t {
  Awaited,     ///< A result waits for it.
  Background,  ///< It gives way to all that is awaited.
};

/// While it lives, this thread builds on behalf of another. Its builds show no progress, and fail
/// as interrupted soon after `is_cancelled` is set.
class SideWork {
 public:
  SideWork(Urgency urgency, const std::atomic<bool>& is_cancelled);
  ~SideWork();
  SideWork(const SideWork&) = delete;
  SideWork& operator=(const SideWork&) = delete;

  /// Of this thread's builds.
  static Urgency urgency();
  /// Throws if this thread's work is cancelled or interrupted.
  static void stop_if_asked();

 private:
  Urgency urgency_;
  const std::atomic<bool>& is_cancelled_;
  const SideWork* outer_;
};

/// A device's kernels. Each is built once: those not in memory or on disk go to the driver many
/// to a program, since much of a build's cost is paid by the program, and on all cores.
class KernelLibrary {
 public:
  KernelLibrary(backend::Context& context, const backend::DeviceInfo& info,
                const std::filesystem::path& cache_folder, const BuilderOptions* options = nullptr);
  ~KernelLibrary();
  KernelLibrary(const KernelLibrary&) = delete;
  KernelLibrary& operator=(const KernelLibrary&) = delete;

  /// `built` counts those built from source. Several threads may call it, and none waits for the
  /// kernels of another.
  std::vector<BuiltKernelPtr> get(const std::vector<NamedKernel>& kernels,
                                  std::atomic<int64_t>& built);

  /// A guess at how long get() would build.
  double seconds_to_build(const std::vector<NamedKernel>& kernels);

  /// Ends the worker processes, to have their share of the device's memory.
  void dismiss_workers();
  Builders& builders() { return *builders_; }

 private:
  class Request;

  /// Beyond so many, those that no program uses are let go. They are still on disk.
  static constexpr size_t kMostKernels = 4096;

  backend::Context& context_;
  const backend::DeviceInfo& info_;
  DiskCache cache_;
  std::unique_ptr<Builders> builders_;
  std::mutex compiler_mutex_;  ///< For a driver that is not trusted with threads.

  std::mutex mutex_;
  std::map<std::string, std::string> names_;     ///< By digest. Several may print alike.
  std::map<std::string, BuiltKernelPtr> built_;  ///< By name.
};

}  // namespace anygpu

#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "backend/backend.hpp"
#include "runtime/disk_cache.hpp"

namespace anygpu {

/// All that a launch needs of a kernel.
struct BuiltKernel {
  std::string name;  ///< As in the back end's source.
  std::unique_ptr<backend::Function> function;
  std::vector<KernelParameter> parameters;
  int64_t items = 1;
  int64_t source_bytes = 0;
};
using BuiltKernelPtr = std::shared_ptr<const BuiltKernel>;

/// A device's kernels. Each is built once: those not in memory or on disk go to the driver many
/// to a program, since much of a build's cost is paid by the program, and several programs at once.
class KernelLibrary {
 public:
  KernelLibrary(backend::Context& context, const backend::DeviceInfo& info,
                const std::filesystem::path& cache_folder);

  /// `built` counts those built from source.
  std::vector<BuiltKernelPtr> get(const std::vector<NamedKernel>& kernels,
                                  std::atomic<int64_t>& built);

 private:
  struct Printed {
    const KernelCode* code;
    backend::Source source;
  };
  using Modules = std::map<std::string, std::unique_ptr<backend::Module>>;

  bool load(const Printed& kernel, Modules& modules);
  void build_in_batches(const std::vector<Printed>& kernels, std::atomic<int64_t>& built);
  void build(const std::vector<Printed>& kernels);
  void keep(const Printed& kernel, const backend::Module& module);

  /// Beyond so many, those that no program uses are let go. They are still on disk.
  static constexpr size_t kMostKernels = 4096;
  static constexpr double kSecondsPerBuild = 1;
  static constexpr int64_t kFewestInProgram = 4;

  backend::Context& context_;
  const backend::Backend& backend_;
  std::string key_prefix_;
  DiskCache cache_;
  int64_t builders_;  ///< How many threads may build at once.

  std::mutex mutex_;
  std::map<std::string, std::string> names_;     ///< By digest. Several may print alike.
  std::map<std::string, BuiltKernelPtr> built_;  ///< By name.
  size_t batch_size_ = 8;
};

}  // namespace anygpu

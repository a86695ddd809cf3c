#pragma once

#include "compiler/compile.hpp"
#include "runtime/disk_cache.hpp"

namespace anygpu {

/// The same for programs that are the same in all, down to their constants and names.
std::string digest(const Program& program);

/// Of these, but for tuned tiles, and of the build of the compiler.
std::string plan_key(const Program& program, const DeviceProfile& device, const Strategy& strategy);

/// Plans on disk, so that a second start compiles nothing. A program's constants, which may be a
/// user's weights or data, are not written there: the plan refers to them by their position.
class PlanStore {
 public:
  explicit PlanStore(const std::filesystem::path& cache_folder)
      : files_(cache_folder, DiskCache::kPlans) {}

  /// What compile() gives. Any thread may call it.
  Plan plan_for(const Program& program, const DeviceProfile& device, const Strategy& strategy);

 private:
  DiskCache files_;
};

}  // namespace anygpu

#pragma once

#include <functional>
#include <mutex>
#include <set>

#include "backend/backend.hpp"
#include "runtime/disk_cache.hpp"
#include "schedule/variants.hpp"

namespace anygpu {

class Device;
struct DeviceOptions;

/// The outcome of one known-answer test.
struct Verdict {
  std::string check;
  std::string problem;  ///< Empty if it passed.
  std::string dropped;  ///< What is done without because of it; empty if there is nothing safer.
};

/// Warns of what was dropped, and fails if nothing safer was left.
void heed(const Verdict& verdict, const std::string& device_name);

struct SelfTest {
  std::vector<Verdict> verdicts;
  DeviceProfile profile;  ///< Without what was dropped.
};

enum class Coverage : uint8_t {
  Basics,  ///< What every program needs, but for the checks that passed before.
  All,     ///< The usual variants too, and all afresh.
};

/// Holds kernels against the interpreter. What fails gives way to something safer, which is tested
/// in its turn. A pass is remembered in the cache folder for as long as the device, its driver and
/// our build stay the same.
SelfTest self_test(const backend::DeviceInfo& info, const std::filesystem::path& cache_folder,
                   Coverage coverage);

/// The profile that passed, after heeding each verdict.
DeviceProfile trusted_profile(const SelfTest& test);

/// The device, with the profile that passed the basic checks.
std::unique_ptr<Device> open_tested(backend::DeviceInfo info, const DeviceOptions& options);

/// Goes on with the self-test on an open device, as programs come to use variants of kernels.
class VariantTester {
 public:
  VariantTester(Device& device, const std::filesystem::path& cache_folder);

  /// What to compile for: the device's profile without all that has failed.
  DeviceProfile profile() const;

  /// Whether a plan with these variants, compiled for that profile, may run. If not, the profile
  /// has lost something, and the program must be compiled again. `build_plan` may be called, so
  /// that the plan's kernels are built side by side with those of the checks.
  bool approves(const std::vector<Variant>& variants, const DeviceProfile& compiled_for,
                const std::function<void()>& build_plan);

 private:
  Device& device_;
  DiskCache cache_;
  mutable std::mutex mutex_;  ///< Guards all below. It is not held during a check.
  DeviceProfile profile_;
  std::set<std::string> passed_;
};

}  // namespace anygpu

#pragma once

#include <filesystem>

#include "opencl/discovery.hpp"

namespace anygpu {

/// The outcome of one known-answer test.
struct Verdict {
  std::string check;
  std::string problem;  ///< Empty if it passed.
  std::string dropped;  ///< What is done without because of it; empty if there is nothing safer.
};

struct SelfTest {
  std::vector<Verdict> verdicts;
  DeviceProfile profile;  ///< Without what was dropped.
  bool is_usable = true;
};

enum class Recheck : uint8_t { All, NewOnes };

/// Holds each template, and each variant of the contraction, against the interpreter. One that
/// fails gives way to a safer one, which is tested in its turn. A pass is remembered in the cache
/// folder for as long as the device, its driver and our kernels stay the same.
SelfTest self_test(const opencl::DeviceInfo& info, const std::filesystem::path& cache_folder,
                   Recheck recheck);

/// The profile that passed. Warns of what was dropped, and fails if the device is not usable.
DeviceProfile trusted_profile(const SelfTest& test);

}  // namespace anygpu

#pragma once

#include "runtime/executable.hpp"

namespace anygpu {

/// The least time that a run takes, in seconds, over a few rounds of runs back to back.
double time_runs(const std::function<Outcome()>& run);

/// Times tiles for one product on the device. The inputs are small whole numbers, so every order of
/// summing gives the same bits, and a result can be held against the first exactly.
class Trial {
 public:
  Trial(Device& device, Graph product) : device_(device), program_{"tuning", std::move(product)} {}

  /// Seconds; nothing if its result differs from that of the first choice that was measured.
  std::optional<double> measure(const TileChoice& choice);

 private:
  bool are_equal(const Buffer& result, const Buffer& expected);

  Device& device_;
  Program program_;
  std::vector<Buffer> inputs_;
  uint64_t seed_ = 0;
  std::shared_ptr<const Executable> reference_;
};

}  // namespace anygpu

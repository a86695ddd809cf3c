#pragma once

#include "runtime/executable.hpp"

namespace anygpu {

/// The least time that a run takes, in seconds, over a few rounds of runs back to back.
double time_runs(const Executable& executable, const std::vector<Buffer>& inputs);

/// Times tiles for one product on the device. The inputs are small whole numbers, so every order of
/// summing gives the same bits, and a result can be held against the first exactly.
class Trial {
 public:
  Trial(Device& device, Graph product) : device_(device), program_{"tuning", std::move(product)} {}

  /// Seconds; nothing if its result differs from that of the first choice that was measured.
  std::optional<double> measure(const TileChoice& choice);

 private:
  bool equals_reference(const Buffer& result);

  Device& device_;
  Program program_;
  std::vector<Buffer> inputs_;
  std::optional<Buffer> reference_;
};

}  // namespace anygpu

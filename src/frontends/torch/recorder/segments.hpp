#pragma once

#include "frontends/torch/recorder/work.hpp"

namespace anygpu::lazy {

/// The same for steps that differ in shape alone.
uint64_t family_of(const Steps& steps);

/// Cuts steps into short runs. The cuts depend on the ops near them alone, so like layers give like
/// segments, and a segment whose shapes stay the same is the same program whatever changes around
/// it.
std::vector<Steps> cut_into_segments(const Steps& steps);

/// A segment with its results: what later ones read of it, and what is wanted.
struct Segment {
  Work work;
  std::vector<int> last_read;  ///< The places that are of no more use after it.
};

std::vector<Segment> connect(std::vector<Steps> segments, const std::vector<int>& wanted);

}  // namespace anygpu::lazy

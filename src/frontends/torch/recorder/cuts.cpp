#include "frontends/torch/recorder/cuts.hpp"

#include <algorithm>
#include <bit>

#include "base/hash.hpp"
#include "base/numbers.hpp"

namespace anygpu::lazy {
namespace {

/// The ops of one deep network may repeat too, so a period counts only in a tape this long.
constexpr size_t kFirstSearch = 4096;

}  // namespace

void Cuts::add(int64_t function) {
  functions_.push_back(function);
  hashes_.push_back(mix(hashes_.back(), function));
  const size_t length = functions_.size();
  is_due_ |= length >= kLongest || stretches_.contains(hashes_.back());
  if (length >= kFirstSearch && std::has_single_bit(length)) search();
}

void Cuts::shorten(size_t length) {
  functions_.resize(length);
  hashes_.resize(length + 1);
}

void Cuts::restart() {
  shorten(0);
  is_due_ = false;
}

void Cuts::search() {
  const auto length = std::ssize(functions_);
  const auto tail = functions_.begin() + length / 2;
  for (int64_t period = 1; period <= length / 3; ++period) {
    if (!std::equal(tail, functions_.end(), tail - period)) continue;
    // What comes next continues the pattern, so the next tape is the last whole periods of this.
    uint64_t hash = 0;
    for (int64_t i = length - round_up(kShortest, period); i < length; ++i)
      hash = mix(hash, functions_[i]);
    stretches_.insert(hash);
    is_due_ = true;
    return;
  }
}

}  // namespace anygpu::lazy

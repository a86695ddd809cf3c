#pragma once

#include <bit>
#include <cstdint>

namespace anygpu {

/// Says when one of many shapes has earned kernels of its own, which take far longer to build than
/// one run saves: when it makes up a good share of the latest rounds, or after very many uses.
class Heat {
 public:
  /// Rounds count up. Several uses in one round count as one.
  bool is_hot_after_use(int64_t round) {
    const int64_t passed = round - last_round_;
    last_round_ = round;
    if (passed == 0) return false;
    latest_ = (passed > 0 && passed < 64 ? latest_ << passed : 0) | 1U;
    return std::popcount(latest_) > kUsesInLatest || ++uses_ > kUsesInAll;
  }

 private:
  static constexpr int kUsesInLatest = 16;
  static constexpr int64_t kUsesInAll = 256;

  uint64_t latest_ = 0;  ///< A bit for each of the last 64 rounds.
  int64_t last_round_ = -1;
  int64_t uses_ = 0;
};

}  // namespace anygpu

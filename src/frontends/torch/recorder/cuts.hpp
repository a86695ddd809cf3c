#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_set>
#include <vector>

namespace anygpu::lazy {

/// Decides where to end a tape that nobody reads from. Cuts at a fixed length would fall elsewhere
/// in each pass of a loop, and no plan would be used twice. So a long tape is searched for its
/// period, and from then on a tape ends as soon as it holds that stretch.
class Cuts {
 public:
  static constexpr size_t kShortest = 256;
  static constexpr size_t kLongest = 32768;

  void add(int64_t function);
  void make_due() { is_due_ = true; }
  bool is_due() const { return is_due_; }
  /// Forgets all but so many of the functions.
  void shorten(size_t length);
  void restart();

 private:
  void search();

  std::vector<int64_t> functions_;
  std::vector<uint64_t> hashes_{0};  ///< Of the first so many functions.
  bool is_due_ = false;
  std::unordered_set<uint64_t> stretches_;
};

}  // namespace anygpu::lazy

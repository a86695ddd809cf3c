#pragma once

#include "frontends/torch/recorder/tape.hpp"

namespace anygpu::lazy {

/// The result of a step of a growth, if nothing need be recorded for it; else null.
ContentPtr without_a_step(const FunctionPtr& function, const ContentPtr& operand);

/// A tape's steps that add rows. Where the old rows have room behind them, the program gives only
/// the new ones, and those are copied there. Whoever holds the old rows sees no change.
class Appends {
 public:
  explicit Appends(Device& device) : device_(device) {}

  /// For the tape's last step. Moves its old rows to larger memory, if they need that.
  void expect(const Tape& tape);
  /// The places, with the new rows in the stead of each append that can be done in place.
  std::vector<int> with_only_new_rows(const Tape& tape, std::vector<int> places) const;
  /// Gives the content at the append's place its buffer.
  void finish(const Tape& tape, int place, const Buffer& new_rows);
  void clear() { by_old_rows_.clear(); }

 private:
  Device& device_;
  std::map<int, int> by_old_rows_;  ///< Places. Of several appends to the same rows, the last.
};

}  // namespace anygpu::lazy

#pragma once

// The templates in which a group takes whole lines, and what they share.

#include "kernel/emit_body.hpp"

namespace anygpu {

void emit_lines(Builder& builder, const LineWork& work, const Scan& op);
void emit_lines(Builder& builder, const LineWork& work, const DigitOrder& op);
void emit_lines(Builder& builder, const LineWork& work, const Fourier& op);

/// A line of the group's, or a block of one.
struct GroupLine {
  /// `number` counts the group's lines. Each line of the tensors is cut into so many `blocks`.
  GroupLine(Builder& builder, const LineWork& work, const Index& number, const Index& blocks = 1);

  /// Where to run a body for that position of the line.
  Site at(const Index& position, Regs inputs = {}) const;

  Index outer, block, inner;
  int64_t lanes;
  Guard exists;
};

/// Among `count` items whose ids are `stride` apart, and of which this is the one with `number`.
struct Neighbours {
  Index number;
  int64_t count = 1;
  int64_t stride = 1;
};

struct Totals {
  Regs before;  ///< Of the earlier items.
  Regs all;
};

using Combine = std::function<Regs(const Regs& earlier, const Regs& later)>;

/// All items must come here. Unless an item is alone, the values are scalars.
Totals totals_among(Builder& builder, int64_t items, const Neighbours& neighbours, Regs own,
                    const Regs& identity, const Combine& combine);

}  // namespace anygpu

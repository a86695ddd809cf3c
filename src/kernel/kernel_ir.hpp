#pragma once

// The small language that templates write and the printer reads: one list of instructions, in which
// For, Loop and If open a block and End closes it. Arithmetic means what it means in C.

#include "ir/arithmetic.hpp"

namespace anygpu {

/// Names an instruction's result by its position.
using Reg = int;
using Regs = std::vector<Reg>;

/// The blocks of a cooperative matrix unit, each of which a subgroup holds together. In local
/// memory, a block lies in rows, or for the second operand in columns. The literal of a load or a
/// store is the distance between those.
enum class UnitBlock : uint8_t { None, Rows, Columns, Sums };

struct RegType {
  DType dtype = DType::S32;
  int64_t lanes = 1;
  UnitBlock block = UnitBlock::None;
  auto operator<=>(const RegType&) const = default;
};

enum class Code : uint8_t {
  Literal,
  Argument,  ///< Scalar argument `number`.
  GroupId,   ///< With `number` 1, the launch may start at a later group.
  ItemId,
  One,  ///< 1, which the driver's compiler cannot know.
  /// With `number` 1, a user's kernel promises that it does not overflow, and an exponential may be
  /// as inexact as the driver's own.
  Apply,
  MultiplyAdd,  ///< a * b + c, rounded once or twice, whichever is faster.
  /// To the nearest, and to even on a tie. The result is a float32.
  RoundToFloat16,
  FromFloat16,    ///< From the bits of a vector of float16 to float32.
  ToFloat16,      ///< The other way, with rounding.
  MultiplyPairs,  ///< MultiplyAdd on four words of two float16 each.
  SumPairs,       ///< Adds both halves of each of four words to a float32.
  AddDots,        ///< Adds the products of the signed bytes of two words to an int32. It wraps.
  OnMatrixUnit,   ///< For the Operands `number`. The literal's bits are its row in the table.
  Shuffle,        ///< A word of the item whose number differs in the bits of the second
                  ///< operand, in the same subgroup.
  /// `fn` in software, on scalars that hold the bits of float64. A conversion is from float64, or
  /// with `number` 1 to it.
  OnFloat64,
  Pack,      ///< A vector of the operands, or of the one operand in every lane.
  Lane,      ///< Lane `number` of the operand.
  Load,      ///< From memory `number`. Operands: address, and a condition; zero if that fails.
  Variable,  ///< Operand: its first value.
  Read,      ///< A variable's present value.
  Assign,    ///< Operands: variable, value.
  Store,     ///< To memory `number`. Operands: address, value, and a condition.
  For,       ///< Operands: first, limit, step. `number` asks for unrolling. Gives the counter.
  Loop,      ///< Goes on until its While ends it. `number` asks for unrolling.
  While,     ///< Leaves the Loop that it stands in, unless the operand holds.
  /// Applies `fn` to a number of memory `number`, and gives what was there. Operands: address,
  /// value. Select stores a third operand if the second was there.
  Atomic,
  If,  ///< With `number` 1, all items of a group are known to take the same way.
  End,
  /// For local memory, with `number` 1 for global, and with 2 for both. If the literal holds, an
  /// item need wait only for the others of its matrix unit.
  Barrier,
};

struct Instruction {
  Code code = Code::End;
  RegType type;
  Regs operands;
  int64_t number = 0;
  Fn fn = Fn::Add;
  Scalar literal;
  bool aligned = false;  ///< The address is a multiple of the lanes.
  auto operator<=>(const Instruction&) const = default;
};

struct Memory {
  DType dtype = DType::F32;
  int64_t local_elements = 0;  ///< 0 for a tensor in global memory.
  bool written = false;
  /// Items may hand values on through this global memory, across a barrier. The driver's compiler
  /// is promised of all others that an item alone touches what it writes.
  bool is_shared = false;
  int pool = -1;  ///< If not negative, the global memories of this number share one pointer.
  bool is_private = false;  ///< Each item has `local_elements` of its own.
};

/// Of local arrays, in bytes.
constexpr int64_t kLocalAlignment = 32;

struct KernelCode {
  std::vector<Instruction> instructions;
  std::vector<Memory> memories;
  std::vector<DType> arguments;
  int64_t items = 1;
  bool rounds_halves_itself = false;    ///< And not with the driver's conversion.
  std::optional<int> cooperative_unit;  ///< Its row in the table, if there are UnitBlocks.
};

}  // namespace anygpu

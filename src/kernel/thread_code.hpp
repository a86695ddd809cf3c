#pragma once

// What one thread of a user's kernel does, with all calls written out. It knows no device. As text,
// a step is a line of its fields in order, with the count of the operands before them.

#include "ir/ops.hpp"

namespace anygpu {

struct ThreadStep {
  enum class Kind : uint8_t {
    Literal,   ///< `number` has the bits.
    Position,  ///< x, y and z in turn of: the thread, its block, the block's size, the grid's.
    // Each of these three names a memory, and gives its address as a u64.
    Tensor,   ///< That parameter `number` points into.
    Shared,   ///< Of `number` bytes, or with 0 of as many as the launch says.
    Private,  ///< Of `number` bytes.
    Apply,
    // Operands: an address, to which `number` is added, and then the values.
    Load,
    Store,
    Atomic,
    If,  ///< These four are the kernel IR's.
    Loop,
    While,
    End,
    // For these four, threads wait for each other.
    Barrier,  ///< Of a block.
    WarpBarrier,
    Shuffle,  ///< Operands: a u32, and the lane of the warp whose u32 is wanted.
    Ballot,   ///< A bit for each lane of the warp that comes here with a true operand.
  };

  Kind kind = Kind::Literal;
  Fn fn = Fn::Add;
  DType dtype = DType::U32;
  int64_t number = 0;
  int64_t lanes = 1;
  Ints operands;
  Ints memories;  ///< That the address may lie in.

  // What follows from the steps.
  int64_t end = 0;      ///< The End of a block; any other step's own number.
  bool waits = false;   ///< It, or a step in its block, waits for other threads.
  bool varies = false;  ///< A value, a memory or the way into a block may differ between threads.
  bool follows_thread = false;  ///< It varies even if all threads read the same from memory.
  /// It is a term or a factor of an address. As for the compilers that such code knows, it does
  /// not overflow, which lets drivers count a loop's trips and step through addresses.
  bool is_index = false;

  bool is_access() const { return kind >= Kind::Load && kind <= Kind::Atomic; }
  bool is_exchange() const { return kind >= Kind::Shuffle; }
  bool opens_block() const { return kind == Kind::If || kind == Kind::Loop; }
};

using ThreadCode = std::vector<ThreadStep>;

/// The kernel writes its first `written` operands.
ThreadCode read_thread_code(const UserKernel& kernel, int64_t written);

}  // namespace anygpu

#pragma once

#include <map>

#include "kernel/kernel_ir.hpp"
#include "schedule/kernel.hpp"

namespace anygpu {

/// Writes kernel code, and shares each pure result with the later code that can see it. Indices
/// here use registers as their variables.
class Builder {
 public:
  /// Tensors with equal slots are one buffer.
  Builder(const Kernel& kernel, std::function<int(Value)> slot_of);

  const Workarounds& workarounds() const { return workarounds_; }

  // Launch geometry and run-time arguments.
  Index item_id(int64_t items);
  Index group_id(const Index& groups);
  /// The count, as a value that the driver's compiler takes for unknown.
  Index hidden(int64_t count);
  /// A size from the schedule, in this builder's variables.
  Index size(const Index& scheduled) const;
  Index argument_index(const Atom& variable) const;
  Reg argument(int number) const { return arguments_.at(number); }

  // Arithmetic. Scalars are spread over the lanes of the other operands.
  RegType type(Reg reg) const { return code_.instructions[reg].type; }
  const Instruction& instruction(Reg reg) const { return code_.instructions[reg]; }
  Reg literal(Scalar value);
  Reg literal_like(Reg like, double value) { return literal(Scalar::of(type(like).dtype, value)); }
  Reg apply(Fn fn, Regs operands);
  /// A bitcast to a wider type joins lanes.
  Reg cast(Fn convert_or_bitcast, Reg operand, DType dtype);
  Reg multiply_add(Reg a, Reg b, Reg c);
  Reg round_to_float16(Reg value);
  /// The bits of a vector, rounded to float16.
  Reg float16_bits(Reg values);
  Reg multiply_pairs(Reg a, Reg b, Reg c);
  Reg sum_pairs(Reg pairs, Reg sums);
  Reg add_dots(Reg a, Reg b, Reg sums);
  /// See Code::OnFloat64. Vectors are taken lane by lane.
  Reg on_float64(Fn fn, DType result, const Regs& operands, int64_t number = 0);
  Reg on_matrix_unit(int unit, Operands operands, Reg a, Reg b, Reg c);
  /// For a cooperative unit. These and a block's stores need all items to come here.
  Reg zero_block(int unit);
  std::optional<int> cooperative_unit() const { return code_.cooperative_unit; }
  Reg load_block(RegType type, int memory, const Index& address, int64_t stride);
  void store_block(int memory, const Index& address, Reg block, int64_t stride);
  /// See Code::Shuffle. All items must come here. The value's lanes are 32 bits wide.
  Reg shuffle(Reg value, Reg distance);
  Reg pack(const Regs& lanes);
  Reg spread(Reg reg, int64_t lanes);
  Reg lane(Reg reg, int64_t number);
  Reg in_any_lane(Reg truths);

  // Indices.
  Reg emit(const Index& index);
  /// Nothing if it always holds.
  std::optional<Reg> emit(const Guard& guard);
  /// A register as an index that the caller knows to lie in the range.
  Index as_index(Reg reg, Range range);
  /// The index under a tighter range, which the caller has checked.
  Index narrow(const Index& index, const Index& limit);
  /// A variable that counts a vector's lanes. It is never emitted.
  static Index lane_index(int64_t lanes) { return Index::axis(kLane, lanes); }
  static constexpr int kLane = 1 << 30;

  // Memory and variables.
  int tensor(Value value, DType dtype);
  /// A driver's conversions of float16 may change a NaN's bits, which a bitcast would show.
  bool looks_at_half_bits() const { return looks_at_half_bits_; }
  bool is_read_only(int memory) const { return !code_.memories[memory].written; }
  int local_array(DType dtype, int64_t elements);
  /// Eight float32 for each item. All callers get the same array.
  int scratch_array();
  Reg load(int memory, const Index& address, int64_t lanes, const Guard& guard = {});
  void store(int memory, const Index& address, Reg value, const Guard& guard = {});
  Reg variable(Reg first);
  Reg read(Reg variable);
  void assign(Reg variable, Reg value);

  // Control.
  /// Where items share a few whole trips, no more than `unroll`, those are written out and share
  /// their loads with later code.
  void loop(const Index& first, const Index& limit, int64_t step, int64_t unroll,
            const std::function<void(const Index&)>& body);
  /// Counts through a shape in nested loops and hands the body the row-major position. The last
  /// `unrolled` dimensions are written out.
  void nest(const Ints& shape, int64_t unrolled, const std::function<void(const Index&)>& body);
  void when(const Guard& guard, const std::function<void()>& body);
  void when(Reg condition, const std::function<void()>& body);
  /// Subgroup is for local memory that only the items of one matrix unit share.
  enum class Fence : uint8_t { Local, Global, Subgroup };
  void barrier(Fence fence = Fence::Local);

  /// What the bodies of a LoopWork refer to.
  struct Frame {
    Index group;
    Index trip;
    std::vector<int> arrays;
  } frame;

  // For code that has its own addresses and control flow. Nothing is shared or checked.
  Reg append(Instruction instruction);
  /// The inside of the block that the last instruction opened.
  void block(const std::function<void()>& body);
  int add_memory(Memory memory);

  KernelCode take_code() { return std::move(code_); }
  /// The slots of the global memories, in order.
  const std::vector<int>& slots() const { return slots_; }
  Size groups() const { return groups_; }

 private:
  Reg shared(const Instruction& instruction);
  Reg emit(const Atom& atom);
  /// Emulated, a float64 is the integer that holds its bits.
  DType held_as(DType dtype) const;
  void note_access(int memory);
  Regs same_width(Regs operands);
  bool is_aligned(int memory, const Index& address, int64_t lanes) const;
  bool moves_as_bits(const Instruction& access) const;

  bool is_in_pieces_;
  Workarounds workarounds_;
  std::function<int(Value)> slot_of_;
  DType index_type_;
  KernelCode code_;
  std::vector<std::map<Instruction, Reg>> scopes_{1};
  std::map<int, int> memory_of_slot_;
  std::vector<int> slots_;
  std::vector<int> written_slots_;
  Regs arguments_;
  Coordinates argument_values_;
  std::map<int, int64_t> stores_;       ///< How many there have been so far, by memory.
  std::map<int, int64_t> first_phase_;  ///< By memory: the global barriers before its first use.
  int64_t phase_ = 0;
  int64_t loops_ = 0;
  Size groups_;
  std::optional<int> scratch_;
  bool looks_at_half_bits_ = false;
};

}  // namespace anygpu

#include "kernel/kernel_verifier.hpp"

#include <bit>

#include "base/error.hpp"
#include "base/lists.hpp"

namespace anygpu {
namespace {

/// What is known of a result.
struct Facts {
  int zero_bits = 0;       ///< So many of the lowest are zero.
  bool is_uniform = true;  ///< It is the same in all items of a group.
  bool is_data = false;    ///< It may be any value of its type, which an index cannot.
};

/// Instructions from `first` to `last`.
struct Stretch {
  Reg first = -1;
  Reg last = -1;
  bool has_load = false;
};

class Verifier {
 public:
  explicit Verifier(const KernelCode& code) : code_(code), accesses_(code.memories.size()) {}

  void verify() {
    for (Reg reg = 0; reg < std::ssize(code_.instructions); ++reg) {
      const Instruction& instruction = code_.instructions[reg];
      facts_.push_back(facts_of(instruction));
      check(reg, instruction);
    }
    for (size_t number = 0; number < code_.memories.size(); ++number)
      check_pointer(code_.memories[number], accesses_[number]);
  }

 private:
  Facts facts_of(const Instruction& instruction) const {
    const std::vector<Facts> in = pick(facts_, instruction.operands);
    Facts facts{0, std::ranges::all_of(in, &Facts::is_uniform),
                std::ranges::any_of(in, &Facts::is_data)};
    switch (instruction.code) {
      case Code::Literal: return {std::countr_zero(instruction.literal.bits)};
      case Code::ItemId: return {0, code_.items == 1};
      case Code::Shuffle:
      case Code::Atomic:
      case Code::Variable: return {0, false, true};
      case Code::If: return {0, facts.is_uniform || instruction.number == 1};
      case Code::Load:
        return {0, facts.is_uniform && !code_.memories[instruction.number].written, true};
      case Code::For: return {std::min(in[0].zero_bits, in[2].zero_bits), facts.is_uniform};
      case Code::Apply: break;
      default: return facts;
    }
    const int a = in.front().zero_bits;
    const int b = in.back().zero_bits;
    const Instruction& first = code_.instructions[instruction.operands[0]];
    if (contains(std::array{Fn::Add, Fn::Sub, Fn::Neg, Fn::Convert}, instruction.fn))
      facts.zero_bits = std::min(a, b);
    if (instruction.fn == Fn::Mul) facts.zero_bits = std::min(a + b, 64);
    const bool clamps =
        instruction.fn == Fn::Min && first.code == Code::Apply && first.fn == Fn::Max;
    if (clamps || instruction.number == 1) facts.is_data = false;
    return facts;
  }

  void check(Reg reg, const Instruction& instruction) {
    if (instruction.type.block != UnitBlock::None) check_all_come();
    switch (instruction.code) {
      case Code::Apply: check_operator(instruction); break;
      case Code::Load:
      case Code::Store: check_access(reg, instruction); break;
      case Code::If: check_condition(instruction.operands[0]); [[fallthrough]];
      case Code::Loop:
      case Code::For: blocks_.push_back(reg); break;
      case Code::End: close_block(reg); break;
      case Code::Barrier: barriers_.push_back(reg); [[fallthrough]];
      case Code::Shuffle:
      case Code::OnMatrixUnit: check_all_come(); break;
      default: break;
    }
  }

  void check_all_come() const {
    ensure(std::ranges::all_of(pick(facts_, blocks_), &Facts::is_uniform),
           "all items of a group reach a barrier or a subgroup's operation");
  }

  void check_condition(Reg condition) const {
    ensure(code_.instructions[condition].type == RegType{DType::Pred}, "a condition is a scalar");
  }

  void check_operator(const Instruction& instruction) const {
    const DType dtype = instruction.type.dtype;
    const auto is = [&](std::initializer_list<Fn> fns) { return contains(fns, instruction.fn); };
    const bool may_overflow = is({Fn::Add, Fn::Sub, Fn::Mul, Fn::Neg, Fn::ShiftLeft});
    const bool divides = is({Fn::Div, Fn::Rem});
    ensure(!is_signed(dtype) || !(divides || (may_overflow && facts_.back().is_data)),
           "signed arithmetic cannot overflow");
    ensure(
        !is_integer(dtype) || bytes_of(dtype) >= 4 ||
            !(may_overflow || divides || is({Fn::And, Fn::Or, Fn::Xor, Fn::Not, Fn::ShiftRight})),
        "narrow integers are widened before an operator");
  }

  void check_access(Reg reg, const Instruction& access) {
    const Memory& memory = code_.memories[access.number];
    const bool stores = access.code == Code::Store;
    ensure(memory.written || !stores, "nothing is stored through a const pointer");
    if (access.operands.size() > (stores ? 2 : 1)) check_condition(access.operands.back());
    const auto lanes = static_cast<uint64_t>(access.type.lanes);
    ensure(!access.aligned || (facts_[access.operands[0]].zero_bits >= std::countr_zero(lanes) &&
                               (memory.local_elements == 0 ||
                                access.type.lanes * bytes_of(memory.dtype) <= kLocalAlignment)),
           "an aligned access is aligned");
    Stretch& stretch = accesses_[access.number];
    stretch = {stretch.first < 0 ? reg : stretch.first, reg, stretch.has_load || !stores};
  }

  /// An access in a loop comes both before and after all else in it.
  void close_block(Reg end) {
    const Reg start = blocks_.back();
    blocks_.pop_back();
    if (code_.instructions[start].code == Code::If) return;
    for (Stretch& stretch : accesses_) {
      if (stretch.last > start) stretch = {std::min(stretch.first, start), end, stretch.has_load};
    }
  }

  void check_pointer(const Memory& memory, Stretch accesses) const {
    if (memory.local_elements > 0) return;
    const Regs crossed = filtered(barriers_, [&](Reg barrier) {
      return accesses.first < barrier && barrier < accesses.last;
    });
    const bool is_fenced = std::ranges::any_of(
        crossed, [&](Reg barrier) { return code_.instructions[barrier].number != 0; });
    ensure(
        !memory.written || !accesses.has_load || crossed.empty() || (memory.is_shared && is_fenced),
        "global memory that crosses a barrier is shared and fenced");
    for (const Memory& other : code_.memories) {
      ensure(memory.pool < 0 || other.pool != memory.pool ||
                 (other.written == memory.written && other.is_shared == memory.is_shared),
             "the memories of a pool make the same promises");
    }
  }

  const KernelCode& code_;
  std::vector<Facts> facts_;
  std::vector<Stretch> accesses_;  ///< By memory.
  Regs blocks_;                    ///< Those that are open.
  Regs barriers_;
};

}  // namespace

void verify(const KernelCode& code) { Verifier(code).verify(); }

}  // namespace anygpu

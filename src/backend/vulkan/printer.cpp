// From the kernel IR to SPIR-V. A vector becomes its lanes, as it would in any GPU's compiler.

#include <cstring>

#include "backend/vulkan/cooperative.hpp"
#include "backend/vulkan/operands.hpp"
#include "backend/vulkan/vulkan.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "kernel/routines/routines.hpp"
#include "kernel/uses.hpp"

namespace anygpu::vulkan {
namespace {

using namespace spv;
using enum DType;

/// Drivers write out every call, so a routine of more instructions gets a loop over a vector's
/// lanes.
constexpr size_t kLongestRepeated = 110;

/// Vulkan promises no more of float64's quotients and roots than of float32's, and has no
/// functions. Drivers emulate its rounding to whole numbers, and lavapipe rounds 3.5 to 3.
bool is_exact_on_float64(Fn fn) {
  return fn < Fn::Floor || fn >= Fn::Max || fn == Fn::Add || fn == Fn::Sub || fn == Fn::Mul;
}

/// Prints a kernel, or one of the routines that it calls.
class Printer {
 public:
  using Functions = std::map<const Routine*, Id>;

  Printer(SpirvModule& module, Functions& functions, const KernelCode& code)
      : module_(module),
        functions_(functions),
        code_(code),
        f_(module, module.type(OpTypeVoid, {}), {}),
        operands_(std::in_place, f_, arithmetic_, code) {}

  Printer(SpirvModule& module, Functions& functions, const Routine& routine)
      : module_(module),
        functions_(functions),
        code_(routine.code),
        f_(module, module.type(code_.instructions[routine.result].type.dtype),
           mapped(code_.arguments, [&](DType dtype) { return module.type(dtype); })),
        result_(routine.result) {}

  Id print() {
    const std::vector<int> uses = count_uses(code_, result_);
    for (Reg reg = 0; reg < std::ssize(code_.instructions); ++reg) {
      const Instruction& instruction = code_.instructions[reg];
      values_.push_back(uses[reg] > 0 || has_effect(instruction.code) ? lanes_of(instruction)
                                                                      : Words());
    }
    return f_.finish(result_ ? values_[*result_][0] : 0);
  }

 private:
  const Instruction& made(Reg reg) const { return code_.instructions[reg]; }
  Id scalar(Reg reg) const { return values_[reg][0]; }
  /// A scalar operand serves every lane.
  Id lane(Reg reg, int64_t number) const { return values_[reg][number % values_[reg].size()]; }

  /// Calls `make` with the operands of each lane.
  Words each_lane(const Instruction& instruction, const std::function<Id(const Words&)>& make) {
    return mapped(sequence(instruction.type.lanes), [&](int64_t number) {
      return make(mapped(instruction.operands, [&](Reg reg) { return lane(reg, number); }));
    });
  }

  Id call(const Routine& routine, const Words& arguments) {
    if (!functions_.contains(&routine))
      functions_[&routine] = Printer(module_, functions_, routine).print();
    const Id type = module_.type(routine.code.instructions[routine.result].type.dtype);
    return f_.pure(OpFunctionCall, type, concat({functions_[&routine]}, arguments));
  }

  Id built_in(BuiltIn which, uint32_t axis) {
    const Id all = f_.pure(OpLoad, module_.type(U32, 3), {module_.built_in(which, 3)});
    return f_.pure(OpCompositeExtract, module_.type(U32), {all, axis});
  }

  /// A matrix unit's items must be neighbours, and Vulkan leaves open which ids a subgroup has.
  Id item_id() {
    if (!module_.unit()) return built_in(BuiltInLocalInvocationId, 0);
    const auto word = [&](BuiltIn which) {
      return f_.pure(OpLoad, module_.type(U32), {module_.built_in(which, 1)});
    };
    const Id items = module_.word(module_.unit()->items());
    return arithmetic_.multiply_add(
        U32, {word(BuiltInSubgroupId), items, word(BuiltInSubgroupLocalInvocationId)});
  }

  Words lanes_of(const Instruction& instruction) {
    const Regs& in = instruction.operands;
    const DType dtype = instruction.type.dtype;
    const bool is_block = instruction.type.block != UnitBlock::None;
    const auto own_type = [&] { return module_.type_of(instruction.type); };
    const auto index = [&](Id word) { return Words{arithmetic_.convert(word, U32, dtype)}; };
    const auto by_lane = [&](const std::function<Id(const Words&)>& make) {
      return each_lane(instruction, make);
    };
    switch (instruction.code) {
      case Code::Literal: return {module_.constant(instruction.literal)};
      case Code::Argument:
        return {operands_ ? operands_->scalar(instruction.number)
                          : f_.parameter(instruction.number)};
      case Code::GroupId:
        return index(arithmetic_.apply(
            Fn::Add, U32, U32, {built_in(BuiltInWorkgroupId, 0), operands_->first_group()}));
      case Code::ItemId: return index(item_id());
      case Code::One: return index(built_in(BuiltInNumWorkgroups, 2));
      case Code::Apply:
        ensure(!is_block || instruction.fn == Fn::Mul, "blocks are only scaled");
        if (is_block) return {f_.result(OpFMul, own_type(), {scalar(in[0]), scalar(in[1])})};
        if (instruction.fn == Fn::Bitcast)
          return arithmetic_.regroup(values_[in[0]], made(in[0]).type.dtype, dtype);
        return apply(instruction);
      case Code::MultiplyAdd:
        return by_lane([&](const Words& x) { return arithmetic_.multiply_add(dtype, x); });
      case Code::RoundToFloat16: return rounded(in[0]);
      case Code::FromFloat16: return arithmetic_.widen_halves(values_[in[0]]);
      case Code::ToFloat16: return narrowed(in[0]);
      case Code::MultiplyPairs: return by_lane([&](const Words& x) { return multiply_pairs(x); });
      case Code::SumPairs: return by_lane([&](const Words& x) { return sum_pair(x[0], x[1]); });
      case Code::AddDots: return by_lane([&](const Words& x) { return add_dot(x); });
      case Code::OnMatrixUnit:
        if (!is_block) fail(Fault::Driver, "the driver has no such matrix unit");
        return by_lane([&](const Words& x) { return f_.result(kOpMultiplyBlocks, own_type(), x); });
      case Code::Shuffle:
        module_.need(CapabilityGroupNonUniformShuffle);
        return {f_.result(OpGroupNonUniformShuffleXor, module_.type(dtype),
                          {module_.word(ScopeSubgroup), scalar(in[0]), scalar(in[1])})};
      case Code::OnFloat64:
        return by_lane([&](const Words& x) {
          return call(float64_routine(instruction, made(in[0]).type.dtype), x);
        });
      case Code::Pack:
        if (is_block) return {f_.pure(OpCompositeConstruct, own_type(), {scalar(in[0])})};
        return mapped(sequence(instruction.type.lanes),
                      [&](int64_t number) { return scalar(in[number % in.size()]); });
      case Code::Lane: return {lane(in[0], instruction.number)};
      case Code::Load: return load(instruction);
      case Code::Variable:
        return by_lane([&](const Words& first) {
          const Id variable = f_.variable(own_type());
          f_.effect(OpStore, {variable, first[0]});
          return variable;
        });
      case Code::Read:
        return by_lane([&](const Words& x) { return f_.result(OpLoad, own_type(), x); });
      case Code::For:
        return {f_.open_loop(module_.type(dtype), scalar(in[0]), scalar(in[1]), scalar(in[2]),
                             loop_control(instruction))};
      case Code::Atomic:
        return {operands_->atomic(instruction, position(in[0]), scalar(in[1]), scalar(in.back()))};
      default: print_effect(instruction); return {};
    }
  }

  void print_effect(const Instruction& instruction) {
    const Regs& in = instruction.operands;
    switch (instruction.code) {
      case Code::Assign:
        for (int64_t number = 0; number < instruction.type.lanes; ++number)
          f_.effect(OpStore, {lane(in[0], number), lane(in[1], number)});
        break;
      case Code::Store:
        operands_->store(instruction, position(in[0]),
                         converts(instruction) ? narrowed(in[1]) : values_[in[1]],
                         in.size() > 2 ? scalar(in[2]) : 0);
        break;
      case Code::Loop:
        f_.open_endless_loop(instruction.number > 0 ? LoopControlUnrollMask : LoopControlMaskNone);
        break;
      case Code::While: f_.leave_unless(scalar(in[0])); break;
      case Code::If: f_.open_if(scalar(in[0])); break;
      case Code::End: f_.close(); break;
      default: {
        const uint32_t global = instruction.number != 0 ? MemorySemanticsUniformMemoryMask : 0;
        const uint32_t local =
            MemorySemanticsAcquireReleaseMask | MemorySemanticsWorkgroupMemoryMask;
        const uint32_t published =
            MemorySemanticsMakeAvailableMask | MemorySemanticsMakeVisibleMask;
        const Id group =
            module_.word(instruction.literal.bits != 0 ? ScopeSubgroup : ScopeWorkgroup);
        f_.effect(OpControlBarrier, {group, group, module_.word(local | global | published)});
      }
    }
  }

  /// A kernel's operation, through a routine where the driver's would be loose or undefined.
  Words apply(const Instruction& instruction) {
    const Fn fn = instruction.fn;
    const DType from = made(instruction.operands.back()).type.dtype;
    const DType to = instruction.type.dtype;
    if (fn == Fn::Exp && instruction.number == 1)
      return each_lane(instruction,
                       [&](const Words& in) { return arithmetic_.apply(fn, from, to, in); });
    const bool is_on_bits = from == F64 && !is_exact_on_float64(fn);
    const Routine* routine = from == F32 ? float32_routine(fn) : nullptr;
    if (fn == Fn::Convert && is_float(from) && is_integer(to))
      routine = &saturating_conversion(from, to);
    if (is_on_bits) routine = &float64_routine(instruction, U64);
    const auto on_scalars = [&](const Words& in) {
      if (routine == nullptr || !operands_) return arithmetic_.apply(fn, from, to, in);
      if (!is_on_bits) return call(*routine, in);
      return arithmetic_.regroup({call(*routine, arithmetic_.regroup(in, F64, U64))}, U64, F64)[0];
    };
    const bool is_long = routine != nullptr && routine->code.instructions.size() > kLongestRepeated;
    return is_long && instruction.type.lanes > 1 ? loop_over_lanes(instruction, on_scalars)
                                                 : each_lane(instruction, on_scalars);
  }

  /// Like each_lane(), with one call of `make`. The operands have the result's type.
  Words loop_over_lanes(const Instruction& instruction,
                        const std::function<Id(const Words&)>& make) {
    const Id type = module_.type(instruction.type.dtype);
    const Ints lanes = sequence(instruction.type.lanes);
    const Words results = mapped(lanes, [&](int64_t /*lane*/) { return f_.variable(type); });
    const Id trip = f_.open_loop(module_.type(U32), module_.word(0), module_.word(lanes.size()),
                                 module_.word(1), {LoopControlDontUnrollMask});
    const auto is_at = [&](int64_t number) {
      return arithmetic_.apply(Fn::Eq, U32, Pred, {trip, module_.word(number)});
    };
    const Id result = make(mapped(instruction.operands, [&](Reg reg) {
      Id chosen = scalar(reg);
      for (const int64_t number : sublist(lanes, 1))
        chosen = f_.pure(OpSelect, type, {is_at(number), lane(reg, number), chosen});
      return chosen;
    }));
    for (const int64_t number : lanes) {
      f_.open_if(is_at(number));
      f_.effect(OpStore, {results[number], result});
      f_.close();
    }
    f_.close();
    return mapped(results, [&](Id variable) { return f_.result(OpLoad, type, {variable}); });
  }

  Words rounded(Reg reg) {
    if (made(reg).code == Code::FromFloat16) return values_[reg];
    if (code_.rounds_halves_itself)
      return mapped(values_[reg], [&](Id value) { return call(float16_rounding(), {value}); });
    // One driver drops a conversion that is undone, unless a factor of 1 hides the bits from it.
    const Words hidden = mapped(arithmetic_.to_pairs(values_[reg], true), [&](Id word) {
      return arithmetic_.apply(Fn::Mul, U32, U32, {word, built_in(BuiltInNumWorkgroups, 2)});
    });
    return sublist(arithmetic_.widen_halves(arithmetic_.regroup(hidden, U32, U16)), 0,
                   values_[reg].size());
  }

  /// The bits of a register's lanes, rounded to float16.
  Words narrowed(Reg reg) {
    const Words pairs = code_.rounds_halves_itself ? arithmetic_.to_pairs(rounded(reg), false)
                                                   : arithmetic_.to_pairs(values_[reg], true);
    return sublist(arithmetic_.regroup(pairs, U32, U16), 0, values_[reg].size());
  }

  Id multiply_pairs(const Words& words) {
    const Words pairs =
        mapped(words, [&](Id word) { return arithmetic_.bitcast(word, module_.type(F16, 2)); });
    return arithmetic_.bitcast(arithmetic_.multiply_add(F16, pairs, 2), module_.type(U32));
  }

  Id sum_pair(Id word, Id sum) {
    for (const Id half : arithmetic_.widen_halves(arithmetic_.regroup({word}, U32, U16)))
      sum = arithmetic_.apply(Fn::Add, F32, F32, {sum, half});
    return sum;
  }

  Id add_dot(const Words& words) {
    module_.need(CapabilityDotProduct);
    module_.need(CapabilityDotProductInput4x8BitPacked);
    const Id dot = f_.pure(OpSDot, module_.type(S32),
                           {words[0], words[1], PackedVectorFormatPackedVectorFormat4x8Bit});
    return arithmetic_.apply(Fn::Add, U32, U32, {dot, words[2]});
  }

  /// Indices do not overflow, so a number that is added last may as well be added to the address.
  Position position(Reg reg) const {
    const Instruction& sum = made(reg);
    const bool is_sum = sum.code == Code::Apply && (sum.fn == Fn::Add || sum.fn == Fn::Sub);
    if (!is_sum || made(sum.operands[1]).code != Code::Literal)
      return {scalar(reg), sum.type.dtype};
    const int64_t fixed = made(sum.operands[1]).literal.integer();
    return {scalar(sum.operands[0]), sum.type.dtype, sum.fn == Fn::Add ? fixed : -fixed};
  }

  bool converts(const Instruction& access) const {
    return code_.memories[access.number].dtype == F16 && access.type.dtype != U16;
  }

  Words load(const Instruction& access) {
    const Regs& in = access.operands;
    const Words loaded =
        operands_->load(access, position(in[0]), in.size() > 1 ? scalar(in[1]) : 0);
    return converts(access) ? arithmetic_.widen_halves(loaded) : loaded;
  }

  Words loop_control(const Instruction& loop) const {
    if (loop.number == 0) return {LoopControlMaskNone};
    if (loop.number == 1) return {LoopControlDontUnrollMask};
    const auto is_known = [&](Reg reg) { return made(reg).code == Code::Literal; };
    const auto number = [&](int operand) { return made(loop.operands[operand]).literal.integer(); };
    if (std::ranges::all_of(loop.operands, is_known) &&
        number(1) - number(0) <= number(2) * loop.number)
      return {LoopControlUnrollMask};
    return {LoopControlPartialCountMask, static_cast<uint32_t>(loop.number)};
  }

  SpirvModule& module_;
  Functions& functions_;
  const KernelCode& code_;
  SpirvFunction f_;
  Arithmetic arithmetic_{f_};
  std::optional<KernelOperands> operands_;  ///< Of a kernel.
  std::optional<Reg> result_;               ///< Of a routine.
  std::vector<Words> values_;               ///< The lanes of each register.
};

}  // namespace

backend::Source Vulkan::print(const NamedKernel& kernel) const {
  const std::optional<int> unit = kernel.code->cooperative_unit;
  SpirvModule module(unit ? cooperative_unit(*unit) : std::nullopt);
  Printer::Functions functions;
  const Id entry = Printer(module, functions, *kernel.code).print();
  std::string bytes = module.bytes(entry, kernel.name, kernel.code->items);
  return {text("{}_{}", kernel.name, digest(bytes).substr(0, 20)), std::move(bytes), kernel.origin};
}

std::string Vulkan::program_text(const std::vector<backend::Source>& kernels) const {
  std::string program;
  for (const backend::Source& kernel : kernels) {
    Words words(kernel.text.size() / sizeof(uint32_t));
    std::memcpy(words.data(), kernel.text.data(), kernel.text.size());
    program += text("\n{}// {}\n{}\n", comment_on(kernel), kernel.name,
                    join(words, " ", [](uint32_t word) { return text("{:#010x}", word); }));
  }
  return program;
}

}  // namespace anygpu::vulkan

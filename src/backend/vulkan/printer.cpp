// From the kernel IR to SPIR-V. A vector becomes its lanes, as it would in any GPU's compiler.

#include <cstring>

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

/// Vulkan promises no more of float64's quotients and roots than of float32's, and has no
/// functions.
bool is_exact_on_float64(Fn fn) {
  return fn <= Fn::RoundEven || fn >= Fn::Max || fn == Fn::Add || fn == Fn::Sub || fn == Fn::Mul;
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
    const Id all = f_.pure(OpLoad, module_.type(U32, 3), {module_.built_in(which)});
    return f_.pure(OpCompositeExtract, module_.type(U32), {all, axis});
  }

  Words lanes_of(const Instruction& instruction) {
    const Regs& in = instruction.operands;
    const DType dtype = instruction.type.dtype;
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
      case Code::ItemId: return index(built_in(BuiltInLocalInvocationId, 0));
      case Code::One: return index(built_in(BuiltInNumWorkgroups, 2));
      case Code::Apply:
        if (instruction.fn == Fn::Bitcast)
          return arithmetic_.regroup(values_[in[0]], made(in[0]).type.dtype, dtype);
        return by_lane([&](const Words& x) { return apply(instruction, x); });
      case Code::MultiplyAdd:
        return by_lane([&](const Words& x) { return arithmetic_.multiply_add(dtype, x); });
      case Code::RoundToFloat16: return rounded(in[0]);
      case Code::FromFloat16: return arithmetic_.widen_halves(values_[in[0]]);
      case Code::ToFloat16: return arithmetic_.narrow_halves(rounded(in[0]));
      case Code::MultiplyPairs: return by_lane([&](const Words& x) { return multiply_pairs(x); });
      case Code::SumPairs: return by_lane([&](const Words& x) { return sum_pair(x[0], x[1]); });
      case Code::OnMatrixUnit: fail(Fault::Driver, "the driver has no such matrix unit");
      case Code::Shuffle:
        module_.need(CapabilityGroupNonUniformShuffle);
        return {f_.result(
            OpGroupNonUniformShuffleXor, module_.type(dtype),
            {module_.word(ScopeSubgroup), scalar(in[0]), module_.word(instruction.number)})};
      case Code::OnFloat64:
        return by_lane([&](const Words& x) {
          return call(float64_routine(instruction, made(in[0]).type.dtype), x);
        });
      case Code::Pack:
        return mapped(sequence(instruction.type.lanes),
                      [&](int64_t number) { return scalar(in[number % in.size()]); });
      case Code::Lane: return {lane(in[0], instruction.number)};
      case Code::Load: return load(instruction);
      case Code::Variable:
        return by_lane([&](const Words& first) {
          const Id variable = f_.variable(module_.type(dtype));
          f_.effect(OpStore, {variable, first[0]});
          return variable;
        });
      case Code::Read:
        return by_lane([&](const Words& x) { return f_.result(OpLoad, module_.type(dtype), x); });
      case Code::For:
        return {f_.open_loop(module_.type(dtype), scalar(in[0]), scalar(in[1]), scalar(in[2]),
                             loop_control(instruction))};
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
        operands_->store(
            instruction, position(in[0]),
            converts(instruction) ? arithmetic_.narrow_halves(rounded(in[1])) : values_[in[1]],
            in.size() > 2 ? scalar(in[2]) : 0);
        break;
      case Code::If: f_.open_if(scalar(in[0])); break;
      case Code::End: f_.close(); break;
      default: {
        const uint32_t global = instruction.number == 1 ? MemorySemanticsUniformMemoryMask : 0;
        const uint32_t local =
            MemorySemanticsAcquireReleaseMask | MemorySemanticsWorkgroupMemoryMask;
        const Id group = module_.word(ScopeWorkgroup);
        f_.effect(OpControlBarrier, {group, group, module_.word(local | global)});
      }
    }
  }

  /// A kernel's operation, through a routine where the driver's would be loose or undefined.
  Id apply(const Instruction& instruction, const Words& in) {
    const Fn fn = instruction.fn;
    const DType from = made(instruction.operands.back()).type.dtype;
    const DType to = instruction.type.dtype;
    const bool is_in_kernel = operands_.has_value();
    if (is_in_kernel && fn == Fn::Convert && is_float(from) && is_integer(to))
      return call(saturating_conversion(from, to), in);
    if (const Routine* routine = is_in_kernel && from == F32 ? float32_routine(fn) : nullptr)
      return call(*routine, in);
    if (from != F64 || is_exact_on_float64(fn)) return arithmetic_.apply(fn, from, to, in);
    const Id bits = call(float64_routine(instruction, U64), arithmetic_.regroup(in, F64, U64));
    return arithmetic_.regroup({bits}, U64, F64)[0];
  }

  Words rounded(Reg reg) {
    if (made(reg).code == Code::FromFloat16) return values_[reg];
    return mapped(values_[reg], [&](Id value) { return call(float16_rounding(), {value}); });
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
  SpirvModule module;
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

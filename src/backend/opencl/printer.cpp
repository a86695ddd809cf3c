#include <array>
#include <cmath>

#include "backend/opencl/helpers.hpp"
#include "backend/opencl/opencl.hpp"
#include "base/hash.hpp"
#include "base/lists.hpp"
#include "base/text.hpp"
#include "kernel/routines/routines.hpp"
#include "kernel/uses.hpp"

namespace anygpu::opencl {
namespace {

/// An expression longer than this gets a name.
constexpr size_t kLongestInlined = 56;

std::string width(int64_t lanes) { return lanes > 1 ? std::to_string(lanes) : ""; }

/// A truth value is an int: 0 or 1 alone, 0 or -1 in a vector.
std::string type_name(RegType type) {
  if (type.block != UnitBlock::None) return type.block == UnitBlock::Sums ? "float8" : "uint8";
  constexpr std::array names{"int",  "char",  "short", "int",    "long",  "uchar", "ushort",
                             "uint", "ulong", "half",  "ushort", "float", "double"};
  return names.at(static_cast<size_t>(type.dtype)) + width(type.lanes);
}

std::string print_literal(Scalar value) {
  const DType dtype = value.dtype;
  const bool is_wide = bytes_of(dtype) == 8;
  if (is_float(dtype) && std::isfinite(value.real())) {
    std::string digits = show(value);
    if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
    if (!is_wide) digits += 'f';
    return digits.front() == '-' ? text("({})", digits) : digits;
  }
  if (is_float(dtype))
    return text("as_{}({:#x}u{})", type_name({dtype}), value.bits, is_wide ? "l" : "");
  if (dtype == DType::Pred || (dtype == DType::S32 && value.integer() >= 0)) return show(value);
  if (dtype == DType::S32 && value.integer() != INT32_MIN) return text("({})", show(value));
  const std::string digits = text("{}u{}", value.bits, is_wide ? "l" : "");
  return dtype == DType::U32 || dtype == DType::U64 ? digits
                                                    : text("(({}){})", type_name({dtype}), digits);
}

std::string_view infix_sign(Fn fn, DType dtype) {
  switch (fn) {
    case Fn::Add: return "+";
    case Fn::Sub: return "-";
    case Fn::Mul: return "*";
    case Fn::Div: return "/";
    case Fn::Rem: return is_float(dtype) ? "" : "%";
    case Fn::And: return "&";
    case Fn::Or: return "|";
    case Fn::Xor: return "^";
    case Fn::ShiftLeft: return "<<";
    case Fn::ShiftRight: return ">>";
    case Fn::Eq: return "==";
    case Fn::Ne: return "!=";
    case Fn::Lt: return "<";
    case Fn::Le: return "<=";
    default: return "";
  }
}

std::string builtin_name(Fn fn, DType dtype) {
  switch (fn) {
    case Fn::Abs: return "fabs";
    case Fn::RoundEven: return "rint";
    case Fn::RoundAway: return "round";
    case Fn::Rem: return "fmod";
    default:
      return text("{}{}", (fn == Fn::Min || fn == Fn::Max) && is_float(dtype) ? "f" : "", name(fn));
  }
}

const Routine& routine_for(const Instruction& on_float64, const KernelCode& code) {
  return float64_routine(on_float64, code.instructions[on_float64.operands[0]].type.dtype);
}

class Printer {
 public:
  explicit Printer(const KernelCode& code, std::optional<Reg> result = std::nullopt)
      : code_(code), uses_(count_uses(code, result)) {
    find_uses_at_once();
  }

  std::string print(const Routine& routine) {
    for (Reg reg = 0; reg < std::ssize(code_.instructions); ++reg) print_instruction(reg);
    const auto parameter = [&](int64_t number) {
      return declare({KernelParameter::Kind::Scalar, static_cast<int>(number)});
    };
    return text("{} {}({}) {{\n{}  return {};\n}}\n", type_name(type(routine.result)), routine.name,
                join(sequence(std::ssize(code_.arguments)), ", ", parameter), body_,
                bare(routine.result));
  }

  std::string print(std::string_view kernel_name) {
    name_memories();
    std::vector<std::string> pointers;
    std::vector<std::string> scalars;
    for (const KernelParameter& parameter : parameters_of(code_))
      (parameter.kind == KernelParameter::Kind::Pointer ? pointers : scalars)
          .push_back(declare(parameter));
    for (Reg reg = 0; reg < std::ssize(code_.instructions); ++reg) print_instruction(reg);
    return text(
        "{}__attribute__((reqd_work_group_size({}, 1, 1)))\nkernel void {}(\n    {},\n    {}) "
        "{{\n{}}}\n",
        code_.cooperative_unit ? attributes_for(*code_.cooperative_unit) : "", code_.items,
        kernel_name, join(pointers, ",\n    "), join(scalars, ", "), body_);
  }

 private:
  /// An expression, and whether it needs brackets to be an operand.
  struct Expression {
    std::string source;
    bool is_compound = false;
  };

  static std::string_view space_of(const Memory& memory) {
    return memory.written ? "global" : "global const";
  }

  void name_memories() {
    size_t tensors = 0;
    for (const Memory& memory : code_.memories) {
      const std::string element = type_name({memory.dtype});
      if (memory.is_private) {
        memories_.push_back(text("own{}", memories_.size() - tensors));
        line(text("{} {}[{}];", element, memories_.back(), memory.local_elements));
        continue;
      }
      if (memory.local_elements > 0) {
        memories_.push_back(text("shared{}", memories_.size() - tensors));
        line(text("local {} {}[{}] __attribute__((aligned({})));", element, memories_.back(),
                  memory.local_elements, kLocalAlignment));
        continue;
      }
      const std::string& id =
          memories_.emplace_back(text("{}{}", memory.written ? "out" : "in", tensors++));
      line(memory.pool < 0 ? text("{0} += {0}_offset;", id)
                           : text("{0} {1}* {2} = ({0} {1}*)pool{3} + {2}_offset;",
                                  space_of(memory), element, id, memory.pool));
    }
  }

  std::string declare(const KernelParameter& parameter) const {
    if (parameter.kind == KernelParameter::Kind::Scalar)
      return text("{} arg{}", type_name({code_.arguments[parameter.number]}), parameter.number);
    const std::string& id = memories_[parameter.memory];
    if (parameter.kind == KernelParameter::Kind::Offset) return text("uint {}_offset", id);
    const Memory& memory = code_.memories[parameter.memory];
    const std::string_view promise = memory.is_shared ? "" : " restrict";
    if (memory.pool >= 0) return text("{} uchar*{} pool{}", space_of(memory), promise, memory.pool);
    return text("{} {}*{} {}", space_of(memory), type_name({memory.dtype}), promise, id);
  }

  /// A result with one use is written at that use, if nothing happens in between.
  void find_uses_at_once() {
    int effects = 0;
    std::vector<int> effects_after(count_);
    for (size_t reg = count_; reg-- > 0;) {
      const Instruction& instruction = code_.instructions[reg];
      if (has_effect(instruction.code)) ++effects;
      effects_after[reg] = effects;
      if (!has_effect(instruction.code) && uses_[reg] == 0) continue;
      if (uses_[reg] == 1) is_used_at_once_[reg] = effects_after[user_[reg]] == effects;
      for (const Reg operand : instruction.operands) user_[operand] = static_cast<Reg>(reg);
    }
  }

  void line(const std::string& statement) {
    body_ += std::string(2 * depth_, ' ') + statement + '\n';
  }

  const std::string& bare(Reg reg) const { return expressions_[reg].source; }
  std::string operand(Reg reg) const {
    return expressions_[reg].is_compound ? text("({})", bare(reg)) : bare(reg);
  }
  std::string list(const Regs& regs) const {
    return join(regs, ", ", [&](Reg reg) { return bare(reg); });
  }
  RegType type(Reg reg) const { return code_.instructions[reg].type; }

  void print_instruction(Reg reg) {
    const Instruction& instruction = code_.instructions[reg];
    if (has_effect(instruction.code)) {
      print_statement(reg, instruction);
      return;
    }
    if (uses_[reg] == 0) return;
    expressions_[reg] = expression(instruction);
    const Code code = instruction.code;
    const bool is_simple = code == Code::Literal || code == Code::Argument ||
                           (code == Code::Pack && instruction.operands.size() == 1 &&
                            code_.instructions[instruction.operands[0]].code == Code::Literal);
    const bool needs_name = code == Code::Variable || code == Code::Load || code == Code::GroupId ||
                            code == Code::ItemId || code == Code::Shuffle ||
                            bare(reg).size() > kLongestInlined;
    if (is_simple || (is_used_at_once_[reg] && !needs_name)) return;
    std::string id = text("{}{}", code == Code::Variable ? "r" : "v", names_++);
    if (code == Code::GroupId || code == Code::ItemId)
      id = code == Code::GroupId ? "group" : "item";
    line(text("{}{} {} = {};", code == Code::Variable ? "" : "const ", type_name(instruction.type),
              id, bare(reg)));
    expressions_[reg] = {id};
  }

  void print_statement(Reg reg, const Instruction& instruction) {
    const Regs& in = instruction.operands;
    switch (instruction.code) {
      case Code::Assign: line(text("{} = {};", bare(in[0]), bare(in[1]))); break;
      case Code::Store:
        line((in.size() > 2 ? text("if ({}) ", bare(in[2])) : "") + store(instruction) + ";");
        break;
      case Code::For:
        expressions_[reg] = {text("i{}", names_++)};
        if (instruction.number > 0) line(text("#pragma unroll {}", instruction.number));
        line(text("for ({0} {1} = {2}; {1} < {3}; {1} += {4}) {{", type_name(instruction.type),
                  bare(reg), bare(in[0]), operand(in[1]), bare(in[2])));
        ++depth_;
        break;
      case Code::Loop:
        if (instruction.number > 0) line("#pragma unroll");
        line("for (;;) {");
        ++depth_;
        break;
      case Code::While: line(text("if (!{}) break;", operand(in[0]))); break;
      case Code::Atomic:
        expressions_[reg] = {text("v{}", names_++)};
        line(
            text("const {} {} = {};", type_name(instruction.type), bare(reg), atomic(instruction)));
        break;
      case Code::If:
        line(text("if ({}) {{", bare(in[0])));
        ++depth_;
        break;
      case Code::End:
        --depth_;
        line("}");
        break;
      default:
        line(text("barrier({}CLK_{}_MEM_FENCE);",
                  instruction.number == 2 ? "CLK_LOCAL_MEM_FENCE | " : "",
                  instruction.number == 0 ? "LOCAL" : "GLOBAL"));
    }
  }

  std::string atomic(const Instruction& access) const {
    if (const auto helper = helper_for(access, code_))
      return text("{}((global float*)({}), {})", helper->name, pointer(access),
                  bare(access.operands[1]));
    return text("atom{}_{}((volatile {} {}*)({}), {})",
                bytes_of(access.type.dtype) == 8 ? "" : "ic",
                access.fn == Fn::Select ? "cmpxchg" : name(access.fn),
                code_.memories[access.number].local_elements > 0 ? "local" : "global",
                type_name(access.type), pointer(access), list(sublist(access.operands, 1)));
  }

  Expression expression(const Instruction& instruction) const {
    const Regs& in = instruction.operands;
    const RegType result = instruction.type;
    const bool is_truth = result.dtype == DType::Pred;
    if (const auto helper = helper_for(instruction, code_))
      return {text("{}({})", helper->name,
                   instruction.code == Code::Load ? pointer(instruction) : list(in))};
    switch (instruction.code) {
      case Code::Literal: return {print_literal(instruction.literal)};
      case Code::Argument: return {text("arg{}", instruction.number)};
      case Code::GroupId:
        return {instruction.number == 0 ? "get_group_id(0)"
                                        : "(get_group_id(0) + get_global_offset(0))"};
      case Code::ItemId: return {"get_local_id(0)"};
      case Code::One: return {text("({})get_work_dim()", type_name(result))};
      case Code::Apply: return apply(instruction);
      case Code::OnFloat64: return {text("{}({})", routine_for(instruction, code_).name, list(in))};
      case Code::MultiplyAdd:
        // The built-in mad() may be as inexact as a driver likes.
        if (result.dtype != DType::F32)
          return {text("{} * {} + {}", operand(in[0]), operand(in[1]), operand(in[2])), true};
        return {text("madd{}({})", width(result.lanes), list(in))};
      case Code::Pack:
        return {text("{}({})({})", is_truth ? "-" : "", type_name(result), list(in)), true};
      case Code::Lane:
        return {text("{}{}.s{:x}", is_truth ? "-" : "", operand(in[0]), instruction.number),
                is_truth};
      case Code::Load:
        if (in.size() == 1) return {load(instruction)};
        return {text("{} ? {} : ({})0", operand(in[1]), load(instruction), type_name(result))};
      default: return expressions_[in[0]];
    }
  }

  Expression apply(const Instruction& instruction) const {
    const Regs& in = instruction.operands;
    const RegType from = type(in.back());
    const std::string result = type_name(instruction.type);
    // Vector comparisons give, and vector conditions must have, the width of the data.
    const bool is_other_width = from.dtype != DType::Pred && bytes_of(from.dtype) != 4;
    switch (instruction.fn) {
      case Fn::Bitcast: return {text("as_{}({})", result, bare(in[0]))};
      case Fn::Convert:
        if (is_float(from.dtype) && is_integer(instruction.type.dtype)) {
          return {text("convert_{}_sat({})", result, bare(in[0]))};
        }
        return {from.lanes > 1 ? text("convert_{}({})", result, bare(in[0]))
                               : text("({}){}", result, operand(in[0]))};
      case Fn::Neg: return {"-" + operand(in[0]), true};
      case Fn::Not: return {(from.dtype == DType::Pred ? "!" : "~") + operand(in[0]), true};
      case Fn::Select: {
        std::string condition = operand(in[0]);
        if (type(in[0]).lanes > 1 && is_other_width) {
          const RegType mask{integer_type(bytes_of(from.dtype), true), from.lanes};
          condition = text("convert_{}({})", type_name(mask), bare(in[0]));
        }
        const std::string choice = text("{} ? {} : {}", condition, operand(in[1]), operand(in[2]));
        // C promotes a narrow scalar to int.
        const bool is_promoted = from.lanes == 1 && is_other_width && bytes_of(from.dtype) < 4;
        return {is_promoted ? text("({})({})", result, choice) : choice, true};
      }
      default: break;
    }
    const std::string_view sign = infix_sign(instruction.fn, from.dtype);
    if (sign.empty()) return {text("{}({})", builtin_name(instruction.fn, from.dtype), list(in))};
    const Instruction& left = code_.instructions[in[0]];
    const auto is_sum = [](const Instruction& made) {
      return made.code == Code::Apply && (made.fn == Fn::Add || made.fn == Fn::Sub);
    };
    const auto term = [&](Reg reg) {
      const Instruction& made = code_.instructions[reg];
      return is_sum(instruction) && made.code == Code::Apply && made.fn == Fn::Mul ? bare(reg)
                                                                                   : operand(reg);
    };
    const std::string both =
        text("{} {} {}", is_sum(instruction) && is_sum(left) ? bare(in[0]) : term(in[0]), sign,
             term(in[1]));
    if (is_comparison(instruction.fn) && from.lanes > 1 && is_other_width) {
      return {text("convert_{}({})", result, both)};
    }
    return {both, true};
  }

  std::string pointer(const Instruction& access) const {
    return text("{} + {}", memories_[access.number], operand(access.operands[0]));
  }

  /// The access as a C lvalue, if it can be one.
  std::string place(const Instruction& access) const {
    const Memory& memory = code_.memories[access.number];
    if (access.type.lanes == 1)
      return text("{}[{}]", memories_[access.number], bare(access.operands[0]));
    if (!access.aligned) return "";
    return text("*({} {}{}*)({})", memory.local_elements > 0 ? "local" : "global",
                memory.written ? "" : "const ", type_name(access.type), pointer(access));
  }

  bool is_float16(const Instruction& access) const {
    return code_.memories[access.number].dtype == DType::F16 && access.type.dtype != DType::U16;
  }

  /// What follows vload or vstore.
  std::string variant(const Instruction& access) const {
    const int64_t lanes = access.type.lanes;
    if (!is_float16(access)) return width(lanes);
    return text("{}_half{}", access.aligned && lanes > 1 ? "a" : "", width(lanes));
  }

  std::string load(const Instruction& access) const {
    if (!is_float16(access) && !place(access).empty()) return place(access);
    return text("vload{}(0, {})", variant(access), pointer(access));
  }

  std::string store(const Instruction& access) const {
    const std::string& value = bare(access.operands[1]);
    if (const auto helper = helper_for(access, code_))
      return text("{}({}, {})", helper->name, pointer(access), value);
    if (!is_float16(access) && !place(access).empty()) return place(access) + " = " + value;
    return text("vstore{}({}, 0, {})", variant(access), value, pointer(access));
  }

  const KernelCode& code_;
  size_t count_ = code_.instructions.size();
  std::vector<int> uses_;
  Regs user_ = Regs(count_, static_cast<Reg>(count_) - 1);
  std::vector<bool> is_used_at_once_ = std::vector<bool>(count_);
  std::vector<Expression> expressions_{count_};
  std::vector<std::string> memories_;
  std::string body_;
  size_t depth_ = 1;
  int names_ = 0;
};

std::string with_helpers(const KernelCode& code, std::string_view name) {
  std::vector<std::string> helpers;
  std::vector<const Routine*> routines;
  for (const Instruction& instruction : code.instructions) {
    if (const auto helper = helper_for(instruction, code)) add_once(helpers, helper->definition);
    if (instruction.code == Code::Atomic && bytes_of(instruction.type.dtype) == 8)
      add_once<std::string>(helpers,
                            "#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable\n");
    if (instruction.code == Code::OnFloat64) add_once(routines, &routine_for(instruction, code));
  }
  for (const Routine* one : routines)
    helpers.push_back(once(one->name, Printer(one->code, one->result).print(*one)).definition);
  return join(helpers, "") + Printer(code).print(name);
}

/// What must stand once before the kernels of a program.
std::string prelude() {
  // Only madd may fuse a product with a sum: a value that two kernels both compute must come out
  // the same, since programs compare them (the gradient of a maximum does). It is written with
  // operators because some drivers emulate the built-in functions.
  std::string lines = "#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#endif\n";
  for (const int64_t lanes : {1, 2, 4, 8, 16}) {
    lines += text("{0} madd{1}({0} a, {0} b, {0} c) {{ return a * b + c; }}\n",
                  type_name({DType::F32, lanes}), width(lanes));
  }
  return lines + "#pragma OPENCL FP_CONTRACT OFF\n";
}

}  // namespace

backend::Source OpenCL::print(const NamedKernel& kernel) const {
  static const std::string before = prelude();
  const std::string& name = kernel.name;
  backend::Source source{.text = with_helpers(*kernel.code, name), .origin = kernel.origin};
  source.name = text("{}_{}", name, digest(before + source.text).substr(0, 20));
  source.text.replace(source.text.find(name + "("), name.size(), source.name);
  return source;
}

std::string OpenCL::program_text(const std::vector<backend::Source>& kernels) const {
  std::string program = prelude();
  for (const backend::Source& kernel : kernels) program += '\n' + comment_on(kernel) + kernel.text;
  return program;
}

}  // namespace anygpu::opencl

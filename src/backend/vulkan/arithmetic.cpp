#include "backend/vulkan/arithmetic.hpp"

#include "base/error.hpp"
#include "base/lists.hpp"

namespace anygpu::vulkan {
namespace {

using namespace spv;
using enum DType;

Op comparison(Fn fn, DType dtype) {
  const auto by_kind = [&](Op on_floats, Op on_signed, Op on_unsigned) {
    if (is_float(dtype)) return on_floats;
    return is_signed(dtype) ? on_signed : on_unsigned;
  };
  switch (fn) {
    case Fn::Eq: return by_kind(OpFOrdEqual, OpIEqual, OpIEqual);
    case Fn::Ne: return by_kind(OpFUnordNotEqual, OpINotEqual, OpINotEqual);
    case Fn::Lt: return by_kind(OpFOrdLessThan, OpSLessThan, OpULessThan);
    default: return by_kind(OpFOrdLessThanEqual, OpSLessThanEqual, OpULessThanEqual);
  }
}

[[noreturn]] void refuse(Fn fn, DType dtype) {
  fail(Fault::Internal, "SPIR-V has no {} of {}", name(fn), name(dtype));
}

Op logical(Fn fn) {
  switch (fn) {
    case Fn::Not: return OpLogicalNot;
    case Fn::And: return OpLogicalAnd;
    case Fn::Or: return OpLogicalOr;
    case Fn::Xor: return OpLogicalNotEqual;
    default: refuse(fn, Pred);
  }
}

}  // namespace

Id Arithmetic::apply(Fn fn, DType from, DType to, const Words& in) {
  const Id type = module_.type(to);
  if (fn == Fn::Convert) return convert(in[0], from, to);
  if (fn == Fn::Select) return f_.pure(OpSelect, type, in);
  if (from == Pred) return f_.pure(logical(fn), type, in);
  if (fn == Fn::Ne && is_float(from) && in[0] == in[1]) return f_.pure(OpIsNan, type, {in[0]});
  if (is_comparison(fn)) return f_.pure(comparison(fn, from), type, in);
  return is_float(from) ? on_floats(fn, from, in) : on_integers(fn, from, in);
}

Id Arithmetic::convert(Id value, DType from, DType to) {
  const Id type = module_.type(to);
  if (module_.type(from) == type) return value;
  if (is_float(from) && is_float(to)) return f_.precise(OpFConvert, type, {value});
  if (is_float(from)) return f_.pure(is_signed(to) ? OpConvertFToS : OpConvertFToU, type, {value});
  if (is_float(to)) return f_.pure(is_signed(from) ? OpConvertSToF : OpConvertUToF, type, {value});
  return f_.pure(is_signed(from) ? OpSConvert : OpUConvert, type, {value});
}

Id Arithmetic::glsl(GLSLstd450 instruction, Id type, const Words& in) {
  return f_.pure(OpExtInst, type, concat({SpirvModule::kGlslInstructions, instruction}, in));
}

Id Arithmetic::on_floats(Fn fn, DType dtype, const Words& in) {
  const Id type = module_.type(dtype);
  switch (fn) {
    case Fn::Add: return f_.precise(OpFAdd, type, in);
    case Fn::Sub: return f_.precise(OpFSub, type, in);
    case Fn::Mul: return f_.precise(OpFMul, type, in);
    case Fn::Div: return f_.precise(OpFDiv, type, in);
    case Fn::Neg: return f_.precise(OpFNegate, type, in);
    case Fn::Abs: return glsl(GLSLstd450FAbs, type, in);
    case Fn::Floor: return glsl(GLSLstd450Floor, type, in);
    case Fn::Ceil: return glsl(GLSLstd450Ceil, type, in);
    case Fn::RoundEven: return glsl(GLSLstd450RoundEven, type, in);
    case Fn::Exp: return glsl(GLSLstd450Exp, type, in);
    case Fn::Sqrt: return glsl(GLSLstd450Sqrt, type, in);
    case Fn::Rsqrt: return glsl(GLSLstd450InverseSqrt, type, in);
    case Fn::Max: return glsl(GLSLstd450NMax, type, in);
    case Fn::Min: return glsl(GLSLstd450NMin, type, in);
    default: refuse(fn, dtype);
  }
}

Id Arithmetic::on_integers(Fn fn, DType dtype, const Words& in) {
  const Id type = module_.type(dtype);
  const bool has_sign = is_signed(dtype);
  const auto shift = [&](Op op) {
    const Id last_bit = module_.constant(Scalar::of_integer(dtype, bits_of(dtype) - 1));
    return f_.pure(op, type, {in[0], f_.pure(OpBitwiseAnd, type, {in[1], last_bit})});
  };
  switch (fn) {
    case Fn::Add: return f_.pure(OpIAdd, type, in);
    case Fn::Sub: return f_.pure(OpISub, type, in);
    case Fn::Mul: return f_.pure(OpIMul, type, in);
    // The verifier allows these two no sign.
    case Fn::Div: return f_.pure(OpUDiv, type, in);
    case Fn::Rem: return f_.pure(OpUMod, type, in);
    case Fn::Neg: return f_.pure(OpSNegate, type, in);
    case Fn::Not: return f_.pure(OpNot, type, in);
    case Fn::And: return f_.pure(OpBitwiseAnd, type, in);
    case Fn::Or: return f_.pure(OpBitwiseOr, type, in);
    case Fn::Xor: return f_.pure(OpBitwiseXor, type, in);
    case Fn::ShiftLeft: return shift(OpShiftLeftLogical);
    case Fn::ShiftRight: return shift(has_sign ? OpShiftRightArithmetic : OpShiftRightLogical);
    case Fn::Max: return glsl(has_sign ? GLSLstd450SMax : GLSLstd450UMax, type, in);
    case Fn::Min: return glsl(has_sign ? GLSLstd450SMin : GLSLstd450UMin, type, in);
    case Fn::Popcount:
    case Fn::Clz: return convert(count_bits(fn, dtype, in[0]), U32, dtype);
    default: refuse(fn, dtype);
  }
}

/// Vulkan counts only in words.
Id Arithmetic::count_bits(Fn fn, DType dtype, Id value) {
  const Id type = module_.type(U32);
  if (bytes_of(dtype) == 8) {
    const Words words = regroup({value}, dtype, U32);
    const Id upper = count_bits(fn, U32, words[1]);
    const Id both = on_integers(Fn::Add, U32, {upper, count_bits(fn, U32, words[0])});
    if (fn == Fn::Popcount) return both;
    return f_.pure(OpSelect, type,
                   {apply(Fn::Eq, U32, Pred, {words[1], module_.word(0)}), both, upper});
  }
  const Id word = convert(value, integer_type(bytes_of(dtype), false), U32);
  if (fn == Fn::Popcount) return f_.pure(OpBitCount, type, {word});
  const Id highest = glsl(GLSLstd450FindUMsb, type, {word});
  return on_integers(Fn::Sub, U32, {module_.word(bits_of(dtype) - 1), highest});
}

Id Arithmetic::multiply_add(DType dtype, const Words& in, size_t lanes) {
  if (!is_float(dtype))
    return on_integers(Fn::Add, dtype, {on_integers(Fn::Mul, dtype, {in[0], in[1]}), in[2]});
  // This need not be fused, so a driver takes the card's quickest instruction.
  return f_.precise(OpExtInst, module_.type(dtype, lanes),
                    concat({SpirvModule::kGlslInstructions, GLSLstd450Fma}, in));
}

Id Arithmetic::vector(DType dtype, const Words& lanes) {
  if (lanes.size() == 1) return lanes[0];
  return f_.pure(OpCompositeConstruct, module_.type(dtype, lanes.size()), lanes);
}

Words Arithmetic::lanes(Id vector, DType dtype, size_t count) {
  if (count == 1) return {vector};
  Words parts;
  for (uint32_t lane = 0; lane < count; ++lane)
    parts.push_back(f_.pure(OpCompositeExtract, module_.type(dtype), {vector, lane}));
  return parts;
}

Words Arithmetic::regroup(const Words& values, DType from, DType to) {
  if (module_.type(from) == module_.type(to)) return values;
  const size_t joined = std::max<int64_t>(bytes_of(to) / bytes_of(from), 1);
  const size_t split = std::max<int64_t>(bytes_of(from) / bytes_of(to), 1);
  if (joined > 4 || split > 4) return regroup(regroup(values, from, U32), U32, to);
  const Id type = module_.type(to, split);
  Words results;
  for (size_t first = 0; first < values.size(); first += joined) {
    const Words parts = sublist(values, first, first + joined);
    if (const auto whole = wholes_.find(concat({type}, parts)); whole != wholes_.end()) {
      results.push_back(whole->second);
      continue;
    }
    const Words made = lanes(bitcast(vector(from, parts), type), to, split);
    if (joined == 1) wholes_[concat({module_.type(from)}, made)] = parts[0];
    results = concat(results, made);
  }
  return results;
}

Words Arithmetic::widen_halves(const Words& halves) {
  const Words words =
      halves.size() == 1 ? Words{convert(halves[0], U16, U32)} : regroup(halves, U16, U32);
  Words values;
  for (const Id word : words)
    values =
        concat(values, lanes(glsl(GLSLstd450UnpackHalf2x16, module_.type(F32, 2), {word}), F32, 2));
  return sublist(values, 0, halves.size());
}

Words Arithmetic::to_pairs(const Words& values, bool rounds) {
  if (rounds) module_.need(CapabilityRoundingModeRTE);
  Words words;
  for (size_t first = 0; first < values.size(); first += 2) {
    const Id pair = vector(F32, {values[first], values[std::min(first + 1, values.size() - 1)]});
    const Id word = module_.type(U32);
    words.push_back(rounds ? bitcast(f_.precise(OpFConvert, module_.type(F16, 2), {pair}), word)
                           : glsl(GLSLstd450PackHalf2x16, word, {pair}));
  }
  return words;
}

}  // namespace anygpu::vulkan

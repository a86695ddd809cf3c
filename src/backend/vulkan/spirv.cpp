#include "backend/vulkan/spirv.hpp"

#include <cstring>

#include "backend/vulkan/cooperative.hpp"
#include "base/lists.hpp"

namespace anygpu::vulkan {
namespace {

using namespace spv;

void put(Words& section, Op op, const Words& operands) {
  section.push_back(static_cast<uint32_t>(operands.size() + 1) << WordCountShift | op);
  section.insert(section.end(), operands.begin(), operands.end());
}

Words words_of(std::string_view name) {
  Words words(name.size() / 4 + 1);
  std::memcpy(words.data(), name.data(), name.size());
  return words;
}

}  // namespace

void SpirvModule::decorate(Id id, const Words& decoration) {
  put(decorations_, OpDecorate, concat({id}, decoration));
}

Id SpirvModule::type(Op op, const Words& operands, uint32_t flavour,
                     const std::function<void(Id)>& decorate) {
  const auto [entry, is_new] = declared_.try_emplace(concat({op, flavour}, operands), bound_);
  if (is_new) {
    put(declarations_, op, concat({fresh()}, operands));
    if (decorate) decorate(entry->second);
  }
  return entry->second;
}

Id SpirvModule::type(DType dtype, size_t lanes) {
  if (lanes > 1) return type(OpTypeVector, {type(dtype), static_cast<uint32_t>(lanes)});
  if (dtype == DType::Pred) return type(OpTypeBool, {});
  const auto width = static_cast<uint32_t>(bits_of(dtype));
  if (is_float(dtype)) {
    if (float_widths_.insert(width).second)
      need(width == 16 ? CapabilityFloat16 : CapabilityFloat64);
    return type(OpTypeFloat, {width});
  }
  if (width == 64) need(CapabilityInt64);
  if (width == 16) capabilities_.insert({CapabilityInt16, CapabilityStorageBuffer16BitAccess});
  if (width == 8) capabilities_.insert({CapabilityInt8, CapabilityStorageBuffer8BitAccess});
  return type(OpTypeInt, {width, 0});
}

Id SpirvModule::type_of(RegType held) {
  if (held.block == UnitBlock::None) return type(held.dtype);
  capabilities_.insert({kCapabilityBlocks, CapabilityGroupNonUniform});
  const bool is_bfloat16 = held.dtype == DType::BF16;
  if (is_bfloat16) capabilities_.insert({kCapabilityBFloat16, kCapabilityBFloat16Blocks});
  return type(kOpTypeBlock,
              {is_bfloat16 ? type(OpTypeFloat, {16, 0}) : type(held.dtype), word(ScopeSubgroup),
               word(held.block == UnitBlock::Columns ? unit_->terms : unit_->rows),
               word(held.block == UnitBlock::Rows ? unit_->terms : unit_->columns),
               word(static_cast<uint32_t>(held.block) - 1)});
}

Id SpirvModule::block_pointer(StorageClass storage, Id member, const Words& decorations) {
  const uint32_t flavour = decorations.empty() ? 0 : decorations[0];
  return pointer(storage, type(OpTypeStruct, {member}, flavour, [&](Id block) {
                   decorate(block, {DecorationBlock});
                   put(decorations_, OpMemberDecorate, {block, 0, DecorationOffset, 0});
                   for (const uint32_t one : decorations)
                     put(decorations_, OpMemberDecorate, {block, 0, one});
                 }));
}

Id SpirvModule::constant(Scalar value) {
  const Id of = type(value.dtype);
  Op op = OpConstant;
  Words bits{static_cast<uint32_t>(value.bits), static_cast<uint32_t>(value.bits >> 32)};
  bits.resize(value.dtype == DType::Pred ? 0 : ceil_div(bytes_of(value.dtype), 4));
  if (bits.empty()) op = value.bits != 0 ? OpConstantTrue : OpConstantFalse;
  const auto [entry, is_new] = declared_.try_emplace(concat({op, of}, bits), bound_);
  if (is_new) put(declarations_, op, concat({of, fresh()}, bits));
  return entry->second;
}

Id SpirvModule::variable(StorageClass storage, Id pointer_type) {
  put(declarations_, OpVariable, {pointer_type, variables_.emplace_back(fresh()), storage});
  return variables_.back();
}

Id SpirvModule::built_in(BuiltIn which, size_t words) {
  Id& id = declared_[{OpVariable, which}];
  if (id == 0) {
    id = variable(StorageClassInput, pointer(StorageClassInput, type(DType::U32, words)));
    decorate(id, {DecorationBuiltIn, which});
  }
  return id;
}

void SpirvModule::add_function(const Words& words) {
  functions_.insert(functions_.end(), words.begin(), words.end());
}

std::string SpirvModule::bytes(Id entry, std::string_view name, int64_t items) const {
  Words all{MagicNumber, 0x10500, 0, bound_, 0};
  for (const uint32_t capability : capabilities_) put(all, OpCapability, {capability});
  if (unit_) put(all, OpExtension, words_of("SPV_KHR_cooperative_matrix"));
  if (capabilities_.contains(kCapabilityBFloat16))
    put(all, OpExtension, words_of("SPV_KHR_bfloat16"));
  if (capabilities_.contains(CapabilityDotProduct))
    put(all, OpExtension, words_of("SPV_KHR_integer_dot_product"));
  if (capabilities_.contains(CapabilityAtomicFloat32AddEXT))
    put(all, OpExtension, words_of("SPV_EXT_shader_atomic_float_add"));
  put(all, OpExtInstImport, concat({kGlslInstructions}, words_of("GLSL.std.450")));
  put(all, OpMemoryModel, {AddressingModelPhysicalStorageBuffer64, MemoryModelVulkan});
  put(all, OpEntryPoint,
      concat(concat({ExecutionModelGLCompute, entry}, words_of("main")), variables_));
  put(all, OpExecutionMode, {entry, ExecutionModeLocalSize, static_cast<uint32_t>(items), 1, 1});
  for (const uint32_t width : float_widths_)
    put(all, OpExecutionMode, {entry, ExecutionModeSignedZeroInfNanPreserve, width});
  // Some drivers have one mode for both widths.
  for (const uint32_t width :
       capabilities_.contains(CapabilityRoundingModeRTE) ? Words{16, 64} : Words())
    put(all, OpExecutionMode, {entry, ExecutionModeRoundingModeRTE, width});
  put(all, OpName, concat({entry}, words_of(name)));
  for (const Words* section : {&decorations_, &declarations_, &functions_})
    all.insert(all.end(), section->begin(), section->end());
  return {reinterpret_cast<const char*>(all.data()), all.size() * sizeof(uint32_t)};
}

SpirvFunction::SpirvFunction(SpirvModule& module, Id result_type, const Words& parameter_types)
    : module_(module), id_(module.fresh()) {
  const Id signature = module.type(OpTypeFunction, concat({result_type}, parameter_types));
  put(head_, OpFunction, {result_type, id_, FunctionControlInlineMask, signature});
  for (const Id type : parameter_types)
    put(head_, OpFunctionParameter, {type, parameters_.emplace_back(module.fresh())});
  block_ = module.fresh();
  put(head_, OpLabel, {block_});
}

void SpirvFunction::effect(Op op, const Words& operands) { put(body_, op, operands); }

Id SpirvFunction::result(Op op, Id type, const Words& operands) {
  const Id id = module_.fresh();
  effect(op, concat({type, id}, operands));
  return id;
}

Id SpirvFunction::pure(Op op, Id type, const Words& operands) {
  Words key = concat({op, type}, operands);
  for (const Scope& scope : scopes_) {
    if (const auto found = scope.known.find(key); found != scope.known.end()) return found->second;
  }
  return scopes_.back().known[std::move(key)] = result(op, type, operands);
}

Id SpirvFunction::precise(Op op, Id type, const Words& operands) {
  const Id id = result(op, type, operands);
  module_.decorate(id, {DecorationNoContraction});
  return id;
}

Id SpirvFunction::variable(Id type) {
  const Id id = module_.fresh();
  put(head_, OpVariable, {module_.pointer(StorageClassFunction, type), id, StorageClassFunction});
  return id;
}

void SpirvFunction::label(Id id) {
  effect(OpLabel, {id});
  block_ = id;
}

void SpirvFunction::open_if(Id condition) {
  const Id inside = module_.fresh();
  const Id after = module_.fresh();
  effect(OpSelectionMerge, {after, SelectionControlMaskNone});
  effect(OpBranchConditional, {condition, inside, after});
  label(inside);
  scopes_.emplace_back().close = [this, after] {
    effect(OpBranch, {after});
    label(after);
  };
}

Id SpirvFunction::open_loop(Id type, Id first, Id limit, Id step, const Words& control) {
  const Id before = block_;
  const Id header = module_.fresh();
  const Id inside = module_.fresh();
  const Id onward = module_.fresh();
  const Id after = module_.fresh();
  const Id next = module_.fresh();
  effect(OpBranch, {header});
  label(header);
  const Id counter = result(OpPhi, type, {first, before, next, onward});
  const Id goes_on = result(OpSLessThan, module_.type(DType::Pred), {counter, limit});
  effect(OpLoopMerge, concat({after, onward}, control));
  effect(OpBranchConditional, {goes_on, inside, after});
  label(inside);
  scopes_.emplace_back().close = [=, this] {
    effect(OpBranch, {onward});
    label(onward);
    effect(OpIAdd, {type, next, counter, step});
    effect(OpBranch, {header});
    label(after);
  };
  return counter;
}

void SpirvFunction::open_endless_loop(uint32_t control) {
  const Id header = module_.fresh();
  const Id inside = module_.fresh();
  const Id onward = module_.fresh();
  const Id after = scopes_.emplace_back().after = module_.fresh();
  effect(OpBranch, {header});
  label(header);
  effect(OpLoopMerge, {after, onward, control});
  effect(OpBranch, {inside});
  label(inside);
  scopes_.back().close = [=, this] {
    effect(OpBranch, {onward});
    label(onward);
    effect(OpBranch, {header});
    label(after);
  };
}

void SpirvFunction::leave_unless(Id condition) {
  const Id rest = module_.fresh();
  effect(OpBranchConditional, {condition, rest, scopes_.back().after});
  label(rest);
}

void SpirvFunction::close() {
  scopes_.back().close();
  scopes_.pop_back();
}

Words SpirvFunction::only_if(Id condition, Id type, const std::function<Words()>& make,
                             Id otherwise) {
  const Id before = block_;
  open_if(condition);
  const Words made = make();
  const Id inside = block_;
  close();
  return mapped(made,
                [&](Id one) { return result(OpPhi, type, {one, inside, otherwise, before}); });
}

Id SpirvFunction::finish(Id result) {
  effect(result == 0 ? OpReturn : OpReturnValue, result == 0 ? Words() : Words{result});
  effect(OpFunctionEnd, {});
  module_.add_function(concat(head_, body_));
  return id_;
}

}  // namespace anygpu::vulkan

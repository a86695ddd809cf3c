#include "backend/vulkan/operands.hpp"

#include "backend/vulkan/arguments.hpp"
#include "backend/vulkan/cooperative.hpp"
#include "base/error.hpp"
#include "base/lists.hpp"

namespace anygpu::vulkan {
namespace {

using namespace spv;
using enum DType;

constexpr int64_t kWidestAccess = 16;

DType moved_as(const Memory& memory) { return memory.dtype == F16 ? U16 : memory.dtype; }

Words promises_of(const Memory& memory) {
  return memory.written ? Words() : Words{DecorationNonWritable};
}

/// A local array is declared in vectors of four if it is accessed so. Drivers then need not prove
/// that they may join the accesses.
bool holds_vectors(const KernelCode& code, int64_t number) {
  const Memory& memory = code.memories[number];
  return memory.local_elements > 0 && !memory.is_private && bytes_of(memory.dtype) == 4 &&
         std::ranges::any_of(code.instructions, [&](const Instruction& access) {
           return (access.code == Code::Load || access.code == Code::Store) &&
                  access.number == number && access.aligned && access.type.lanes >= 4;
         });
}

}  // namespace

KernelOperands::KernelOperands(SpirvFunction& function, Arithmetic& arithmetic,
                               const KernelCode& code)
    : f_(function), module_(function.module()), arithmetic_(arithmetic), code_(code) {
  for (const Memory& memory : code.memories) {
    widths_.push_back(holds_vectors(code, std::ssize(widths_)) ? 4 : 1);
    if (memory.local_elements == 0) {
      places_.push_back(std::exchange(words_, words_ + 2));
      continue;
    }
    // Drivers lay these end to end, and join neighbouring accesses that they find aligned.
    const int64_t length = round_up(memory.local_elements, kWidestAccess / bytes_of(memory.dtype));
    const Id array = module_.type(OpTypeArray, {module_.type(moved_as(memory), widths_.back()),
                                                module_.word(length / widths_.back())});
    places_.push_back(memory.is_private
                          ? f_.variable(array)
                          : module_.variable(StorageClassWorkgroup,
                                             module_.pointer(StorageClassWorkgroup, array)));
  }
  for (const DType dtype : code.arguments)
    scalar_words_.push_back(std::exchange(words_, words_ + words_of_scalar(bytes_of(dtype))));
  const Id constants =
      module_.type(OpTypeArray, {module_.type(U32), module_.word(PushConstants().size())}, 1,
                   [&](Id array) { module_.decorate(array, {DecorationArrayStride, 4}); });
  push_constants_ = module_.variable(StorageClassPushConstant,
                                     module_.block_pointer(StorageClassPushConstant, constants));
}

Id KernelOperands::pushed(uint32_t number) {
  const Id type = module_.type(U32);
  const Id place = f_.pure(OpAccessChain, module_.pointer(StorageClassPushConstant, type),
                           {push_constants_, module_.word(0), module_.word(number)});
  return f_.pure(OpLoad, type, {place});
}

Id KernelOperands::first_group() { return pushed(kFirstGroupWord); }

Id KernelOperands::argument(uint32_t first_word, DType dtype) {
  const Words words = mapped(sequence(words_of_scalar(bytes_of(dtype))), [&](int64_t i) {
    if (!needs_table(words_)) return pushed(first_word + i);
    const Id table = arithmetic_.regroup({pushed(0), pushed(1)}, U32, U64)[0];
    const Id type = module_.type(U32);
    const Id place = global_pointer(table, 4 * (first_word + i), type, {DecorationNonWritable});
    return f_.pure(OpLoad, type, {place, MemoryAccessAlignedMask, 4});
  });
  if (dtype != Pred) return arithmetic_.regroup(words, U32, dtype)[0];
  return arithmetic_.apply(Fn::Ne, U32, Pred, {words[0], module_.word(0)});
}

Id KernelOperands::scalar(int64_t number) {
  return argument(scalar_words_[number], code_.arguments[number]);
}

Id KernelOperands::plus(DType dtype, Id value, int64_t more) {
  if (more == 0) return value;
  return arithmetic_.apply(Fn::Add, dtype, dtype,
                           {value, module_.constant(Scalar::of_integer(dtype, more))});
}

Id KernelOperands::global_pointer(Id address, int64_t bytes_on, Id type, const Words& promises) {
  constexpr StorageClass storage = StorageClassPhysicalStorageBuffer;
  const Id block = f_.pure(OpConvertUToPtr, module_.block_pointer(storage, type, promises),
                           {plus(U64, address, bytes_on)});
  return f_.pure(OpAccessChain, module_.pointer(storage, type), {block, module_.word(0)});
}

KernelOperands::Pieces KernelOperands::local_pieces_of(const Instruction& access,
                                                       const Position& at) {
  const Memory& memory = code_.memories[access.number];
  const int64_t width = widths_[access.number];
  const bool is_block = access.type.block != UnitBlock::None;
  const int64_t lanes = is_block || (access.aligned && access.type.lanes >= width) ? width : 1;
  Pieces pieces{moved_as(memory), static_cast<size_t>(lanes)};
  if (is_block) {
    pieces.how = {module_.word(access.type.block == UnitBlock::Columns ? 1 : 0),
                  module_.word(access.literal.integer() / width)};
  }
  if (!memory.is_private) pieces.how.push_back(MemoryAccessNonPrivatePointerMask);
  const Id type = module_.pointer(memory.is_private ? StorageClassFunction : StorageClassWorkgroup,
                                  module_.type(pieces.dtype, lanes));
  const Id varying = arithmetic_.convert(at.varying, at.dtype, U32);
  const auto with = [&](Fn fn, Id value, uint32_t number) {
    return arithmetic_.apply(fn, U32, U32, {value, module_.word(number)});
  };
  pieces.pointers = mapped(sequence(ceil_div(access.type.lanes, lanes)), [&](int64_t piece) {
    const int64_t fixed = at.fixed + piece * lanes;
    Words path{plus(U32, varying, fixed)};
    if (width > 1) {
      const int64_t whole = std::max<int64_t>(fixed, 0) / width;
      const Id rest = plus(U32, varying, fixed - whole * width);
      path = {plus(U32, with(Fn::Div, rest, width), whole)};
      if (lanes == 1) path.push_back(with(Fn::Rem, rest, width));
    }
    return f_.pure(OpAccessChain, type, concat({places_[access.number]}, path));
  });
  return pieces;
}

KernelOperands::Pieces KernelOperands::pieces_of(const Instruction& access, const Position& at) {
  const Memory& memory = code_.memories[access.number];
  if (memory.local_elements > 0) return local_pieces_of(access, at);
  Pieces pieces{moved_as(memory), 1};
  const int64_t element = bytes_of(memory.dtype);
  const int64_t all = element * access.type.lanes;
  const int64_t bytes = access.aligned && all >= 4 ? std::min(all, kWidestAccess) : element;
  if (access.code == Code::Atomic) pieces.dtype = access.type.dtype;
  if (bytes > element) pieces = {U32, static_cast<size_t>(bytes / 4)};
  const Id offset = arithmetic_.apply(Fn::Mul, U64, U64,
                                      {arithmetic_.convert(at.varying, at.dtype, S64),
                                       module_.constant(Scalar::of_integer(U64, element))});
  const Id address =
      arithmetic_.apply(Fn::Add, U64, U64, {argument(places_[access.number], U64), offset});
  pieces.pointers = mapped(sequence(all / bytes), [&](int64_t piece) {
    return global_pointer(address, at.fixed * element + piece * bytes,
                          module_.type(pieces.dtype, pieces.lanes), promises_of(memory));
  });
  pieces.how = {MemoryAccessAlignedMask |
                    (memory.is_shared ? MemoryAccessNonPrivatePointerMask : MemoryAccessMaskNone),
                static_cast<uint32_t>(bytes)};
  return pieces;
}

Words KernelOperands::load(const Instruction& access, const Position& at, Id condition) {
  const Pieces pieces = pieces_of(access, at);
  if (access.type.block != UnitBlock::None)
    return {
        f_.result(kOpLoadBlock, module_.type_of(access.type), concat(pieces.pointers, pieces.how))};
  const auto fetch = [&] {
    Words scalars;
    for (const Id pointer : pieces.pointers) {
      const Id piece = f_.result(OpLoad, module_.type(pieces.dtype, pieces.lanes),
                                 concat({pointer}, pieces.how));
      scalars = concat(scalars, arithmetic_.lanes(piece, pieces.dtype, pieces.lanes));
    }
    return scalars;
  };
  const Words scalars = condition == 0 ? fetch()
                                       : f_.only_if(condition, module_.type(pieces.dtype), fetch,
                                                    module_.constant({pieces.dtype, 0}));
  return arithmetic_.regroup(scalars, pieces.dtype, moved_as(code_.memories[access.number]));
}

void KernelOperands::store(const Instruction& access, const Position& at, const Words& values,
                           Id condition) {
  const Pieces pieces = pieces_of(access, at);
  const Words scalars =
      arithmetic_.regroup(values, moved_as(code_.memories[access.number]), pieces.dtype);
  if (access.type.block != UnitBlock::None) {
    f_.effect(kOpStoreBlock, concat({pieces.pointers[0], values[0]}, pieces.how));
    return;
  }
  if (condition != 0) f_.open_if(condition);
  for (size_t i = 0; i < pieces.pointers.size(); ++i) {
    const Id piece = arithmetic_.vector(pieces.dtype,
                                        sublist(scalars, i * pieces.lanes, (i + 1) * pieces.lanes));
    f_.effect(OpStore, concat({pieces.pointers[i], piece}, pieces.how));
  }
  if (condition != 0) f_.close();
}

Id KernelOperands::atomic(const Instruction& access, const Position& at, Id expected, Id value) {
  const Memory& memory = code_.memories[access.number];
  const bool is_local = memory.local_elements > 0;
  if (bytes_of(access.type.dtype) != 4 || (is_local && bytes_of(memory.dtype) != 4))
    fail(Fault::Unsupported,
         "under Vulkan, atomics work only on 32 bits, and in shared memory "
         "only on an array that holds nothing narrower");
  const Id scope = module_.word(is_local ? ScopeWorkgroup : ScopeQueueFamily);
  const Id relaxed = module_.word(MemorySemanticsMaskNone);
  const Words place{pieces_of(access, at).pointers[0], scope, relaxed};
  const Id type = module_.type(access.type.dtype);
  if (is_float(access.type.dtype)) {
    module_.need(CapabilityAtomicFloat32AddEXT);
    return f_.result(OpAtomicFAddEXT, type, concat(place, {value}));
  }
  if (access.fn == Fn::Select)
    return f_.result(OpAtomicCompareExchange, type, concat(place, {relaxed, value, expected}));
  const bool has_sign = is_signed(access.type.dtype);
  const std::map<Fn, spv::Op> ops{{Fn::Add, OpAtomicIAdd},
                                  {Fn::And, OpAtomicAnd},
                                  {Fn::Or, OpAtomicOr},
                                  {Fn::Xor, OpAtomicXor},
                                  {Fn::Min, has_sign ? OpAtomicSMin : OpAtomicUMin},
                                  {Fn::Max, has_sign ? OpAtomicSMax : OpAtomicUMax}};
  return f_.result(ops.at(access.fn), type, concat(place, {value}));
}

}  // namespace anygpu::vulkan

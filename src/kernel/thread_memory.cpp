#include "kernel/thread_memory.hpp"

#include "base/error.hpp"

namespace anygpu {

using enum DType;
using Kind = ThreadStep::Kind;

Reg both(Builder& builder, std::optional<Reg> first, Reg second) {
  return first ? builder.apply(Fn::And, {*first, second}) : second;
}

Reg without_overflow(Builder& builder, Fn fn, const Regs& operands) {
  return builder.append({Code::Apply, builder.type(operands[0]), operands, 1, fn});
}

ThreadMemory::ThreadMemory(Builder& builder, const ThreadCode& code, const UserKernel& kernel,
                           const std::vector<Type>& operands, int64_t written, int64_t copies,
                           const DeviceProfile& device)
    : b_(builder),
      code_(code),
      kernel_(kernel),
      written_(written),
      adds_floats_(device.adds_floats_atomically) {
  for (const Type& type : operands) {
    if (type.bytes() >= int64_t{1} << 31)
      fail(Fault::Unsupported, "{} takes no array of 2 GiB or more, as {} is", kernel.name,
           show(type));
    spaces_.push_back({Kind::Tensor, type.bytes()});
  }
  for (int64_t at = 0; at < std::ssize(code); ++at) {
    const ThreadStep& step = code[at];
    if (step.kind == Kind::Tensor && kernel.operands.at(step.number) >= 0)
      space_of_[at] = static_cast<int>(kernel.operands[step.number]);
    if (step.kind == Kind::Shared || step.kind == Kind::Private) {
      space_of_[at] = static_cast<int>(spaces_.size());
      spaces_.push_back({step.kind, step.number > 0 ? step.number : kernel.shared_bytes});
      require(spaces_.back().bytes > 0, "{} has an extern __shared__ array, and needs shared_mem",
              kernel.name);
    }
    for (const int number : spaces_of(step)) {
      Space& space = spaces_[number];
      const DType before = space.element.value_or(step.dtype);
      const int64_t narrowest = std::min(bytes_of(before), bytes_of(step.dtype));
      const bool may_be_typed = before != F64 && (step.kind != Kind::Atomic || is_integer(before));
      space.element =
          before == step.dtype && may_be_typed ? before : integer_type(narrowest, false);
      space.is_indexed |= step.operands[0] != step.memories[0] || step.number < 0 ||
                          step.number + step.lanes * bytes_of(step.dtype) > space.bytes;
      space.is_loaded |= step.kind != Kind::Store;
    }
  }
  const bool waits = std::ranges::any_of(code, &ThreadStep::waits);
  for (int number = 0; number < std::ssize(spaces_); ++number)
    declare(number, number < written, waits, copies);
}

void ThreadMemory::declare(int number, bool is_written, bool waits, int64_t copies) {
  Space& space = spaces_[number];
  if (!space.element) return;
  const DType dtype = *space.element;
  const int64_t elements = ceil_div(space.bytes, bytes_of(dtype));
  if (space.kind == Kind::Tensor) {
    tensors.push_back(number);
    loads_written_tensor |= is_written && space.is_loaded;
    space.copies.assign(copies, {b_.add_memory({dtype, 0, is_written, is_written && waits})});
  } else if (space.kind == Kind::Shared) {
    shared_bytes += round_up(space.bytes, kLocalAlignment);
    space.copies.assign(copies, {b_.local_array(dtype, elements)});
  }
  while (std::ssize(space.copies) < copies) {
    const auto variable = [&](int64_t /*element*/) { return b_.variable(b_.literal({dtype, 0})); };
    space.copies.push_back(space.is_indexed ? Regs{b_.add_memory({.dtype = dtype,
                                                                  .local_elements = elements,
                                                                  .written = true,
                                                                  .is_private = true})}
                                            : mapped(sequence(elements), variable));
  }
}

std::vector<int> ThreadMemory::spaces_of(const ThreadStep& access) const {
  std::vector<int> numbers;
  for (const int64_t memory : access.memories) {
    const auto found = space_of_.find(memory);
    if (found != space_of_.end() && spaces_.at(found->second).bytes > 0)
      add_once(numbers, found->second);
  }
  return numbers;
}

Reg ThreadMemory::address(int64_t step) {
  if (!space_of_.contains(step)) return b_.literal({U64, 0});
  const int number = space_of_.at(step);
  const Reg start = b_.literal({U64, static_cast<uint64_t>(number + 1) << 32U});
  if (code_[step].kind != Kind::Tensor) return start;
  // The parameters that are no pointers lie in one small tensor, each always in the same place.
  const int64_t offset = kernel_.offsets.at(code_[step].number);
  if (offset == 0 ||
      (number >= written_ && spaces_[number].bytes <= 16 * std::ssize(kernel_.offsets)))
    return with(Fn::Add, start, offset);
  const Reg given = b_.argument(static_cast<int>(3 + code_[step].number));
  return b_.apply(Fn::Add, {start, b_.cast(Fn::Convert, given, U64)});
}

/// In elements of so many bytes. Whole elements that were added to the address stay a sum.
Reg ThreadMemory::index_of(Reg address, int64_t more, int64_t bytes) {
  const auto sum = [&](Reg first, Reg count, int64_t size) {
    const Reg factor = b_.literal(Scalar::of_integer(S32, size / bytes));
    return without_overflow(b_, Fn::Add, {first, without_overflow(b_, Fn::Mul, {count, factor})});
  };
  const auto is = [&](Reg reg, Fn fn) {
    return b_.instruction(reg).code == Code::Apply && b_.instruction(reg).fn == fn;
  };
  if (more != 0 && more % bytes == 0)
    return sum(index_of(address, 0, bytes), b_.literal({S32, 1}), more);
  if (is(address, Fn::Add) && is(b_.instruction(address).operands[1], Fn::Mul)) {
    const Regs parts = b_.instruction(address).operands;
    const Regs factors = b_.instruction(parts[1]).operands;
    const Instruction size = b_.instruction(factors[1]);
    if (size.code == Code::Literal && static_cast<int64_t>(size.literal.bits) % bytes == 0)
      return sum(index_of(parts[0], more, bytes), b_.cast(Fn::Convert, factors[0], S32),
                 static_cast<int64_t>(size.literal.bits));
  }
  const Reg offset = b_.cast(Fn::Convert, with(Fn::Add, address, more), S32);
  return with(Fn::ShiftRight, offset, std::countr_zero(static_cast<uint64_t>(bytes)));
}

/// Where the device cannot add floats, it compares and swaps until that succeeds.
Reg ThreadMemory::atomic(const Space& space, const ThreadStep& step, const Regs& in) {
  const int memory = space.copies[0][0];
  if (is_integer(step.dtype) || (adds_floats_ && space.kind == Kind::Tensor))
    return b_.append({Code::Atomic, {step.dtype}, in, memory, step.fn});
  const Reg seen = b_.variable(b_.literal({U32, 0}));
  b_.append({Code::Loop});
  b_.block([&] {
    const Reg expected = b_.read(seen);
    const Reg sum = b_.apply(Fn::Add, {b_.cast(Fn::Bitcast, expected, F32), in[1]});
    const Reg found = b_.append({Code::Atomic,
                                 {U32},
                                 {in[0], expected, b_.cast(Fn::Bitcast, sum, U32)},
                                 memory,
                                 Fn::Select});
    b_.assign(seen, found);
    b_.append({Code::While, {}, {b_.apply(Fn::Ne, {found, expected})}});
  });
  return b_.cast(Fn::Bitcast, b_.read(seen), F32);
}

Reg ThreadMemory::with(Fn fn, Reg value, int64_t number) {
  if (number == 0) return value;
  return b_.apply(fn, {value, b_.literal(Scalar::of_integer(b_.type(value).dtype, number))});
}

Regs ThreadMemory::regroup(const Regs& scalars, DType dtype) {
  const int64_t from = bits_of(b_.type(scalars[0]).dtype);
  const int64_t to = bits_of(dtype);
  if (from == to) return mapped(scalars, [&](Reg one) { return b_.cast(Fn::Bitcast, one, dtype); });
  const DType wide = std::max(from, to) == 64 ? U64 : U32;
  const auto part = [&](int64_t bit) {
    const Reg bits = b_.cast(Fn::Bitcast, scalars[bit / from], integer_type(from / 8, false));
    return with(Fn::ShiftLeft, with(Fn::ShiftRight, b_.cast(Fn::Convert, bits, wide), bit % from),
                bit % to);
  };
  return mapped(sequence(std::ssize(scalars) * from / to), [&](int64_t number) {
    Reg bits = part(number * to);
    for (int64_t bit = from; bit < to; bit += from)
      bits = b_.apply(Fn::Or, {bits, part(number * to + bit)});
    return b_.cast(Fn::Bitcast, b_.cast(Fn::Convert, bits, integer_type(to / 8, false)), dtype);
  });
}

Reg ThreadMemory::access(const ThreadStep& step, const Regs& in, int64_t copy,
                         std::optional<Reg> condition) {
  const std::vector<int> numbers = spaces_of(step);
  if (numbers.size() == 1) return access(spaces_[numbers[0]], step, in, copy, condition);
  Reg result = b_.spread(b_.literal({step.dtype, 0}), step.lanes);
  for (const int number : numbers) {
    const Reg tag =
        b_.cast(Fn::Convert, with(Fn::ShiftRight, with(Fn::Add, in[0], step.number), 32), U32);
    const Reg is_here = with(Fn::Eq, tag, number + 1);
    const Reg value = access(spaces_[number], step, in, copy, both(b_, condition, is_here));
    if (step.kind != Kind::Store) result = b_.apply(Fn::Select, {is_here, value, result});
  }
  return result;
}

Reg ThreadMemory::access(const Space& space, const ThreadStep& step, Regs in, int64_t copy,
                         std::optional<Reg> condition) {
  const Regs& held = space.copies[copy];
  const DType element = space.element.value_or(U8);
  const int64_t bytes = step.lanes * bytes_of(step.dtype);
  const int64_t count = bytes / bytes_of(element);
  const auto moved = [&](Fn fn, Reg index, int64_t number) {
    return without_overflow(b_, fn, {index, b_.literal(Scalar::of_integer(S32, number))});
  };
  in[0] = index_of(in[0], step.number, bytes);
  if (count > 1) in[0] = moved(Fn::Mul, in[0], count);
  if (step.kind == Kind::Atomic) {
    if (space.kind == Kind::Private)
      fail(Fault::Unsupported, "an atomic cannot work on a thread's own variable");
    if (!condition) return atomic(space, step, in);
    const Reg before = b_.variable(in[1]);
    b_.when(*condition, [&] { b_.assign(before, atomic(space, step, in)); });
    return b_.read(before);
  }
  const auto lanes = [&](Reg vector) {
    return mapped(sequence(b_.type(vector).lanes),
                  [&](int64_t lane) { return b_.lane(vector, lane); });
  };
  const bool stores = step.kind == Kind::Store;
  const auto move = [&](Reg index, int64_t width, const Regs& values) {
    Instruction made{stores ? Code::Store : Code::Load, {element, width}, {index}, held[0]};
    if (stores) made.operands.push_back(b_.pack(values));
    if (condition) made.operands.push_back(*condition);
    made.aligned = width > 1;
    return b_.append(made);
  };
  Regs parts = stores ? regroup(lanes(in[1]), element) : Regs(count);
  if (space.kind != Kind::Private) parts = lanes(move(in[0], count, parts));
  for (int64_t i = 0; space.kind == Kind::Private && i < count; ++i) {
    if (space.is_indexed) {
      parts[i] = move(moved(Fn::Add, in[0], i), 1, {parts[i]});
      continue;
    }
    const Reg variable = held[step.number / bytes_of(element) + i];
    if (stores)
      b_.assign(variable, condition
                              ? b_.apply(Fn::Select, {*condition, parts[i], b_.read(variable)})
                              : parts[i]);
    else
      parts[i] = b_.read(variable);
  }
  return stores ? in[1] : b_.pack(regroup(parts, step.dtype));
}

}  // namespace anygpu

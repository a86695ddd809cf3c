#include "kernel/builder.hpp"

#include <utility>

#include "base/error.hpp"

namespace anygpu {

Builder::Builder(const Kernel& kernel, std::function<int(Value)> slot_of)
    : is_in_pieces_(kernel.may_be_cut),
      workarounds_(kernel.workarounds),
      slot_of_(std::move(slot_of)),
      index_type_(kernel.wide_indices ? DType::S64 : DType::S32),
      looks_at_half_bits_(workarounds_.converts_halves) {
  code_.rounds_halves_itself = workarounds_.keeps_to_registers;
  for (const RuntimeArgument& argument : kernel.arguments) {
    const DType dtype = argument.is_size ? index_type_ : held_as(argument.dtype);
    arguments_.push_back(append({Code::Argument, {dtype}, {}, std::ssize(arguments_)}));
    argument_values_.emplace_back(argument.bits);
    code_.arguments.push_back(dtype);
  }
  for (const Body* body : kernel.bodies()) {
    const bool stores = contains(mapped(body->steps, [](const Step& step) { return step.kind; }),
                                 Step::Kind::Store);
    for (const Step& step : body->steps) {
      if (step.kind == Step::Kind::Store) add_once(written_slots_, slot_of_(step.number));
      // A number that is made of bits and only computed with, as a packed weight's scale is, shows
      // none.
      looks_at_half_bits_ |=
          step.kind == Step::Kind::Apply && step.fn == Fn::Bitcast &&
          (is_half(body->steps[step.operands[0]].dtype) || (stores && is_half(step.dtype)));
    }
  }
}

Reg Builder::append(Instruction instruction) {
  code_.instructions.push_back(std::move(instruction));
  return static_cast<Reg>(code_.instructions.size()) - 1;
}

Reg Builder::shared(const Instruction& instruction) {
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(instruction); found != scope.end()) return found->second;
  }
  return scopes_.back()[instruction] = append(instruction);
}

Index Builder::item_id(int64_t items) {
  code_.items = items;
  return Index::axis(shared({Code::ItemId, {index_type_}}), items);
}

Index Builder::group_id(const Index& groups) {
  groups_ = groups.substitute(argument_values_).constant();
  return Index::axis(shared({Code::GroupId, {index_type_}, {}, is_in_pieces_ ? 1 : 0}),
                     groups.range().high);
}

Index Builder::hidden(int64_t count) {
  return Index::variable(shared({Code::One, {index_type_}}), {0, 1}) * count;
}

Index Builder::argument_index(const Atom& variable) const {
  return Index::variable(argument(variable.variable - kFirstArgument), variable.range);
}

Index Builder::size(const Index& scheduled) const {
  return scheduled.substitute([&](const Atom& variable) { return argument_index(variable); });
}

DType Builder::held_as(DType dtype) const {
  return dtype == DType::F64 && workarounds_.emulates_float64 ? DType::U64 : dtype;
}

Reg Builder::literal(Scalar value) {
  value.dtype = held_as(value.dtype);
  if (is_half(value.dtype)) value = Scalar::of(DType::F32, value.real());
  return shared({.code = Code::Literal, .type = {value.dtype}, .literal = value});
}

Regs Builder::same_width(Regs operands) {
  const int64_t lanes =
      std::ranges::max(mapped(operands, [&](Reg reg) { return type(reg).lanes; }));
  for (Reg& operand : operands) operand = spread(operand, lanes);
  return operands;
}

Reg Builder::apply(Fn fn, Regs operands) {
  if (fn == Fn::Select && instruction(operands[0]).code == Code::Literal) {
    return operands[instruction(operands[0]).literal.bits != 0 ? 1 : 2];
  }
  // One condition may choose between whole vectors.
  operands = fn == Fn::Select && type(operands[0]).lanes == 1
                 ? concat({operands[0]}, same_width(sublist(operands, 1)))
                 : same_width(operands);
  RegType result = type(operands.back());
  if (is_comparison(fn)) result.dtype = DType::Pred;
  return shared({.code = Code::Apply, .type = result, .operands = operands, .fn = fn});
}

Reg Builder::cast(Fn convert_or_bitcast, Reg operand, DType dtype) {
  dtype = held_as(dtype);
  if (type(operand).dtype == dtype) return operand;
  if (instruction(operand).code == Code::Literal) {
    return literal(evaluate(convert_or_bitcast, dtype, {&instruction(operand).literal, 1}));
  }
  const RegType from = type(operand);
  const int64_t joined =
      convert_or_bitcast == Fn::Bitcast ? bytes_of(dtype) / bytes_of(from.dtype) : 1;
  return shared({.code = Code::Apply,
                 .type = {dtype, from.lanes / joined},
                 .operands = {operand},
                 .fn = convert_or_bitcast});
}

Reg Builder::multiply_add(Reg a, Reg b, Reg c) {
  const Regs operands = same_width({a, b, c});
  return shared({Code::MultiplyAdd, type(operands[0]), operands});
}

Reg Builder::round_to_float16(Reg value) {
  return shared({Code::RoundToFloat16, type(value), {value}});
}

Reg Builder::float16_bits(Reg values) {
  if (instruction(values).code == Code::RoundToFloat16) values = instruction(values).operands[0];
  return shared({Code::ToFloat16, {DType::U16, type(values).lanes}, {values}});
}

Reg Builder::multiply_pairs(Reg a, Reg b, Reg c) {
  return append({Code::MultiplyPairs, type(c), same_width({a, b, c})});
}

Reg Builder::sum_pairs(Reg pairs, Reg sums) {
  return append({Code::SumPairs, type(sums), {pairs, sums}});
}

Reg Builder::add_dots(Reg a, Reg b, Reg sums) {
  return append({Code::AddDots, type(sums), same_width({a, b, sums})});
}

Reg Builder::on_float64(Fn fn, DType result, const Regs& operands, int64_t number) {
  const Regs vectors = same_width(operands);
  return pack(mapped(sequence(type(vectors[0]).lanes), [&](int64_t at) {
    const Regs scalars = mapped(vectors, [&](Reg vector) { return lane(vector, at); });
    return shared({Code::OnFloat64, {held_as(result)}, scalars, number, fn});
  }));
}

Reg Builder::on_matrix_unit(int unit, Operands operands, Reg a, Reg b, Reg c) {
  return append({.code = Code::OnMatrixUnit,
                 .type = type(c),
                 .operands = {a, b, c},
                 .number = static_cast<int64_t>(operands),
                 .literal = Scalar::of_integer(DType::S32, unit)});
}

Reg Builder::zero_block(int unit) {
  code_.cooperative_unit = unit;
  return shared({Code::Pack, {DType::F32, 1, UnitBlock::Sums}, {literal({DType::F32, 0})}});
}

Reg Builder::load_block(RegType type, int memory, const Index& address, int64_t stride) {
  return append(
      {Code::Load, type, {emit(address)}, memory, Fn::Add, Scalar::of_integer(DType::S32, stride)});
}

void Builder::store_block(int memory, const Index& address, Reg block, int64_t stride) {
  append({Code::Store,
          type(block),
          {emit(address), block},
          memory,
          Fn::Add,
          Scalar::of_integer(DType::S32, stride)});
}

Reg Builder::shuffle(Reg value, Reg distance) {
  return pack(mapped(sequence(type(value).lanes), [&](int64_t number) {
    const Reg word = cast(Fn::Bitcast, lane(value, number), DType::U32);
    return cast(Fn::Bitcast, append({Code::Shuffle, {DType::U32}, {word, distance}}),
                type(value).dtype);
  }));
}

Reg Builder::pack(const Regs& lanes) {
  if (lanes.size() == 1) return lanes[0];
  return shared({Code::Pack, {type(lanes[0]).dtype, std::ssize(lanes)}, lanes});
}

Reg Builder::spread(Reg reg, int64_t lanes) {
  if (type(reg).lanes == lanes) return reg;
  ensure(type(reg).lanes == 1, "vectors that meet have one width");
  return shared({Code::Pack, {type(reg).dtype, lanes}, {reg}});
}

Reg Builder::in_any_lane(Reg truths) {
  Reg any = lane(truths, 0);
  for (int64_t number = 1; number < type(truths).lanes; ++number)
    any = apply(Fn::Or, {any, lane(truths, number)});
  return any;
}

Reg Builder::lane(Reg reg, int64_t number) {
  const Instruction& vector = instruction(reg);
  if (vector.type.lanes == 1) return reg;
  if (vector.code == Code::Pack) return vector.operands[number % std::ssize(vector.operands)];
  return shared({Code::Lane, {vector.type.dtype}, {reg}, number});
}

Reg Builder::emit(const Atom& atom) {
  if (atom.kind == Atom::Kind::Variable) {
    ensure(atom.variable != kLane, "a lane is no register");
    return atom.variable;
  }
  const Reg left = emit(atom.left);
  if (atom.kind == Atom::Kind::Product) return apply(Fn::Mul, {left, emit(atom.right)});
  const bool is_quotient = atom.kind == Atom::Kind::Quotient;
  const int64_t divisor = atom.right.constant();
  if (atom.right.is_constant() && divisor == power_below(divisor)) {
    if (!is_quotient) return apply(Fn::And, {left, emit(divisor - 1)});
    return apply(Fn::ShiftRight, {left, emit(std::countr_zero(static_cast<uint64_t>(divisor)))});
  }
  // Unsigned division is the cheaper one.
  const DType positive = integer_type(bytes_of(index_type_), false);
  const Regs operands{cast(Fn::Convert, left, positive),
                      cast(Fn::Convert, emit(atom.right), positive)};
  return cast(Fn::Convert, apply(is_quotient ? Fn::Div : Fn::Rem, operands), index_type_);
}

Reg Builder::emit(const Index& index) {
  // Outer variables come first and the constant last, so that partial sums can leave loops and the
  // constant can become part of an instruction.
  std::optional<Reg> sum;
  const auto add = [&](Reg magnitude, bool negative) {
    if (sum) {
      sum = apply(negative ? Fn::Sub : Fn::Add, {*sum, magnitude});
    } else {
      sum = negative ? apply(Fn::Neg, {magnitude}) : magnitude;
    }
  };
  const auto number = [&](int64_t value) {
    ensure(index_type_ == DType::S64 || std::in_range<int32_t>(value),
           "an index's numbers fit its type");
    return literal(Scalar::of_integer(index_type_, value));
  };
  for (const auto& [atom, factor] : index.terms()) {
    const Reg base = emit(*atom);
    add(std::abs(factor.hint()) == 1 ? base
                                     : apply(Fn::Mul, {base, number(std::abs(factor.hint()))}),
        factor < 0);
  }
  if (!sum) return number(index.constant());
  if (index.constant() != 0) add(number(std::abs(index.constant().hint())), index.constant() < 0);
  return *sum;
}

std::optional<Reg> Builder::emit(const Guard& guard) {
  if (guard.never()) return literal({DType::Pred, 0});
  std::optional<Reg> all;
  for (const Index& bound : guard.bounds()) {
    const Index varying = bound - bound.constant();
    const Reg test = bound.terms().back().factor < 0
                         ? apply(Fn::Le, {emit(-varying), emit(bound.constant())})
                         : apply(Fn::Le, {emit(-bound.constant()), emit(varying)});
    all = all ? apply(Fn::And, {*all, test}) : test;
  }
  return all;
}

Index Builder::as_index(Reg reg, Range range) {
  return Index::variable(cast(Fn::Convert, reg, index_type_), range);
}

Index Builder::narrow(const Index& index, const Index& limit) {
  if (index.is_constant()) return index;
  return as_index(emit(index), {0, std::min(index.range().high, limit.range().high - 1)});
}

int Builder::tensor(Value value, DType dtype) {
  const int slot = slot_of_(value);
  const auto [entry, is_new] = memory_of_slot_.emplace(slot, code_.memories.size());
  if (is_new) {
    slots_.push_back(slot);
    code_.memories.push_back({held_as(dtype), 0, contains(written_slots_, slot)});
  }
  ensure(code_.memories[entry->second].dtype == held_as(dtype), "a tensor is accessed as one type");
  return entry->second;
}

int Builder::add_memory(Memory memory) {
  code_.memories.push_back(memory);
  return static_cast<int>(code_.memories.size()) - 1;
}

int Builder::local_array(DType dtype, int64_t elements) {
  return add_memory({held_as(dtype), elements, true});
}

int Builder::scratch_array() {
  if (!scratch_) scratch_ = local_array(DType::F32, 8 * code_.items);
  return *scratch_;
}

void Builder::note_access(int memory) {
  Memory& accessed = code_.memories[memory];
  if (accessed.written && accessed.local_elements == 0)
    accessed.is_shared |= first_phase_.try_emplace(memory, phase_).first->second != phase_;
}

bool Builder::is_aligned(int memory, const Index& address, int64_t lanes) const {
  const Memory& accessed = code_.memories[memory];
  return address.divisor() % lanes == 0 &&
         (accessed.local_elements == 0 || lanes * bytes_of(accessed.dtype) <= kLocalAlignment);
}

/// Some drivers' converting loads and stores go to memory once for each lane.
bool Builder::moves_as_bits(const Instruction& access) const {
  return code_.memories[access.number].dtype == DType::F16 && access.aligned &&
         access.type.lanes > 1 && !workarounds_.keeps_to_registers;
}

Reg Builder::load(int memory, const Index& address, int64_t lanes, const Guard& guard) {
  const Memory from = code_.memories[memory];
  if (guard.never()) return literal({from.dtype, 0});
  Instruction load{Code::Load, {arithmetic_type(from.dtype), lanes}, {emit(address)}, memory};
  if (const auto condition = emit(guard)) load.operands.push_back(*condition);
  load.aligned = is_aligned(memory, address, lanes);
  note_access(memory);
  if (from.local_elements > 0) return append(load);
  // Equal loads are one, unless there may have been a store between them.
  if (from.written) load.literal.bits = stores_[memory] + loops_ + phase_;
  if (!moves_as_bits(load)) return shared(load);
  load.type.dtype = DType::U16;
  return shared({Code::FromFloat16, {DType::F32, lanes}, {shared(load)}});
}

void Builder::store(int memory, const Index& address, Reg value, const Guard& guard) {
  if (guard.never()) return;
  // Storing a float16 rounds it anyway.
  if (code_.memories[memory].dtype == DType::F16 && instruction(value).code == Code::RoundToFloat16)
    value = instruction(value).operands[0];
  ++stores_[memory];
  Instruction store{Code::Store, type(value), {emit(address), value}, memory};
  if (const auto condition = emit(guard)) store.operands.push_back(*condition);
  store.aligned = is_aligned(memory, address, store.type.lanes);
  note_access(memory);
  if (moves_as_bits(store)) {
    store.type.dtype = DType::U16;
    store.operands[1] = shared({Code::ToFloat16, store.type, {value}});
  }
  append(store);
}

Reg Builder::variable(Reg first) { return append({Code::Variable, type(first), {first}}); }
Reg Builder::read(Reg variable) { return append({Code::Read, type(variable), {variable}}); }

void Builder::assign(Reg variable, Reg value) {
  append({Code::Assign, type(variable), {variable, spread(value, type(variable).lanes)}});
}

void Builder::block(const std::function<void()>& body) {
  scopes_.emplace_back();
  body();
  scopes_.pop_back();
  append({Code::End});
}

void Builder::loop(const Index& first, const Index& limit, int64_t step, int64_t unroll,
                   const std::function<void(const Index&)>& body) {
  if (limit.range().high <= step) {
    when(Guard().below(first, limit), [&] { body(narrow(first, limit)); });
    return;
  }
  if (const int64_t trips = limit.constant() / step;
      step > 1 && limit.is_constant() && trips <= unroll && trips * step == limit.constant() &&
      first.range().high < step) {
    for (int64_t trip = 0; trip < trips; ++trip) body(first + trip * step);
    return;
  }
  ++loops_;
  const Reg counter =
      append({Code::For, {index_type_}, {emit(first), emit(limit), emit(step)}, unroll});
  block([&] { body(Index::axis(counter, limit.range().high)); });
}

void Builder::nest(const Ints& shape, int64_t unrolled,
                   const std::function<void(const Index&)>& body) {
  const std::function<void(int64_t, const Index&)> enter = [&](int64_t dim, const Index& position) {
    if (dim == std::ssize(shape)) {
      body(position);
      return;
    }
    const auto inner = [&](const Index& at) { enter(dim + 1, position * shape[dim] + at); };
    if (dim + unrolled < std::ssize(shape)) {
      loop(0, shape[dim], 1, 0, inner);
    } else {
      for (int64_t at = 0; at < shape[dim]; ++at) inner(at);
    }
  };
  enter(0, 0);
}

void Builder::when(const Guard& guard, const std::function<void()>& body) {
  if (guard.never()) return;
  const std::optional<Reg> condition = emit(guard);
  if (!condition) {
    body();
    return;
  }
  when(*condition, body);
}

void Builder::when(Reg condition, const std::function<void()>& body) {
  append({Code::If, {}, {condition}});
  block(body);
}

void Builder::barrier(Fence fence) {
  if (fence == Fence::Global) ++phase_;
  append({.code = Code::Barrier,
          .number = fence == Fence::Global ? 1 : 0,
          .literal = {DType::Pred, fence == Fence::Subgroup ? 1U : 0U}});
}

}  // namespace anygpu

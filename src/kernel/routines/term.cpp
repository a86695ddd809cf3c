#include "kernel/routines/term.hpp"

#include <mutex>

#include "base/error.hpp"

namespace anygpu::routines {
namespace {

const Term& first_register(const Terms& terms) {
  return *std::ranges::find(terms, false, &Term::is_number);
}

Regs registers(const Terms& terms) {
  return mapped(terms, [&](const Term& term) { return first_register(terms).make(term).reg(); });
}

Term shift(Fn fn, const Term& a, const Term& count) {
  return call(fn, {a, count.is_number() ? count : count.to(a.dtype())});
}

/// Variables that hold some terms.
class State {
 public:
  State(Builder& builder, const Terms& first)
      : b_(builder),
        variables_(mapped(first, [&](const Term& term) { return b_.variable(term.reg()); })) {}

  Terms read() const {
    return mapped(variables_, [&](Reg variable) { return Term(b_, b_.read(variable)); });
  }
  void assign(const Terms& terms) const {
    for (size_t i = 0; i < terms.size(); ++i) b_.assign(variables_[i], terms[i].reg());
  }

 private:
  Builder& b_;
  Regs variables_;
};

/// C++ leaves open which operand it evaluates first, and with it the order of the instructions.
/// Their values do not depend on that.
Routine write_out(const std::string& name, const std::vector<DType>& arguments,
                  const Formula& formula) {
  Kernel signature;
  signature.arguments = mapped(arguments, [](DType dtype) { return RuntimeArgument{dtype}; });
  signature.workarounds.corrects_quotients = true;
  Builder b(signature, {});
  const Reg last = b.argument(static_cast<int>(arguments.size()) - 1);
  const Reg result = formula({b, b.argument(0)}, {b, last}).reg();
  return {name, b.take_code(), result};
}

}  // namespace

Term Term::make(DType dtype, const Term& other) const {
  if (!other.is_number()) return other;
  return {*builder_, builder_->literal(evaluate(Fn::Convert, dtype, {&other.number_, 1}))};
}

Term Term::to(DType dtype) const {
  if (this->dtype() == DType::Pred) return select(*this, make(dtype, 1), 0);
  return {*builder_, builder_->cast(Fn::Convert, reg_, dtype)};
}

Term call(Fn fn, const Terms& operands) {
  Builder& b = first_register(operands).builder();
  return {b, b.apply(fn, registers(operands))};
}

Term multiply_add(const Term& a, const Term& b, const Term& c) {
  Builder& builder = first_register({a, b, c}).builder();
  const Regs in = registers({a, b, c});
  return {builder, builder.multiply_add(in[0], in[1], in[2])};
}

Term select(const Term& condition, const Term& a, const Term& b) {
  Builder& builder = condition.builder();
  return {builder, builder.apply(Fn::Select, concat({condition.reg()}, registers({a, b})))};
}

Term operator<<(const Term& a, const Term& count) { return shift(Fn::ShiftLeft, a, count); }
Term operator>>(const Term& a, const Term& count) { return shift(Fn::ShiftRight, a, count); }

Terms repeat(const Term& trips, const Terms& state,
             const std::function<Terms(const Term&, const Terms&)>& next) {
  Builder& b = state[0].builder();
  const State held(b, state);
  b.loop(0, b.as_index(state[0].make(DType::S32, trips).reg(), {0, INT16_MAX}), 1, 1,
         [&](const Index& trip) { held.assign(next({b, b.emit(trip)}, held.read())); });
  return held.read();
}

Terms unless(const Term& condition, const Terms& usual, const std::function<Terms()>& rare) {
  const State held(condition.builder(), usual);
  condition.builder().when(condition.reg(), [&] { held.assign(rare()); });
  return held.read();
}

const Routine& define(const std::string& name, const std::vector<DType>& arguments,
                      const Formula& formula) {
  // Never destroyed: kernels may be printed while the process ends.
  static auto* const mutex = new std::mutex;
  static auto* const known = new std::map<std::string, Routine>;
  const std::scoped_lock lock(*mutex);
  if (!known->contains(name)) known->emplace(name, write_out(name, arguments, formula));
  ensure(known->at(name).code.arguments == arguments, "routines have names of their own");
  return known->at(name);
}

}  // namespace anygpu::routines

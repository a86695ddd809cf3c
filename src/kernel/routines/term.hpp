#pragma once

// Lets a routine be written with C++'s operators. They mean what they mean in C, but both operands
// have one type, and nothing is evaluated lazily.

#include <concepts>
#include <functional>

#include "kernel/builder.hpp"
#include "kernel/routines/routines.hpp"

namespace anygpu::routines {

/// A register, or a number that takes the type of the register that it meets.
class Term {
 public:
  Term(Builder& builder, Reg reg) : builder_(&builder), reg_(reg) {}
  Term(double number) : number_(Scalar::of(DType::F64, number)) {}
  Term(std::integral auto number) : number_{DType::S64, static_cast<uint64_t>(number)} {}

  bool is_number() const { return builder_ == nullptr; }
  Builder& builder() const { return *builder_; }
  Reg reg() const { return reg_; }
  DType dtype() const { return builder_->type(reg_).dtype; }

  /// `other` as a register. A number gets that type, or this one's.
  Term make(DType dtype, const Term& other) const;
  Term make(const Term& other) const { return other.is_number() ? make(dtype(), other) : other; }
  /// A truth value gives 0 or 1.
  Term to(DType dtype) const;
  Term as(DType dtype) const { return {*builder_, builder_->cast(Fn::Bitcast, reg_, dtype)}; }

 private:
  Builder* builder_ = nullptr;
  Reg reg_ = 0;
  Scalar number_;
};
using Terms = std::vector<Term>;

Term call(Fn fn, const Terms& operands);
Term multiply_add(const Term& a, const Term& b, const Term& c);
Term select(const Term& condition, const Term& a, const Term& b);

inline Term operator-(const Term& a) { return call(Fn::Neg, {a}); }
inline Term operator~(const Term& a) { return call(Fn::Not, {a}); }
inline Term operator+(const Term& a, const Term& b) { return call(Fn::Add, {a, b}); }
inline Term operator-(const Term& a, const Term& b) { return call(Fn::Sub, {a, b}); }
inline Term operator*(const Term& a, const Term& b) { return call(Fn::Mul, {a, b}); }
inline Term operator/(const Term& a, const Term& b) { return call(Fn::Div, {a, b}); }
inline Term operator&(const Term& a, const Term& b) { return call(Fn::And, {a, b}); }
inline Term operator|(const Term& a, const Term& b) { return call(Fn::Or, {a, b}); }
inline Term operator^(const Term& a, const Term& b) { return call(Fn::Xor, {a, b}); }
inline Term operator==(const Term& a, const Term& b) { return call(Fn::Eq, {a, b}); }
inline Term operator!=(const Term& a, const Term& b) { return call(Fn::Ne, {a, b}); }
inline Term operator<(const Term& a, const Term& b) { return call(Fn::Lt, {a, b}); }
inline Term operator<=(const Term& a, const Term& b) { return call(Fn::Le, {a, b}); }
inline Term operator>(const Term& a, const Term& b) { return call(Fn::Lt, {b, a}); }
inline Term operator>=(const Term& a, const Term& b) { return call(Fn::Le, {b, a}); }
inline Term min(const Term& a, const Term& b) { return call(Fn::Min, {a, b}); }
inline Term max(const Term& a, const Term& b) { return call(Fn::Max, {a, b}); }
/// The count may have any type, and is taken modulo the width.
Term operator<<(const Term& a, const Term& count);
Term operator>>(const Term& a, const Term& count);

/// The state after `trips` calls of `next`, which is also given the trip's number.
Terms repeat(const Term& trips, const Terms& state,
             const std::function<Terms(const Term&, const Terms&)>& next);
/// What `rare` gives if the condition holds, and `usual` if not.
Terms unless(const Term& condition, const Terms& usual, const std::function<Terms()>& rare);

/// Of a routine's first argument and its last.
using Formula = std::function<Term(const Term&, const Term&)>;
/// The formula is written out the first time that the name is asked for.
const Routine& define(const std::string& name, const std::vector<DType>& arguments,
                      const Formula& formula);

}  // namespace anygpu::routines

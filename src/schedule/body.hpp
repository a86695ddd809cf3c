#pragma once

#include "ir/graph.hpp"

namespace anygpu {

/// The variables of a body's indices. Those below kFirstDynamic are the kernel's axes.
constexpr int kFirstDynamic = 8;
constexpr int kFirstArgument = 1 << 20;
/// Indices below it are computed in 32 bits.
constexpr int64_t kNarrowLimit = int64_t{1} << 30;

/// One step of a scalar program. Operands name earlier steps.
struct Step {
  enum class Kind : uint8_t {
    Literal,     ///< `literal`.
    Argument,    ///< The kernel's run-time argument `number`.
    Input,       ///< What the template hands in as `number`: a sum, a running value.
    Position,    ///< `index`.
    Test,        ///< Whether `guard` holds.
    Apply,       ///< `fn` of the operands.
    Bind,        ///< Gives variable `number` its operand's value, which lies in `range`.
    Load,        ///< Element `index` of tensor `number` if `guard` holds, else zero.
    Store,       ///< Writes its operand likewise. If `is_atomic`, it combines it by `fn`.
    LocalLoad,   ///< As Load, from array `number` of a LoopWork.
    LocalStore,  ///< Likewise.
  };
  Kind kind = Kind::Literal;
  DType dtype = DType::F32;
  int number = 0;
  Index index;
  Guard guard;
  Fn fn = Fn::Add;
  std::vector<int> operands;
  Scalar literal;
  Range range;
  bool is_atomic = false;

  /// Whether it gives a symbolic size, which becomes an argument of the step's type.
  bool is_number() const {
    return kind == Kind::Position && index.is_constant() && !index.is_plain();
  }
  bool is_access() const { return kind == Kind::Load || kind == Kind::Store; }
  bool is_local() const { return kind == Kind::LocalLoad || kind == Kind::LocalStore; }
};

/// What fused ops do at one point of a kernel's axes. It says nothing of items, groups or vectors:
/// a template decides those, and runs the body where it needs it.
struct Body {
  std::vector<Step> steps;
  std::vector<int> results;

  int add(Step step);
  /// Goes on with the steps of a body that has no results.
  void append(const Body& next);
  int cost() const;
  /// Applies `change` to every index and bound.
  void transform(const std::function<Index(const Index&)>& change);
};

/// Whether `lanes` neighbouring points along the variable, from a multiple of `lanes` on, make the
/// access touch one element or adjacent ones.
bool is_vectorizable(const Step& access, int variable, Size extent, int64_t lanes);

/// Whether the next point along the variable mostly makes the access touch the next element.
bool is_contiguous(const Step& access, int variable);

/// How many elements the access moves on for each point along the variable, over the first 16.
double stride_along(const Step& access, int variable);

/// The load that spans the most bytes; null if there is none.
const Step* widest_load(const Body& body);

}  // namespace anygpu

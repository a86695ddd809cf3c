#include "schedule/generalize.hpp"

#include <map>

#include "base/error.hpp"

namespace anygpu {
namespace {

/// Bounds, offsets and positions change with the shapes. Shifts, masks and a hash's numbers do not.
bool may_be_a_size(Scalar operand, Fn fn) {
  if (fn == Fn::Min || fn == Fn::Max)
    return bytes_of(operand.dtype) == 4 || operand.dtype == DType::S64;
  return (operand.dtype == DType::S32 || operand.dtype == DType::S64) &&
         (operand.integer() < -1 || operand.integer() > 1) &&
         (is_comparison(fn) || fn == Fn::Add || fn == Fn::Sub || fn == Fn::Select);
}

class Generalizer {
 public:
  Generalizer(Kernel& kernel, int64_t alignment)
      : kernel_(kernel),
        alignment_(alignment),
        limit_(kernel.wide_indices ? int64_t{1} << 48 : int64_t{1} << 30) {}

  /// 0 and 1 are part of the form.
  Index size(int64_t value) {
    if (value < 0) return -size(-value);
    if (value <= 1) return value;
    const int64_t step = value % alignment_ == 0 ? alignment_ : 1;
    const int id = kFirstArgument + static_cast<int>(kernel_.arguments.size());
    kernel_.arguments.push_back({Scalar::of_integer(DType::S64, value / step), true});
    return Index::variable(id, {1, limit_ / step}) * step;
  }

  Index index(const Index& original) {
    if (const auto found = known_.find(original); found != known_.end()) return found->second;
    Index sum;
    for (const auto& [atom, factor] : original.terms()) {
      Index base;
      if (atom->kind == Atom::Kind::Variable) {
        base = Index::variable(atom->variable, widen(atom->range));
      } else {
        const Index left = index(atom->left);
        base = combine(atom->kind, left, index(atom->right));
      }
      sum = sum + base * size(factor);
    }
    return known_[original] = sum + size(original.constant());
  }

  void body(Body& body) {
    body.transform([&](const Index& original) { return index(original); });
    for (Step& step : body.steps) {
      if (step.kind == Step::Kind::Bind) step.range = widen(step.range);
      if (step.kind == Step::Kind::Apply) {
        for (const int operand : step.operands) {
          if (may_be_a_size(body.steps[operand].literal, step.fn))
            pass_at_launch(body.steps[operand]);
        }
      }
      if (step.dtype == DType::F32) pass_at_launch(step);
    }
  }

 private:
  Range widen(Range range) const { return {range.low < 0 ? range.low : 0, limit_}; }

  void pass_at_launch(Step& step) {
    if (step.kind != Step::Kind::Literal) return;
    step.kind = Step::Kind::Argument;
    step.number = static_cast<int>(kernel_.arguments.size());
    kernel_.arguments.push_back({step.literal, false});
  }

  Kernel& kernel_;
  int64_t alignment_;
  int64_t limit_;
  std::map<Index, Index> known_;
};

}  // namespace

void generalize(Kernel& kernel, int64_t alignment) {
  Generalizer generalizer(kernel, alignment);
  for (Body* body : kernel.bodies()) generalizer.body(*body);
  const auto sizes = [&](std::initializer_list<Index*> extents) {
    for (Index* extent : extents) *extent = generalizer.size(extent->constant());
  };
  std::visit(Overloaded{[&](MapWork& work) {
                          for (MapSection& one : work.sections) sizes({&one.count, &one.rounds});
                        },
                        [&](ReduceWork& work) { sizes({&work.results, &work.terms}); },
                        [&](ProductWork& work) {
                          sizes({&work.b, &work.m, &work.n, &work.k});
                          work.k_loops.clear();
                        },
                        [](auto& /*work*/) {
                          ensure(false, "only maps, reductions and products are generic");
                        }},
             kernel.work);
}

}  // namespace anygpu

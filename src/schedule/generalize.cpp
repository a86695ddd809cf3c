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
  /// Without an alignment, plain numbers stay.
  Generalizer(Kernel& kernel, std::optional<int64_t> alignment)
      : kernel_(kernel),
        alignment_(alignment),
        limit_(kernel.wide_indices ? int64_t{1} << 48 : kNarrowLimit) {}

  void run() {
    for (Body* one : kernel_.bodies()) body(*one);
    std::visit(*this, kernel_.work);
  }

  void operator()(MapSection& section) {
    indices({&section.count, &section.rounds, &section.row_length});
  }
  void operator()(MapWork& work) { std::ranges::for_each(work.sections, std::ref(*this)); }
  void operator()(ReduceWork& work) { indices({&work.results, &work.terms}); }
  void operator()(RowWork& work) {
    indices({&work.rows, &work.length});
    for (auto& stage : work.stages) std::visit(*this, stage);
  }
  void operator()(LoopWork& work) { indices({&work.groups}); }
  void operator()(LineWork& work) {
    indices({&work.outer, &work.inner});
    if (std::holds_alternative<Scan>(work.op)) indices({&work.length});
  }
  void operator()(TransformWork& work) {
    indices({&work.tiles});
    for (Index& extent : work.terms) indices({&extent});
    work.exists = work.exists.transform([&](const Index& bound) { return index(bound); });
  }
  void operator()(ProductWork& work) {
    indices({&work.b, &work.m, &work.n, &work.k});
    if (alignment_) work.k_loops.clear();
  }
  void operator()(AttentionWork& work) {
    std::ranges::for_each(work.products, std::ref(*this));
    std::ranges::for_each(work.sums, std::ref(*this));
  }

 private:
  void indices(std::initializer_list<Index*> all) {
    for (Index* one : all) *one = index(*one);
  }

  /// `step` times an argument. Whatever else has the same formula shares that.
  Index argument(Size value, int64_t step) {
    const Size steps = value / step;
    ensure(value <= limit_, "a size fits the kernel's indices");
    const auto is_same = [&](const RuntimeArgument& one) {
      return one.is_size && !steps.is_plain() && std::is_eq(compare(one.bits, steps));
    };
    const auto number =
        std::ranges::find_if(kernel_.arguments, is_same) - kernel_.arguments.begin();
    if (number == std::ssize(kernel_.arguments))
      kernel_.arguments.push_back({DType::S64, steps, true});
    const int64_t least = is_surely_ordered(1, steps) ? 1 : 0;
    const int64_t most = alignment_ && steps.is_plain() ? limit_ / step : limit_;
    return Index::variable(kFirstArgument + static_cast<int>(number), {least, most}) * step;
  }

  /// 0 and 1 are part of the form.
  Index size(Size value) {
    if (value.is_plain()) {
      if (!alignment_ || std::abs(value.hint()) <= 1) return value;
      return value < 0 ? -size(-value)
                       : argument(value, value % *alignment_ == 0 ? *alignment_ : 1);
    }
    const auto [gains, losses, offset] = by_sign(value);
    const auto part = [&](Size sum) {
      if (sum == 0) return Index();
      return argument(sum, alignment_ ? std::gcd(sum.divisor(), *alignment_) : sum.divisor());
    };
    return part(gains) - part(losses) + size(offset);
  }

  /// With wide ranges a dividend may seem negative, which only a power of two can take.
  Index divisor(Size value, const Index& dividend) {
    ensure(value >= 1, "a divisor is positive");
    const int64_t twos = value.divisor() & -value.divisor();
    if (value.is_plain() && (alignment_ || value == twos || dividend.range().low >= 0))
      return size(value);
    if (alignment_) return argument(value, std::gcd(twos, *alignment_));
    return argument(value, dividend.range().low >= 0 ? value.divisor() : twos);
  }

  Index index(const Index& original) {
    if (!alignment_ && original.is_plain()) return original;
    if (const auto found = known_.find(original); found != known_.end()) return found->second;
    Index sum;
    for (const auto& [atom, factor] : original.terms()) {
      Index base;
      if (atom->kind == Atom::Kind::Variable) {
        base = Index::variable(atom->variable, widen(atom->range));
      } else {
        const Index left = index(atom->left);
        const bool divides = atom->kind != Atom::Kind::Product && atom->right.is_constant();
        base = combine(atom->kind, left,
                       divides ? divisor(atom->right.constant(), left) : index(atom->right));
      }
      // A product with a sum would be a product of its own, which no other index could share.
      const bool is_whole = !factor.is_plain() && is_surely_ordered(0, factor);
      const int64_t step = alignment_ ? std::gcd(factor.divisor(), *alignment_) : factor.divisor();
      sum = sum + base * (is_whole ? argument(factor, step) : size(factor));
    }
    return known_[original] = sum + size(original.constant());
  }

  void body(Body& body) {
    for (Step& step : body.steps) {
      if (step.is_number()) pass(step, std::exchange(step.index, 0).constant());
      if (step.kind == Step::Kind::Bind) step.range = widen(step.range);
    }
    body.transform([&](const Index& original) { return index(original); });
    if (!alignment_) return;
    for (Step& step : body.steps) {
      if (step.kind == Step::Kind::Apply) {
        for (const int operand : step.operands) {
          if (may_be_a_size(body.steps[operand].literal, step.fn))
            pass_literal(body.steps[operand]);
        }
      }
      if (step.dtype == DType::F32) pass_literal(step);
    }
  }

  Range widen(Range range) const {
    if (!alignment_ && range.low.is_plain() && range.high.is_plain()) return range;
    if (is_surely_ordered(0, range.low)) return {0, limit_};
    return {range.low.is_plain() ? range.low.hint() : -limit_, limit_};
  }

  void pass_literal(Step& step) {
    if (step.kind == Step::Kind::Literal) pass(step, static_cast<int64_t>(step.literal.bits));
  }

  void pass(Step& step, Size bits) {
    step.kind = Step::Kind::Argument;
    step.number = static_cast<int>(kernel_.arguments.size());
    kernel_.arguments.push_back({step.dtype, bits});
  }

  Kernel& kernel_;
  std::optional<int64_t> alignment_;
  int64_t limit_;
  std::map<Index, Index> known_;
};

}  // namespace

void generalize(Kernel& kernel, int64_t alignment) { Generalizer(kernel, alignment).run(); }

void pass_symbolic_sizes(Kernel& kernel) { Generalizer(kernel, std::nullopt).run(); }

}  // namespace anygpu

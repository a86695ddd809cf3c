#include "ops/merging.hpp"

// Each element of a merged run finds its own source, by a binary search for how many of those
// before it come from the first run. The first of a few neighbours searches the whole runs, and the
// others start from there.

namespace anygpu {
namespace {

constexpr int64_t kFirstRun = 512;
constexpr int64_t kNeighbours = 32;

/// The two runs that meet at some positions of the lines.
class Pair {
 public:
  Pair(const Exprs& tensors, const Precedes& precedes, const Expr& position, int64_t run)
      : tensors_(tensors),
        precedes_(precedes),
        rank_(position & static_cast<double>(2 * run - 1)),
        first_(position - rank_),
        second_(smaller(first_ + static_cast<double>(run), position.filled_with(length()))),
        end_(second_ + smaller(position.filled_with(length()) - second_, static_cast<double>(run))),
        sum_(second_ + position) {}

  /// The next element of the first run, which is from `least` on and less than `span` further.
  Expr next_of_first(const Expr& least, int64_t span) const {
    const Expr most = smaller(first_ + rank_, second_);
    Expr next = larger(larger(least, first_), sum_ - end_);
    for (int64_t step = span / 2; step > 0; step /= 2) {
      const Expr tried = smaller(next + static_cast<double>(step), most);
      next = where(precedes_(at(tried - 1), at(sum_ - tried)), tried, next);
    }
    return next;
  }

  Exprs elements(const Expr& next_of_first) const {
    const Expr other = sum_ - next_of_first;
    const Exprs ours = at(next_of_first);
    const Exprs theirs = at(other);
    const Expr is_ours = (other >= end_) | ((next_of_first < second_) & precedes_(ours, theirs));
    return mapped(sequence(std::ssize(ours)),
                  [&](int64_t i) { return where(is_ours, ours[i], theirs[i]); });
  }

 private:
  Size length() const { return tensors_[0].size(1); }
  Exprs at(const Expr& position) const {
    return mapped(tensors_, [&](const Expr& tensor) { return tensor.taken(1, position); });
  }

  const Exprs& tensors_;
  const Precedes& precedes_;
  Expr rank_;
  Expr first_;  ///< Where that run starts.
  Expr second_;
  Expr end_;
  Expr sum_;  ///< Of the positions of both runs' next elements.
};

}  // namespace

Size merging_length(Size length) {
  return length <= 2 * kFirstRun ? Size(bitonic_length(length)) : round_up(length, kFirstRun);
}

Exprs merge_sort(Exprs tensors, const Precedes& precedes) {
  const Shape shape = tensors.at(0).shape();
  if (shape[1] <= 2 * kFirstRun) return bitonic_sort(std::move(tensors), precedes);
  const auto shaped = [](const Exprs& all, const Shape& wanted) {
    return mapped(all, [&](const Expr& tensor) { return tensor.reshaped(wanted); });
  };
  const Shape runs{shape[0] * (shape[1] / kFirstRun), kFirstRun};
  tensors = shaped(bitonic_sort(shaped(tensors, runs), precedes), shape);

  const Shape few{shape[0], shape[1] / kNeighbours};
  const auto positions = [&](const Shape& of, int64_t step) {
    return tensors[0].with(iota(tensors[0].graph(), {DType::S32, of}, axes_of(of)[1] * step));
  };
  // Every pass searches as far as the last, so that all have the same kernels.
  const int64_t longest = bitonic_length(shape[1]);
  for (int64_t run = kFirstRun; run < longest; run *= 2) {
    const Expr leaders = positions(few, kNeighbours);
    const Expr least = Pair(tensors, precedes, leaders, run)
                           .next_of_first(leaders.filled(0), longest)
                           .reshaped(concat(few, {1}))
                           .spread(concat(few, {kNeighbours}))
                           .reshaped(shape);
    const Pair pair(tensors, precedes, positions(shape, 1), run);
    tensors = pair.elements(pair.next_of_first(least, kNeighbours));
  }
  return tensors;
}

}  // namespace anygpu

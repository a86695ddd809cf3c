#pragma once

#include "ops/expression.hpp"
#include "support.hpp"

namespace anygpu {

/// Makes random programs of all kinds of op. Every value is a whole number that float32 holds
/// exactly, so the order of a sum cannot matter, and any difference is a fault.
class Composer {
 public:
  /// The shapes are small, unless they are to be `real_sizes`. The parameters and the results
  /// have the type `stored`.
  explicit Composer(uint64_t seed, bool real_sizes = false, DType stored = DType::F32,
                    Varying vary = std::identity())
      : random_(seed),
        real_sizes_(real_sizes),
        most_elements_(real_sizes ? 300'000 : 9000),
        stored_(stored),
        vary_(std::move(vary)) {}

  /// Some of its results are written over parameters.
  Program program(int64_t steps);
  std::vector<Tensor> arguments(const Graph& graph);

 private:
  struct Bounded {
    Expr x;
    double bound = 0;  ///< Of the magnitude.
  };
  using Pool = std::vector<Bounded>;

  void grow(Pool& pool, int64_t steps, int depth);
  Bounded recent(const Pool& pool);
  /// Some value of the pool, in that shape.
  Bounded fitted(const Pool& pool, const Shape& shape);
  Bounded within(const Bounded& a, double bound);
  Expr indices(const Pool& pool, const Shape& shape, Size count);
  Shape some_shape();

  Bounded arithmetic(const Bounded& a, const Bounded& b);
  Bounded moved(const Bounded& a, const Pool& pool);
  Bounded narrowed(const Bounded& a);
  Bounded reduced(const Bounded& a);
  Bounded product_with(const Bounded& a, const Pool& pool);
  Bounded slid_over(const Bounded& a, const Pool& pool);
  Bounded indexed(const Bounded& a, const Pool& pool);
  Pool scanned(const Pool& pool, int depth);
  Pool branched(const Pool& pool, int depth);

  Random random_;
  bool real_sizes_;
  int64_t most_elements_;
  DType stored_;
  Varying vary_;
};

}  // namespace anygpu

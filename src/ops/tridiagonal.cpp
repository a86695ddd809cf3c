#include "ops/tridiagonal.hpp"

#include <cmath>

#include "ops/linear_algebra.hpp"

// Cuppen's divide and conquer, with the vectors of Gu and Eisenstat. Two solved blocks and their
// coupling make a diagonal matrix plus z z', whose eigenvalues are the roots of
//
//   1 + sum over i of z[i]^2 / (pole[i] - root),
//
// one above each pole. LAPACK first takes out poles that coincide or have no weight, which is
// serial work and changes the sizes. Here they are moved apart and given weight, by less than
// rounding. All levels then have the same shapes, and are the trips of one loop.
//
// Roots run along dimension 1, and poles along dimension 2.

namespace anygpu {
namespace {

/// No root is further above the highest pole.
constexpr double kFurthestRoot = 8;

struct Limits {
  double spacing;  ///< What a pole is raised by, for each pole before it.
  double weight;   ///< The least z.
  double offset;   ///< With those, no root is nearer to a pole.
};

Limits limits_of(const Expr& x) {
  if (x.dtype() == DType::F64) return {0x1p-80, 0x1p-70, 0x1p-230};
  return {0x1p-40, 0x1p-34, 0x1p-120};
}

/// The poles of all blocks, ascending in each.
struct Poles {
  Expr values;
  Expr weights;  ///< The squares of z.
  Expr width;    ///< Of a block.

  Expr own() const { return values.positions(2); }
  Expr root_numbers() const { return transposed(own()); }
  Expr is_in_block() const { return (own() ^ root_numbers()) < width; }
  Expr is_last_root() const {
    const Expr next = root_numbers() + 1;
    return equal(next & (width - 1), 0) | equal(next, next.filled_with(values.size(2)));
  }

  /// Pole a less pole b. The spacing is added last, so that rounding does not lose it.
  Expr distance(const Expr& a, const Expr& b) const {
    return (values.taken(2, a) - values.taken(2, b)) +
           (a - b).to(values.dtype()) * limits_of(values).spacing;
  }
};

/// A root is held as its offset from the nearest pole, which keeps all digits of that distance.
struct Roots {
  Expr pole;
  Expr offset;

  Expr distance_of(const Poles& poles) const { return poles.distance(poles.own(), pole) - offset; }
  /// Whether the true root is higher.
  Expr is_too_low(const Poles& poles) const {
    const Expr terms = where(poles.is_in_block(), poles.weights / distance_of(poles), 0);
    return terms.reduced(Fn::Add, {2}) < -1;
  }
};

/// Bisection of the offset's bits, which takes a fixed number of steps at any magnitude.
Roots roots_of(const Poles& poles) {
  const DType real = poles.values.dtype();
  const DType bits = real == DType::F64 ? DType::S64 : DType::S32;
  const Expr below = poles.root_numbers();
  const Expr half =
      where(poles.is_last_root(), kFurthestRoot, poles.distance(below + 1, below) / 2);
  const Expr is_upper = Roots{below, half}.is_too_low(poles);
  const auto at = [&](const Expr& upper, const Expr& offset) {
    const Expr size = offset.bits_as(real);
    return Roots{upper.positions(1) + upper.to(DType::S32), where(upper, -size, size)};
  };
  const Exprs found = repeat(
      8 * bytes_of(real) - 1,
      {half.filled(limits_of(half).offset).bits_as(bits), half.bits_as(bits), is_upper,
       poles.values, poles.weights, poles.width},
      [&](const Expr& /*trip*/, const Exprs& state) {
        const Expr middle = state[0] + ((state[1] - state[0]) >> 1);
        const Expr is_further =
            state[2] ^ at(state[2], middle).is_too_low({state[3], state[4], state[5]});
        return Exprs{where(is_further, middle, state[0]), where(is_further, state[1], middle)};
      });
  return at(is_upper, found[1]);
}

/// The size of the z for which the rounded roots are exact. Only that gives orthogonal vectors.
Expr exact_weights(const Poles& poles, const Roots& roots) {
  const Expr j = poles.root_numbers();
  const Expr further = where(j < poles.own(), j, j + 1);
  const Expr share = roots.distance_of(poles) /
                     where(poles.is_last_root(), -1, poles.distance(poles.own(), further));
  return root(where(poles.is_in_block(), share, 1).reduced(Fn::Mul, {1}));
}

/// Joins each pair of blocks. The state is the blocks' vectors as rows, their values, and the
/// couplings.
Exprs merge(const Expr& level, const Exprs& state) {
  const Expr& vectors = state[0];
  const Expr& values = state[1];
  const Expr half = level.filled(1) << level;
  const Expr width = half + half;
  const Expr i = values.positions(2);
  const Expr j = transposed(i);
  const Expr middle = (j & -width) + half;
  const Expr coupling = state[2].padded(2, 0, 1).taken(2, middle);
  const Expr after = vectors.taken(2, middle);
  const Expr z = transposed(root(magnitude(coupling)) *
                            (vectors.taken(2, middle - 1) + where(coupling < 0, -after, after)));

  const Expr is_before =
      where((i ^ j) < width,
            where(equal(values, transposed(values)), i < j, values < transposed(values)), i < j);
  const Expr place = transposed(is_before.to(DType::S32).reduced(Fn::Add, {2}));
  const Expr order = transposed(where(equal(place, j), i, 0).reduced(Fn::Add, {2}));
  const Expr size = larger(magnitude(z), limits_of(z).weight).taken(2, order);
  const Poles poles{values.taken(2, order).stored(), (size * size).stored(), width};

  const Roots roots = roots_of(poles);
  // The offset keeps the squares in range.
  const Expr parts = (exact_weights(poles, roots) * (-roots.offset / roots.distance_of(poles)));
  const Expr mixed = where(poles.is_in_block(), parts, 0);
  const Expr unit = (mixed / root((mixed * mixed).reduced(Fn::Add, {2}))).taken(2, place);
  // The weight that a pole was given does not move it, so a zero stays one.
  const Expr is_moved = magnitude(roots.offset) > 2 * std::pow(limits_of(z).weight, 2);
  return {matrix_product(where(z < 0, -unit, unit).stored(), vectors),
          transposed(poles.values.taken(2, roots.pole) + where(is_moved, roots.offset, 0))};
}

}  // namespace

Exprs tridiagonal_eigenvectors(const Expr& diagonal, const Expr& couplings) {
  const Size size = diagonal.size(2);
  const Expr torn = diagonal - magnitude(couplings) - magnitude(couplings).padded(2, -1, 1);
  const Expr identity = identity_like(diagonal.spread({diagonal.size(0), size, size}));
  int64_t levels = 0;
  while (size > int64_t{1} << levels) ++levels;
  const Exprs done = repeat(levels, {identity, torn, couplings}, merge);
  return {transposed(done[0]), done[1]};
}

}  // namespace anygpu

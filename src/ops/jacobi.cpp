#include "ops/jacobi.hpp"

#include <cmath>
#include <limits>

#include "base/error.hpp"
#include "ops/complex.hpp"
#include "ops/linear_algebra.hpp"
#include "ops/sorting.hpp"

namespace anygpu {
namespace {

constexpr int kMostSweeps = 40;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

double epsilon(const Expr& matrix) { return matrix.dtype() == DType::F64 ? 0x1p-53 : 0x1p-24; }

/// The columns' pairs in one round. As many rounds as there are columns pair each with each.
struct Pairs {
  Pairs(const Expr& matrix, const Expr& round)
      : own(matrix.positions(2)),
        partner((round - own + static_cast<double>(own.size(2))) %
                static_cast<double>(own.size(2))),
        first(smaller(own, partner)),
        second(larger(own, partner)) {}

  Expr own;
  Expr partner;
  Expr first;
  Expr second;
};

/// The rotations that make the Hermitian [[a, b], [b', d]] of each pair diagonal.
class Rotations {
 public:
  static Rotations of(const Pairs& pairs, const Expr& diagonal, const Expr& b, const Expr& turns) {
    const Expr size = magnitude(b);
    const Expr gap =
        (diagonal.taken(2, pairs.second) - diagonal.taken(2, pairs.first)) / (2 * size);
    const Expr steep = 1 / (magnitude(gap) + root(1 + gap * gap));
    const Expr tangent = where(gap < 0, -steep, steep);
    const Expr cosine = 1 / root(1 + tangent * tangent);
    const Expr sine = tangent * cosine;
    const Expr share = b / size * sine;
    const Expr is_turned = turns & (size > 0) & !equal(pairs.own, pairs.partner);
    return {pairs.partner,
            where(is_turned, where(pairs.own < pairs.partner, -conjugate(share), share), 0),
            where(is_turned, sine * sine / (1 + cosine), 0)};
  }

  /// Adding a small change keeps the columns' lengths better than a product with the cosine.
  Expr turn(const Expr& matrix) const {
    return matrix + (matrix.taken(2, partner_) * share_ - matrix * loss_);
  }

 private:
  Rotations(const Expr& partner, const Expr& share, const Expr& loss)
      : partner_(partner), share_(share), loss_(loss) {}

  Expr partner_;
  Expr share_;
  Expr loss_;
};

Expr largest_entry(const Expr& matrix) { return magnitude(matrix).reduced(Fn::Max, {1, 2}); }

Expr no_sweeps(const Expr& like) { return like.with(splat(like.graph(), {DType::S32, 0}, {})); }

/// Turns the columns until they are orthogonal. Any further matrices are turned along with them.
Exprs orthogonalize(const Exprs& matrices) {
  const double tolerance =
      epsilon(matrices[0]) * std::sqrt(2.0 * static_cast<double>(matrices[0].size(1)));
  const int64_t columns = matrices[0].size(2);
  const auto round = [&](const Expr& number, const Exprs& state) {
    const Expr& w = state[1];
    const Pairs pairs(w, number);
    const Expr squares = squared_magnitude(w).reduced(Fn::Add, {1});
    const Expr b =
        (conjugate(w) * w.taken(2, pairs.partner)).reduced(Fn::Add, {1}).taken(2, pairs.first);
    const Expr lengths = root(squares) * root(squares.taken(2, pairs.partner));
    // The largest entry is 1. What is far shorter is rounding, and would never settle.
    const Expr matters = smaller(squares, squares.taken(2, pairs.partner)) > std::pow(tolerance, 4);
    const Expr turns =
        (magnitude(b) > tolerance * lengths) & matters & !equal(pairs.own, pairs.partner);
    const Rotations rotations = Rotations::of(pairs, squares, b, turns);
    return concat({state[0] | turns}, mapped(sublist(state, 1), [&](const Expr& matrix) {
                    return rotations.turn(matrix);
                  }));
  };
  const Expr has_turned = diagonal_of(matrices[0]).to(DType::Pred).filled(1);
  const Exprs done = repeat_while(
      concat({no_sweeps(has_turned), has_turned}, matrices),
      [](const Exprs& state) { return state[1] & (state[0] < kMostSweeps); },
      [&](const Exprs& state) {
        return concat({state[0] + 1},
                      repeat(columns, concat({state[1].filled(0)}, sublist(state, 2)), round));
      });
  return sublist(done, 2);
}

/// For a matrix that is not wide: the values, and if asked, U times them and V.
Exprs decompose_tall(const Expr& matrix, bool with_vectors) {
  const Expr largest = largest_entry(matrix);
  const Expr scale = where(largest > 0, largest, 1);
  Exprs matrices{matrix / scale};
  if (with_vectors) matrices.push_back(identity_like(matrix.sliced(1, 0, matrix.size(2))));
  matrices = orthogonalize(matrices);
  const Exprs order = sorted(root(squared_magnitude(matrices[0]).reduced(Fn::Add, {1})), 2, true);
  const auto unless_infinite = [&](const Expr& x) { return where(is_finite(largest), x, kNan); };
  return concat({unless_infinite(order[0] * scale)}, mapped(matrices, [&](const Expr& turned) {
                  return unless_infinite(turned.taken(2, order[1]));
                }));
}

}  // namespace

Exprs hermitian_eigenvectors(const Expr& matrix) {
  require(matrix.size(1) == matrix.size(2), "the matrix must be square");
  const Expr below = matrix.positions(1) > matrix.positions(2);
  const Expr above = matrix.positions(1) < matrix.positions(2);
  const Expr whole = where(below, matrix, where(above, adjoint(matrix), real_part(matrix)));

  const auto round = [](const Expr& number, const Exprs& state) {
    const Expr& a = state[0];
    const Pairs pairs(a, number);
    const Expr b = a.taken(1, pairs.partner).taken(2, pairs.second);
    const Rotations rotations = Rotations::of(pairs, real_part(diagonal_of(a)), b, pairs.own >= 0);
    const Expr turned = rotations.turn(adjoint(rotations.turn(a)));
    const Expr i = a.positions(1);
    return Exprs{where(equal(i, pairs.partner) & !equal(i, pairs.own), 0, turned),
                 rotations.turn(state[1])};
  };
  const Exprs done = repeat_while(
      {no_sweeps(whole), whole, identity_like(whole)},
      [](const Exprs& state) {
        const Expr& a = state[1];
        const Expr rest = largest_entry(where(equal(a.positions(1), a.positions(2)), 0, a));
        return (rest > largest_entry(a) * (epsilon(a) / 16)) & (state[0] < kMostSweeps);
      },
      [&](const Exprs& state) {
        return concat({state[0] + 1}, repeat(matrix.size(2), sublist(state, 1), round));
      });
  const Exprs order = sorted(real_part(diagonal_of(done[1])), 2, false);
  const Expr is_sound = is_finite(largest_entry(whole));
  return {where(is_sound, done[2].taken(2, order[1]), kNan), where(is_sound, order[0], kNan)};
}

Expr singular_values(const Expr& matrix) {
  return decompose_tall(matrix.size(1) < matrix.size(2) ? adjoint(matrix) : matrix, false)[0];
}

Exprs singular_vectors(const Expr& matrix, bool is_full) {
  if (matrix.size(1) < matrix.size(2)) {
    const Exprs other = singular_vectors(adjoint(matrix), is_full);
    return {other[0], adjoint(other[2]), adjoint(other[1])};
  }
  const Exprs parts = decompose_tall(matrix, true);
  // Reflections give orthonormal columns for the values that are zero, and beyond, too.
  const Exprs qr = householder_qr(parts[1]);
  const Size more = is_full ? matrix.size(1) - matrix.size(2) : Size(0);
  const Expr u = householder_product(qr[0].padded(2, 0, more), qr[1]);
  const Expr is_mirrored = (real_part(diagonal_of(qr[0])) < 0).padded(2, 0, more);
  return {parts[0], where(is_mirrored, -u, u), adjoint(parts[2])};
}

}  // namespace anygpu

#include "ops/jacobi.hpp"

#include <cmath>
#include <limits>

#include "ops/complex.hpp"
#include "ops/linear_algebra.hpp"
#include "ops/qr.hpp"
#include "ops/sorting.hpp"

// Jacobi's method by blocks. The rows are cut into groups of two blocks. One kernel finds each
// group's rotations from a small Hermitian matrix, a product applies them, and the blocks then
// change partners.

namespace anygpu {
namespace {

constexpr int kMostSweeps = 40;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

double epsilon(const Expr& matrix) { return matrix.dtype() == DType::F64 ? 0x1p-53 : 0x1p-24; }

/// Which pairs of a group's rows are turned.
enum class Meeting : uint8_t { All, OfTwoBlocks };

/// As many rounds as there are columns pair each with each, and half as many each of one block with
/// each of the other.
Expr partner_of(const Expr& own, const Expr& round, Meeting meeting) {
  const auto width = static_cast<double>(own.size(2));
  if (meeting == Meeting::All) return (round - own + width) % width;
  return own ^ (round + width / 2);
}

/// The columns' pairs in one round.
struct Pairs {
  Pairs(const Expr& matrix, const Expr& round, Meeting meeting)
      : own(matrix.positions(2)),
        partner(partner_of(own, round, meeting)),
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

  /// What turning adds to the columns. A small change keeps their lengths better than a product
  /// with the cosine.
  Expr change_of(const Expr& matrix) const {
    return matrix.taken(2, partner_) * share_ - matrix * loss_;
  }
  Expr turn(const Expr& matrix) const { return matrix + change_of(matrix); }

 private:
  Rotations(const Expr& partner, const Expr& share, const Expr& loss)
      : partner_(partner), share_(share), loss_(loss) {}

  Expr partner_;
  Expr share_;
  Expr loss_;
};

Expr no_sweeps(const Expr& like) { return like.with(splat(like.graph(), {DType::S32, 0}, {})); }

/// Whether to turn a pair, from its elements on the diagonal and the size of the one off it.
using Criterion = std::function<Expr(const Expr& own, const Expr& other, const Expr& coupling)>;

/// Turns each pair of small Hermitian matrices once. Gives what becomes of them, and the product of
/// the rotations less the identity. Couplings up to `least` stay as they are.
Exprs sweep(const Expr& small, const Criterion& turns, const Expr& least, Meeting meeting) {
  return repeat(
      small.size(2) / (meeting == Meeting::All ? 1 : 2), {small, small.filled(0), least},
      [&](const Expr& round, const Exprs& state) {
        const Expr& a = state[0];
        const Pairs pairs(a, round, meeting);
        const Expr b = a.taken(1, pairs.partner).taken(2, pairs.second);
        const Expr diagonal = real_part(diagonal_of(a));
        const Expr counts = magnitude(b) > state[2];
        const Rotations rotations =
            Rotations::of(pairs, diagonal, b,
                          counts & turns(diagonal, diagonal.taken(2, pairs.partner), magnitude(b)));
        const Expr turned = rotations.turn(adjoint(rotations.turn(a)));
        const Expr i = a.positions(1);
        return Exprs{where(equal(i, pairs.partner) & !equal(i, pairs.own) & counts, 0, turned),
                     state[1] + rotations.change_of(state[1] + identity_like(a))};
      });
}

/// How a matrix's rows are grouped. Rows of zeros fill the last group, and are never turned.
struct Groups {
  explicit Groups(const Expr& matrix)
      : width(std::clamp<int64_t>(matrix.size(1), 1, most_jacobi_rows(matrix))),
        count(ceil_div(int64_t{matrix.size(1)}, width)) {}

  int64_t rows() const { return width * count; }
  /// After so many, each block has met each, and is back in its place.
  int64_t rounds() const { return 2 * count - 1; }

  /// The rows of one block need to meet only once. A small matrix saves the kernels for that.
  Exprs all_rounds(const Exprs& state,
                   const std::function<Exprs(const Exprs&, Meeting)>& round) const {
    const auto take = [&](int64_t trips, const Exprs& first, Meeting meeting) {
      return repeat(trips, first,
                    [&](const Expr& /*trip*/, const Exprs& now) { return round(now, meeting); });
    };
    if (count <= 2) return take(rounds(), state, Meeting::All);
    return take(rounds() - 1, take(1, state, Meeting::All), Meeting::OfTwoBlocks);
  }

  Expr filled(const Expr& x) const { return x.padded(1, 0, rows() - x.size(1)); }
  Expr as_batch(const Expr& x) const { return x.reshaped({x.size(0) * count, width, x.size(2)}); }
  Expr turned(const Expr& x, const Expr& change) const {
    return x + matrix_product(adjoint(change), as_batch(x)).reshaped(x.shape());
  }

  /// The first block stays, and the others move round a circle.
  Expr regrouped(const Expr& x) const {
    if (count == 1) return x;
    const double half = static_cast<double>(width) / 2;
    const Expr block = x.positions(1) / half;
    const Expr step = where(equal(block, 2) | equal(block, static_cast<double>(rounds())), -1,
                            (block & 1) * 4 - 2);
    return x.taken(1, x.positions(1) + where(equal(block, 0), 0, step) * half);
  }

  int64_t width;
  int64_t count;
};

/// Turns the rows until they are orthogonal. Any further matrices are turned along with them.
Exprs orthogonalize(const Exprs& matrices) {
  const double tolerance =
      epsilon(matrices[0]) * std::sqrt(2.0 * static_cast<double>(matrices[0].size(2)));
  const Criterion turns = [&](const Expr& own, const Expr& other, const Expr& coupling) {
    // The largest entry is 1. What is far shorter is rounding, and would never settle.
    return (coupling > tolerance * root(own) * root(other)) &
           (smaller(own, other) > std::pow(tolerance, 4));
  };
  const Groups groups(matrices[0]);
  const auto round = [&](const Exprs& state, Meeting meeting) {
    const Expr rows = groups.as_batch(state[1]);
    const Expr change =
        sweep(matrix_product(rows, adjoint(rows)), turns,
              rows.with(splat(rows.graph(), {real_part(rows).dtype(), 0}, {})), meeting)[1];
    return concat({state[0] | !equal(change, 0)},
                  mapped(sublist(state, 1), [&](const Expr& matrix) {
                    return groups.regrouped(groups.turned(matrix, change));
                  }));
  };
  const Expr& first = matrices[0];
  const Expr has_turned =
      first.with(splat(first.graph(), Scalar::of(DType::Pred, 1),
                       {first.size(0) * groups.count, groups.width, groups.width}));
  const Exprs done = repeat_while(
      concat({no_sweeps(first), has_turned},
             mapped(matrices, [&](const Expr& x) { return groups.filled(x); })),
      [](const Exprs& state) { return state[1] & (state[0] < kMostSweeps); },
      [&](const Exprs& state) {
        return concat({state[0] + 1},
                      groups.all_rounds(concat({state[1].filled(0)}, sublist(state, 2)), round));
      });
  return mapped(sublist(done, 2), [&](const Expr& x) { return x.sliced(1, 0, first.size(1)); });
}

/// For a matrix that is not wide: the values, and if asked, U times them and V.
Exprs decompose_tall(const Expr& matrix, bool with_vectors) {
  const Expr largest = largest_entry(matrix);
  const Expr scale = where(largest > 0, largest, 1);
  Exprs matrices{adjoint(matrix / scale)};
  if (with_vectors) matrices.push_back(identity_like(matrix.sliced(1, 0, matrix.size(2))));
  matrices = mapped(orthogonalize(matrices), adjoint);
  const Exprs order = sorted(root(squared_magnitude(matrices[0]).reduced(Fn::Add, {1})), 2, true);
  const auto unless_infinite = [&](const Expr& x) { return where(is_finite(largest), x, kNan); };
  return concat({unless_infinite(order[0] * scale)}, mapped(matrices, [&](const Expr& turned) {
                  return unless_infinite(turned.taken(2, order[1]));
                }));
}

}  // namespace

int64_t most_jacobi_rows(const Expr& matrix) { return bytes_of(matrix.dtype()) > 4 ? 16 : 32; }

Exprs diagonalize(const Expr& matrix) {
  const auto largest_coupling = [](const Expr& a) {
    return largest_entry(where(equal(a.positions(1), a.positions(2)), 0, a));
  };
  // Turning what rounding leaves between equal values would only stir the rest up.
  const Criterion turns = [](const Expr& own, const Expr& other, const Expr& coupling) {
    return coupling > smaller(magnitude(own), magnitude(other)) * epsilon(coupling);
  };
  const Exprs done = repeat_while(
      {no_sweeps(matrix), matrix, identity_like(matrix)},
      [&](const Exprs& state) {
        const Expr& a = state[1];
        return (largest_coupling(a) > largest_entry(a) * (epsilon(a) / 16)) &
               (state[0] < kMostSweeps);
      },
      [&](const Exprs& state) {
        // Among equal values, a coupling is about the square of the others, and its rotation is
        // large. Turned at once, such pairs would keep the others from falling quadratically.
        const Expr rest = largest_coupling(state[1]);
        const Expr least = rest * smaller(64 * rest / largest_entry(state[1]), 1.0 / 64);
        const Exprs swept = sweep(state[1], turns, least, Meeting::All);
        return Exprs{state[0] + 1, swept[0], state[2] + matrix_product(state[2], swept[1])};
      });
  return {done[2], real_part(diagonal_of(done[1]))};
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

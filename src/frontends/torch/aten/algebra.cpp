#include "frontends/torch/aten/call.hpp"
#include "ops/complex.hpp"
#include "ops/fourier.hpp"
#include "ops/hermitian.hpp"
#include "ops/jacobi.hpp"
#include "ops/linear_algebra.hpp"
#include "ops/lu.hpp"
#include "ops/qr.hpp"
#include "ops/schur.hpp"

// Products, factorisations and Fourier transforms.

namespace anygpu::aten {
namespace {

Expr product_of(Call& call, const char* left, const char* right) {
  const Expr a = call.tensor(left);
  const Expr b = call.tensor(right);
  require(a.dtype() == b.dtype(),
          "expected both operands to have the same dtype, but got {} and {}", name(a.dtype()),
          name(b.dtype()));
  require(a.dtype() != DType::Pred, "not implemented for 'Bool'");
  const Ints batch = a.shape().size() == 3 ? Ints{3} : Ints{};
  const Contraction labels{concat(batch, {0, 1}), concat(batch, {1, 2}), concat(batch, {0, 2}),
                           call.precision()};
  return a.with(
      contract(call.graph(), a.value(), b.value(), labels, computed_as(call.result().dtype)));
}

Lowering added_product(const char* left, const char* right) {
  return [=](Call& call) {
    const Expr sums = product_of(call, left, right);
    const Expr scaled = sums * call.number("alpha", sums.dtype());
    // With a beta of 0, not even a NaN of `self` counts.
    if (call.real("beta") == 0) return Exprs{scaled};
    const Expr old = call.operand("self", sums.dtype());
    return Exprs{scaled + old * call.number("beta", sums.dtype())};
  };
}

Expr matrices(Call& call, const char* argument) { return as_matrices(call.tensor(argument)); }

/// The number of the first column, from 1 on, that is true in the row; else 0.
Expr first_failure(const Expr& row) {
  const Expr first = where(row, row.positions(2) + 1, INT32_MAX).reduced(Fn::Min, {2});
  return where(equal(first, INT32_MAX), 0, first);
}

Exprs cholesky_factor(Call& call) {
  const Expr matrix = matrices(call, "self");
  const bool is_upper = call.flag("upper");
  const Expr lower = cholesky_so_far(is_upper ? adjoint(matrix) : matrix);
  return {is_upper ? adjoint(lower) : lower, first_failure(!(real_part(diagonal_of(lower)) > 0))};
}

Exprs triangular_solution(Call& call) {
  const Shape shape = call.result().shape;
  const bool is_left = call.flag("left");
  const auto operand = [&](const char* argument) {
    const Expr x = with_rank(call.tensor(argument), std::ssize(shape));
    const Expr all = as_matrices(x.spread(
        concat(sublist(shape, 0, shape.size() - 2), sublist(x.shape(), shape.size() - 2))));
    return is_left ? all : all.transposed({0, 2, 1});
  };
  const Expr x = solve_triangular(operand("self"), operand("B"),
                                  call.flag("upper") == is_left ? Triangle::Upper : Triangle::Lower,
                                  call.flag("unitriangular") ? Diagonal::Ones : Diagonal::Given);
  return {is_left ? x : x.transposed({0, 2, 1})};
}

Exprs lu_factors(Call& call) {
  require(call.flag("pivot"), "an LU factorisation without pivoting is not supported");
  const Exprs factors = pivoted_lu(matrices(call, "A"));
  return {factors[0], factors[1] + 1, first_failure(equal(diagonal_of(factors[0]), 0))};
}

Exprs qr_factors(Call& call) {
  const Expr matrix = matrices(call, "A");
  const Exprs packed = householder_qr(matrix);
  const Shape triangle = call.result(1).shape;
  const Expr top = packed[0].sliced(1, 0, triangle[triangle.size() - 2]);
  const Expr r = where(top.positions(1) > top.positions(2), 0, top);
  if (call.word("mode") == "r") return {r.sliced(0, 0, 0), r};
  return {householder_product(packed[0].padded(2, 0, r.size(1) - matrix.size(2)), packed[1]), r};
}

/// A result that was not asked for is empty.
Expr if_wanted(const Call& call, size_t number, const Expr& value) {
  return call.result(number).elements() > 0 ? value : value.sliced(0, 0, 0);
}

Exprs singular(Call& call) {
  const Expr matrix = matrices(call, "A");
  if (product(matrix.shape()) == 0) {
    return mapped(sequence(3), [&](int64_t i) {
      const Expr zeros(call.graph(),
                       splat(call.graph(), {call.result(i).dtype}, call.result(i).shape));
      return call.result(i).elements() > 0 ? identity_like(as_matrices(zeros)) : zeros;
    });
  }
  if (!call.flag("compute_uv"))
    return {matrix.sliced(0, 0, 0), singular_values(matrix), matrix.sliced(0, 0, 0)};
  const Exprs found = singular_vectors(matrix, call.flag("full_matrices"));
  return {found[1], found[0], found[2]};
}

Exprs fourier_transform(Call& call) {
  const Expr x = call.wide();
  const auto rank = std::ssize(x.shape());
  const Ints dims =
      mapped(call.integers("dim"), [&](int64_t dim) { return dim < 0 ? dim + rank : dim; });
  if (dims.empty()) return {x};
  const Ints order = concat(other_dims(rank, dims), dims);
  const Expr moved = x.transposed(order);
  const auto count = std::ssize(dims);
  const bool to_real = call.name() == "_fft_c2r";
  const bool is_inverse = to_real || (call.has("forward") && !call.flag("forward"));
  const Expr made = [&] {
    if (to_real) return inverse_real_fourier(moved, count, call.integer("last_dim_size"));
    if (call.flag("onesided")) return real_fourier(moved, count);
    return is_inverse ? inverse_fourier(moved, count) : fourier(moved.to(DType::C64), count);
  }();
  // The normalisations 0, 1 and 2 divide by 1, by the root of the number of points, and by that.
  const auto points =
      static_cast<double>(product(pick(to_real ? call.result().shape : x.shape(), dims)));
  const double scale = std::pow(
      points, (is_inverse ? 1 : 0) - static_cast<double>(call.integer("normalization")) / 2);
  return {(made * scale).transposed(positions_in(order, sequence(rank)))};
}

}  // namespace

Lowerings algebra_lowerings() {
  return {
      {"mm", [](Call& c) { return Exprs{product_of(c, "self", "mat2")}; }},
      {"bmm", [](Call& c) { return Exprs{product_of(c, "self", "mat2")}; }},
      {"addmm", added_product("mat1", "mat2")},
      {"baddbmm", added_product("batch1", "batch2")},
      {"linalg_cholesky_ex", cholesky_factor},
      {"linalg_solve_triangular", triangular_solution},
      {"linalg_lu_factor_ex", lu_factors},
      {"order_of_rows",
       [](Call& c) {
         const Expr swaps = c.tensor("pivots").to(DType::S32) - 1;
         const Size rows = c.result().shape.back();
         const Shape shape{c.result().elements() / rows, 1, swaps.shape().back()};
         return Exprs{order_of_rows(swaps.reshaped(shape), rows)};
       }},
      {"linalg_qr", qr_factors},
      {"geqrf", [](Call& c) { return householder_qr(matrices(c, "self")); }},
      {"_linalg_svd", singular},
      {"_linalg_eigh",
       [](Call& c) {
         const Expr matrix = matrices(c, "A");
         const Exprs found =
             hermitian_eigenvectors(lower_case(c.word("UPLO")) == "u" ? adjoint(matrix) : matrix);
         return Exprs{found[1], if_wanted(c, 1, found[0])};
       }},
      {"linalg_eig",
       [](Call& c) {
         const Exprs found = general_eigenvectors(matrices(c, "self"));
         return Exprs{found[0], found[2]};
       }},
      {"_fft_c2c", fourier_transform},
      {"_fft_r2c", fourier_transform},
      {"_fft_c2r", fourier_transform},
  };
}

}  // namespace anygpu::aten

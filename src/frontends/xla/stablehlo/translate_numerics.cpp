// Factorisations, Fourier transforms, selection and random bits.

#include <map>
#include "base/error.hpp"
#include "base/lists.hpp"
#include "frontends/xla/stablehlo/translate.hpp"
#include "ops/complex.hpp"
#include "ops/fourier.hpp"
#include "ops/hermitian.hpp"
#include "ops/jacobi.hpp"
#include "ops/linear_algebra.hpp"
#include "ops/lu.hpp"
#include "ops/qr.hpp"
#include "ops/random_bits.hpp"
#include "ops/schur.hpp"
#include "ops/sorting.hpp"

namespace anygpu::stablehlo {
namespace {

Expr operand(const Call& call, size_t number) { return {call.graph, call.operand(number)}; }
Expr matrices(const Call& call, size_t number) { return as_matrices(operand(call, number)); }

Exprs make_cholesky(const Call& call) {
  const Expr matrix = matrices(call, 0);
  return {call.flag("lower") ? cholesky(matrix) : adjoint(cholesky(adjoint(matrix)))};
}

Exprs make_triangular_solve(const Call& call) {
  constexpr int64_t no_transpose = 1;
  constexpr int64_t adjoint_transpose = 3;
  const auto transposed_if = [](const Expr& x, bool transposes) {
    return transposes ? x.transposed({0, 2, 1}) : x;
  };
  // x a = b is a' x' = b'.
  const bool is_right = !call.flag("left_side");
  const int64_t transpose = call.integer("transpose_a");
  const bool transposes = (transpose != no_transpose) != is_right;
  const Expr a = transposed_if(matrices(call, 0), transposes);
  const Expr x = solve_triangular(
      transpose == adjoint_transpose ? conjugate(a) : a, transposed_if(matrices(call, 1), is_right),
      call.flag("lower") != transposes ? Triangle::Lower : Triangle::Upper,
      call.flag("unit_diagonal") ? Diagonal::Ones : Diagonal::Given);
  return {transposed_if(x, is_right)};
}

Exprs make_householder_product(const Call& call) {
  const Expr reflectors = matrices(call, 0);
  const Expr factors = operand(call, 1);
  require(!factors.shape().empty(), "the factors must be a vector");
  return {householder_product(
      reflectors,
      factors.reshaped({reflectors.size(0), 1, factors.shape().back()}).to(reflectors.dtype()))};
}

Exprs make_svd(const Call& call) {
  const Expr matrix = matrices(call, 0);
  if (call.results.size() == 1) return {singular_values(matrix)};
  return singular_vectors(
      matrix,
      entry(call.results, 1).elements() + entry(call.results, 2).elements() ==
          matrix.size(0) * (matrix.size(1) * matrix.size(1) + matrix.size(2) * matrix.size(2)));
}

Exprs make_fft(const Call& call) {
  const Ints lengths = call.integers("fft_length");
  const Expr x = operand(call, 0);
  const int64_t dims = std::ssize(lengths);
  require(dims > 0 && dims <= std::ssize(x.shape()), "it cannot transform {} dimensions", dims);
  switch (call.integer("fft_type")) {
    case 0: return {fourier(x, dims)};
    case 1: return {inverse_fourier(x, dims)};
    case 2: return {real_fourier(x, dims)};
    default: return {inverse_real_fourier(x, dims, lengths.back())};
  }
}

Exprs make_random_bits(const Call& call) {
  constexpr int64_t threefry = 1;
  return (call.integer("rng_algorithm") == threefry ? threefry_bits : philox_bits)(
      operand(call, 0), entry(call.results, 1));
}

Exprs make_top_k(const Call& call) {
  const Expr given = operand(call, 0);
  const Expr x = given.to(is_narrow(given.dtype()) ? DType::F32 : computed_as(given.dtype()));
  const int64_t last = x.rank() - 1;
  require(
      last >= 0 && call.result().rank() == x.rank() && call.result().shape[last] <= x.size(last),
      "the result does not fit the operand");
  const Expr key = is_float(x.dtype()) ? x.with(total_order_key(call.graph, x.value())) : x;
  const Expr order = order_of(key, last, true, call.result().shape[last]);
  return {given.taken(last, order), order};
}

Exprs make_lu(const Call& call) {
  const Expr matrix = matrices(call, 0);
  const Exprs factors = pivoted_lu(matrix);
  return concat(factors, {order_of_rows(factors[1], matrix.size(1))});
}

using Maker = Exprs (*)(const Call&);

const std::map<std::string_view, Maker>& makers() {
  static const std::map<std::string_view, Maker> table{
      {"cholesky", make_cholesky},
      {"fft", make_fft},
      {"rng_bit_generator", make_random_bits},
      {"triangular_solve", make_triangular_solve},
      {"chlo.top_k", make_top_k},
      // Custom calls: XLA's, and those that python/anygpu/_jax/lowerings.py writes.
      {"Qr", [](const Call& c) { return householder_qr(matrices(c, 0)); }},
      {"ProductOfElementaryHouseholderReflectors", make_householder_product},
      {"mhlo.erf", [](const Call& c) { return Exprs{apply(Fn::Erf, {operand(c, 0)})}; }},
      {"mhlo.topk", make_top_k},
      {"anygpu.eig", [](const Call& c) { return general_eigenvectors(matrices(c, 0)); }},
      {"anygpu.eigh", [](const Call& c) { return hermitian_eigenvectors(matrices(c, 0)); }},
      {"anygpu.lu", make_lu},
      {"anygpu.svd", make_svd},
  };
  return table;
}

}  // namespace

std::optional<Values> translate_numerics(const Call& call, std::string_view name) {
  const auto found = makers().find(name);
  if (found == makers().end()) return std::nullopt;
  if (call.graph.elements(call.operand(0)) == 0) {
    // Only the full bases of a matrix without rows or columns have anything but zeros in them.
    return mapped(call.results, [&](const Type& type) {
      const Expr zeros =
          Expr(call.graph, splat(call.graph, Scalar::of(DType::F32, 0), type.shape)).to(type.dtype);
      if (name != "anygpu.svd" || type.elements() == 0) return zeros.value();
      return identity_like(as_matrices(zeros))
          .spread(as_matrices(zeros).shape())
          .reshaped(type.shape)
          .to(type.dtype)
          .value();
    });
  }
  const Exprs made = found->second(call);
  return mapped(sequence(std::ssize(made)), [&](int64_t i) {
    const Type& type = entry(call.results, i);
    return made[i].reshaped(type.shape).to(type.dtype).value();
  });
}

}  // namespace anygpu::stablehlo

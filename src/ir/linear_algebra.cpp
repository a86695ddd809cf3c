#include "ir/linear_algebra.hpp"

#include "base/error.hpp"
#include "ir/build.hpp"
#include "ir/control.hpp"
#include "ir/indexing.hpp"
#include "ir/movement.hpp"

namespace anygpu {
namespace {

/// Arithmetic on matrices [batch, rows, columns] in one trip of a loop over column `j`. A dimension
/// of size 1 is broadcast.
class Columns {
 public:
  Columns(Graph& graph, Value j) : graph_(graph), j_(j) {}

  Value operator()(Fn fn, const Values& operands) const {
    Shape shape(3, 1);
    for (const Value operand : operands) {
      std::ranges::transform(shape, graph_.shape(operand), shape.begin(), std::ranges::max);
    }
    return apply(graph_, fn,
                 each(operands, [&](Value v) { return broadcast(graph_, v, shape, {0, 1, 2}); }));
  }

  Value number(Value like, double value) const {
    return splat(graph_, Scalar::of(graph_.dtype(like), value), {1, 1, 1});
  }

  /// Compares j with the position along a dimension of `like`.
  Value j_is(Fn fn, Value like, int dim) const {
    Shape shape(3, 1);
    shape[dim] = graph_.shape(like)[dim];
    return apply(
        graph_, fn,
        {broadcast(graph_, j_, shape), iota(graph_, {DType::S32, shape}, axes_of(shape)[dim])});
  }

  Value at_j(Value matrix, int dim) const {
    Shape sizes = graph_.shape(matrix);
    sizes[dim] = 1;
    Values starts(3, splat_like(graph_, j_, 0));
    starts[dim] = j_;
    return dynamic_slice(graph_, matrix, starts, sizes);
  }

  Value below_j(Value column) const {
    return (*this)(Fn::Select, {j_is(Fn::Lt, column, 1), column, number(column, 0)});
  }

  Value over_rows(Fn fn, Value matrix) const {
    const Type type = graph_.type(matrix);
    const Value zero = splat(graph_, {type.dtype, 0}, {});
    const Value all = reduce(graph_, {matrix}, {zero}, {{1}}, binary_region(fn, type.dtype))[0];
    return reshape(graph_, all, {type.shape[0], 1, type.shape[2]});
  }

  /// (1 - factor v v') matrix, where v is 1 at row j and `tail` below it.
  Value reflect(Value matrix, Value tail, Value factor) const {
    const Columns& f = *this;
    const Value v = f(Fn::Select, {j_is(Fn::Eq, tail, 1), number(tail, 1), tail});
    const Value shares = f(Fn::Mul, {factor, over_rows(Fn::Add, f(Fn::Mul, {v, matrix}))});
    return f(Fn::Sub, {matrix, f(Fn::Mul, {v, shares})});
  }

 private:
  Graph& graph_;
  Value j_;
};

Value as_batch(Graph& graph, Value matrix) {
  const Shape shape = graph.shape(matrix);
  require(shape.size() >= 2, "a matrix has two dimensions");
  return reshape(
      graph, matrix,
      concat({product(part(shape, 0, shape.size() - 2))}, part(shape, shape.size() - 2)));
}

Values eliminate_column(Graph& graph, Value j, const Values& state) {
  const Columns f(graph, j);
  const Value matrix = state[0];
  const Value zero = f.number(matrix, 0);
  const Value column = f.at_j(matrix, 2);
  const Value head = f.at_j(column, 1);
  const Value rest = f.below_j(column);
  const Value largest = f.over_rows(Fn::Max, f(Fn::Abs, {rest}));
  const Value is_done = f(Fn::Eq, {largest, zero});
  // Scaled, so that the squares neither overflow nor vanish.
  const Value scale = f(Fn::Max, {largest, f(Fn::Abs, {head})});
  const auto square = [&](Value v) {
    return f(Fn::Mul, {f(Fn::Div, {v, scale}), f(Fn::Div, {v, scale})});
  };
  const Value length =
      f(Fn::Mul,
        {scale, f(Fn::Sqrt, {f(Fn::Add, {square(head), f.over_rows(Fn::Add, square(rest))})})});
  const Value away = f(Fn::Select, {f(Fn::Lt, {head, zero}), length, f(Fn::Neg, {length})});
  const Value diagonal = f(Fn::Select, {is_done, head, away});
  const Value factor =
      f(Fn::Select, {is_done, zero, f(Fn::Div, {f(Fn::Sub, {diagonal, head}), diagonal})});
  const Value tail =
      f(Fn::Select, {is_done, zero, f(Fn::Div, {rest, f(Fn::Sub, {head, diagonal})})});

  const Value upper = f(Fn::Select, {f.j_is(Fn::Eq, column, 1), diagonal, column});
  const Value finished = f(Fn::Select, {f.j_is(Fn::Lt, column, 1), tail, upper});
  const Value left = f(Fn::Select, {f.j_is(Fn::Eq, matrix, 2), finished, matrix});
  return {f(Fn::Select, {f.j_is(Fn::Lt, matrix, 2), f.reflect(matrix, tail, factor), left}),
          f(Fn::Select, {f.j_is(Fn::Eq, state[1], 2), factor, state[1]})};
}

}  // namespace

Values householder_qr(Graph& graph, Value matrix) {
  const Type type = graph.type(matrix);
  const Value batch = as_batch(graph, matrix);
  const Shape shape = graph.shape(batch);
  const int64_t steps = std::min(shape[1], shape[2]);
  Values state{batch, splat(graph, {type.dtype, 0}, {shape[0], 1, steps})};
  if (product(shape) > 0) state = counted_loop(graph, steps, state, eliminate_column);
  return {reshape(graph, state[0], type.shape),
          reshape(graph, state[1], concat(part(type.shape, 0, type.shape.size() - 2), {steps}))};
}

Value householder_product(Graph& graph, Value reflectors, Value factors) {
  const Value batch = as_batch(graph, reflectors);
  const Shape shape = graph.shape(batch);
  if (product(shape) == 0) return reflectors;
  const int64_t steps = graph.elements(factors) / shape[0];
  const auto position = [&](int dim) {
    return iota(graph, {DType::S32, shape}, axes_of(shape)[dim]);
  };
  Values state{convert(graph, apply(graph, Fn::Eq, {position(1), position(2)}), graph.dtype(batch)),
               batch, reshape(graph, factors, {shape[0], 1, steps})};
  const auto last_first = [&](Graph& body, Value trip, const Values& in) {
    const Columns f(
        body, apply(body, Fn::Sub, {splat_like(body, trip, static_cast<double>(steps - 1)), trip}));
    return Values{f.reflect(in[0], f.below_j(f.at_j(in[1], 2)), f.at_j(in[2], 2))};
  };
  if (steps > 0) state = counted_loop(graph, steps, state, last_first);
  return reshape(graph, state[0], graph.shape(reflectors));
}

}  // namespace anygpu

#include <cmath>

#include "kernel/emit_body.hpp"
#include "kernel/templates.hpp"

namespace anygpu {
namespace {

/// The matrix times a column of registers, without the products by zero.
Regs times(Builder& builder, const Matrix& matrix, const Regs& column) {
  return mapped(matrix, [&](const std::vector<double>& row) {
    std::optional<Reg> total;
    // Starting from a term with factor 1 saves a product.
    const size_t first = position_of(row, 1.0);
    if (first < row.size()) total = column[first];
    for (size_t i = 0; i < row.size(); ++i) {
      if (row[i] == 0 || i == first) continue;
      const Reg factor = builder.literal_like(column[i], row[i]);
      total = total ? builder.multiply_add(factor, column[i], *total)
                    : builder.apply(Fn::Mul, {factor, column[i]});
    }
    return total.value_or(builder.literal_like(column[0], 0));
  });
}

Guard exists(const Builder& builder, const TransformWork& work, const Index& tile,
             const Index& at) {
  return work.exists.transform([&](const Index& bound) {
    return bound.substitute([&](const Atom& variable) {
      if (variable.variable >= kFirstArgument) return builder.argument_index(variable);
      return variable.variable == 0 ? tile : at;
    });
  });
}

/// One row of a tile, summed by its definition. Sums that are all NaN stay so and are left, which
/// keeps a network that has diverged from being slow.
Regs direct_sums(Builder& builder, const TransformWork& work, const Index& tile, const Index& row) {
  const int64_t side = std::ssize(work.matrix);
  const Reg zero = builder.spread(builder.literal({DType::F32, 0}), work.lanes);
  const Regs sums = mapped(sequence(side), [&](int64_t) { return builder.variable(zero); });
  const auto any_is_a_number = [&] {
    std::optional<Reg> any;
    for (int64_t column = 0; column < side; ++column) {
      const Site site{{}, work.lanes, exists(builder, work, tile, row * side + column)};
      const Reg sum = emit_within(builder, site, builder.read(sums[column]), NAN);
      const Reg is_number = builder.apply(Fn::Eq, {sum, sum});
      any = any ? builder.apply(Fn::Or, {*any, is_number}) : is_number;
    }
    return builder.in_any_lane(*any);
  };
  const auto add_term = [&](const Index& outer, const Index& inner) {
    for (int64_t column = 0; column < side; ++column) {
      const Regs two =
          emit_body(builder, work.factors, {{tile, row * side + column, outer, inner}, work.lanes});
      builder.assign(sums[column],
                     builder.multiply_add(two[0], two[1], builder.read(sums[column])));
    }
  };
  builder.loop(0, builder.size(work.terms[0]), 1, 1, [&](const Index& outer) {
    builder.when(any_is_a_number(), [&] {
      builder.loop(0, builder.hidden(1) * builder.size(work.terms[1]), 1, 1,
                   [&](const Index& inner) { add_term(outer, inner); });
    });
  });
  return mapped(sums, [&](Reg sum) { return builder.read(sum); });
}

/// A transform mixes all of a tile, so one infinity spoils results that by their definition never
/// read it. Such a tile is summed again directly, in a loop, which keeps the kernel quick to build.
Regs repaired(Builder& builder, const TransformWork& work, const Index& tile, const Regs& results) {
  const int64_t side = std::ssize(work.matrix);
  Reg total = results[0];
  for (const Reg result : sublist(results, 1)) total = builder.apply(Fn::Add, {total, result});
  const Reg is_spoilt = builder.apply(
      Fn::Ne, {builder.apply(Fn::Sub, {total, total}), builder.literal_like(total, 0)});
  const Regs kept = mapped(
      results, [&](Reg first) { return builder.variable(builder.spread(first, work.lanes)); });
  builder.when(builder.in_any_lane(is_spoilt), [&] {
    builder.loop(0, builder.hidden(side), 1, 1, [&](const Index& row) {
      const Regs sums = direct_sums(builder, work, tile, row);
      const Reg number = builder.emit(row);
      for (int64_t at = 0; at < std::ssize(kept); ++at) {
        const Reg is_it = builder.apply(Fn::Eq, {number, builder.emit(Index(at / side))});
        builder.assign(kept[at],
                       builder.apply(Fn::Select, {is_it, sums[at % side], builder.read(kept[at])}));
      }
    });
  });
  return mapped(kept, [&](Reg one) { return builder.read(one); });
}

}  // namespace

/// An item loads one tile, and multiplies it from both sides in registers.
void emit_kernel(Builder& builder, const TransformWork& work) {
  const Index vectors = builder.size(work.tiles) / work.lanes;
  const Index group = builder.group_id(ceil_div(vectors, work.items));
  const Index vector = group * work.items + builder.item_id(work.items);
  builder.when(Guard().below(vector, vectors), [&] {
    const Index tile =
        builder.narrow(vector, vectors) * work.lanes + Builder::lane_index(work.lanes);
    const int64_t before = std::ssize(work.matrix[0]);
    const int64_t after = std::ssize(work.matrix);
    const auto halfway = mapped(sequence(before), [&](int64_t row) {
      return times(builder, work.matrix, mapped(sequence(before), [&](int64_t column) {
                     return emit_body(builder, work.element,
                                      {{tile, row * before + column}, work.lanes})[0];
                   }));
    });
    Regs results(after * after);
    const auto finish = [&](int64_t column) {
      for (int64_t at = column; at < after * after; at += after) {
        emit_body(builder, work.finish,
                  {{tile, at}, work.lanes, exists(builder, work, tile, at), {results[at]}});
      }
    };
    for (int64_t column = 0; column < after; ++column) {
      const Regs done = times(builder, work.matrix,
                              mapped(halfway, [&](const Regs& row) { return row[column]; }));
      for (int64_t row = 0; row < after; ++row) results[row * after + column] = done[row];
      if (work.terms.empty()) finish(column);
    }
    if (work.terms.empty()) return;
    results = repaired(builder, work, tile, results);
    for (int64_t column = 0; column < after; ++column) finish(column);
  });
}

}  // namespace anygpu

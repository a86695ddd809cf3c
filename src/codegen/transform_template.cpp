#include "codegen/emit_body.hpp"
#include "codegen/templates.hpp"

namespace anygpu {
namespace {

/// The matrix times a column of registers, without the products by zero.
Regs times(Builder& builder, const Matrix& matrix, const Regs& column) {
  return each(matrix, [&](const std::vector<double>& row) {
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

}  // namespace

/// An item loads one tile, and multiplies it from both sides in registers.
void emit_kernel(Builder& builder, const TransformWork& work) {
  const int64_t vectors = work.tiles / work.lanes;
  const Index group = builder.group_id(ceil_div(vectors, work.items));
  const Index vector = group * work.items + builder.item_id(work.items);
  builder.when(Guard().below(vector, vectors), [&] {
    const Index tile =
        builder.narrow(vector, vectors) * work.lanes + Builder::lane_index(work.lanes);
    const int64_t before = std::ssize(work.matrix[0]);
    const int64_t after = std::ssize(work.matrix);
    const auto halfway = each(sequence(before), [&](int64_t row) {
      return times(builder, work.matrix, each(sequence(before), [&](int64_t column) {
                     return emit_body(builder, work.element,
                                      {{tile, row * before + column}, work.lanes})[0];
                   }));
    });
    for (int64_t column = 0; column < after; ++column) {
      const Regs done =
          times(builder, work.matrix, each(halfway, [&](const Regs& row) { return row[column]; }));
      for (int64_t row = 0; row < after; ++row) {
        const Coordinates at{tile, row * after + column};
        emit_body(builder, work.finish, {at, work.lanes, work.exists.substitute(at), {done[row]}});
      }
    }
  });
}

}  // namespace anygpu

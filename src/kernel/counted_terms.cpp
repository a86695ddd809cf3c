#include "kernel/counted_terms.hpp"

#include "kernel/numerics.hpp"
#include "kernel/templates.hpp"

namespace anygpu {
namespace {

/// A sum is checked for NaN after so many terms.
constexpr int64_t kTermsPerCheck = 16;

Reg factor(Builder& builder, const ProductWork& work, const Side& side, const Site& site) {
  const Reg value = emit_body(builder, side.body, site)[0];
  if (work.tile.terms_per_word() == 1) return value;
  const DType dtype = work.operands == Operands::BFloat16 ? DType::BF16 : DType::F16;
  return emit_function(builder, Fn::Bitcast, DType::U16, dtype, {value});
}

/// A sum that has turned NaN is left, which keeps a network that has diverged from being slow.
Reg direct_sum(Builder& builder, const ProductWork& work, const Side& rows, const Side& columns,
               const Index& m, const Index& n) {
  const Reg sum = builder.variable(builder.literal({DType::F32, 0}));
  const auto add_term = [&](const Index& k) {
    const Reg is_counted = emit_body(builder, work.counted, {{rows.batch, m, n, k}})[0];
    builder.when(is_counted, [&] {
      const Reg a = factor(builder, work, rows, rows.site(m, k, 1));
      const Reg b = factor(builder, work, columns, columns.site(n, k, 1));
      builder.assign(sum, builder.multiply_add(a, b, builder.read(sum)));
    });
  };
  builder.loop(0, ceil_div(rows.depth, kTermsPerCheck), 1, 1, [&](const Index& run) {
    const Reg so_far = builder.read(sum);
    builder.when(builder.apply(Fn::Eq, {so_far, so_far}), [&] {
      builder.loop(0, builder.hidden(kTermsPerCheck), 1, 1, [&](const Index& inside) {
        const Index k = run * kTermsPerCheck + inside;
        builder.when(Guard().below(k, rows.depth),
                     [&] { add_term(builder.narrow(k, rows.depth)); });
      });
    });
  });
  return builder.read(sum);
}

Reg is_equal(Builder& builder, const Index& number, int64_t value) {
  return builder.apply(Fn::Eq, {builder.emit(number), builder.emit(Index(value))});
}

/// The choice with that number. Registers cannot be indexed, so each is asked in turn.
Reg chosen(Builder& builder, const Index& number, const Regs& choices) {
  Reg result = choices[0];
  for (int64_t i = 1; i < std::ssize(choices); ++i)
    result = builder.apply(Fn::Select, {is_equal(builder, number, i), choices[i], result});
  return result;
}

Index chosen(Builder& builder, const Index& number, const Coordinates& choices, int64_t limit) {
  const Regs regs = mapped(choices, [&](const Index& choice) { return builder.emit(choice); });
  return builder.as_index(chosen(builder, number, regs), {0, limit - 1});
}

}  // namespace

Regs counted_sums(Builder& builder, const ProductWork& work, InnerTile& inner, const Side& rows,
                  const Side& columns) {
  const int64_t lanes = work.finish_lanes;
  const int64_t runs = work.tile.item_columns / lanes;
  const Regs sums = mapped(sequence(work.tile.item_rows * runs), [&](int64_t number) {
    return builder.variable(inner.sums(number / runs, number % runs));
  });
  const auto read_sums = [&] { return mapped(sums, [&](Reg sum) { return builder.read(sum); }); };
  const auto is_nan = [&](Reg value) { return builder.apply(Fn::Ne, {value, value}); };
  const auto row_places =
      mapped(sequence(work.tile.item_rows), [&](int64_t i) { return inner.row(i); });
  const auto run_places = mapped(sequence(runs), [&](int64_t i) { return inner.column_run(i); });

  // All of this is one loop over the item's results, which keeps the kernel quick to build.
  const auto repair = [&](const Index& number) {
    const Index run = number / lanes;
    const Index lane = number % lanes;
    const Reg old = chosen(builder, run, read_sums());
    const Regs old_lanes = mapped(sequence(lanes), [&](int64_t i) { return builder.lane(old, i); });
    const Index m = rows.origin + chosen(builder, run / runs, row_places, rows.tile);
    const Index n = columns.origin + chosen(builder, run % runs, run_places, columns.tile) + lane;
    builder.when(is_nan(chosen(builder, lane, old_lanes)), [&] {
      builder.when(Guard().below(m, rows.size).below(n, columns.size), [&] {
        const Reg sum = direct_sum(builder, work, rows, columns, builder.narrow(m, rows.size),
                                   builder.narrow(n, columns.size));
        const Reg repaired = builder.pack(mapped(sequence(lanes), [&](int64_t i) {
          return builder.apply(Fn::Select, {is_equal(builder, lane, i), sum, old_lanes[i]});
        }));
        for (int64_t i = 0; i < std::ssize(sums); ++i) {
          builder.assign(sums[i], builder.apply(Fn::Select, {is_equal(builder, run, i), repaired,
                                                             builder.read(sums[i])}));
        }
      });
    });
  };
  Reg total = builder.read(sums[0]);
  for (const Reg sum : sublist(sums, 1)) total = builder.apply(Fn::Add, {total, builder.read(sum)});
  builder.when(builder.in_any_lane(is_nan(total)),
               [&] { builder.loop(0, builder.hidden(std::ssize(sums) * lanes), 1, 1, repair); });
  return read_sums();
}

}  // namespace anygpu

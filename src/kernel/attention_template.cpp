#include <cmath>

#include "kernel/numerics.hpp"
#include "kernel/staging.hpp"
#include "kernel/templates.hpp"

namespace anygpu {
namespace {

constexpr int64_t kBlock = FlashAttention::kBlock;
constexpr int64_t kLanes = 4;

/// For each of an item's rows, its runs of columns.
using Block = std::vector<Regs>;

/// Attention. A group keeps the sums of a block of rows in registers, and walks over the columns a
/// block at a time: it multiplies, makes weights, and hands those through local memory to the next
/// product. A softmax is shifted by the largest exponent so far, and rescales its sums as that
/// grows.
class AttentionTemplate {
 public:
  AttentionTemplate(Builder& builder, const AttentionWork& work)
      : b_(builder),
        work_(work),
        first_(work.products[0]),
        tile_(first_.tile),
        batches_(b_.size(first_.b)),
        rows_(b_.size(first_.m)),
        columns_(b_.size(first_.n)),
        item_(b_.item_id(tile_.items())),
        totals_(
            mapped(work.sums, [&](const auto& sum) { return make_inner_tile(b_, sum, item_); })) {
    int64_t widest = kBlock;
    for (const ProductWork& sum : work.sums) widest = std::max(widest, sum.tile.columns);
    row_memory_ = staging_memory(b_, tile_, 2, kBlock);
    column_memory_ = staging_memory(b_, tile_, 2, widest);
    weight_memory_ = staging_memory(b_, tile_, stages_for(kBlock).constant(), kBlock);
  }

  void emit() {
    const Index block = place_group();
    for (int64_t row = 0; work_.op.is_softmax && row < tile_.item_rows; ++row) {
      largest_.push_back(b_.variable(number(-INFINITY)));
      mass_.push_back(b_.variable(number(0)));
    }
    const Range blocks{0, ceil_div(columns_.range().high.hint(), kBlock)};
    const Regs span = emit_body(b_, work_.span, {{batch_, block}});
    // The bound is wider than it need be, so that even a single block has a loop and no branch.
    b_.loop(b_.as_index(span[0], blocks), b_.as_index(span[1], {0, blocks.high + 1}), 1, 1,
            [&](const Index& at) { take_columns(b_.narrow(at, blocks.high)); });
    for (size_t i = 0; i < totals_.size(); ++i) finish(work_.sums[i], *totals_[i]);
    if (work_.op.is_softmax) finish_softmax();
  }

 private:
  Reg number(double value) { return b_.literal(Scalar::of(DType::F32, value)); }
  Index stages_for(const Index& terms) const {
    return ceil_div(terms, tile_.depth * tile_.terms_per_word());
  }
  Index row(int64_t number) const { return totals_[0]->row(number); }

  /// Returns the number of the group's block of rows.
  Index place_group() {
    const Index blocks = ceil_div(rows_, kBlock);
    const Index group = b_.group_id(batches_ * blocks);
    const Index turn = work_.goes_by_rows ? group / batches_ : group % blocks;
    batch_ = b_.narrow(work_.goes_by_rows ? group % batches_ : group / blocks, batches_);
    Index block = b_.narrow(work_.op.starts_with_last_rows ? blocks - 1 - turn : turn, blocks);
    origin_ = block * kBlock;
    return block;
  }

  std::unique_ptr<InnerTile> multiply(const ProductWork& product, const Index& first_column) {
    std::unique_ptr<InnerTile> inner = make_inner_tile(b_, product, item_);
    const Side rows{product.rows, product.operands, ProductWork::M, product.row_fetch,
                    rows_,        product.k,        kBlock,         origin_,
                    batch_};
    const Side columns{product.columns, product.operands, ProductWork::N, product.column_fetch,
                       columns_,        product.k,        kBlock,         first_column,
                       batch_};
    const auto left = make_staging(b_, tile_, rows, item_, row_memory_);
    const auto right = make_staging(b_, tile_, columns, item_, column_memory_);
    const std::vector<Staging*> sides{left.get(), right.get()};
    for (Staging* side : sides) side->fetch(0);
    for (Staging* side : sides) side->keep(0);
    run_stages(b_, stages_for(product.k), sides, [&](const Index& stage) {
      inner->multiply_stage(left->reader(stage % 2), right->reader(stage % 2));
    });
    return inner;
  }

  void take_columns(const Index& block) {
    const auto products = mapped(work_.products, [&](const ProductWork& product) {
      return multiply(product, block * kBlock);
    });
    std::vector<Block> weights;
    for (size_t i = 0; i < totals_.size(); ++i) {
      const ProductWork& sum = work_.sums[i];
      const Side side{sum.columns, sum.operands,  ProductWork::N,   sum.column_fetch,
                      sum.n,       columns_,      sum.tile.columns, 0,
                      batch_,      block * kBlock};
      const auto vectors = make_staging(b_, sum.tile, side, item_, column_memory_);
      // The first vectors are on their way while the weights are made.
      vectors->fetch(0);
      if (i == 0) weights = weigh(products, block * kBlock);
      const Side own{
          sum.rows, sum.operands, ProductWork::M, {true, kLanes / tile_.terms_per_word()},
          rows_,    columns_,     kBlock};
      const auto kept = make_staging(b_, tile_, own, item_, weight_memory_);
      hand_on(weights[i], *products[0], *kept);
      vectors->keep(0);
      run_stages(b_, stages_for(kBlock), {vectors.get()}, [&](const Index& stage) {
        totals_[i]->multiply_stage(kept->reader(stage), vectors->reader(stage % 2));
      });
    }
  }

  /// For each sum. Columns beyond the edge weigh nothing.
  std::vector<Block> weigh(const std::vector<std::unique_ptr<InnerTile>>& products,
                           const Index& first_column) {
    std::vector<Block> made(work_.weigh.results.size(), Block(tile_.item_rows));
    for (int64_t i = 0; i < tile_.item_rows; ++i) {
      for (int64_t run = 0; run < tile_.item_columns / kLanes; ++run) {
        const Index m = origin_ + row(i);
        const Index n = first_column + products[0]->column_run(run) + Builder::lane_index(kLanes);
        const Site site{{batch_, m, n},
                        kLanes,
                        Guard().below(m, rows_).below(n, columns_),
                        mapped(products, [&](const auto& one) { return one->sums(i, run); })};
        const Regs results = emit_body(b_, work_.weigh, site);
        for (size_t k = 0; k < made.size(); ++k)
          made[k][i].push_back(
              emit_within(b_, site, results[k], k < totals_.size() ? 0 : -INFINITY));
      }
    }
    if (work_.op.is_softmax) take_exponentials(made[0], made[1]);
    return made;
  }

  Reg fold(Fn fn, const Regs& values) {
    return std::accumulate(values.begin() + 1, values.end(), values[0],
                           [&](Reg a, Reg b) { return b_.apply(fn, {a, b}); });
  }
  Reg fold_runs(Fn fn, const Regs& runs) {
    const Reg folded = fold(fn, runs);
    return fold(fn, mapped(sequence(kLanes), [&](int64_t i) { return b_.lane(folded, i); }));
  }

  /// Combines each row's values among the items that hold it. No stage may be in use.
  Regs across_items(Fn fn, const Regs& own) {
    const auto write = [&](const Index& line, const Index& at, Reg values) {
      b_.store(row_memory_, line * (kBlock + Tile::kPadding) + at,
               b_.cast(Fn::Bitcast, values, tile_.on_units() ? DType::U32 : DType::F32));
    };
    int64_t lines = kBlock / tile_.item_columns;
    const auto combine = [&](const Index& at, int64_t lanes) {
      return fold(fn, mapped(sequence(lines), [&](int64_t line) {
                    const Reg loaded =
                        b_.load(row_memory_, line * (kBlock + Tile::kPadding) + at, lanes);
                    return b_.cast(Fn::Bitcast, loaded, DType::F32);
                  }));
    };
    const int64_t run = rows_at_once(tile_);
    for (int64_t i = 0; i < tile_.item_rows; i += run)
      write(totals_[0]->place_in_row(), row(i), b_.pack(sublist(own, i, i + run)));
    b_.barrier();
    // Where many share a row, one does the work for all.
    if (lines > 8) {
      b_.when(Guard().below(item_, kBlock), [&] { write(0, item_, combine(item_, 1)); });
      b_.barrier();
      lines = 1;
    }
    Regs combined;
    for (int64_t i = 0; i < tile_.item_rows; i += run) {
      const Reg rows = combine(row(i), run);
      for (int64_t lane = 0; lane < run; ++lane) combined.push_back(b_.lane(rows, lane));
    }
    return combined;
  }

  void take_exponentials(Block& weights, const Block& exponents) {
    const Regs peaks = across_items(
        Fn::Max, mapped(exponents, [&](const Regs& runs) { return fold_runs(Fn::Max, runs); }));
    Regs factors;
    for (int64_t i = 0; i < tile_.item_rows; ++i) {
      const Reg before = b_.read(largest_[i]);
      const Reg now = b_.apply(Fn::Max, {before, peaks[i]});
      const Reg shift =
          b_.apply(Fn::Select, {b_.apply(Fn::Eq, {now, number(-INFINITY)}), number(0), now});
      const auto power = [&](Reg x) { return b_.apply(Fn::Exp, {b_.apply(Fn::Sub, {x, shift})}); };
      const Regs powers = mapped(exponents[i], power);
      for (size_t run = 0; run < powers.size(); ++run)
        weights[i][run] = b_.apply(Fn::Mul, {weights[i][run], powers[run]});
      factors.push_back(power(before));
      b_.assign(largest_[i], now);
      b_.assign(mass_[i],
                b_.multiply_add(b_.read(mass_[i]), factors[i], fold_runs(Fn::Add, powers)));
    }
    totals_[0]->scale(factors);
  }

  Reg as_staged(Reg weights) {
    if (tile_.terms_per_word() == 1) return weights;
    const DType half = first_.operands == Operands::Float16 ? DType::F16 : DType::BF16;
    return half_bits(b_, emit_function(b_, Fn::Convert, DType::F32, half, {weights}),
                     first_.operands);
  }

  void hand_on(const Block& weights, const InnerTile& layout, Staging& kept) {
    const int64_t rows = rows_at_once(tile_);
    for (int64_t i = 0; i < tile_.item_rows; i += rows) {
      for (int64_t run = 0; run < std::ssize(weights[i]); ++run) {
        kept.put(row(i), layout.column_run(run),
                 mapped(sublist(weights, i, i + rows),
                        [&](const Regs& runs) { return as_staged(runs[run]); }));
      }
    }
  }

  void finish(const ProductWork& sum, InnerTile& inner) {
    for (int64_t i = 0; i < tile_.item_rows; ++i) {
      for (int64_t run = 0; run < sum.tile.item_columns / sum.finish_lanes; ++run) {
        const Index m = origin_ + row(i);
        const Index n = inner.column_run(run) + Builder::lane_index(sum.finish_lanes);
        emit_body(b_, sum.finish,
                  {{batch_, m, n},
                   sum.finish_lanes,
                   Guard().below(m, rows_).below(n, sum.n),
                   {inner.sums(i, run)}});
      }
    }
  }

  void finish_softmax() {
    const Regs masses =
        across_items(Fn::Add, mapped(mass_, [&](Reg mass) { return b_.read(mass); }));
    for (int64_t i = 0; i < tile_.item_rows; ++i) {
      // The device's maximum drops a NaN, which the sum still shows.
      const Reg largest = b_.read(largest_[i]);
      const Reg was_nan = b_.apply(Fn::And, {b_.apply(Fn::Ne, {masses[i], masses[i]}),
                                             b_.apply(Fn::Lt, {largest, number(INFINITY)})});
      const Index m = origin_ + row(i);
      emit_body(b_, work_.statistics,
                {{batch_, m},
                 1,
                 Guard().below(m, rows_).below(totals_[0]->place_in_row(), 1),
                 {b_.apply(Fn::Select, {was_nan, masses[i], largest}), masses[i]}});
    }
  }

  Builder& b_;
  const AttentionWork& work_;
  const ProductWork& first_;
  const Tile& tile_;
  Index batches_;
  Index rows_;
  Index columns_;
  Index item_;
  std::vector<std::unique_ptr<InnerTile>> totals_;
  int row_memory_ = 0;
  int column_memory_ = 0;
  int weight_memory_ = 0;
  Index batch_;
  Index origin_;  ///< The group's first row.
  Regs largest_;  ///< Variables, for each of the item's rows.
  Regs mass_;     ///< Likewise: the sum of the item's own exponentials.
};

}  // namespace

void emit_kernel(Builder& builder, const AttentionWork& work) {
  AttentionTemplate(builder, work).emit();
}

}  // namespace anygpu

#include "kernel/counted_terms.hpp"
#include "kernel/staging.hpp"
#include "kernel/templates.hpp"

namespace anygpu {
namespace {

/// Every matrix product and convolution. A group computes a tile of results, and each of its items
/// keeps a block of sums in registers. With `tile.depth`, the group stages both operands in local
/// memory, fetching the next stage while it multiplies this one; without, items read them directly.
class ProductTemplate {
 public:
  ProductTemplate(Builder& builder, const ProductWork& work)
      : b_(builder),
        work_(work),
        tile_(work.tile),
        k_(b_.size(work.k)),
        rows_{row_body_, work.operands, ProductWork::M, work.row_fetch, b_.size(work.m),
              k_,        tile_.rows},
        columns_{column_body_, work.operands, ProductWork::N, work.column_fetch, b_.size(work.n),
                 k_,           tile_.columns} {}

  void emit() {
    place_group();
    item_ = b_.item_id(tile_.items());
    for (Body* body : {&row_body_, &column_body_}) {
      if (tile_.depth > 0) *body = with_local_tables(b_, *body, item_, tile_.items());
    }
    if (tile_.on_units()) {
      const std::unique_ptr<InnerTile> inner = make_inner_tile(b_, work_, item_);
      sum_fetching_early(*inner);
      finish(*inner);
      return;
    }
    if (tile_.inner != Inner::Plain) {
      const std::unique_ptr<InnerTile> inner = make_inner_tile(b_, work_, item_);
      sum_in_stages(*inner);
      finish(*inner);
      return;
    }
    OuterProducts inner(b_, work_, item_);
    if (work_.is_pipelined) {
      sum_in_a_pipeline(inner);
    } else if (tile_.depth > 0) {
      sum_in_stages(inner);
    } else {
      sum_directly(inner);
    }
    finish(inner);
  }

 private:
  int64_t column_runs() const { return tile_.item_columns / work_.finish_lanes; }
  Index columns_of(const InnerTile& inner, int64_t run) const {
    return columns_.origin + inner.column_run(run) + Builder::lane_index(work_.finish_lanes);
  }

  void place_group() {
    // Groups that follow each other share the operand that is dearer to fetch again.
    Side& fast = tile_.depth > 0 ? columns_ : rows_;
    Side& slow = tile_.depth > 0 ? rows_ : columns_;
    const Index fast_tiles = ceil_div(fast.size, fast.tile);
    const Index slow_tiles = ceil_div(slow.size, slow.tile);
    const Index batches = b_.size(work_.b);
    const Index group = b_.group_id(batches * slow_tiles * fast_tiles);
    fast.origin = b_.narrow(group % fast_tiles, fast_tiles) * fast.tile;
    slow.origin = b_.narrow(group / fast_tiles % slow_tiles, slow_tiles) * slow.tile;
    fast.batch = slow.batch = b_.narrow(group / fast_tiles / slow_tiles, batches);
  }

  void sum_directly(OuterProducts& inner) {
    // A row beyond the edge repeats the last, which keeps bounds checks out of the loop.
    const Coordinates rows = mapped(sequence(tile_.item_rows), [&](int64_t row) {
      Index position = rows_.origin + inner.row(row);
      if (Guard().below(position, rows_.size).always()) return position;
      const Reg last = b_.apply(Fn::Min, {b_.emit(position), b_.emit(rows_.size - 1)});
      return b_.as_index(last, {0, rows_.size.range().high - 1});
    });
    const auto step = [&](const Index& k) {
      const Regs columns = mapped(sequence(column_runs()), [&](int64_t run) {
        return emit_body(b_, columns_.body,
                         columns_.site(columns_of(inner, run), k, work_.finish_lanes))[0];
      });
      inner.multiply(mapped(rows,
                            [&](const Index& row) {
                              return emit_body(b_, rows_.body, rows_.site(row, k, 1))[0];
                            }),
                     columns);
    };
    if (work_.k_loops.empty()) {
      b_.loop(0, k_, 1, 0, step);
    } else {
      b_.nest(work_.k_loops, 0, step);
    }
  }

  void fetch_stage(const Index& stage) {
    for (const auto& side : stagings_) side->fetch(stage);
  }
  void keep_stage(const Index& half) {
    for (const auto& side : stagings_) side->keep(half);
  }
  void multiply_stage(InnerTile& inner, const Index& half) {
    inner.multiply_stage(stagings_[0]->reader(half), stagings_[1]->reader(half));
  }

  /// Returns the number of stages. A barrier must follow.
  Index stage_the_first() {
    for (const Side* side : {&rows_, &columns_}) {
      const int memory = staging_memory(b_, tile_, 2, side->tile);
      stagings_.emplace_back(make_staging(b_, tile_, *side, item_, memory))->fetch(0);
    }
    keep_stage(0);
    return ceil_div(k_, tile_.depth * tile_.terms_per_word());
  }

  void sum_in_stages(InnerTile& inner) {
    const Index stages = stage_the_first();
    run_stages(b_, stages, {stagings_[0].get(), stagings_[1].get()},
               [&](const Index& stage) { multiply_stage(inner, stage % 2); });
  }

  /// A stage on matrix units is as short as a wait for memory. So a stage is fetched at the end of
  /// the trip before, from where the driver's compiler cannot move the loads down to their use.
  void sum_fetching_early(InnerTile& inner) {
    const Index stages = stage_the_first();
    const auto fetch_and_meet = [&](const Index& stage) {
      // Loads have their own bounds. In a branch, one driver waits for them to copy them.
      if (b_.cooperative_unit())
        fetch_stage(stage);
      else
        b_.when(Guard().below(stage, stages), [&] { fetch_stage(b_.narrow(stage, stages)); });
      b_.barrier();
    };
    fetch_and_meet(1);
    b_.loop(0, stages, 1, 1, [&](const Index& stage) {
      multiply_stage(inner, stage % 2);
      b_.when(Guard().below(stage + 1, stages), [&] { keep_stage(1 - stage % 2); });
      fetch_and_meet(stage + 2);
    });
  }

  /// A trip takes a stage from each half of local memory, so all addresses there are fixed. Each
  /// term is read while the one before is multiplied, across the barrier too.
  void sum_in_a_pipeline(OuterProducts& inner) {
    const Index stages = stage_the_first();
    b_.barrier();
    const auto read = [&](int64_t half, int64_t k) {
      return inner.read_term(stagings_[0]->reader(half), stagings_[1]->reader(half), k);
    };
    const Regs ahead = mapped(read(0, 0), [&](Reg run) { return b_.variable(run); });
    const auto held = [&] { return mapped(ahead, [&](Reg run) { return b_.read(run); }); };
    b_.loop(0, stages / 2, 1, 1, [&](const Index& pair) {
      Regs term = held();
      for (const int64_t half : {0, 1}) {
        const Index next = pair * 2 + half + 1;
        b_.when(Guard().below(next, stages), [&] { fetch_stage(b_.narrow(next, stages)); });
        for (int64_t k = 1; k < tile_.depth; ++k)
          inner.multiply_term(std::exchange(term, read(half, k)));
        keep_stage(1 - half);
        b_.barrier();
        inner.multiply_term(std::exchange(term, read(1 - half, 0)));
      }
      for (size_t i = 0; i < term.size(); ++i) b_.assign(ahead[i], term[i]);
    });
    b_.when(Guard().non_negative(stages % 2 - 1), [&] { multiply_stage(inner, 0); });
  }

  void finish(InnerTile& inner) {
    const Regs counted =
        work_.counted.steps.empty() ? Regs() : counted_sums(b_, work_, inner, rows_, columns_);
    for (int64_t row = 0; row < tile_.item_rows; ++row) {
      const Index m = rows_.origin + inner.row(row);
      for (int64_t run = 0; run < column_runs(); ++run) {
        const Index n = columns_of(inner, run);
        const Guard inside = Guard().below(m, rows_.size).below(n, columns_.size);
        const Reg sums =
            counted.empty() ? inner.sums(row, run) : counted[row * column_runs() + run];
        emit_body(b_, work_.finish, {{rows_.batch, m, n}, work_.finish_lanes, inside, {sums}});
      }
    }
  }

  Builder& b_;
  const ProductWork& work_;
  const Tile& tile_;
  Body row_body_ = work_.rows;
  Body column_body_ = work_.columns;
  Index k_;
  Side rows_;
  Side columns_;
  Index item_;
  std::vector<std::unique_ptr<Staging>> stagings_;  ///< Of the rows, and of the columns.
};

}  // namespace

void emit_kernel(Builder& builder, const ProductWork& work) {
  ProductTemplate(builder, work).emit();
}

}  // namespace anygpu

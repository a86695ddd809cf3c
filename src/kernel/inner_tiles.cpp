#include "kernel/inner_tiles.hpp"

#include "base/error.hpp"

namespace anygpu {
namespace {

/// The items of a matrix unit multiply blocks together. The unit fixes which item holds which
/// element of a block, but not which of the tile's rows and columns make up a block. Of each square
/// of two blocks, item (down, across) supplies rows and columns 2 * down + 0..1, and holds those
/// rows of columns 4 * across + 0..3. That suits any unit whose fragments are quads: two by two
/// elements.
class UnitBlocks : public InnerTile {
 public:
  UnitBlocks(Builder& builder, const ProductWork& work, const Index& item)
      : b_(builder),
        work_(work),
        tile_(work.tile),
        unit_(matrix_units()[work.matrix_unit]),
        down_(item / unit_.items_across() % unit_.items_down()),
        across_(item % unit_.items_across()) {
    ensure(unit_.rows.registers() == 4 && unit_.sums.registers() == 4 &&
               side_ == 4 * unit_.items_across(),
           "a matrix unit's fragments are quads");
    const int64_t unit_rows = unit_.items_down() * tile_.item_rows;
    const int64_t units_down = tile_.rows / unit_rows;
    first_row_ = item / unit_.items() % units_down * unit_rows;
    first_column_ = item / unit_.items() / units_down * (unit_.items_across() * tile_.item_columns);
    const Reg zero = b_.spread(b_.literal({DType::F32, 0}), 4);
    for (int64_t i = 0; i < tile_.item_rows * tile_.item_columns / 4; ++i)
      blocks_.push_back(b_.variable(zero));
  }

  Index row(int64_t number) const override {
    return first_row_ + number / 2 * side_ + down_ * 2 + number % 2;
  }
  Index column_run(int64_t number) const override {
    return first_column_ + number * side_ + across_ * 4;
  }

  void multiply_stage(const Reader& rows, const Reader& columns) override {
    for (int64_t first = 0; first < tile_.depth; first += unit_.words()) {
      const auto quads = [&](const Reader& read, const Index& origin, int64_t count) {
        return mapped(sequence(count), [&](int64_t number) {
          return read(across_ * 2 + first, origin + number * side_ + down_ * 2, 4);
        });
      };
      const Regs row_quads = quads(rows, first_row_, tile_.item_rows / 2);
      const Regs column_quads = quads(columns, first_column_, tile_.item_columns / 4);
      auto block = blocks_.begin();
      for (const Reg a : row_quads) {
        for (const Reg two : column_quads) {
          for (const int64_t lane : {0, 2}) {
            const Reg b = b_.pack({b_.lane(two, lane), b_.lane(two, lane + 1)});
            b_.assign(*block,
                      b_.on_matrix_unit(work_.matrix_unit, work_.operands, a, b, b_.read(*block)));
            ++block;
          }
        }
      }
    }
  }

  Reg sums(int64_t row, int64_t run) override {
    return b_.pack(mapped(sequence(4), [&](int64_t column) {
      const Reg block = blocks_[row / 2 * (tile_.item_columns / 2) + run * 2 + column % 2];
      return b_.lane(b_.read(block), row % 2 * 2 + column / 2);
    }));
  }

  void scale(const Regs& factors) override {
    for (size_t i = 0; i < blocks_.size(); ++i) {
      const Regs two = sublist(factors, i / (tile_.item_columns / 2) * 2);
      const Reg by_lane = b_.pack({two[0], two[0], two[1], two[1]});
      b_.assign(blocks_[i], b_.apply(Fn::Mul, {b_.read(blocks_[i]), by_lane}));
    }
  }

  Index place_in_row() const override { return first_column_ / tile_.item_columns + across_; }

 private:
  Builder& b_;
  const ProductWork& work_;
  const Tile& tile_;
  const MatrixUnit& unit_;
  int64_t side_ = 2 * unit_.items_down();  ///< Of a square.
  Index down_;
  Index across_;
  Index first_row_;
  Index first_column_;
  Regs blocks_;
};

/// Outer products on words of two float16. Each half sums a stage's terms, and is then added to the
/// float32 sum.
class PairedProducts : public OuterProducts {
 public:
  PairedProducts(Builder& builder, const ProductWork& work, const Index& item)
      : OuterProducts(builder, work, item), b_(builder) {}

  void multiply_stage(const Reader& rows, const Reader& columns) override {
    const Reg zero = b_.spread(b_.literal({DType::U32, 0}), 4);
    pairs_ = mapped(sum_variables(), [&](Reg /*sum*/) { return b_.variable(zero); });
    OuterProducts::multiply_stage(rows, columns);
    auto pair = pairs_.begin();
    for (const Reg sum : sum_variables())
      b_.assign(sum, b_.sum_pairs(b_.read(*pair++), b_.read(sum)));
  }

 private:
  void multiply_words(const Regs& rows, const Regs& column_runs) override {
    auto pair = pairs_.begin();
    for (const Reg row : rows) {
      for (const Reg run : column_runs) {
        b_.assign(*pair, b_.multiply_pairs(row, run, b_.read(*pair)));
        ++pair;
      }
    }
  }

  Builder& b_;
  Regs pairs_;
};

}  // namespace

OuterProducts::OuterProducts(Builder& builder, const ProductWork& work, const Index& item)
    : b_(builder),
      work_(work),
      row_run_(work.tile.depth > 0 ? std::min<int64_t>(work.tile.item_rows, 4)
                                   : work.tile.item_rows),
      column_runs_(work.tile.item_columns / work.finish_lanes) {
  // Items that run in step form a patch eight wide, which reads the fewest distinct runs.
  const Tile& tile = work.tile;
  const int64_t down = tile.rows / tile.item_rows;
  const int64_t patch = std::min<int64_t>(tile.columns / tile.item_columns, 8);
  across_ = item % patch + item / (patch * down) * patch;
  down_ = item / patch % down;
  const Reg zero = b_.spread(b_.literal({DType::F32, 0}), work.finish_lanes);
  for (int64_t i = 0; i < tile.item_rows * column_runs_; ++i) sums_.push_back(b_.variable(zero));
}

// An item's share comes in runs that lie apart, so that neighbours read neighbouring runs.
Index OuterProducts::row(int64_t number) const {
  const int64_t runs = work_.tile.item_rows / row_run_;
  return down_ * row_run_ + number / row_run_ * (work_.tile.rows / runs) + number % row_run_;
}

Index OuterProducts::column_run(int64_t number) const {
  return across_ * work_.finish_lanes + number * (work_.tile.columns / column_runs_);
}

void OuterProducts::multiply(const Regs& rows, const Regs& column_runs) {
  auto sum = sums_.begin();
  for (const Reg row : rows) {
    for (const Reg run : column_runs) {
      b_.assign(*sum, b_.multiply_add(row, run, b_.read(*sum)));
      ++sum;
    }
  }
}

void OuterProducts::scale(const Regs& factors) {
  for (size_t i = 0; i < sums_.size(); ++i)
    b_.assign(sums_[i], b_.apply(Fn::Mul, {b_.read(sums_[i]), factors[i / column_runs_]}));
}

Regs OuterProducts::read_term(const Reader& rows, const Reader& columns, const Index& k) const {
  Regs runs = mapped(sequence(work_.tile.item_rows / row_run_),
                     [&](int64_t run) { return rows(k, row(run * row_run_), row_run_); });
  for (int64_t run = 0; run < column_runs_; ++run)
    runs.push_back(columns(k, column_run(run), work_.finish_lanes));
  return runs;
}

void OuterProducts::multiply_term(const Regs& runs) {
  const int64_t count = work_.tile.item_rows;
  multiply_words(
      mapped(sequence(count), [&](int64_t i) { return b_.lane(runs[i / row_run_], i % row_run_); }),
      sublist(runs, count / row_run_));
}

void OuterProducts::multiply_stage(const Reader& rows, const Reader& columns) {
  const auto term = [&](const Index& k) { multiply_term(read_term(rows, columns, k)); };
  const int64_t run = work_.unrolled_terms;
  if (!work_.hides_trips) {
    b_.loop(0, work_.tile.depth, 1, run, term);
    return;
  }
  b_.loop(0, b_.hidden(work_.tile.depth / run), 1, 1, [&](const Index& trip) {
    for (int64_t k = 0; k < run; ++k) term(trip * run + k);
  });
}

std::unique_ptr<InnerTile> make_inner_tile(Builder& builder, const ProductWork& work,
                                           const Index& item) {
  if (work.tile.on_units()) return std::make_unique<UnitBlocks>(builder, work, item);
  if (work.tile.inner == Inner::Pairs) return std::make_unique<PairedProducts>(builder, work, item);
  return std::make_unique<OuterProducts>(builder, work, item);
}

}  // namespace anygpu

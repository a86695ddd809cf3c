#include "kernel/inner_tiles.hpp"

#include "base/error.hpp"
#include "target/cooperative_units.hpp"

namespace anygpu {
namespace {

/// The items of a matrix unit multiply blocks together. The tile is cut into squares, and of each,
/// item (down, across) holds rows 2 * down + 0..1 of columns 4 * across + 0..3.
class OnUnits : public InnerTile {
 public:
  Index row(int64_t number) const override {
    return first_row(number / 2) + down_ * 2 + number % 2;
  }
  Index column_run(int64_t number) const override { return first_column(number) + across_ * 4; }
  Index place_in_row() const override { return first_column_ / item_columns_ + across_; }

 protected:
  OnUnits(const ProductWork& work, const Index& item)
      : unit_(matrix_units()[work.matrix_unit]),
        item_columns_(work.tile.item_columns),
        down_(item / unit_.items_across() % unit_.items_down()),
        across_(item % unit_.items_across()) {
    const int64_t unit_rows = unit_.items_down() * work.tile.item_rows;
    const int64_t units_down = work.tile.rows / unit_rows;
    first_row_ = item / unit_.items() % units_down * unit_rows;
    first_column_ = item / unit_.items() / units_down * (unit_.items_across() * item_columns_);
  }

  const MatrixUnit& unit() const { return unit_; }
  const Index& down() const { return down_; }
  const Index& across() const { return across_; }
  /// Of the subgroup's squares.
  Index first_row(int64_t square) const { return first_row_ + square * 2 * unit_.items_down(); }
  Index first_column(int64_t square) const {
    return first_column_ + square * 4 * unit_.items_across();
  }

 private:
  const MatrixUnit& unit_;
  int64_t item_columns_;
  Index down_;
  Index across_;
  Index first_row_;
  Index first_column_;
};

/// The unit fixes which item holds which element of a block, but not which of the tile's rows and
/// columns make up a block. A square is two blocks, and an item supplies its rows and columns
/// 2 * down + 0..1. That suits any unit whose fragments are quads: two by two elements.
class UnitBlocks : public OnUnits {
 public:
  UnitBlocks(Builder& builder, const ProductWork& work, const Index& item)
      : OnUnits(work, item), b_(builder), work_(work), tile_(work.tile) {
    ensure(unit().rows.registers() == 4 && unit().sums.registers() == 4 &&
               side_ == 4 * unit().items_across(),
           "a matrix unit's fragments are quads");
    const Reg zero = b_.spread(b_.literal({DType::F32, 0}), 4);
    for (int64_t i = 0; i < tile_.item_rows * tile_.item_columns / 4; ++i)
      blocks_.push_back(b_.variable(zero));
  }

  void multiply_stage(const Reader& rows, const Reader& columns) override {
    for (int64_t first = 0; first < tile_.depth; first += unit().words()) {
      const auto quads = [&](const Reader& read, const Index& origin, int64_t count) {
        return mapped(sequence(count), [&](int64_t number) {
          return read(across() * 2 + first, origin + number * side_ + down() * 2, 4);
        });
      };
      const Regs row_quads = quads(rows, first_row(0), tile_.item_rows / 2);
      const Regs column_quads = quads(columns, first_column(0), tile_.item_columns / 4);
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

 private:
  Builder& b_;
  const ProductWork& work_;
  const Tile& tile_;
  int64_t side_ = 2 * unit().items_down();  ///< Of a square.
  Regs blocks_;
};

/// A square is one block of a cooperative unit. Items see its elements only in local memory.
class CooperativeBlocks : public OnUnits {
 public:
  CooperativeBlocks(Builder& builder, const ProductWork& work, const Index& item)
      : OnUnits(work, item),
        b_(builder),
        work_(work),
        shape_(*cooperative_unit(work.matrix_unit)),
        runs_(work.tile.item_columns / 4),
        scratch_(b_.scratch_array()),
        start_(item / shape_.items() * shape_.rows * shape_.columns) {
    for (int64_t i = 0; i < work.tile.item_rows / 2 * runs_; ++i)
      blocks_.push_back(b_.variable(b_.zero_block(work.matrix_unit)));
  }

  void multiply_stage(const Reader& rows, const Reader& columns) override {
    for (int64_t word = 0; word < work_.tile.depth; word += shape_.terms / 2) {
      const Regs across =
          mapped(sequence(runs_), [&](int64_t run) { return columns(word, first_column(run), 1); });
      auto block = blocks_.begin();
      for (int64_t square = 0; square < work_.tile.item_rows / 2; ++square) {
        const Reg a = rows(word, first_row(square), 1);
        for (const Reg b : across) {
          b_.assign(*block,
                    b_.on_matrix_unit(work_.matrix_unit, work_.operands, a, b, b_.read(*block)));
          ++block;
        }
      }
    }
  }

  /// The first call ends the sum, and all items must make it.
  Reg sums(int64_t row, int64_t run) override {
    for (size_t i = taken_.size() / 2; i < blocks_.size(); ++i) {
      b_.store_block(scratch_, start_, b_.read(blocks_[i]), shape_.columns);
      b_.barrier(Builder::Fence::Subgroup);
      for (const int64_t own : {0, 1}) taken_.push_back(b_.load(scratch_, place_of(own), 4));
      b_.barrier(Builder::Fence::Subgroup);
    }
    return taken_[(row / 2 * runs_ + run) * 2 + row % 2];
  }

  void scale(const Regs& factors) override {
    for (int64_t row = 0; row < std::ssize(factors); row += 2) {
      for (const int64_t own : {0, 1})
        b_.store(scratch_, place_of(own), b_.spread(factors[row + own], 4));
      b_.barrier(Builder::Fence::Subgroup);
      const Reg by = b_.load_block(b_.type(blocks_[0]), scratch_, start_, shape_.columns);
      b_.barrier(Builder::Fence::Subgroup);
      for (const Reg block : sublist(blocks_, row / 2 * runs_, (row / 2 + 1) * runs_))
        b_.assign(block, b_.apply(Fn::Mul, {b_.read(block), by}));
    }
  }

 private:
  Index place_of(int64_t own_row) const {
    return start_ + (down() * 2 + own_row) * shape_.columns + across() * 4;
  }

  Builder& b_;
  const ProductWork& work_;
  CooperativeUnit shape_;
  int64_t runs_;
  int scratch_;
  Index start_;  ///< Of the subgroup's share of the scratch.
  Regs blocks_;
  Regs taken_;  ///< Two rows of each block.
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

/// Outer products on words of four signed bytes.
class DotProducts : public OuterProducts {
 public:
  DotProducts(Builder& builder, const ProductWork& work, const Index& item)
      : OuterProducts(builder, work, item, DType::S32), b_(builder) {}

 private:
  void multiply_words(const Regs& rows, const Regs& column_runs) override {
    auto sum = sum_variables().begin();
    for (const Reg row : rows) {
      for (const Reg run : column_runs) {
        b_.assign(*sum, b_.add_dots(row, run, b_.read(*sum)));
        ++sum;
      }
    }
  }

  Builder& b_;
};

}  // namespace

OuterProducts::OuterProducts(Builder& builder, const ProductWork& work, const Index& item,
                             DType sums)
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
  const Reg zero = b_.spread(b_.literal({sums, 0}), work.finish_lanes);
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
  if (work.tile.on_units() && cooperative_unit(work.matrix_unit))
    return std::make_unique<CooperativeBlocks>(builder, work, item);
  if (work.tile.on_units()) return std::make_unique<UnitBlocks>(builder, work, item);
  if (work.tile.inner == Inner::Pairs) return std::make_unique<PairedProducts>(builder, work, item);
  if (work.tile.inner == Inner::Dots) return std::make_unique<DotProducts>(builder, work, item);
  return std::make_unique<OuterProducts>(builder, work, item);
}

}  // namespace anygpu

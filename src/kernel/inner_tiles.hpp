#pragma once

#include "kernel/builder.hpp"

namespace anygpu {

/// The part of the contraction template that multiplies: which results of the group's tile an item
/// holds, and how it adds terms to them.
class InnerTile {
 public:
  /// Reads a run of staged rows or columns: (word along k, position in the tile, lanes). For a
  /// matrix unit, that is two words of two positions; for a cooperative one, a block.
  using Reader = std::function<Reg(const Index&, const Index&, int64_t)>;

  InnerTile() = default;
  InnerTile(const InnerTile&) = delete;
  InnerTile& operator=(const InnerTile&) = delete;
  virtual ~InnerTile() = default;

  /// Where the item's rows, and its runs of `finish_lanes` columns, lie in the tile.
  virtual Index row(int64_t number) const = 0;
  virtual Index column_run(int64_t number) const = 0;
  virtual void multiply_stage(const Reader& rows, const Reader& columns) = 0;
  virtual Reg sums(int64_t row, int64_t run) = 0;
  /// Multiplies each row's sums by its factor.
  virtual void scale(const Regs& factors) = 0;
  /// The item's number among those that hold the same rows.
  virtual Index place_in_row() const = 0;
};

/// Plain multiply-adds: each item's rows times its columns.
class OuterProducts : public InnerTile {
 public:
  OuterProducts(Builder& builder, const ProductWork& work, const Index& item,
                DType sums = DType::F32);

  Index row(int64_t number) const override;
  Index column_run(int64_t number) const override;
  void multiply_stage(const Reader& rows, const Reader& columns) override;
  Reg sums(int64_t row, int64_t run) override { return b_.read(sums_[row * column_runs_ + run]); }
  void scale(const Regs& factors) override;
  Index place_in_row() const override { return across_; }

  /// The runs of rows, and then of columns, of one staged term.
  Regs read_term(const Reader& rows, const Reader& columns, const Index& k) const;
  void multiply_term(const Regs& runs);
  /// Adds one term.
  void multiply(const Regs& rows, const Regs& column_runs);

 protected:
  /// Adds one staged word of each row and of each run of columns.
  virtual void multiply_words(const Regs& rows, const Regs& column_runs) {
    multiply(rows, column_runs);
  }
  const Regs& sum_variables() const { return sums_; }

 private:
  Builder& b_;
  const ProductWork& work_;
  int64_t row_run_;
  int64_t column_runs_;
  Index down_;
  Index across_;
  Regs sums_;
};

/// The one that the work's tile names. Its sums start at zero.
std::unique_ptr<InnerTile> make_inner_tile(Builder& builder, const ProductWork& work,
                                           const Index& item);

}  // namespace anygpu

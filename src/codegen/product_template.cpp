#include "codegen/emit_body.hpp"
#include "codegen/templates.hpp"

namespace anygpu {
namespace {

/// One side of the product: the rows, along M, or the columns, along N.
struct Side {
  const Body& body;
  ProductWork::Variable variable;
  Fetch fetch;
  Index size;
  int64_t tile;      ///< How much of it a group takes,
  int64_t per_item;  ///< and an item.
  int64_t run = 1;   ///< An item's share comes in runs, so that neighbours read neighbouring runs.
  Index origin;      ///< Of the group's tile.
  Index item;        ///< The item's place along this side.
  int staged = 0;    ///< Local memory: [stage][k][tile and padding].
  Regs fetched;      ///< Variables that hold the next stage on its way in.

  int64_t runs() const { return per_item / run; }
  Index start_of_run(int64_t number) const { return item * run + number * (tile / runs()); }
  Index start_of(int64_t element) const { return start_of_run(element / run) + element % run; }
};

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
        rows_{work.rows,       ProductWork::M, work.row_fetch,
              b_.size(work.m), tile_.rows,     tile_.item_rows},
        columns_{work.columns,    ProductWork::N, work.column_fetch,
                 b_.size(work.n), tile_.columns,  tile_.item_columns} {}

  void emit() {
    rows_.run = tile_.depth > 0 ? std::min<int64_t>(tile_.item_rows, 4) : tile_.item_rows;
    columns_.run = work_.finish_lanes;
    place_group();
    place_item();
    const Reg zero = b_.spread(b_.literal({DType::F32, 0}), columns_.run);
    for (int64_t i = 0; i < tile_.item_rows * columns_.runs(); ++i)
      sums_.push_back(b_.variable(zero));
    if (tile_.depth > 0) {
      sum_in_stages();
    } else {
      sum_directly();
    }
    finish();
  }

 private:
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
    batch_ = b_.narrow(group / fast_tiles / slow_tiles, batches);
  }

  /// Items that run in step form a patch eight wide, which reads the fewest distinct runs.
  void place_item() {
    item_ = b_.item_id(tile_.items());
    const int64_t across = tile_.columns / tile_.item_columns;
    const int64_t down = tile_.rows / tile_.item_rows;
    const int64_t patch = std::min<int64_t>(across, 8);
    columns_.item = item_ % patch + item_ / (patch * down) * patch;
    rows_.item = item_ / patch % down;
  }

  Site site(const Side& side, const Index& position, const Index& k, int64_t lanes) const {
    Site at{Coordinates(4), lanes, Guard().below(position, side.size).below(k, k_)};
    at.axes[ProductWork::B] = batch_;
    at.axes[side.variable] = position;
    at.axes[ProductWork::K] = k;
    return at;
  }

  void multiply(const Regs& rows, const Regs& column_runs) {
    auto sum = sums_.begin();
    for (const Reg row : rows) {
      for (const Reg run : column_runs) {
        b_.assign(*sum, b_.multiply_add(row, run, b_.read(*sum)));
        ++sum;
      }
    }
  }

  void sum_directly() {
    // A row beyond the edge repeats the last, which keeps bounds checks out of the loop.
    const Coordinates rows = each(sequence(tile_.item_rows), [&](int64_t row) {
      Index position = rows_.origin + rows_.start_of(row);
      if (Guard().below(position, rows_.size).always()) return position;
      const Reg last = b_.apply(Fn::Min, {b_.emit(position), b_.emit(rows_.size - 1)});
      return b_.as_index(last, {0, rows_.size.range().high - 1});
    });
    const auto step = [&](const Index& k) {
      const Regs columns = each(sequence(columns_.runs()), [&](int64_t run) {
        const Index first = columns_.origin + columns_.start_of_run(run);
        const Index position = first + Builder::lane_index(columns_.run);
        return emit_body(b_, columns_.body, site(columns_, position, k, columns_.run))[0];
      });
      multiply(each(rows,
                    [&](const Index& row) {
                      return emit_body(b_, rows_.body, site(rows_, row, k, 1))[0];
                    }),
               columns);
    };
    if (work_.k_loops.empty()) {
      b_.loop(0, k_, 1, 0, step);
    } else {
      b_.nest(work_.k_loops, 0, step);
    }
  }

  /// Where one of the vectors that an item fetches for each stage lies in the tile.
  struct Piece {
    Index position;
    Index k;
    Guard exists;
  };

  std::vector<Piece> pieces(const Side& side) const {
    const auto [along_k, lanes] = side.fetch;
    const int64_t total = side.tile * tile_.depth / lanes;
    const int64_t line = (along_k ? tile_.depth : side.tile) / lanes;
    return each(sequence(anygpu::ceil_div(total, tile_.items())), [&](int64_t round) {
      const Index number = item_ + round * tile_.items();
      const Index along = number % line * side.fetch.lanes;
      const Index across = number / line;
      const Guard exists = Guard().below(number, total);
      return side.fetch.along_k ? Piece{across, along, exists} : Piece{along, across, exists};
    });
  }

  Regs fetch(const Side& side, const Index& stage) {
    const Index lane = Builder::lane_index(side.fetch.lanes);
    return each(pieces(side), [&](const Piece& piece) {
      Site at =
          site(side, side.origin + piece.position + (side.fetch.along_k ? 0 : lane),
               stage * tile_.depth + piece.k + (side.fetch.along_k ? lane : 0), side.fetch.lanes);
      at.guard.also(piece.exists);
      return emit_body_or_zero(b_, side.body, at);
    });
  }

  Index staged_address(const Side& side, const Index& half, const Index& k,
                       const Index& position) const {
    return (half * tile_.depth + k) * (side.tile + kTilePadding) + position;
  }

  void keep(const Side& side, const Index& half) {
    auto variable = side.fetched.begin();
    for (const Piece& piece : pieces(side)) {
      const Reg vector = b_.read(*variable++);
      for (int64_t lane = 0; lane < (side.fetch.along_k ? side.fetch.lanes : 1); ++lane) {
        b_.store(side.staged, staged_address(side, half, piece.k + lane, piece.position),
                 side.fetch.along_k ? b_.lane(vector, lane) : vector, piece.exists);
      }
    }
  }

  void multiply_stage(const Index& half) {
    b_.loop(0, tile_.depth, 1, tile_.depth, [&](const Index& k) {
      const auto runs_of = [&](const Side& side) {
        return each(sequence(side.runs()), [&](int64_t run) {
          return b_.load(side.staged, staged_address(side, half, k, side.start_of_run(run)),
                         side.run);
        });
      };
      const Regs row_runs = runs_of(rows_);
      const Regs column_runs = runs_of(columns_);
      multiply(
          each(sequence(tile_.item_rows),
               [&](int64_t row) { return b_.lane(row_runs[row / rows_.run], row % rows_.run); }),
          column_runs);
    });
  }

  void sum_in_stages() {
    const Index stages = ceil_div(k_, tile_.depth);
    for (Side* side : {&rows_, &columns_}) {
      side->staged = b_.local_array(DType::F32, 2 * tile_.depth * (side->tile + kTilePadding));
      side->fetched = each(fetch(*side, 0), [&](Reg first) { return b_.variable(first); });
    }
    for (const Side* side : {&rows_, &columns_}) keep(*side, 0);
    b_.barrier();
    b_.loop(0, stages, 1, 1, [&](const Index& stage) {
      const Guard has_next = Guard().below(stage + 1, stages);
      b_.when(has_next, [&] {
        const Index next = b_.narrow(stage + 1, stages);
        for (const Side* side : {&rows_, &columns_}) {
          const Regs vectors = fetch(*side, next);
          for (size_t i = 0; i < vectors.size(); ++i) b_.assign(side->fetched[i], vectors[i]);
        }
      });
      multiply_stage(stage % 2);
      b_.when(has_next, [&] {
        for (const Side* side : {&rows_, &columns_}) keep(*side, 1 - stage % 2);
      });
      b_.barrier();
    });
  }

  void finish() {
    auto sum = sums_.begin();
    for (int64_t row = 0; row < tile_.item_rows; ++row) {
      const Index m = rows_.origin + rows_.start_of(row);
      for (int64_t run = 0; run < columns_.runs(); ++run) {
        const Index n =
            columns_.origin + columns_.start_of_run(run) + Builder::lane_index(columns_.run);
        const Guard inside = Guard().below(m, rows_.size).below(n, columns_.size);
        emit_body(b_, work_.finish, {{batch_, m, n}, columns_.run, inside, {b_.read(*sum++)}});
      }
    }
  }

  Builder& b_;
  const ProductWork& work_;
  const Tile& tile_;
  Index k_;
  Side rows_;
  Side columns_;
  Index batch_;
  Index item_;
  Regs sums_;  ///< By row, then by run of columns.
};

}  // namespace

void emit_kernel(Builder& builder, const ProductWork& work) {
  ProductTemplate(builder, work).emit();
}

}  // namespace anygpu

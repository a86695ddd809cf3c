#include "codegen/emit_body.hpp"
#include "codegen/inner_tiles.hpp"
#include "codegen/templates.hpp"

namespace anygpu {
namespace {

/// One side of the product: the rows, along M, or the columns, along N.
struct Side {
  const Body& body;
  ProductWork::Variable variable;
  Fetch fetch;
  Index size;
  int64_t tile;    ///< How much of it a group takes.
  Index origin;    ///< Of the group's tile.
  int staged = 0;  ///< Local memory: [stage][word along k][tile and padding].
  Regs fetched;    ///< Variables that hold the next stage on its way in.
};

/// Every matrix product and convolution. A group computes a tile of results, and each of its items
/// keeps a block of sums in registers. With `tile.depth`, the group stages both operands in local
/// memory, fetching the next stage while it multiplies this one; without, items read them directly.
/// A staged word is one float32, or two 16-bit terms.
class ProductTemplate {
 public:
  ProductTemplate(Builder& builder, const ProductWork& work)
      : b_(builder),
        work_(work),
        tile_(work.tile),
        k_(b_.size(work.k)),
        rows_{work.rows, ProductWork::M, work.row_fetch, b_.size(work.m), tile_.rows},
        columns_{work.columns, ProductWork::N, work.column_fetch, b_.size(work.n), tile_.columns} {}

  void emit() {
    place_group();
    item_ = b_.item_id(tile_.items());
    if (tile_.inner != Inner::Plain) {
      const std::unique_ptr<InnerTile> inner =
          tile_.on_units() ? on_matrix_units(b_, work_, item_) : in_pairs(b_, work_, item_);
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
    batch_ = b_.narrow(group / fast_tiles / slow_tiles, batches);
  }

  Site site(const Side& side, const Index& position, const Index& k, int64_t lanes) const {
    Site at{Coordinates(4), lanes, Guard().below(position, side.size).below(k, k_)};
    at.axes[ProductWork::B] = batch_;
    at.axes[side.variable] = position;
    at.axes[ProductWork::K] = k;
    return at;
  }

  void sum_directly(OuterProducts& inner) {
    // A row beyond the edge repeats the last, which keeps bounds checks out of the loop.
    const Coordinates rows = each(sequence(tile_.item_rows), [&](int64_t row) {
      Index position = rows_.origin + inner.row(row);
      if (Guard().below(position, rows_.size).always()) return position;
      const Reg last = b_.apply(Fn::Min, {b_.emit(position), b_.emit(rows_.size - 1)});
      return b_.as_index(last, {0, rows_.size.range().high - 1});
    });
    const auto step = [&](const Index& k) {
      const Regs columns = each(sequence(column_runs()), [&](int64_t run) {
        return emit_body(b_, columns_.body,
                         site(columns_, columns_of(inner, run), k, work_.finish_lanes))[0];
      });
      inner.multiply(each(rows,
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

  /// Where one of the vectors of words that an item fetches for each stage lies in the tile.
  struct Piece {
    Index position;
    Index word;
    Guard exists;
  };

  std::vector<Piece> pieces(const Side& side) const {
    const Fetch& how = side.fetch;
    const int64_t total = side.tile * tile_.depth / how.lanes;
    const int64_t line = (how.along_k ? tile_.depth : side.tile) / how.lanes;
    return each(sequence(anygpu::ceil_div(total, tile_.items())), [&](int64_t round) {
      const Index number = item_ + round * tile_.items();
      const Index along = number % line * how.lanes;
      const Index across = number / line;
      const Guard exists = Guard().below(number, total);
      return how.along_k ? Piece{across, along, exists} : Piece{along, across, exists};
    });
  }

  Reg fetch(const Side& side, const Piece& piece, const Index& stage) {
    const bool along_k = side.fetch.along_k;
    const auto terms = [&](int64_t first, int64_t lanes) {
      const Index lane = Builder::lane_index(lanes);
      const Index k = (stage * tile_.depth + piece.word) * tile_.terms_per_word() + first;
      Site at = site(side, side.origin + piece.position + (along_k ? 0 : lane),
                     k + (along_k ? lane : 0), lanes);
      at.guard.also(piece.exists);
      return emit_body_or_zero(b_, side.body, at);
    };
    const int64_t lanes = side.fetch.lanes;
    if (tile_.inner == Inner::Plain) return terms(0, lanes);
    if (tile_.inner == Inner::WideUnits) return tensor_float_bits(b_, terms(0, lanes));
    if (along_k) return b_.cast(Fn::Bitcast, terms(0, 2 * lanes), DType::U32);
    const Reg even = terms(0, lanes);
    const Reg odd = terms(1, lanes);
    const Regs paired = each(sequence(2 * lanes),
                             [&](int64_t i) { return b_.lane(i % 2 == 0 ? even : odd, i / 2); });
    return b_.cast(Fn::Bitcast, b_.pack(paired), DType::U32);
  }

  Regs fetch(const Side& side, const Index& stage) {
    return each(pieces(side), [&](const Piece& piece) { return fetch(side, piece, stage); });
  }

  Index staged_address(const Side& side, const Index& half, const Index& line,
                       const Index& position) const {
    return (half * tile_.depth + line) * (side.tile + tile_.padding()) + position;
  }

  /// Terms can be summed in any order. With a unit's padding, this one lets the writes of one
  /// vector along k meet no bank twice.
  Index line_of(const Index& word) const {
    return tile_.on_units() ? word % 4 * (tile_.depth / 4) + word / 4 : word;
  }

  void keep(const Side& side, const Index& half) {
    auto variable = side.fetched.begin();
    for (const Piece& piece : pieces(side)) {
      const Reg vector = b_.read(*variable++);
      for (int64_t lane = 0; lane < (side.fetch.along_k ? side.fetch.lanes : 1); ++lane) {
        b_.store(side.staged,
                 staged_address(side, half, line_of(piece.word + lane), piece.position),
                 side.fetch.along_k ? b_.lane(vector, lane) : vector, piece.exists);
      }
    }
  }

  InnerTile::Reader reader(const Side& side, const Index& half) {
    return [this, &side, half](const Index& line, const Index& position, int64_t lanes) {
      return b_.load(side.staged, staged_address(side, half, line, position), lanes);
    };
  }

  void fetch_stage(const Index& stage) {
    for (const Side* side : {&rows_, &columns_}) assign(side->fetched, fetch(*side, stage));
  }
  void keep_stage(const Index& half) {
    for (const Side* side : {&rows_, &columns_}) keep(*side, half);
  }
  void assign(const Regs& variables, const Regs& values) {
    for (size_t i = 0; i < values.size(); ++i) b_.assign(variables[i], values[i]);
  }

  /// Returns the number of stages.
  Index stage_the_first() {
    for (Side* side : {&rows_, &columns_}) {
      side->staged = b_.local_array(tile_.inner == Inner::Plain ? DType::F32 : DType::U32,
                                    2 * tile_.depth * (side->tile + tile_.padding()));
      side->fetched = each(fetch(*side, 0), [&](Reg first) { return b_.variable(first); });
    }
    keep_stage(0);
    b_.barrier();
    return ceil_div(k_, tile_.depth * tile_.terms_per_word());
  }

  void sum_in_stages(InnerTile& inner) {
    const Index stages = stage_the_first();
    b_.loop(0, stages, 1, 1, [&](const Index& stage) {
      const Guard has_next = Guard().below(stage + 1, stages);
      b_.when(has_next, [&] { fetch_stage(b_.narrow(stage + 1, stages)); });
      inner.multiply_stage(reader(rows_, stage % 2), reader(columns_, stage % 2));
      b_.when(has_next, [&] { keep_stage(1 - stage % 2); });
      b_.barrier();
    });
  }

  /// A trip takes a stage from each half of local memory, so all addresses there are fixed. Each
  /// term is read while the one before is multiplied, across the barrier too.
  void sum_in_a_pipeline(OuterProducts& inner) {
    const Index stages = stage_the_first();
    const auto read = [&](int64_t half, int64_t k) {
      return inner.read_term(reader(rows_, half), reader(columns_, half), k);
    };
    const Regs ahead = each(read(0, 0), [&](Reg run) { return b_.variable(run); });
    const auto held = [&] { return each(ahead, [&](Reg run) { return b_.read(run); }); };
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
      assign(ahead, term);
    });
    b_.when(Guard().non_negative(stages % 2 - 1),
            [&] { inner.multiply_stage(reader(rows_, 0), reader(columns_, 0)); });
  }

  void finish(InnerTile& inner) {
    for (int64_t row = 0; row < tile_.item_rows; ++row) {
      const Index m = rows_.origin + inner.row(row);
      for (int64_t run = 0; run < column_runs(); ++run) {
        const Index n = columns_of(inner, run);
        const Guard inside = Guard().below(m, rows_.size).below(n, columns_.size);
        emit_body(b_, work_.finish,
                  {{batch_, m, n}, work_.finish_lanes, inside, {inner.sums(row, run)}});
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
};

}  // namespace

void emit_kernel(Builder& builder, const ProductWork& work) {
  ProductTemplate(builder, work).emit();
}

}  // namespace anygpu

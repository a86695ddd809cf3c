#include "kernel/staging.hpp"

#include "kernel/numerics.hpp"
#include "target/cooperative_units.hpp"

namespace anygpu {
namespace {

/// Local memory is [half][line][the tile and its padding].
class StagingBase : public Staging {
 public:
  StagingBase(Builder& builder, const Tile& tile, const Side& side, Index item, int memory)
      : b_(builder), tile_(tile), side_(side), item_(std::move(item)), staged_(memory) {}

  void fetch(const Index& stage) override {
    Regs values;
    for (const Patch& patch : patches()) values = concat(values, load(patch, stage));
    if (fetched_.empty()) {
      fetched_ = mapped(values, [&](Reg first) { return b_.variable(first); });
      return;
    }
    for (size_t i = 0; i < values.size(); ++i) b_.assign(fetched_[i], values[i]);
  }

  void keep(const Index& half) override {
    const std::vector<Patch> all = patches();
    auto variable = fetched_.begin();
    for (const Patch& patch : all) {
      Regs loaded(fetched_.size() / all.size());
      for (Reg& value : loaded) value = b_.read(*variable++);
      store(patch, loaded, half);
    }
  }

 protected:
  /// The corner of some positions by some words, which one item takes through a stage.
  struct Patch {
    Index position;
    Index word;
    Guard exists;
  };

  virtual int64_t patch_positions() const = 0;
  virtual int64_t patch_words() const = 0;
  /// Whether neighbouring items take neighbouring words, and not positions.
  virtual bool deals_words_first() const { return side_.fetch.along_k; }
  /// If so, the order in which they take the positions.
  virtual Index in_turn(const Index& number) const { return number; }
  virtual Regs load(const Patch& patch, const Index& stage) = 0;
  virtual void store(const Patch& patch, const Regs& loaded, const Index& half) = 0;

  Builder& builder() const { return b_; }
  const Tile& tile() const { return tile_; }
  const Side& side() const { return side_; }
  int staged() const { return staged_; }

  /// A vector along the side's way of fetching, from that position and term of the patch on.
  Reg terms(const Patch& patch, const Index& stage, int64_t position, int64_t term, int64_t lanes) {
    const bool along_k = side_.fetch.along_k;
    const Index lane = Builder::lane_index(lanes);
    const Index k =
        side_.first_term + (stage * tile_.depth + patch.word) * tile_.terms_per_word() + term;
    Site at = side_.site(side_.origin + patch.position + position + (along_k ? 0 : lane),
                         k + (along_k ? lane : 0), lanes);
    at.guard.also(patch.exists);
    const Reg values = emit_body_or_zero(b_, side_.body, at);
    if (tile_.inner == Inner::Dots) return b_.cast(Fn::Convert, values, DType::S8);
    const bool is_staged = tile_.terms_per_word() == 1 || b_.type(values).dtype == DType::U16;
    return is_staged ? values : half_bits(b_, values, side_.operands);
  }

  Index address(const Index& half, const Index& line, const Index& position) const {
    return (half * tile_.depth + line) * (side_.tile + Tile::kPadding) + position;
  }

 private:
  std::vector<Patch> patches() const {
    const int64_t across = side_.tile / patch_positions();
    const int64_t deep = tile_.depth / patch_words();
    return mapped(sequence(ceil_div(across * deep, tile_.items())), [&](int64_t round) {
      const Index number = item_ + round * tile_.items();
      const bool by_words = deals_words_first();
      return Patch{(by_words ? in_turn(number / deep) : number % across) * patch_positions(),
                   (by_words ? number % deep : number / across) * patch_words(),
                   Guard().below(number, across * deep)};
    });
  }

  Builder& b_;
  const Tile& tile_;
  const Side& side_;
  Index item_;
  int staged_;
  Regs fetched_;
};

/// A line holds one word of each position, for outer products.
class Lines : public StagingBase {
 public:
  using StagingBase::StagingBase;

  InnerTile::Reader reader(const Index& half) override {
    return [this, half](const Index& word, const Index& position, int64_t lanes) {
      return builder().load(staged(), address(half, word, position), lanes);
    };
  }

  void put(const Index& row, const Index& term, const Regs& rows) override {
    Builder& b = builder();
    for (int64_t i = 0; i < 4; ++i) {
      b.store(staged(), address(0, term + i, row),
              b.pack(mapped(rows, [&](Reg terms) { return b.lane(terms, i); })));
    }
  }

 private:
  int64_t patch_positions() const override { return side().fetch.along_k ? 1 : side().fetch.lanes; }
  int64_t patch_words() const override { return side().fetch.along_k ? side().fetch.lanes : 1; }

  Regs load(const Patch& patch, const Index& stage) override {
    Builder& b = builder();
    const auto [along_k, lanes] = side().fetch;
    if (tile().inner == Inner::Plain) return {terms(patch, stage, 0, 0, lanes)};
    const int64_t count = tile().terms_per_word();
    if (along_k) return {b.cast(Fn::Bitcast, terms(patch, stage, 0, 0, count * lanes), DType::U32)};
    const Regs lines =
        mapped(sequence(count), [&](int64_t term) { return terms(patch, stage, 0, term, lanes); });
    const Regs joined = mapped(sequence(count * lanes),
                               [&](int64_t i) { return b.lane(lines[i % count], i / count); });
    return {b.cast(Fn::Bitcast, b.pack(joined), DType::U32)};
  }

  void store(const Patch& patch, const Regs& loaded, const Index& half) override {
    for (int64_t word = 0; word < patch_words(); ++word) {
      builder().store(staged(), address(half, patch.word + word, patch.position),
                      side().fetch.along_k ? builder().lane(loaded[0], word) : loaded[0],
                      patch.exists);
    }
  }
};

/// For matrix units. Terms are paired and put in order only when they are kept: an item that
/// touched them sooner would wait for memory before it multiplies.
class LateWords : public StagingBase {
 public:
  using StagingBase::StagingBase;

 protected:
  /// A patch's length along the side's way of fetching.
  int64_t run() const { return side().fetch.along_k ? patch_words() : patch_positions(); }
  bool holds_halves() const { return tile().terms_per_word() == 2; }

  Reg word_at(const Regs& loaded, int64_t position, int64_t word) {
    Builder& b = builder();
    const auto [along_k, lanes] = side().fetch;
    const auto holder = [&](int64_t outer, int64_t inner, int64_t to_a_lane) {
      return b.lane(loaded[(outer * run() + inner) / lanes], inner % lanes / to_a_lane);
    };
    if (along_k) return holder(position, word, 1);
    if (!holds_halves()) return holder(word, position, 1);
    const Reg even = holder(2 * word, position, 2);
    const Reg odd = holder(2 * word + 1, position, 2);
    const auto with = [&](Fn fn, Reg x, double y) {
      return b.apply(fn, {x, b.literal_like(x, y)});
    };
    return position % lanes % 2 == 0
               ? b.apply(Fn::Or, {with(Fn::And, even, 0xFFFF), with(Fn::ShiftLeft, odd, 16)})
               : b.apply(Fn::Or, {with(Fn::ShiftRight, even, 16), with(Fn::And, odd, 0xFFFF0000)});
  }

 private:
  /// The patch's positions, or else its terms, one after the other.
  Regs load(const Patch& patch, const Index& stage) override {
    const auto [along_k, lanes] = side().fetch;
    const int64_t per_word = tile().terms_per_word();
    Regs loaded;
    for (int64_t outer = 0; outer < (along_k ? patch_positions() : patch_words() * per_word);
         ++outer) {
      for (int64_t first = 0; first < run(); first += lanes) {
        const Reg raw = along_k ? terms(patch, stage, outer, first * per_word, lanes * per_word)
                                : terms(patch, stage, first, outer, lanes);
        const Fn widen = builder().type(raw).lanes == 1 ? Fn::Convert : Fn::Bitcast;
        loaded.push_back(holds_halves() ? builder().cast(widen, raw, DType::U32) : raw);
      }
    }
    return loaded;
  }
};

/// For a cooperative unit: a line holds the stage's words of one position.
class Slabs : public LateWords {
 public:
  using LateWords::LateWords;

  InnerTile::Reader reader(const Index& half) override {
    const RegType type{side().operands == Operands::BFloat16 ? DType::BF16 : DType::F16, 1,
                       side().variable == ProductWork::M ? UnitBlock::Rows : UnitBlock::Columns};
    return [this, half, type](const Index& word, const Index& position, int64_t /*lanes*/) {
      return builder().load_block(type, staged(), slab_address(half, word, position), line());
    };
  }

  void put(const Index& row, const Index& term, const Regs& rows) override {
    const Index word = term / 2;
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      builder().store(staged(), slab_address(word / tile().depth, word % tile().depth, row + i),
                      builder().cast(Fn::Bitcast, rows[i], DType::U32));
    }
  }

 private:
  int64_t line() const { return tile().depth + Tile::kPadding; }
  Index slab_address(const Index& half, const Index& word, const Index& position) const {
    return (half * side().tile + position) * line() + word;
  }

  int64_t patch_positions() const override { return side().fetch.along_k ? 1 : side().fetch.lanes; }
  /// An item that transposes takes several words, so that it can store them at once.
  int64_t patch_words() const override {
    const auto [along_k, lanes] = side().fetch;
    const int64_t share = side().tile * tile().depth / (tile().items() * lanes);
    return along_k ? lanes : power_below(std::clamp<int64_t>(share, 1, 4));
  }
  /// Items that stored the same word of their positions would meet in one bank.
  bool deals_words_first() const override { return side().fetch.along_k || side().fetch.lanes > 1; }
  /// Eight items store at a time, and their lines must not begin in the same banks either.
  Index in_turn(const Index& number) const override {
    const int64_t deep = tile().depth / 4;
    if (!side().fetch.along_k || side().fetch.lanes < 4 || deep >= 8) return number;
    return number / 8 * 8 + number % (8 / deep) * deep + number / (8 / deep) % deep;
  }

  void store(const Patch& patch, const Regs& loaded, const Index& half) override {
    for (int64_t position = 0; position < patch_positions(); ++position) {
      const Regs words = mapped(sequence(patch_words()),
                                [&](int64_t word) { return word_at(loaded, position, word); });
      builder().store(staged(), slab_address(half, patch.word, patch.position + position),
                      builder().pack(words), patch.exists);
    }
  }
};

/// Vectors hold two words of two positions, in the order of a matrix unit's registers, so that
/// what is read goes into the unit as it is.
class Quads : public LateWords {
 public:
  using LateWords::LateWords;

  InnerTile::Reader reader(const Index& half) override {
    return [this, half](const Index& word, const Index& position, int64_t lanes) {
      return builder().load(staged(), quad_address(half, word / 2, position), lanes);
    };
  }

  /// The side's `fetch` must be four terms along K.
  void put(const Index& row, const Index& term, const Regs& rows) override {
    const Index word = term / tile().terms_per_word();
    const Regs words = mapped(rows, [&](Reg terms) {
      return holds_halves() ? builder().cast(Fn::Bitcast, terms, DType::U32) : terms;
    });
    store({row, word % tile().depth}, words, word / tile().depth);
  }

 private:
  int64_t patch_positions() const override { return side().fetch.along_k ? 2 : pairs(); }
  int64_t patch_words() const override { return side().fetch.along_k ? pairs() : 2; }
  int64_t pairs() const { return std::max<int64_t>(side().fetch.lanes, 2); }

  /// Even and odd quads have lines of their own. Eight items then meet no bank twice, whether they
  /// read, or write patches of either kind.
  Index quad_address(const Index& half, const Index& slot, const Index& position) const {
    return address(half, slot * 2 + position / 2 % 2, position / 4 * 4);
  }

  void store(const Patch& patch, const Regs& loaded, const Index& half) override {
    const bool is_rows = side().variable == ProductWork::M;
    for (int64_t position = 0; position < patch_positions(); position += 2) {
      for (int64_t word = 0; word < patch_words(); word += 2) {
        const Reg quad = builder().pack(mapped(sequence(4), [&](int64_t i) {
          return word_at(loaded, position + (is_rows ? i % 2 : i / 2),
                         word + (is_rows ? i / 2 : i % 2));
        }));
        // Terms can be summed in any order. In this one, neighbouring items write neighbouring
        // slots.
        const Index pair = (patch.word + word) / 2;
        const Index slot = pair % 2 * (tile().depth / 4) + pair / 2;
        builder().store(staged(), quad_address(half, slot, patch.position + position),
                        holds_halves() ? quad : tensor_float_bits(quad), patch.exists);
      }
    }
  }

  /// Rounds, since the unit ignores the last 13 bits.
  Reg tensor_float_bits(Reg values) {
    Builder& b = builder();
    const Reg bits = b.cast(Fn::Bitcast, values, DType::U32);
    const Reg rounded = b.apply(Fn::Add, {bits, b.literal_like(bits, 0x1000)});
    return b.apply(Fn::Select,
                   {b.apply(Fn::Eq, {values, values}), rounded, b.literal_like(bits, 0x7FC00000)});
  }
};

}  // namespace

Site Side::site(const Index& position, const Index& k, int64_t lanes) const {
  Site at{Coordinates(4), lanes, Guard().below(position, size).below(k, depth)};
  at.axes[ProductWork::B] = batch;
  at.axes[variable] = position;
  at.axes[ProductWork::K] = k;
  return at;
}

Reg half_bits(Builder& builder, Reg values, Operands operands) {
  return operands == Operands::BFloat16 ? to_memory(builder, values, DType::BF16)
                                        : builder.float16_bits(values);
}

int staging_memory(Builder& builder, const Tile& tile, int64_t stages, int64_t positions) {
  return builder.local_array(
      tile.inner == Inner::Plain ? DType::F32 : DType::U32,
      stages * tile.stage_words(positions, builder.cooperative_unit().has_value()));
}

std::unique_ptr<Staging> make_staging(Builder& builder, const Tile& tile, const Side& side,
                                      const Index& item, int memory) {
  if (builder.cooperative_unit()) return std::make_unique<Slabs>(builder, tile, side, item, memory);
  if (tile.on_units()) return std::make_unique<Quads>(builder, tile, side, item, memory);
  return std::make_unique<Lines>(builder, tile, side, item, memory);
}

void run_stages(Builder& builder, const Index& stages, const std::vector<Staging*>& sides,
                const std::function<void(const Index&)>& multiply) {
  builder.barrier();
  builder.loop(0, stages, 1, 1, [&](const Index& stage) {
    const Guard has_next = Guard().below(stage + 1, stages);
    builder.when(has_next, [&] {
      for (Staging* side : sides) side->fetch(builder.narrow(stage + 1, stages));
    });
    multiply(stage);
    builder.when(has_next, [&] {
      for (Staging* side : sides) side->keep(1 - stage % 2);
    });
    builder.barrier();
  });
}

}  // namespace anygpu

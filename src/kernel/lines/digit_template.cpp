#include "kernel/lines/lines.hpp"

namespace anygpu {
namespace {

constexpr int64_t kLength = DigitOrder::kLength;
constexpr int kPositionBits = std::countr_zero(uint64_t{kLength});
constexpr int kBitsPerRound = 4;
/// Each holds two counts of 16 bits: of a value of a round's lower bits, without and with its top
/// bit.
constexpr int64_t kCounters = 1 << (kBitsPerRound - 1);
constexpr int kBankBits = 5;

/// A group sorts one line in local memory, as words that hold a digit above its position. In each
/// round an item counts the values in its own stretch. The running totals of all counts, taken by
/// value and then by item, say where its words go.
class DigitTemplate {
 public:
  DigitTemplate(Builder& builder, const LineWork& work) : b_(builder), work_(work) {}

  void emit() {
    const GroupLine line(b_, work_, 0);
    int from = b_.local_array(DType::U32, padded(kLength).constant());
    int to = b_.local_array(DType::U32, padded(kLength).constant());
    b_.loop(item_, kLength, work_.items, 8, [&](const Index& position) {
      const Reg digit = emit_body(b_, work_.element, line.at(position))[0];
      const Reg number = b_.cast(Fn::Convert, b_.emit(position), DType::U32);
      b_.store(from, padded(position),
               b_.apply(Fn::Or, {with(Fn::ShiftLeft, digit, kPositionBits), number}));
    });
    barrier();
    for (int bit = 0; bit < DigitOrder::kBits; bit += kBitsPerRound) {
      sort(from, to, kPositionBits + bit);
      std::swap(from, to);
    }
    b_.loop(item_, kLength, work_.items, 8, [&](const Index& position) {
      const Reg source = with(Fn::And, b_.load(from, padded(position), 1), kLength - 1);
      emit_body(b_, work_.finish, line.at(position, {b_.cast(Fn::Bitcast, source, DType::S32)}));
    });
  }

 private:
  /// The items' stretches start in different banks.
  static Index padded(const Index& position) { return position + position / (1 << kBankBits); }

  Reg word(int64_t number) { return b_.literal(Scalar::of_integer(DType::U32, number)); }
  Reg with(Fn fn, Reg value, int64_t number) { return b_.apply(fn, {value, word(number)}); }
  Reg sum(Reg a, Reg b) { return b_.apply(Fn::Add, {a, b}); }
  void barrier() {
    if (work_.items > 1) b_.barrier();
  }

  /// Adds one to the item's count for the word's bits from `bit` up, and gives what that was.
  Reg count(Reg key, int bit) {
    const Reg counter = with(Fn::And, with(Fn::ShiftRight, key, bit), kCounters - 1);
    const Reg shift = with(Fn::And, with(Fn::ShiftRight, key, bit + kBitsPerRound - 1 - 4), 16);
    const Index address = b_.as_index(
        sum(with(Fn::Mul, counter, work_.items), b_.cast(Fn::Convert, b_.emit(item_), DType::U32)),
        {0, kCounters * work_.items - 1});
    const Reg both = b_.load(counters_, address, 1);
    b_.store(counters_, address, sum(both, b_.apply(Fn::ShiftLeft, {word(1), shift})));
    return with(Fn::And, b_.apply(Fn::ShiftRight, {both, shift}), UINT16_MAX);
  }

  void turn_counts_into_places() {
    const auto address = [&](int64_t i) { return item_ * kCounters + i; };
    Regs totals{word(0)};
    for (int64_t first = 0; first < kCounters; first += 4) {
      const Reg four = b_.load(counters_, address(first), 4);
      for (int64_t lane = 0; lane < 4; ++lane)
        totals.push_back(sum(totals.back(), b_.lane(four, lane)));
    }
    const Totals others =
        totals_among(b_, work_.items, {item_, work_.items}, {totals.back()}, {word(0)},
                     [&](const Regs& a, const Regs& b) { return Regs{sum(a[0], b[0])}; });
    // The upper halves' values come after all of the lower ones'.
    const Reg before = sum(others.before[0], with(Fn::ShiftLeft, others.all[0], 16));
    for (int64_t first = 0; first < kCounters; first += 4) {
      b_.store(counters_, address(first),
               b_.pack(mapped(sublist(totals, first, first + 4),
                              [&](Reg own) { return sum(before, own); })));
    }
  }

  void sort(int from, int to, int bit) {
    const int64_t stretch = kLength / work_.items;
    const auto for_own_words = [&](const std::function<void(Reg)>& take) {
      b_.nest({stretch}, stretch <= 8 ? 1 : 0,
              [&](const Index& i) { take(b_.load(from, padded(item_ * stretch + i), 1)); });
    };
    for (int64_t i = 0; i < kCounters; ++i) b_.store(counters_, item_ + i * work_.items, word(0));
    for_own_words([&](Reg key) { count(key, bit); });
    barrier();
    turn_counts_into_places();
    barrier();
    for_own_words([&](Reg key) {
      const Reg place = count(key, bit);
      const Reg address = sum(place, with(Fn::ShiftRight, place, kBankBits));
      b_.store(to, b_.as_index(address, {0, padded(kLength - 1).constant()}), key);
    });
    barrier();
  }

  Builder& b_;
  const LineWork& work_;
  Index item_ = b_.item_id(work_.items);
  int counters_ = b_.local_array(DType::U32, kCounters* work_.items);
};

}  // namespace

void emit_lines(Builder& builder, const LineWork& work, const DigitOrder& /*op*/) {
  DigitTemplate(builder, work).emit();
}

}  // namespace anygpu

#include "ops/sorting.hpp"

#include <cmath>

#include "base/error.hpp"
#include "ir/verifier.hpp"
#include "ops/control.hpp"
#include "ops/merging.hpp"
#include "ops/movement.hpp"
#include "ops/radix.hpp"

// Everything here finds the order of lines, [lines, length], and elements are then gathered by it.
// Short lines are sorted by counting, which has one form for all lengths. Where a number of 32 bits
// decides, it is packed into one key with the element's position.

namespace anygpu {
namespace {

/// So many comparisons take less time than a network's stages.
constexpr int64_t kMostPairs = int64_t{1} << 22;
/// Likewise, however many such lines there are.
constexpr int64_t kTinyLine = 16;
/// A line that is no longer is sorted in one pass.
constexpr int64_t kShortLine = 1024;
constexpr int64_t kLongestLine = int64_t{1} << 30;

/// Whether one element goes before another. It need not be an order.
using Comparator = std::function<Expr(const Exprs& first, const Exprs& second)>;

/// The last of each holds the elements' first positions, which settle ties.
Expr comes_first(const Exprs& ours, const Exprs& theirs, const Comparator& before) {
  const Expr ahead = before(ours, theirs);
  return where(ahead ^ before(theirs, ours), ahead, ours.back() < theirs.back());
}

bool is_short(const Expr& lines) {
  const int64_t length = lines.size(1).hint();
  return length <= kTinyLine || lines.elements() <= kMostPairs / length;
}

/// Each element's place is the number of those that come before it.
Expr order_by_counting(const Exprs& lines, const Comparator& before, bool is_an_order) {
  const Shape shape = lines[0].shape();
  const auto along = [&](int64_t dim, const Exprs& tensors) {
    const Shape one{shape[0], dim == 1 ? shape[1] : Size(1), dim == 2 ? shape[1] : Size(1)};
    const Shape pairs = concat(shape, {shape[1]});
    const Exprs spread =
        mapped(tensors, [&](const Expr& x) { return x.reshaped(one).spread(pairs); });
    return concat(spread, {spread[0].positions(dim).spread(pairs)});
  };
  const auto total = [&](const Expr& terms) { return terms.reduced(Fn::Add, {2}).reshaped(shape); };
  const auto ranks = [&](const Exprs& tensors, const Comparator& order) {
    return total(comes_first(along(2, tensors), along(1, tensors), order).to(DType::S32));
  };
  // Under a comparator that is no order, as with NaNs, counts may be equal. Their ranks never are.
  Expr place = ranks(lines, before);
  if (!is_an_order)
    place = ranks({place}, [](const Exprs& a, const Exprs& b) { return a[0] < b[0]; });
  const Exprs other = along(2, {place});
  return total(where(equal(other[0], other[0].positions(1)), other[1], 0));
}

/// Only a network gives a permutation whatever the comparator says.
Expr order_by_comparing(const Exprs& lines, const Comparator& before, bool is_an_order) {
  if (is_short(lines[0])) return order_by_counting(lines, before, is_an_order);
  const Size length = lines[0].size(1);
  const Size whole = is_an_order ? merging_length(length) : Size(bitonic_length(length));
  const Exprs padded = mapped(lines, [&](const Expr& x) { return x.padded(1, 0, whole - length); });
  const auto precedes = [&](const Exprs& ours, const Exprs& theirs) {
    const Expr is_real = larger(ours.back(), theirs.back()) < ours.back().filled_with(length);
    return where(is_real, comes_first(ours, theirs, before), ours.back() < theirs.back());
  };
  const Exprs numbered = concat(padded, {padded[0].positions(1).spread(padded[0].shape())});
  return (is_an_order ? merge_sort : bitonic_sort)(numbered, precedes).back().sliced(1, 0, length);
}

/// A u32 that grows with the number, or a u64 if that has 64 bits.
Expr key_of(const Expr& x) {
  const int64_t bytes = std::max<int64_t>(bytes_of(x.dtype()), 4);
  const DType key = integer_type(bytes, false);
  const double half = bytes == 4 ? 0x1p31 : 0x1p63;
  if (is_signed(x.dtype())) return x.to(integer_type(bytes, true)).bits_as(key) ^ half;
  if (!is_float(x.dtype())) return x.to(key);
  const Expr bits = x.bits_as(key);
  const Expr size = bits << 1 >> 1;
  return where(size > x.filled(INFINITY).bits_as(key), !bits.filled(0),
               where(bits < half, half + size, half - size));
}

Expr position_in(const Expr& packed) { return (packed & INT32_MAX).to(DType::S32); }

Expr with_largest_up_to(const Expr& packed, Size length) {
  const Value largest = splat(packed.graph(), Scalar::of(DType::U64, INFINITY), {});
  return packed.with(
      pad(packed.graph(), packed.value(), {{}, {0, length - packed.size(1)}}, largest));
}

Expr sorted_keys(const Expr& packed) {
  return merge_sort({with_largest_up_to(packed, merging_length(packed.size(1)))},
                    [](const Exprs& a, const Exprs& b) { return a[0] < b[0]; })[0];
}

int64_t block_for_selecting(Size count) {
  return std::clamp<int64_t>(power_below(kShortLine / count.hint()), 4, 32);
}

bool is_worth_selecting(Size length, Size count) {
  return length > kShortLine && length >= 3 * count * block_for_selecting(count);
}

/// They lie in the `count` blocks whose least keys are the smallest. Each of the keys that are
/// given is the least of `span` elements.
Expr smallest_keys(const Expr& packed, Size count, int64_t span = 1) {
  const Size lines = packed.size(0);
  const Size length = packed.size(1);
  if (!is_worth_selecting(length, count)) return sorted_keys(packed).sliced(1, 0, count);
  const int64_t block = block_for_selecting(count);
  const Size blocks = ceil_div(length, block);
  const Expr cut = with_largest_up_to(packed, blocks * block).reshaped({lines, blocks, block});
  const Expr best =
      smallest_keys(cut.reduced(Fn::Min, {2}).reshaped({lines, blocks}), count, span * block);
  const Expr chosen = position_in(best) >> std::countr_zero(static_cast<uint64_t>(span * block));
  const Expr candidates = cut.taken(1, chosen.reshaped({lines, count, 1}));
  return sorted_keys(candidates.reshaped({lines, count * block})).sliced(1, 0, count);
}

/// Whether a radix sort is the faster. Two of its passes take as long as three merges of pairs.
bool is_long(Size length, int bits) { return length > int64_t{512} << 3 * ceil_div(bits, 8) / 2; }

Expr order_of_lines(const Expr& lines, bool descending, Size count) {
  const Size length = lines.size(1);
  const auto keys = [&] { return descending ? !key_of(lines) : key_of(lines); };
  const bool is_wide = bytes_of(lines.dtype()) > 4;
  if (is_long(length, 32) && (is_wide || !is_worth_selecting(length, count))) {
    const Expr key = keys();
    const Expr order = order_by_digits(key.to(DType::U32), 32);
    if (!is_wide) return order.sliced(1, 0, count);
    const Expr high = (key >> 32).to(DType::U32).taken(1, order);
    return order.taken(1, order_by_digits(high, 32).sliced(1, 0, count));
  }
  if (is_wide || is_short(lines)) {
    const auto before = [=](const Exprs& a, const Exprs& b) {
      return descending ? is_less(b[0], a[0]) : is_less(a[0], b[0]);
    };
    return order_by_comparing({lines}, before, true).sliced(1, 0, count);
  }
  return position_in(
      smallest_keys((keys().to(DType::U64) << 32) | lines.positions(1).to(DType::U64), count));
}

/// Hands the tensors to `order` as lines, and lays its result out as they were.
Expr along_lines(const Exprs& tensors, int64_t dim,
                 const std::function<Expr(const Exprs&)>& order) {
  const Shape shape = tensors[0].shape();
  if (shape[dim] > kLongestLine) fail(Fault::Unsupported, "cannot sort over 2^30 elements");
  const Ints others = other_dims(std::ssize(shape), {dim});
  const Ints moved = concat(others, {dim});
  const Expr found = order(mapped(tensors, [&](const Expr& x) {
    return x.transposed(moved).reshaped({product(pick(shape, others)), shape[dim]});
  }));
  return found.reshaped(concat(pick(shape, others), {found.size(1)}))
      .transposed(positions_in(moved, sequence(std::ssize(shape))));
}

Exprs applied(const Graph& region, const Exprs& arguments) {
  Graph& graph = arguments[0].graph();
  const std::optional<Values> results = apply_region(graph, region, values_of(arguments));
  if (!results) fail(Fault::Unsupported, "a comparator may hold only arithmetic");
  return exprs_of(graph, *results);
}

/// Whether `second` is made of the parameters of one side just as `first` is of the other's.
bool mirrors(const Graph& region, Value first, Value second, int side, int& budget) {
  const Node& a = region.producer(first);
  const Node& b = region.producer(second);
  if (const auto* parameter = a.as<Parameter>())
    return parameter->number % 2 == side && b.op == Op(Parameter{parameter->number ^ 1});
  --budget;
  return budget > 0 && a.op == b.op && region.type(first) == region.type(second) &&
         std::ranges::all_of(sequence(std::ssize(a.operands)), [&](int64_t i) {
           return mirrors(region, a.operands[i], b.operands[i], side, budget);
         });
}

/// Most comparators are key(a) < key(b), or the reverse. Nothing for any other.
std::optional<Expr> order_by_key(const Exprs& operands, int64_t dim, const Graph& before) {
  const Node& verdict = before.producer(before.results.at(0));
  for (const int side : {0, 1}) {
    int budget = 1000;
    if (!verdict.is(Fn::Lt) ||
        !mirrors(before, verdict.operands[0], verdict.operands[1], side, budget))
      continue;
    Graph keying = before;
    keying.results = {verdict.operands[0]};
    Exprs arguments;
    for (const Expr& operand : operands) arguments.insert(arguments.end(), 2, operand);
    return order_of(applied(keying, arguments)[0], dim, side == 1, operands[0].size(dim));
  }
  return std::nullopt;
}

/// Only what the comparator reads goes through the sort.
Expr order_by_region(const Exprs& operands, int64_t dim, const Graph& before) {
  const Values& parameters = before.parameters();
  const Ints read = filtered(sequence(std::ssize(operands)), [&](int64_t i) {
    return i == 0 ||
           count_uses(before, parameters[2 * i]) + count_uses(before, parameters[2 * i + 1]) > 0;
  });
  const auto comparator = [&](const Exprs& first, const Exprs& second) {
    Exprs arguments;
    for (const int64_t i : sequence(std::ssize(operands))) {
      for (const Exprs* side : {&first, &second}) {
        const Expr zeros =
            first[0].with(splat(first[0].graph(), {operands[i].dtype()}, first[0].shape()));
        arguments.push_back(contains(read, i) ? side->at(position_of(read, i)) : zeros);
      }
    }
    return applied(before, arguments).at(0);
  };
  return along_lines(pick(operands, read), dim, [&](const Exprs& lines) {
    return order_by_comparing(lines, comparator, false);
  });
}

}  // namespace

Expr is_less(const Expr& a, const Expr& b) { return (a < b) | (is_nan(b) & !is_nan(a)); }

Expr order_of(const Expr& x, int64_t dim, bool descending, Size count) {
  if (x.size(dim) < 2 || x.elements() == 0 || count == 0)
    return x.positions(dim).spread(x.shape()).sliced(dim, 0, count);
  return along_lines({x.to(computed_as(x.dtype()))}, dim, [&](const Exprs& lines) {
    return order_of_lines(lines[0], descending, count);
  });
}

Exprs sorted_by_keys(const Expr& keys, const Expr& values, Size largest) {
  int bits = DigitOrder::kBits;
  while (largest >= int64_t{1} << bits) bits += DigitOrder::kBits;
  if (!is_long(keys.size(1), bits) || keys.size(1) > kLongestLine) {
    const Expr order = order_of(keys, 1, false, keys.size(1));
    return {keys.taken(1, order), values.taken(1, order)};
  }
  // To fetch single numbers from all over memory takes as long as a pass. So they travel along.
  const bool is_word = values.size(2) == 1 && bytes_of(values.dtype()) == 4;
  const auto as_words = [&](const Expr& x) {
    return x.bits_as(DType::U32).spread(keys.shape()).reshaped({keys.size(0), keys.size(1)});
  };
  const Exprs done =
      sort_by_digits(as_words(keys), as_words(is_word ? values : keys.positions(1)), bits);
  const auto as = [&](DType dtype, const Expr& x) {
    return x.bits_as(dtype).reshaped(keys.shape());
  };
  return {as(DType::S32, done[0]),
          is_word ? as(values.dtype(), done[1]) : values.taken(1, as(DType::S32, done[1]))};
}

Exprs sorted(const Expr& x, int64_t dim, bool descending, std::optional<Size> count) {
  const Expr order = order_of(x, dim, descending, count.value_or(x.size(dim)));
  return {order.elements() == 0 ? x.sliced(dim, 0, order.size(dim)) : x.taken(dim, order), order};
}

Values sort(Graph& graph, const Values& operands, int64_t dim, const Graph& before) {
  require(!operands.empty(), "there is nothing to sort");
  require(before.parameters().size() == 2 * operands.size(),
          "a comparator takes two elements of each tensor");
  const Exprs tensors = exprs_of(graph, operands);
  if (dim < 0) dim += tensors[0].rank();
  check_dims({dim}, tensors[0].rank());
  if (tensors[0].size(dim) < 2 || tensors[0].elements() == 0) return operands;
  const std::optional<Expr> by_key = order_by_key(tensors, dim, before);
  const Expr order = by_key ? *by_key : order_by_region(tensors, dim, before);
  return mapped(tensors, [&](const Expr& x) { return x.taken(dim, order).value(); });
}

}  // namespace anygpu

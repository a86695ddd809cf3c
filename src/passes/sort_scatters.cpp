#include <cmath>

#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/sorting.hpp"
#include "passes/passes.hpp"
#include "passes/split_sums.hpp"

// The updates are seen as [lines, updates of a line, features]. Those of different lines or
// features never meet, and all features of an update have one *key*, which says where it goes.

namespace anygpu {
namespace {

/// Fewer take less time in turn than their sort does.
constexpr int64_t kFewestRounds = 1024;
/// A sort's plan serves one power of two, so a symbolic scatter must gain more.
constexpr int64_t kFewestSymbolicRounds = 8192;
/// While a round waits for memory, so many lanes sort one key, or put it up for election.
constexpr int64_t kLanesToSortKey = 12;
constexpr int64_t kLanesToElectKey = 4;
/// Filling a table with so many places for each update takes less time than their sort, and so does
/// filling any of the second size.
constexpr int64_t kMostPlacesPerUpdate = 8;
constexpr int64_t kSmallTable = int64_t{1} << 20;
/// Fewer updates take little time even if all wait for each other. The step is a prime, which the
/// period of the indices seldom shares.
constexpr int64_t kFewestSampled = 65536;
constexpr int64_t kSampleStep = 31;
/// One item applies so many sorted updates.
constexpr int64_t kChunk = 32;
/// With few features, neighbouring items take neighbouring chunks, which should then share lines of
/// the cache.
constexpr int64_t kShortChunk = 8;
constexpr int64_t kFewestInShortChunks = int64_t{1} << 19;

std::optional<Scalar> identity_of(const Graph& region, DType dtype) {
  if (dtype == DType::Pred) return std::nullopt;
  // Adding a negative zero changes nothing, not even a zero's sign.
  for (const auto& [fn, number] : {std::pair(Fn::Add, -0.0), std::pair(Fn::Mul, 1.0),
                                   std::pair(Fn::Max, -HUGE_VAL), std::pair(Fn::Min, HUGE_VAL)}) {
    if (only_applies(region, fn)) return Scalar::of(dtype, number);
  }
  return std::nullopt;
}

bool varies_along(const Graph& graph, Value value, int axis) {
  const Node& node = graph.producer(value);
  const auto* op = node.as<View>();
  if (op == nullptr || !op->map.guard.always() || !op->map.dynamic.empty())
    return !node.is<Splat>();
  return std::ranges::any_of(op->map.coordinates,
                             [&](const Index& at) { return at.mentions(axis); });
}

class Sorter {
 public:
  Sorter(Graph& graph, const Draft& draft)
      : graph_(graph),
        draft_(draft),
        op_(std::get<Scatter>(draft.op)),
        shape_(graph.shape(draft.operands[1])) {
    const auto rank = static_cast<int>(shape_.size());
    const Ints deciding =
        concat(op_.serial_dims, sublist(sequence(rank + std::ssize(op_.map.dynamic)), rank));
    keyed_ = filtered(sequence(draft.types[0].rank()), [&](int64_t dim) {
      return std::ranges::any_of(deciding, [&](int64_t variable) {
        return op_.map.coordinates[dim].mentions(static_cast<int>(variable));
      });
    });
    const Coordinates read = concat(pick(op_.map.coordinates, keyed_), op_.map.guard.bounds());
    for (const int64_t dim : other_dims(rank, op_.serial_dims)) {
      const int axis = static_cast<int>(dim);
      const bool changes_key =
          std::ranges::any_of(read, [&](const Index& index) { return index.mentions(axis); }) ||
          std::ranges::any_of(sublist(draft.operands, 2),
                              [&](Value index) { return varies_along(graph, index, axis); });
      (changes_key ? line_dims_ : feature_dims_).push_back(dim);
    }
  }

  /// The key of an update that goes nowhere. The others are smaller.
  Size nowhere() const { return product(pick(draft_.types[0].shape, keyed_)); }

  Size lines() const { return product(pick(shape_, line_dims_)); }

  Size features() const { return product(pick(shape_, feature_dims_)); }

  /// Whether most updates are whole rows that others overwrite.
  bool repeats_rows() const {
    return features().hint() >= kChunk &&
           product(pick(shape_, op_.serial_dims)).hint() >= std::max(4 * nowhere().hint(), kChunk);
  }

  /// Whether a table with a place for each key of each line is small enough.
  bool can_elect() const {
    const int64_t places = lines().hint() * nowhere().hint();
    return places <= std::max(kMostPlacesPerUpdate * product(shape_).hint(), kSmallTable);
  }

  /// Overwrites with no sort: each key's place in a table keeps the highest number of an update.
  Value elect() {
    Expr keys = unless_repeated(this->keys());
    const Expr numbers = keys.positions(1).spread(keys.shape());
    const auto unless_beaten_in = [&](const Expr& table) {
      return where(table.taken(1, keys) > numbers, keys.filled_with(nowhere()), keys);
    };
    // The updates of one key take turns at its place. A sample beats most of those of a common key.
    if (keys.size(1).hint() >= kFewestSampled) {
      const auto sample = [&](const Expr& x) {
        return x.with(slice(graph_, x.value(), {0, 0, 0}, x.shape(), {1, kSampleStep, 1}));
      };
      keys = unless_beaten_in(highest(sample(keys), sample(numbers)));
    }
    const Expr table = highest(keys, numbers);
    const Expr updates = as_lines(draft_.operands[1]);
    if (nowhere().hint() > keys.size(1).hint()) return overwrite(unless_beaten_in(table), updates);
    // The places are no more than the updates, and are written in their order.
    return overwrite(where(table < 0, table.filled_with(nowhere()), table.positions(1)),
                     updates.taken(1, table));
  }

  /// Without an identity, the last update of an element stands.
  Value sort(std::optional<Scalar> identity) {
    Expr keys = this->keys();
    Expr updates = as_lines(draft_.operands[1]);
    if (!op_.is_sorted) {
      const Exprs in_order = sorted_by_keys(keys, updates, nowhere());
      keys = in_order[0];
      updates = in_order[1];
    }
    if (!identity) return overwrite(unless_repeated(keys), updates);
    Value target = draft_.operands[0];
    // A chunk applies the runs that begin in it. What it has of an earlier run is summed up, and
    // those sums are a shorter list of sorted updates.
    while (keys.size(1).hint() > kChunk) {
      const bool is_narrow =
          updates.size(2).hint() < kShortChunk && keys.elements().hint() >= kFewestInShortChunks;
      const int64_t chunk = is_narrow ? kShortChunk : kChunk;
      const Size chunks = ceil_div(keys.size(1), chunk);
      const auto cut = [&](const Expr& x) {
        return x.reshaped({x.size(0), chunks, chunk, x.size(2)});
      };
      const Expr own = cut(filled_up(keys, chunks * chunk));
      const Expr earlier = own.sliced(2, chunk - 1, chunk);
      const Expr goes_on = equal(own + 1, (earlier + 1).padded(1, 1, -1));
      const Expr terms = cut(updates.padded(1, 0, chunks * chunk - keys.size(1)));
      target = put(target, where(goes_on, own.filled_with(nowhere()), own), terms);
      updates = total(terms, goes_on, *identity);
      keys = own.sliced(2, 0, 1).reshaped({own.size(0), chunks, 1});
    }
    const auto whole = [](const Expr& x) {
      return x.reshaped({x.size(0), 1, x.size(1), x.size(2)});
    };
    return put(target, whole(keys), whole(updates));
  }

 private:
  Expr as_lines(Value tensor) const {
    const Shape shape = graph_.shape(tensor);
    const auto size = [&](const Ints& dims) { return product(pick(shape, dims)); };
    return Expr(graph_, tensor)
        .transposed(concat(concat(line_dims_, op_.serial_dims), feature_dims_))
        .reshaped({size(line_dims_), size(op_.serial_dims), size(feature_dims_)});
  }

  Expr keys() const {
    Shape narrow = shape_;
    for (const int64_t dim : feature_dims_) narrow[dim] = 1;
    const Values indices = mapped(sublist(draft_.operands, 2), [&](Value index) {
      return view(graph_, index, narrow, {axes_of(narrow)});
    });
    const Shape places = pick(draft_.types[0].shape, keyed_);
    const Value numbers = iota(graph_, {DType::S32, places}, flatten(axes_of(places), places));
    return as_lines(view(graph_, numbers, narrow,
                         {pick(op_.map.coordinates, keyed_), op_.map.guard, op_.map.dynamic},
                         iota(graph_, {DType::S32, {}}, nowhere()), indices));
  }

  Expr filled_up(const Expr& keys, Size length) const {
    return keys.with(pad(graph_, keys.value(), {{}, {0, length - keys.size(1)}, {}},
                         iota(graph_, {DType::S32, {}}, nowhere())));
  }

  /// An update goes nowhere if the next one has its key.
  Expr unless_repeated(const Expr& keys) const {
    return where(equal(keys, filled_up(keys.sliced(1, 1, keys.size(1)), keys.size(1))),
                 keys.filled_with(nowhere()), keys);
  }

  /// The table of each key's highest number, or -1.
  Expr highest(const Expr& keys, const Expr& numbers) const {
    const Coordinates axes = axes_of(keys.shape());
    const Index key = Index::variable(3, {0, nowhere()});
    const Scatter op{
        .map = {{axes[0], key, axes[2]}, Guard().below(key, nowhere()), {{0, nowhere()}}},
        .is_atomic = true};
    const Value table = splat(graph_, Scalar::of(DType::S32, -1), {keys.size(0), nowhere(), 1});
    return keys.with(graph_.add(op, {table, numbers.value(), keys.value()}, {graph_.type(table)},
                                {binary_region(Fn::Max, DType::S32)})[0]);
  }

  /// No two keys of a line are the same, but those that go nowhere.
  Value overwrite(const Expr& keys, const Expr& updates) const {
    const auto apart = [](const Expr& x) {
      return x.reshaped({x.size(0), x.size(1), 1, x.size(2)});
    };
    return put(draft_.operands[0], apart(keys), apart(updates));
  }

  /// Of each chunk's terms that count. The others are not even read.
  Expr total(const Expr& terms, const Expr& counts, Scalar identity) const {
    const Shape shape = terms.shape();
    const Value start = splat(graph_, identity, {});
    const IndexMap map{
        axes_of(shape), Guard().non_negative(Index::variable(4, {0, 1}) - 1), {{0, 1}}};
    const Value counted = view(graph_, terms.value(), shape, map, start,
                               {counts.to(DType::S32).spread(shape).value()});
    return terms.with(reduce(graph_, {counted}, {start}, {{2}}, draft_.regions[0])[0]);
  }

  /// Both are [lines, chunks, updates of a chunk, features]. Only those of one chunk may meet.
  Value put(Value target, const Expr& keys, const Expr& updates) const {
    const Shape shape = updates.shape();
    const Coordinates axes = axes_of(shape);
    Coordinates old_axes(shape_.size());
    for (const auto& [dims, axis] :
         {std::pair(line_dims_, axes[0]), std::pair(feature_dims_, axes[3])}) {
      const Coordinates at = unflatten(axis, pick(shape_, dims));
      for (size_t i = 0; i < dims.size(); ++i) old_axes[dims[i]] = at[i];
    }
    const Index key = Index::variable(4, {0, nowhere()});
    const Coordinates place = unflatten(key, pick(draft_.types[0].shape, keyed_));
    Scatter op{{{}, Guard().below(key, nowhere()), {{0, nowhere()}}},
               shape[2] == 1 ? Ints() : Ints{2}};
    for (const int64_t dim : sequence(draft_.types[0].rank())) {
      op.map.coordinates.push_back(contains(keyed_, dim)
                                       ? place[position_of(keyed_, dim)]
                                       : op_.map.coordinates[dim].substitute(old_axes));
    }
    return graph_.add(op, {target, updates.value(), keys.spread(shape).value()}, draft_.types,
                      draft_.regions)[0];
  }

  Graph& graph_;
  const Draft& draft_;
  const Scatter& op_;
  Shape shape_;
  Ints keyed_;  ///< The target's dimensions that the key stands for.
  Ints line_dims_;
  Ints feature_dims_;
};

bool is_worth_sorting(const Graph& graph, const Draft& draft, int64_t lanes_for_keys,
                      const DeviceProfile& device) {
  const Shape shape = graph.shape(draft.operands[1]);
  const auto& op = std::get<Scatter>(draft.op);
  const Size rounds = product(pick(shape, op.serial_dims));
  const int64_t updates = product(shape).hint();
  if (device.is_cpu || std::max(updates / rounds.hint(), lanes_for_keys) >
                           device.compute_units * device.lanes_per_unit)
    return false;
  return rounds.hint() / parts_of_scatter(graph, draft, device) >=
         (rounds.is_plain() || op.is_sorted ? kFewestRounds : kFewestSymbolicRounds);
}

/// Few items would work the indices out, each for a long line. A kernel of many does so beforehand.
std::optional<Values> with_stored_indices(Graph& graph, const Draft& draft, int64_t lines,
                                          const DeviceProfile& device) {
  if (device.is_cpu || lines > device.compute_units * device.lanes_per_unit ||
      graph.elements(draft.operands[1]).hint() / lines / parts_of_scatter(graph, draft, device) <
          kFewestRounds)
    return std::nullopt;
  Values operands = draft.operands;
  for (Value& index : std::span(operands).subspan(2)) {
    if (graph.producer(index).is<Elementwise>()) index = Expr(graph, index).stored().value();
  }
  return graph.add(draft.op, operands, draft.types, draft.regions);
}

bool is_the_same_along(const Graph& graph, Value value, const Ints& dims) {
  const Node& node = graph.producer(value);
  if (node.is(Fn::Convert)) return is_the_same_along(graph, node.operands[0], dims);
  const auto* op = node.as<View>();
  if (op == nullptr) return node.is<Splat>();
  const auto varies = [&](const Index& index) {
    return std::ranges::any_of(dims,
                               [&](int64_t dim) { return index.mentions(static_cast<int>(dim)); });
  };
  return op->map.guard.always() && op->map.dynamic.empty() &&
         std::ranges::none_of(op->map.coordinates, varies);
}

}  // namespace

Graph sort_scatters(Graph graph, const DeviceProfile& device) {
  bool has_sorted = false;
  graph = rewrite(std::move(graph), [&](Graph& out, const Draft& draft) -> std::optional<Values> {
    const auto* op = draft.as<Scatter>();
    if (op == nullptr || op->serial_dims.empty() || out.elements(draft.operands[1]).hint() == 0 ||
        draft.types[0].elements().hint() == 0 || atomic_parts(out, draft, device) > 0)
      return std::nullopt;
    const DType dtype = draft.types[0].dtype;
    const bool overwrites = same_structure(draft.regions[0], overwriting_region(dtype));
    Sorter sorter(out, draft);
    const bool skips_rows = overwrites && sorter.repeats_rows();
    // Updates that meet need no order if they all write the same, as in `seen[indices] = true`.
    if (overwrites && !skips_rows && is_the_same_along(out, draft.operands[1], op->serial_dims))
      return out.add(Scatter{op->map}, draft.operands, draft.types, draft.regions);
    const std::optional<Scalar> identity = identity_of(draft.regions[0], dtype);
    const bool elects = overwrites && sorter.can_elect();
    const int64_t lanes = sorter.lines().hint() * (elects ? kLanesToElectKey : kLanesToSortKey);
    if (!(skips_rows || is_worth_sorting(out, draft, lanes, device)) || !(identity || overwrites) ||
        sorter.nowhere() >= INT32_MAX) {
      if (sorter.features().hint() > 1) return std::nullopt;
      return with_stored_indices(out, draft, sorter.lines().hint(), device);
    }
    has_sorted = true;
    return Values{elects ? sorter.elect() : sorter.sort(identity)};
  });
  return has_sorted ? simplify(std::move(graph), false) : std::move(graph);
}

}  // namespace anygpu

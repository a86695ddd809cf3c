#include <map>

#include <cmath>
#include "base/lists.hpp"
#include "ops/build.hpp"
#include "ops/control.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace anygpu {
namespace {

constexpr int64_t kFewestTrips = 4;
constexpr int kDeepestLifted = 32;

/// When a value of the body is known.
enum class Known : uint8_t { Always, ByCounter, InItsTrip };

/// A value's *stack* holds what it is in each trip, along a new first dimension.
class Hoister {
 public:
  Hoister(Graph& outer, const Draft& loop, Size trips, size_t counter, const DeviceProfile& device)
      : outer_(outer),
        loop_(loop),
        old_(loop.regions[1]),
        trips_(trips),
        counter_(counter),
        device_(device),
        room_(std::min(device.memory_bytes / 16, device.max_allocation_bytes)) {
    classify();
  }

  std::optional<Values> rewrite() {
    for (const Type& type : loop_.types) body_.add_parameter(type);
    copy_body();
    body_.results =
        concat(pick(renamed_, old_.results), sublist(body_.parameters(), loop_.types.size()));
    const Ints totals =
        filtered(sequence(std::ssize(loop_.types)), [&](int64_t i) { return defer_total(i); });
    if (totals.empty() && state_.size() == loop_.types.size()) return std::nullopt;

    Graph condition = loop_.regions[0];
    for (const Value extra : sublist(state_, loop_.types.size()))
      condition.add_parameter(outer_.type(extra));
    const Values after = outer_.add(loop_.op, state_, outer_.types(state_), {condition, body_});
    for (const auto& [value, number] : stashes_) stacks_[value] = after[number];
    Values results = sublist(after, 0, loop_.types.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (body_.results[i] == body_.parameters()[i]) results[i] = state_[i];
    }
    for (const int64_t i : totals) {
      const Value total = convert(outer_, total_of(term_of(i)), loop_.types[i].dtype);
      results[i] = apply(outer_, Fn::Add, {state_[i], total});
    }
    return results;
  }

 private:
  void classify() {
    std::vector<int> depth(old_.value_count(), 0);
    for (const Node& node : old_.nodes()) {
      const Value value = node.results[0];
      for (const Value operand : node.operands) ++uses_[operand];
      if (const auto* op = node.as<Parameter>()) {
        if (old_.results[op->number] == value) known_[value] = Known::Always;
        if (std::cmp_equal(op->number, counter_)) known_[value] = Known::ByCounter;
      } else if (node.is<Splat, Elementwise, View>()) {
        known_[value] = Known::Always;
        for (const Value operand : node.operands) {
          known_[value] = std::max(known_[value], known_[operand]);
          depth[value] = std::max(depth[value], depth[operand] + 1);
        }
        if (depth[value] > kDeepestLifted) known_[value] = Known::InItsTrip;
      }
    }
    for (const Value result : old_.results) ++uses_[result];
  }

  /// A product that fills the device in every trip gains nothing.
  bool is_short(const Node& product) const {
    const auto size = [&](Value value) { return static_cast<double>(old_.elements(value).hint()); };
    const double terms =
        std::sqrt(size(product.operands[0]) * size(product.operands[1]) * size(product.results[0]));
    return terms / device_.operations_per_second() < 20 * device_.seconds_per_launch;
  }

  bool take_room(const Values& values) {
    int64_t bytes = 0;
    for (const Value value : values) bytes += old_.bytes(value).hint();
    if (bytes > room_ / trips_.hint()) return false;
    room_ -= bytes * trips_.hint();
    return true;
  }

  Value add_state(Value first) {
    state_.push_back(first);
    return body_.add_parameter(outer_.type(first));
  }

  /// Where this trip's part of a stack starts.
  Values corner(int64_t rank) {
    return concat({body_.parameters()[counter_]}, Values(rank, splat(body_, {DType::S32, 0}, {})));
  }

  void copy_body() {
    for (const Node& node : old_.nodes()) {
      body_.origin = node.origin;
      const Type type = old_.type(node.results[0]);
      const auto is_known = [&](Value value) { return known_[value] != Known::InItsTrip; };
      Values made;
      if (const auto* parameter = node.as<Parameter>()) {
        made = {body_.parameters()[parameter->number]};
      } else if (node.is<Contraction>() && std::ranges::all_of(node.operands, is_known) &&
                 is_short(node) && take_room(concat(node.operands, node.results))) {
        const Value all = add_state(product_of_stacks(node, false));
        made = {reshape(body_,
                        dynamic_slice(body_, all, corner(type.rank()), concat({1}, type.shape)),
                        type.shape)};
      } else {
        made = body_.add(node.op, pick(renamed_, node.operands), old_.types(node.results),
                         node.regions);
      }
      renamed_.insert(renamed_.end(), made.begin(), made.end());
    }
  }

  /// What each trip adds to the state with that number, if nothing else reads the state; or -1.
  Value term_of(int64_t number) const {
    const Value before = old_.parameters()[number];
    const Node& node = old_.producer(old_.results[number]);
    const bool adds =
        node.is(Fn::Add) && contains(node.operands, before) && is_float(old_.dtype(before));
    return adds && uses_[before] == 1 && uses_[node.results[0]] == 1
               ? node.operands[node.operands[0] == before ? 1 : 0]
               : -1;
  }

  /// Whether a sum of the node's results is the node on the sum of its first operands.
  bool commutes_with_sums(const Node& node) const {
    if (node.is(Fn::Convert))
      return is_float(old_.dtype(node.operands[0])) && old_.dtype(node.operands[0]) != DType::F64;
    const auto* op = node.as<View>();
    return op != nullptr && op->map.guard.always() && op->map.dynamic.empty();
  }

  bool is_sum(const Node& node) const {
    if (!node.is<Reduce>() || node.results.size() != 1) return false;
    const DType dtype = old_.dtype(node.results[0]);
    return old_.splat_value(node.operands[1]) == Scalar{dtype, 0} &&
           only_applies(node.regions[0], Fn::Add);
  }

  Value before_widening(Value value) const {
    const Node& node = old_.producer(value);
    return node.is(Fn::Convert) && is_half(old_.dtype(node.operands[0])) ? node.operands[0] : value;
  }

  /// Has the body keep what the total is made of instead, if it can.
  bool defer_total(int64_t number) {
    Value term = term_of(number);
    if (term < 0) return false;
    while (commutes_with_sums(old_.producer(term))) term = old_.producer(term).operands[0];
    const Node& node = old_.producer(term);
    if (!is_sum(node) && !(node.is<Contraction>() && is_short(node))) return false;
    const Values factors = mapped(sublist(node.operands, 0, is_sum(node) ? 1 : 2),
                                  [&](Value v) { return before_widening(v); });
    if (!take_room(filtered(factors, [&](Value v) { return !stashes_.contains(v); }))) return false;
    for (const Value factor : factors) {
      if (known_[factor] != Known::InItsTrip || !stashes_.emplace(factor, state_.size()).second)
        continue;
      const Type type = old_.type(factor);
      const Value stash = add_state(splat(outer_, {type.dtype, 0}, concat({trips_}, type.shape)));
      const Value slice = reshape(body_, renamed_[factor], concat({1}, type.shape));
      body_.results.push_back(dynamic_update_slice(body_, stash, slice, corner(type.rank())));
    }
    body_.results[number] = body_.parameters()[number];
    return true;
  }

  Value total_of(Value term) {
    const Node& node = old_.producer(term);
    if (node.is<Contraction>()) return product_of_stacks(node, true);
    if (const auto* op = node.as<Reduce>()) {
      return sum(outer_, stack_of(node.operands[0]),
                 concat({0}, mapped(op->dims, [](int64_t dim) { return dim + 1; })));
    }
    // Conversions are left out: one trip's term may fit a 16-bit float where the total does not.
    const Value inner = total_of(node.operands[0]);
    const auto* op = node.as<View>();
    return op != nullptr ? view(outer_, inner, old_.shape(term), op->map) : inner;
  }

  Value product_of_stacks(const Node& node, bool sums_trips) {
    Contraction op = std::get<Contraction>(node.op);
    const int64_t trip = std::ranges::max(concat(concat(op.lhs, op.rhs), {0})) + 1;
    const auto operand = [&](Value value, Ints& labels, bool may_stay) {
      if (may_stay && known_[value] == Known::Always) {
        return reshape(outer_, slice_dim(outer_, stack_of(value), 0, 0, 1), old_.shape(value));
      }
      labels = concat({trip}, labels);
      return stack_of(value);
    };
    const Value lhs =
        operand(node.operands[0], op.lhs, !sums_trips && known_[node.operands[1]] != Known::Always);
    const Value rhs = operand(node.operands[1], op.rhs, !sums_trips);
    if (!sums_trips) op.result = concat({trip}, op.result);
    return contract(outer_, lhs, rhs, op, old_.dtype(node.results[0]));
  }

  Value stack_of(Value value) {
    if (const auto found = stacks_.find(value); found != stacks_.end()) return found->second;
    const Value stack = make_stack(value);
    return stacks_[value] = stack;
  }

  Value make_stack(Value value) {
    const Node& node = old_.producer(value);
    const Type type{old_.dtype(value), concat({trips_}, old_.shape(value))};
    Coordinates at = axes_of(type.shape);
    if (const auto* op = node.as<Parameter>()) {
      if (std::cmp_equal(op->number, counter_)) return iota(outer_, type, at[0]);
      return broadcast(outer_, loop_.operands[op->number], type.shape,
                       sublist(sequence(type.rank()), 1));
    }
    const Values operands = mapped(node.operands, [&](Value operand) { return stack_of(operand); });
    const auto* op = node.as<View>();
    if (op == nullptr) return outer_.add(node.op, operands, type);
    for (const Range range : op->map.dynamic)
      at.push_back(Index::variable(static_cast<int>(at.size()), range));
    const Coordinates inner = mapped(
        op->map.coordinates, [&](const Index& index) { return index.substitute(sublist(at, 1)); });
    return outer_.add(
        View{{concat({at[0]}, inner), op->map.guard.substitute(sublist(at, 1)), op->map.dynamic}},
        operands, type);
  }

  Graph& outer_;
  const Draft& loop_;
  const Graph& old_;
  Size trips_;
  size_t counter_;
  const DeviceProfile& device_;
  int64_t room_;  ///< Bytes that stacks may still take.
  Graph body_;
  Values renamed_;
  Values state_ = loop_.operands;
  std::vector<Known> known_ = std::vector<Known>(old_.value_count(), Known::InItsTrip);
  std::vector<int> uses_ = std::vector<int>(old_.value_count());
  std::map<Value, size_t> stashes_;  ///< The state in which the body keeps a value's stack.
  std::map<Value, Value> stacks_;
};

bool has_loops(const Graph& graph) { return std::ranges::any_of(graph.nodes(), &Node::is_control); }

}  // namespace

Graph hoist_products(Graph graph, const DeviceProfile& device) {
  if (!has_loops(graph)) return graph;
  const auto rule = [&](Graph& out, const Draft& draft) -> std::optional<Values> {
    const auto* op = draft.as<Loop>();
    if (op == nullptr || op->trips.value_or(0).hint() < kFewestTrips) return std::nullopt;
    for (size_t i = 0; i < draft.operands.size(); ++i) {
      if (is_counter(out, draft.operands[i], draft.regions[1], i))
        return Hoister(out, draft, op->trips.value_or(0), i, device).rewrite();
    }
    return std::nullopt;
  };
  return simplify(analyze_loops(rewrite(std::move(graph), rule)), false);
}

}  // namespace anygpu

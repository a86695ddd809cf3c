#include <array>
#include "base/error.hpp"
#include "base/interrupt.hpp"
#include "ops/build.hpp"
#include "ops/control.hpp"
#include "ops/expression.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "passes/attention/scores.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace anygpu {
namespace {

/// The sinks that one walk over the queries can serve: the forward pass's, or the backward one's.
struct Phase {
  std::map<Value, int64_t> sinks;  ///< Each with the queries' dimension, or kNoDim if it sums them.
  std::map<Value, int64_t> local;  ///< What follows from them query by query, with that dimension.
  std::vector<bool> waits;         ///< For each node, whether it needs a sink.
};

/// The queries' dimension in the node's result, if each query needs only its own part of `dims`.
int64_t local_dim(const Graph& graph, const Node& node, const std::map<Value, int64_t>& dims) {
  std::optional<int64_t> common;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const auto found = dims.find(node.operands[i]);
    if (found == dims.end()) continue;
    const int64_t own = result_dim(graph, node, i, found->second);
    if (common.value_or(own) != own) return kNoDim;
    common = own;
  }
  for (size_t i = 0; common.value_or(kNoDim) != kNoDim && i < node.operands.size(); ++i) {
    if (!operand_dim(graph, node, i, *common)) return kNoDim;
  }
  return common.value_or(kNoDim);
}

Phase first_phase(const Graph& graph, const Scores& scores) {
  Phase phase;
  bool effects_wait = false;
  for (const Node& node : graph.nodes()) {
    const bool is_sink = contains(scores.sinks, std::ssize(phase.waits));
    const Values waiting =
        filtered(node.operands, [&](Value v) { return phase.waits[graph.producer_number(v)]; });
    const bool is_local = std::ranges::all_of(waiting, [&](Value value) {
      return phase.local.contains(value) && (!is_sink || scores.query_dim.contains(value));
    });
    effects_wait |= node.has_effect() && !waiting.empty();
    phase.waits.push_back(is_sink || !waiting.empty() || (effects_wait && node.has_effect()));
    if (!is_local || !phase.waits.back() || node.is_control()) continue;
    const Value value = node.results[0];
    const int64_t dim = local_dim(graph, node, is_sink ? scores.query_dim : phase.local);
    if (is_sink) phase.sinks[value] = dim;
    const bool stays = is_sink ? node.is<Reduce>() : node.is<Elementwise, View>();
    const auto score = scores.query_dim.find(value);
    if (stays && dim != kNoDim && (score == scores.query_dim.end() || score->second == dim))
      phase.local[value] = dim;
  }
  return phase;
}

Values corner(Graph& graph, int64_t rank, int64_t dim, Value start) {
  Values starts(rank, splat_like(graph, start, 0));
  starts[dim] = start;
  return starts;
}

/// Writes a phase for some queries. The parameters are the first query's number and the `inputs`.
class Block {
 public:
  Block(const Graph& whole, const Scores& scores, const Phase& phase, int64_t size)
      : whole_(whole), scores_(scores), phase_(phase), size_(size) {
    for (const auto& [sink, dim] : phase.sinks)
      graph.results.push_back(dim == kNoDim ? partial_sum(sink) : part_of(sink, dim));
  }

  Graph graph;
  Values inputs;

 private:
  Value all_of(Value value) {
    if (const auto scalar = whole_.splat_value(value))
      return splat(graph, *scalar, whole_.shape(value));
    ensure(!phase_.waits[whole_.producer_number(value)], "a block's inputs come before it");
    if (add_once(inputs, value) + 1 == std::ssize(graph.parameters()))
      graph.add_parameter(whole_.type(value));
    return graph.parameters()[position_of(inputs, value) + 1];
  }

  Value part_of(Value value, int64_t dim) {
    if (dim == kNoDim) return all_of(value);
    if (const auto found = made_.find({value, dim}); found != made_.end()) return found->second;
    return made_[{value, dim}] = make(value, dim);
  }

  Value make(Value value, int64_t dim) {
    const Node& node = whole_.producer(value);
    Type type = whole_.type(value);
    type.shape[dim] = size_;
    if (node.is<Splat>()) return graph.add(node.op, {}, type);
    if (const auto* op = node.as<Iota>(); op != nullptr && is_integer(type.dtype)) {
      if (const auto stride = op->value.stride(static_cast<int>(dim))) {
        const Value first = broadcast(graph, convert(graph, start_, type.dtype), type.shape);
        const Value step = splat(graph, Scalar::of_integer(type.dtype, *stride), type.shape);
        return apply(graph, Fn::Add,
                     {iota(graph, type, op->value.substitute(axes_of(type.shape))),
                      apply(graph, Fn::Mul, {first, step})});
      }
    }
    // Masks and the like are computed here too, as they would be as large as the scores.
    const bool is_large = whole_.elements(value) >= scores_.queries * scores_.keys;
    bool is_inner = scores_.query_dim.contains(value) || phase_.sinks.contains(value) ||
                    phase_.local.contains(value) || (is_large && node.is<Elementwise, View>());
    const auto dims = mapped(sequence(is_inner ? std::ssize(node.operands) : 0),
                             [&](int64_t i) { return operand_dim(whole_, node, i, dim); });
    is_inner &= !contains(dims, std::nullopt);
    if (!is_inner)
      return dynamic_slice(graph, all_of(value), corner(graph, type.rank(), dim, start_),
                           type.shape);
    return copy(node, mapped(dims, [](const auto& one) { return one.value_or(kNoDim); }), type);
  }

  Value partial_sum(Value sink) {
    const Node& node = whole_.producer(sink);
    const size_t which = scores_.query_dim.contains(node.operands[0]) ? 0 : 1;
    Ints dims(2, kNoDim);
    dims[which] = scores_.query_dim.at(node.operands[which]);
    if (const auto* op = node.as<Contraction>()) {
      const std::array labels{op->lhs, op->rhs};
      dims[1 - which] = position_of(labels.at(1 - which), labels.at(which)[dims[which]]);
    }
    return copy(node, dims, whole_.type(sink));
  }

  Value copy(const Node& node, const Ints& dims, const Type& type) {
    const Values operands = mapped(sequence(std::ssize(dims)),
                                   [&](int64_t i) { return part_of(node.operands[i], dims[i]); });
    Op op = node.op;
    if (auto* view = std::get_if<View>(&op); view != nullptr && view->map.dynamic.empty()) {
      for (Index& at : view->map.coordinates) at = at.substitute(axes_of(type.shape));
    }
    graph.origin = node.origin;
    return graph.add(op, operands, {type}, node.regions)[0];
  }

  const Graph& whole_;
  const Scores& scores_;
  const Phase& phase_;
  int64_t size_;
  Value start_ = graph.add_parameter({DType::S32, {}});
  std::map<std::pair<Value, int64_t>, Value> made_;
};

/// Rebuilds the graph with a loop over blocks of queries in place of the first phase's sinks.
class Blocker {
 public:
  Blocker(const Graph& graph, const Scores& scores)
      : old_(graph), scores_(scores), phase_(first_phase(graph, scores)) {}

  Graph rebuild(int64_t size) {
    const size_t last = old_.producer_number(phase_.sinks.rbegin()->first);
    for (size_t number = 0; number < last; ++number) {
      if (!phase_.waits[number]) copy(old_.nodes()[number]);
    }
    walk_blocks(size);
    for (size_t number = 0; number < old_.nodes().size(); ++number) {
      const Node& node = old_.nodes()[number];
      const bool is_sink = !node.results.empty() && phase_.sinks.contains(node.results[0]);
      if (!is_sink && (number > last || phase_.waits[number])) copy(node);
    }
    new_.results = pick(renamed_, old_.results);
    return rewrite(std::move(new_), nullptr);
  }

 private:
  void copy(const Node& node) {
    new_.origin = node.origin;
    const std::vector<Type> types = old_.types(node.results);
    const Values made = node.is<Parameter>()
                            ? Values{new_.add_parameter(types[0])}
                            : new_.add(node.op, pick(renamed_, node.operands), types, node.regions);
    for (size_t i = 0; i < made.size(); ++i) renamed_[node.results[i]] = made[i];
  }

  void walk_blocks(int64_t size) {
    Values totals;
    for (const auto& [sink, dim] : phase_.sinks)
      totals.push_back(splat(new_, identity_of(sink), old_.shape(sink)));
    const int64_t trips = scores_.queries / size;
    totals = walk(totals, 0, trips, size);
    // The ragged end has a loop too, which keeps it from being merged with another phase's.
    if (const int64_t rest = scores_.queries % size; rest > 0)
      totals = walk(totals, trips * size, 1, rest);
    auto total = totals.begin();
    for (const auto& [sink, dim] : phase_.sinks) renamed_[sink] = *total++;
  }

  Scalar identity_of(Value sink) const {
    const Node& node = old_.producer(sink);
    const Scalar zero{old_.dtype(sink), 0};
    return node.is<Reduce>() ? old_.splat_value(node.operands[1]).value_or(zero) : zero;
  }

  Values walk(const Values& totals, int64_t first, int64_t trips, int64_t size) {
    const Block block(old_, scores_, phase_, size);
    const auto trip = [&](Graph& body, Value counter, const Values& state) {
      const Expr start =
          Expr(body, counter) * static_cast<double>(size) + static_cast<double>(first);
      return take_in(body, block, start.value(), sublist(state, 0, totals.size()),
                     sublist(state, totals.size()));
    };
    return sublist(counted_loop(new_, trips, concat(totals, pick(renamed_, block.inputs)), trip), 0,
                   totals.size());
  }

  Values take_in(Graph& graph, const Block& block, Value start, Values totals,
                 const Values& inputs) const {
    const Values parts = inline_call(graph, block.graph, concat({start}, inputs));
    size_t i = 0;
    for (const auto& [sink, dim] : phase_.sinks) {
      const Node& node = old_.producer(sink);
      if (dim != kNoDim) {
        totals[i] = dynamic_update_slice(graph, totals[i], parts[i],
                                         corner(graph, old_.type(sink).rank(), dim, start));
      } else if (node.is<Reduce>()) {
        const Shape pair = concat({1}, old_.shape(sink));
        const Values both{reshape(graph, totals[i], pair), reshape(graph, parts[i], pair)};
        const Value identity = splat(graph, identity_of(sink), {});
        totals[i] =
            reduce(graph, {concatenate(graph, both, 0)}, {identity}, {{0}}, node.regions[0])[0];
      } else {
        totals[i] = apply(graph, Fn::Add, {totals[i], parts[i]});
      }
      ++i;
    }
    return totals;
  }

  const Graph& old_;
  const Scores& scores_;
  Phase phase_;
  Graph new_;
  Values renamed_ = Values(old_.value_count(), -1);
};

Values seeds_of(const Graph& graph, int64_t least_bytes) {
  Values seeds;
  for (const Node& node : graph.nodes()) {
    if (makes_scores(graph, node) && graph.bytes(node.results[0]).hint() >= least_bytes)
      seeds.push_back(node.results[0]);
  }
  return seeds;
}

/// At most half of the queries, and in whole tiles where there are enough.
int64_t block_size(const Scores& scores, int64_t bytes) {
  const int64_t blocks = std::max<int64_t>(ceil_div(4 * scores.elements, bytes), 2);
  return power_below(std::max<int64_t>(scores.queries / blocks, 1));
}

}  // namespace

Graph block_attention(Graph graph, const DeviceProfile& device, Favour favour) {
  const bool saves_memory = favour == Favour::Memory;
  const int64_t block_bytes =
      std::min(device.memory_bytes / (saves_memory ? 128 : 32), device.max_allocation_bytes / 4);
  // Smaller scores gain too little for the launches that blocks cost.
  const int64_t least_bytes = block_bytes / (saves_memory ? 2 : 8);
  int64_t total = 0;
  int64_t largest = 0;
  for (const Value seed : seeds_of(graph, least_bytes)) {
    total += graph.bytes(seed).hint();
    largest = std::max(largest, graph.bytes(seed).hint());
  }
  const bool fits = total <= device.memory_bytes / 2 && largest <= 4 * block_bytes;
  if (total == 0 || (fits && !saves_memory)) return graph;

  for (size_t passed = 0;;) {
    stop_if_interrupted();
    const Values seeds = seeds_of(graph, least_bytes);
    if (passed >= seeds.size()) return analyze_loops(simplify(std::move(graph), false));
    if (const auto scores = scores_around(graph, seeds[passed])) {
      graph = Blocker(graph, *scores).rebuild(block_size(*scores, block_bytes));
    } else {
      ++passed;
    }
  }
}

}  // namespace anygpu

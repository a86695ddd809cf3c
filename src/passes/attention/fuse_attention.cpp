#include "base/interrupt.hpp"
#include "ir/contraction.hpp"
#include "ir/subgraph.hpp"
#include "ops/movement.hpp"
#include "passes/attention/score_softmax.hpp"
#include "passes/attention/scores.hpp"
#include "passes/attention/visible_blocks.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"
#include "schedule/attention_tiles.hpp"

namespace anygpu {
namespace {

using Sink = ScoreFormula::Sink;
using Replacements = std::map<Value, Value>;

/// Appends sweeps, and what stands for each sink, to the graph.
class Fuser {
 public:
  Fuser(Graph& graph, ScoreFormula& formula, Softmax softmax, const DeviceProfile& device,
        bool may_skip)
      : graph_(graph),
        formula_(formula),
        softmax_(std::move(softmax)),
        device_(device),
        may_skip_(may_skip),
        keys_(softmax_.output.over),
        blocks_(graph, formula, softmax_.exponent, keys_) {
    const std::vector<Sink> rest = sweep_forward();
    has_gradients_ = !rest.empty();
    for (const int over : {keys_, ScoreFormula::other(keys_)}) {
      // Two products, as the gradients of keys and values are, can share their scores.
      const auto those_with = [&](bool vectors) {
        return filtered(rest, [&](const Sink& sink) {
          return sink.over == over && sink.vectors.has_value() == vectors;
        });
      };
      std::vector<Sink> left = concat(those_with(true), those_with(false));
      while (!left.empty()) {
        const bool are_two = left.size() > 1 && left[1].vectors && sweep(sublist(left, 0, 2));
        fits &= are_two || sweep({left[0]});
        left = sublist(left, are_two ? 2 : 1);
      }
    }
  }

  /// How many times slower it may be. Training keeps the scores of all layers at once, in float32,
  /// and beside 16-bit activations they are a large part of its memory.
  double worth() const { return has_gradients_ && is_half(softmax_.rounded_to) ? 1.5 : 1; }

  Replacements replacements;
  bool fits = true;
  bool is_in_parts = false;  ///< Then block_attention saves memory at less cost.
  double seconds = 0;

 private:
  /// The formula's variables, for a tensor of the batch and two of them.
  static Coordinates variables(const Shape& shape, int second, int third) {
    Coordinates all(4);
    const Coordinates axes = axes_of(shape);
    all[ScoreFormula::kBatch] = axes[0];
    all[second] = axes[1];
    all[third] = axes[2];
    return all;
  }

  Shape shape_of_vectors(int side, Size length) const {
    return {formula_.points[0], formula_.points[side], length};
  }

  Value vectors(const Access& access, int side, Size length) {
    const Shape shape = shape_of_vectors(side, length);
    return access.read(graph_, shape, variables(shape, side, ScoreFormula::kInner));
  }

  /// A scalar that is the same for all keys, as f32[batch, queries, 1] or as a truth value.
  Expr for_each_query(Value scalar) {
    const int queries = ScoreFormula::other(keys_);
    const Shape shape = shape_of_vectors(queries, 1);
    return {graph_, formula_.spread(scalar, graph_, shape, variables(shape, queries, keys_))};
  }

  void replace(const Sink& sink, const Expr& made) {
    replacements[sink.value] = view(graph_, made.to(graph_.dtype(sink.value)).value(),
                                    graph_.shape(sink.value), {sink.placement});
  }

  /// Returns its results, and whether the device has room for it.
  std::pair<Exprs, bool> add_sweep(const std::vector<Sink>& sinks, const Values& weights,
                                   bool is_softmax) {
    const int over = sinks[0].over;
    const int side = ScoreFormula::other(over);
    const Values inputs = formula_.inputs_of(weights);
    const Values products =
        filtered(inputs, [&](Value v) { return formula_.products.contains(v); });
    const Values given = filtered(inputs, [&](Value v) { return formula_.given.contains(v); });
    const bool skips =
        may_skip_ && (is_softmax || std::ranges::all_of(weights, [&](Value weight) {
                        return vanishes_with(formula_.scalars, weight, softmax_.power);
                      }));
    Values operands = blocks_.span(over, skips);
    for (const int along : {side, over}) {
      for (const Value product : products) {
        const auto& [factors, depth] = formula_.products.at(product);
        operands.push_back(vectors(factors.at(along - 1), along, depth));
      }
    }
    const Values summed = mapped(sinks, [&](const Sink& sink) {
      return sink.vectors ? vectors(*sink.vectors, over, sink.width)
                          : splat(graph_, Scalar::of(DType::F32, 1), shape_of_vectors(over, 1));
    });
    const Shape points = shape_of_vectors(side, formula_.points[over]);
    const Values elements = mapped(given, [&](Value one) {
      return formula_.given.at(one).read(graph_, points, variables(points, side, over));
    });
    const FlashAttention op{static_cast<int>(products.size()),
                            static_cast<int>(sinks.size()),
                            is_softmax,
                            over == keys_,
                            skips ? blocks_.share() : 1,
                            formula_.precision};
    const Graph region = subgraph(formula_.scalars, concat(products, given), weights);
    const auto add = [&](const Values& vectors) {
      std::vector<Type> types = mapped(vectors, [&](Value one) {
        return Type{DType::F32, shape_of_vectors(side, graph_.shape(one)[2])};
      });
      if (is_softmax) types.resize(3, {DType::F32, sublist(points, 0, 2)});
      return exprs_of(graph_,
                      graph_.add(op, concat(concat(operands, vectors), elements), types, {region}));
    };
    if (summed.size() == 1) return in_parts_that_fit({graph_, summed[0]}, add);
    const Exprs results = add(summed);
    return {results, count_time(graph_.producer(results[0].value()))};
  }

  /// Vectors that are too wide for a group's registers are halved, and each half makes the weights.
  std::pair<Exprs, bool> in_parts_that_fit(const Expr& vectors,
                                           const std::function<Exprs(const Values&)>& add) {
    const Exprs whole = add({vectors.value()});
    const bool has_room = count_time(graph_.producer(whole[0].value()));
    const int64_t width = vectors.size(2);
    if (has_room || width <= FlashAttention::kBlock) return {whole, has_room};
    is_in_parts = true;
    const int64_t half = round_up(ceil_div(width, 2), 32);
    auto [results, left_fits] = in_parts_that_fit(vectors.sliced(2, 0, half), add);
    const auto [right, right_fits] = in_parts_that_fit(vectors.sliced(2, half, width), add);
    results[0] = joined({results[0], right[0]}, 2);
    return {results, left_fits && right_fits};
  }

  bool count_time(const Node& node) {
    const AttentionSize size = size_of_attention(graph_, node);
    const auto tile = attention_tile(size, device_);
    // The schedule may find that it must widen 16-bit operands.
    AttentionSize widened = size;
    widened.operands = Operands::Float32;
    if (!tile || !attention_tile(widened, device_) ||
        std::ssize(concat(node.operands, node.results)) > device_.max_kernel_buffers())
      return false;
    seconds += estimate_seconds(size, *tile, device_);
    return true;
  }

  bool sweep(const std::vector<Sink>& sinks) {
    const Values weights = mapped(
        sinks, [&](const Sink& sink) { return before_widening(formula_.scalars, sink.term); });
    const auto [results, has_room] = add_sweep(sinks, weights, false);
    for (size_t i = 0; i < sinks.size(); ++i) replace(sinks[i], results[i]);
    return has_room;
  }

  /// Serves the softmax, its product, and the sums that follow from those. Returns the other sinks.
  std::vector<Sink> sweep_forward() {
    const Sink& output = softmax_.output;
    const Factor power{Factor::Role::Times, softmax_.power};
    Graph& scalars = formula_.scalars;
    const Expr weight =
        scaled(Expr(scalars, splat(scalars, Scalar::of(DType::F32, 1), {})),
               filtered(softmax_.weights, [&](const Factor& factor) { return factor != power; }),
               [&](Value value) { return Expr(scalars, value); })
            .to(softmax_.rounded_to);
    const auto [results, has_room] = add_sweep({output}, {weight.value(), softmax_.exponent}, true);
    fits = has_room;
    const Shape column = shape_of_vectors(ScoreFormula::other(keys_), 1);
    const Expr largest = results[1].reshaped(column);
    // The program shifts by what it likes. That is the maximum as a rule, and this is then 1.
    const Expr correction =
        apply(Fn::Exp, {largest - for_each_query(softmax_.shift).to(DType::F32)});

    std::vector<Sink> rest;
    for (const Sink& sink : formula_.sinks) {
      const auto [steady, varying] = factors_of(formula_, sink.term, keys_);
      std::optional<Expr> total;
      if (sink.value == output.value) {
        total = results[0];
      } else if (!sink.vectors && sink.over == keys_) {
        total = varying == Factors{power} ? results[2].reshaped(column)
                                          : by_way_of_output(varying, results[0]);
      }
      if (sink.is_maximum) {
        replace(sink, largest);
      } else if (total) {
        replace(sink,
                scaled(*total * correction, steady, [&](Value v) { return for_each_query(v); }));
      } else {
        rest.push_back(sink);
      }
    }
    return rest;
  }

  /// A softmax's gradient sums weight * (back . value) over the keys. That is back . output.
  std::optional<Expr> by_way_of_output(const Factors& terms, const Expr& output) {
    const int queries = ScoreFormula::other(keys_);
    for (const auto& [scalar, product] : formula_.products) {
      if (product.depth == softmax_.output.width &&
          std::ranges::is_permutation(terms,
                                      concat(softmax_.weights, {{Factor::Role::Times, scalar}})) &&
          source_of(product.factors.at(keys_ - 1)) == source_of(*softmax_.output.vectors)) {
        return (output *
                output.with(vectors(product.factors.at(queries - 1), queries, product.depth)))
            .reduced(Fn::Add, {2});
      }
    }
    return std::nullopt;
  }

  /// The tensor and the address behind views and widenings.
  std::pair<Value, Index> source_of(Access access) const {
    for (;;) {
      access.value = before_widening(graph_, access.value);
      const Node& node = graph_.producer(access.value);
      const auto* op = node.as<View>();
      if (op == nullptr || !op->map.guard.always() || !op->map.dynamic.empty())
        return {access.value, flatten(access.at, graph_.shape(access.value))};
      access = {node.operands[0], mapped(op->map.coordinates, [&](const Index& at) {
                  return at.substitute(access.at);
                })};
    }
  }

  Graph& graph_;
  ScoreFormula& formula_;
  Softmax softmax_;
  const DeviceProfile& device_;
  bool may_skip_;
  bool has_gradients_ = false;
  int keys_;
  VisibleBlocks blocks_;
};

double seconds_unfused(const Graph& graph, const ScoreFamily& family, const DeviceProfile& device) {
  double seconds = 0;
  for (const Value value : concat(family.values, family.users)) {
    const Node& node = graph.producer(value);
    if (const auto* op = node.as<Contraction>()) {
      const ProductSize size = size_of(graph, matrix_form(graph, *op, node.operands));
      seconds += estimate_seconds(size, choose_tile(size, Splitting::Allowed, device), device);
    } else if (node.is<Reduce>()) {
      seconds +=
          2 * static_cast<double>(graph.bytes(family.values[0]).hint()) / device.bytes_per_second;
    }
  }
  return seconds;
}

/// Whether a tensor as large as the scores, such as dropout's mask, would still be stored.
bool stays_quadratic(const Graph& graph, const ScoreFormula& formula) {
  return std::ranges::any_of(formula.given, [&](const auto& entry) {
    return graph.producer(entry.second.value).template is<Elementwise>() &&
           graph.elements(entry.second.value).hint() >= product(formula.points).hint();
  });
}

Replacements fuse(Graph& graph, const ScoreFamily& family, const DeviceProfile& device,
                  Fusing fusing) {
  const auto is_reduction = [&](Value user) { return graph.producer(user).is<Reduce>(); };
  if (family.is_wanted_whole || std::ranges::none_of(family.users, is_reduction)) return {};
  std::optional<ScoreFormula> formula = formula_of(graph, family.values, family.users);
  const auto softmax = formula ? softmax_in(graph, *formula) : std::nullopt;
  if (!formula || !softmax) return {};
  const bool is_large = graph.bytes(family.values[0]).hint() >= device.memory_bytes / 32;
  if (stays_quadratic(graph, *formula) &&
      (fusing == Fusing::ToSaveMemory ||
       graph.bytes(family.values[0]).hint() > device.max_allocation_bytes))
    return {};
  graph.origin = graph.producer(family.values[0]).origin;
  // To find what a costly mask hides, the schedule may store it.
  Fuser fuser(graph, *formula, *softmax, device, fusing != Fusing::ToSaveMemory);
  const bool pays = fusing != Fusing::WhereFaster || (is_large && !fuser.is_in_parts) ||
                    fuser.seconds < fuser.worth() * seconds_unfused(graph, family, device);
  return fuser.fits && pays ? std::move(fuser.replacements) : Replacements();
}

Graph fuse_outside_regions(Graph graph, const DeviceProfile& device, Fusing fusing) {
  const size_t nodes = graph.nodes().size();
  Replacements replacements;
  for (const ScoreFamily& family : score_families(graph)) {
    stop_if_interrupted();
    replacements.merge(fuse(graph, family, device, fusing));
  }
  if (graph.nodes().size() == nodes) return graph;
  std::optional<Graph> fused = replace_values(graph, replacements);
  return fused ? simplify(std::move(*fused), false) : rewrite(std::move(graph), nullptr);
}

}  // namespace

Graph fuse_attention(Graph graph, const DeviceProfile& device, Fusing fusing) {
  if (fusing == Fusing::Never) return graph;
  if (device.is_cpu) return graph;
  if (std::ranges::any_of(graph.nodes(), &Node::is<Loop, Branch>)) {
    graph = rewrite(std::move(graph), [&](Graph& /*out*/, Draft& draft) {
      for (size_t i = 0; draft.is<Loop, Branch>() && i < draft.regions.size(); ++i)
        draft.regions[i] = fuse_outside_regions(std::move(draft.regions[i]), device, fusing);
      return std::nullopt;
    });
  }
  return fuse_outside_regions(std::move(graph), device, fusing);
}

}  // namespace anygpu

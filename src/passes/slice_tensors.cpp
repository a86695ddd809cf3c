#include "base/interrupt.hpp"
#include "ir/contraction.hpp"
#include "ops/build.hpp"
#include "ops/control.hpp"
#include "passes/passes.hpp"
#include "passes/pieces.hpp"
#include "schedule/groups.hpp"

// Each node's work is cut into cells by a grid. The grid follows that of the large tensors which it
// reads, so that a cell needs one piece of each, and it is made finer until the cell's own result
// is small enough. In which order the cells run is left to the schedule.

namespace anygpu {
namespace {

/// Grids that cross would multiply.
constexpr int64_t kMostInheritedCells = 256;
/// In one graph. More would take too long to compile.
constexpr int64_t kMostPieces = 2048;
constexpr size_t kMostNodes = 30'000;
constexpr size_t kMostNodesForEachOld = 32;
constexpr int kMostRounds = 3;
/// For a dimension that runs along none of the work's.
constexpr int64_t kWhole = -1;

/// The points that a node works on.
struct Work {
  Ints extents;
  Ints kept;                   ///< The dimensions that may be cut, and that cut the results.
  Ints summed;                 ///< Those that may be cut into partial results.
  std::vector<Ints> operands;  ///< For each dimension of each, the one that it runs along.
  Ints results;                ///< Likewise, for as many dimensions as the results have.
};

/// The first `count` of `rank` dimensions run along the work's, and the others are whole.
Ints leading(int64_t count, int64_t rank) {
  Ints dims = sequence(std::min(count, rank));
  dims.resize(rank, kWhole);
  return dims;
}

/// The part of a tensor that a cell works on.
Box box_of(const Box& cell, const Ints& dims, const Shape& shape) {
  Box box = Box::all_of(shape);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (dims[dim] == kWhole) continue;
    box.starts[dim] = cell.starts[dims[dim]];
    box.sizes[dim] = cell.sizes[dims[dim]];
  }
  return box;
}

/// Those that differ from `box` along the dimensions alone, in row-major order.
std::vector<Box> cells_of(const Box& box, const Ints& dims, const Ints& steps) {
  std::vector<Box> cells{box};
  for (const int64_t dim : dims) {
    for (Box cell : std::exchange(cells, {})) {
      for (int64_t start = 0; start < box.sizes[dim]; start += steps[dim]) {
        cell.starts[dim] = start;
        cell.sizes[dim] = std::min(steps[dim], box.sizes[dim] - start);
        cells.push_back(cell);
      }
    }
  }
  return cells;
}

/// How many neighbours along one axis send a coordinate over no more than `length` values.
int64_t longest_run(const Index& coordinate, int axis, int64_t extent, int64_t length) {
  int64_t fitting = 1;
  for (int64_t failing = extent + 1; failing - fitting > 1;) {
    const int64_t run = std::midpoint(fitting, failing);
    const Range range = coordinate
                            .substitute([&](const Atom& atom) {
                              return atom.variable == axis ? Index::axis(axis, run) : Index(0);
                            })
                            .range();
    (range.high - range.low < length ? fitting : failing) = run;
  }
  return fitting;
}

int64_t block_of(const Node& node) { return node.is<Scan>() ? node.as<Scan>()->block : 0; }

bool is_arithmetic(const Graph& region) {
  return std::ranges::none_of(region.nodes(),
                              [](const Node& node) { return node.is<Iota, View>(); });
}

class Slicer {
 public:
  Slicer(const Graph& graph, const DeviceProfile& device, Slicing slicing, const Aliases& aliases,
         size_t most_nodes)
      : old_(graph), device_(device), slicing_(slicing), new_(graph, most_nodes) {
    int64_t large = 0;
    for (const Node& node : graph.nodes()) {
      for (const Value operand : node.operands) users_[operand].push_back(&node);
      if (!node.is<Parameter>() && stored_[node.results[0]] &&
          graph.bytes(node.results[0]) > slicing.largest)
        large += graph.bytes(node.results[0]);
    }
    if (large / kMostPieces > device.max_allocation_bytes) throw Pieces::TooMany();
    slicing_.piece = std::max(slicing.piece, large / kMostPieces);
    find_statistics();
    for (size_t i = 0; i < aliases.size(); ++i) {
      if (aliases[i] >= 0) in_place_.push_back(graph.results[i]);
    }
  }

  Graph slice() {
    for (const Node& node : old_.nodes()) {
      stop_if_interrupted();
      if (node.is<Parameter, Constant, Convolution>() || node.is_control()) {
        keep(node);
      } else if (node.is<Scatter>()) {
        cut_scatter(node);
      } else {
        cut(node);
      }
    }
    new_.graph.results = mapped(old_.results, [&](Value result) { return in_one_piece(result); });
    return std::move(new_.graph);
  }

 private:
  /// The small tensors that go into large ones, as a softmax's maxima do. If they
  /// were made whole, every piece would wait for all the others.
  void find_statistics() {
    for (size_t number = old_.nodes().size(); number-- > 0;) {
      const Node& node = old_.nodes()[number];
      const bool is_large = !node.is<View>() && old_.bytes(node.results[0]) > slicing_.piece;
      const bool passes_on =
          (is_pointwise(node) || node.is<Reduce, Scatter>()) &&
          std::ranges::any_of(node.results, [&](Value v) { return goes_on_[v]; });
      if (node.is_control() || !(is_large || passes_on)) continue;
      for (const Value operand : node.operands) goes_on_[operand] = true;
    }
  }

  Value in_one_piece(Value value) {
    return old_.bytes(value) > slicing_.piece ? new_.assemble(value) : new_.whole(value);
  }

  void keep(const Node& node) {
    const Values operands = mapped(node.operands, [&](Value v) { return in_one_piece(v); });
    const auto regions = mapped(node.regions, [&](const Graph& region) {
      return slice_tensors(region, device_, slicing_, {});
    });
    const std::vector<Type> types = old_.types(node.results);
    new_.graph.origin = node.origin;
    const Values made = node.is<Parameter>() ? Values{new_.graph.add_parameter(types[0])}
                                             : new_.graph.add(node.op, operands, types, regions);
    for (size_t i = 0; i < made.size(); ++i)
      new_.add(node.results[i], Box::all_of(types[i].shape), made[i]);
  }

  Work work_of(const Node& node) const {
    const auto along_first = [&](const Shape& shape, const Ints& kept) {
      const int64_t count = std::ssize(shape);
      return Work{as_ints(shape),
                  kept,
                  {},
                  mapped(node.operands,
                         [&](Value operand) { return leading(count, old_.type(operand).rank()); }),
                  leading(count, old_.type(node.results[0]).rank())};
    };
    const Shape shape = old_.shape(is_pointwise(node) ? node.results[0] : node.operands[0]);
    if (const auto* op = node.as<Reduce>()) {
      Work work = along_first(shape, other_dims(std::ssize(shape), op->dims));
      work.results = work.kept;
      if (!op->ordered && is_arithmetic(node.regions[0])) work.summed = op->dims;
      return work;
    }
    if (const auto* op = node.as<Contraction>()) {
      const Ints labels = concat(op->lhs, op->rhs);
      const Shape sizes = concat(shape, old_.shape(node.operands[1]));
      Work work{Ints(labels.empty() ? 0 : std::ranges::max(labels) + 1, 1),
                op->result,
                filtered(op->lhs, [&](int64_t label) { return !contains(op->result, label); }),
                {op->lhs, op->rhs},
                op->result};
      for (size_t i = 0; i < labels.size(); ++i) work.extents[labels[i]] = sizes[i];
      return work;
    }
    if (const auto* op = node.as<Transform>()) {
      Work work = along_first(op->outcome(shape), sublist(sequence(std::ssize(shape)), 2));
      work.operands[0][0] = work.operands[0][1] = kWhole;
      return work;
    }
    if (node.is_along_lines()) {
      Work work = along_first(shape, block_of(node) > 0 ? Ints{0, 1, 2} : Ints{0, 2});
      if (node.is<Fourier>()) work.operands[1] = {kWhole};
      return work;
    }
    if (node.is<FlashAttention>()) return along_first({shape[0]}, {0});
    Work work = along_first(shape, sequence(std::ssize(shape)));
    if (node.is<View>()) work.operands[0].assign(work.operands[0].size(), kWhole);
    return work;
  }

  Box result_box(const Node& node, const Work& work, const Box& cell, Value result) const {
    const auto* op = node.as<Transform>();
    return op == nullptr
               ? box_of(cell, work.results, old_.shape(result))
               : Box::around(restricted(op->placement, cell).coordinates, old_.shape(result));
  }

  /// The extents of the cells that read about one piece of each large operand.
  Ints inherited_steps(const Node& node, const Work& work) const {
    Ints steps = work.extents;
    const auto shorten = [&](int64_t dim, int64_t step) {
      if (contains(work.kept, dim) || contains(work.summed, dim))
        steps[dim] = std::min(steps[dim], step);
    };
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Ints& given = steps_[node.operands[i]];
      for (size_t dim = 0; dim < given.size(); ++dim) {
        if (given[dim] == old_.shape(node.operands[i])[dim]) continue;
        shorten(work.operands[i][dim], given[dim]);
        if (i > 0 || !node.is<View>()) continue;
        const Index& coordinate = std::get<View>(node.op).map.coordinates[dim];
        for (const int64_t axis : work.kept)
          shorten(axis,
                  longest_run(coordinate, static_cast<int>(axis), work.extents[axis], given[dim]));
      }
    }
    while (!steps.empty() && !contains(steps, 0)) {
      const Ints counts = mapped(sequence(std::ssize(steps)), [&](int64_t dim) {
        return ceil_div(work.extents[dim], steps[dim]);
      });
      if (product(counts) <= kMostInheritedCells) break;
      const auto finest = std::ranges::max_element(counts) - counts.begin();
      steps[finest] = std::min(2 * steps[finest], work.extents[finest]);
    }
    return steps;
  }

  /// Cuts the outermost dimensions further, until a cell's results are small enough.
  Ints refined(const Node& node, const Work& work, Ints steps) const {
    for (const int64_t dim : work.kept) {
      int64_t bytes = 0;
      for (const Value result : node.results) {
        const Box box = result_box(node, work, {Ints(steps.size(), 0), steps}, result);
        bytes = std::max(bytes, box.elements() * bytes_of(old_.dtype(result)));
      }
      if (bytes <= (steps == work.extents ? slicing_.largest : slicing_.piece)) break;
      const int64_t parts = power_above(ceil_div(bytes, slicing_.piece));
      steps[dim] = steps[dim] % parts == 0
                       ? steps[dim] / parts
                       : power_below(steps[dim] / ceil_div(bytes, slicing_.piece));
    }
    return steps;
  }

  /// Whether a pointwise tensor is better made for the boxes that its users ask for. Those of a
  /// convolution overlap, and would be put together from pieces otherwise.
  bool waits_for_users(const Node& node) const {
    const auto is_static_view = [](const Node& one) {
      return one.is<View>() && one.as<View>()->map.dynamic.empty();
    };
    const std::vector<const Node*>& users = users_[node.results[0]];
    if (contains(old_.results, node.results[0])) return false;
    return is_static_view(node) || (users.size() == 1 && is_static_view(*users[0]));
  }

  void add_piece(Value value, const Box& box, Value piece) {
    new_.add(value, box, piece);
    if (old_.bytes(value) <= slicing_.piece && !goes_on_[value]) return;
    steps_[value].resize(box.sizes.size());
    std::ranges::transform(steps_[value], box.sizes, steps_[value].begin(), std::ranges::max);
  }

  void cut(const Node& node) {
    const Value first = node.results[0];
    const Work work = work_of(node);
    Ints steps = inherited_steps(node, work);
    if (stored_[first]) steps = refined(node, work, steps);
    if (const int64_t block = block_of(node); block > 0 && steps[1] < work.extents[1])
      steps[1] = std::max(steps[1] / block, int64_t{1}) * block;
    const bool is_map = is_pointwise(node);
    if (is_map && (!stored_[first] || (steps != work.extents && waits_for_users(node)))) {
      steps_[first] = steps;
      return;
    }
    if (is_map && contains(in_place_, first)) steps = work.extents;
    const Box all{Ints(steps.size(), 0), work.extents};
    if (is_map && steps == work.extents) {
      new_.add(first, all, new_.compute(first, all));
    } else if (steps == work.extents) {
      keep_fused(node, work, all);
    } else {
      for (const Box& cell : cells_of(all, work.kept, steps)) {
        const Values made =
            is_map ? Values{new_.compute(first, cell)} : total(node, work, cell, steps);
        for (size_t i = 0; i < made.size(); ++i)
          add_piece(node.results[i], result_box(node, work, cell, node.results[i]), made[i]);
      }
    }
  }

  void keep_fused(const Node& node, const Work& work, const Box& all) {
    const Values made = apply_to(node, work, all);
    for (size_t i = 0; i < made.size(); ++i)
      new_.add(node.results[i], Box::all_of(old_.shape(node.results[i])), made[i]);
  }

  /// Each partial result is taken into a running total at once, so that they are not all kept.
  Values total(const Node& node, const Work& work, const Box& cell, const Ints& steps) {
    Graph& graph = new_.graph;
    Values totals;
    for (const Box& some : cells_of(cell, work.summed, steps)) {
      const Values partial = apply_to(node, work, some);
      if (totals.empty()) {
        totals = partial;
        continue;
      }
      totals = node.is<Reduce>()
                   ? apply_region(graph, node.regions[0], concat(totals, partial)).value()
                   : Values{apply(graph, Fn::Add, {totals[0], partial[0]})};
      for (Value& one : totals) one = graph.add(Materialize{}, {one}, graph.type(one));
    }
    return totals;
  }

  Values apply_to(const Node& node, const Work& work, const Box& cell) {
    const Values operands = mapped(sequence(std::ssize(node.operands)), [&](int64_t i) {
      const Value operand = node.operands[i];
      return new_.part(operand, box_of(cell, work.operands[i], old_.shape(operand)));
    });
    Op op = node.op;
    if (auto* product = std::get_if<Contraction>(&op))
      product->counted = product->counted.substitute(cell.points());
    if (auto* transform = std::get_if<Transform>(&op)) {
      IndexMap& map = transform->placement = restricted(transform->placement, cell);
      map.coordinates = result_box(node, work, cell, node.results[0]).relative(map.coordinates);
    }
    const auto types = mapped(node.results, [&](Value result) {
      return Type{old_.dtype(result), result_box(node, work, cell, result).shape()};
    });
    new_.graph.origin = node.origin;
    return new_.graph.add(op, operands, types, node.regions);
  }

  /// Each piece of the target takes the pieces of the updates in turn, and skips what is not its
  /// own.
  void cut_scatter(const Node& node) {
    const auto& op = std::get<Scatter>(node.op);
    const Value target = node.operands[0];
    const Box all = Box::all_of(old_.shape(target));
    const Ints dims = sequence(std::ssize(all.sizes));
    Work of_target{all.sizes, dims, {}, {dims}, dims};
    Work of_updates{as_ints(old_.shape(node.operands[1]))};
    // Updates that may meet keep their order.
    const int64_t rank = std::ssize(of_updates.extents);
    Ints serial = op.serial_dims;
    std::ranges::sort(serial);
    of_updates.kept = other_dims(rank, sublist(serial, 1));
    of_updates.operands = {Ints(dims.size(), kWhole)};
    for (size_t i = 1; i < node.operands.size(); ++i) {
      of_target.operands.emplace_back(rank, kWhole);
      of_updates.operands.push_back(sequence(rank));
    }
    const bool stays =
        old_.producer(target).is<Parameter>() || contains(in_place_, node.results[0]);
    const Ints steps =
        stays ? all.sizes : refined(node, of_target, inherited_steps(node, of_target));
    const std::vector<Box> batches = cells_of(Box::all_of(old_.shape(node.operands[1])),
                                              of_updates.kept, inherited_steps(node, of_updates));
    for (const Box& cell : cells_of(all, dims, steps)) {
      Value piece = new_.part(target, cell);
      for (const Box& batch : batches) {
        IndexMap map = restricted(op.map, batch);
        map.coordinates = cell.relative(map.coordinates);
        for (const int64_t dim : dims) {
          if (cell.sizes[dim] < all.sizes[dim])
            map.guard.within(map.coordinates[dim], cell.sizes[dim]);
        }
        if (map.guard.never()) continue;
        const Values updates =
            mapped(sublist(node.operands, 1), [&](Value v) { return new_.part(v, batch); });
        new_.graph.origin = node.origin;
        piece = new_.graph.add(Scatter{map, op.serial_dims, op.is_sorted, op.is_atomic},
                               concat({piece}, updates), {new_.graph.type(piece)}, node.regions)[0];
      }
      add_piece(node.results[0], cell, piece);
    }
  }

  const Graph& old_;
  const DeviceProfile& device_;
  Slicing slicing_;
  Pieces new_;
  std::vector<bool> stored_ = choose_stored(old_, device_);
  std::vector<std::vector<const Node*>> users_{stored_.size()};
  /// The extents of a large tensor's pieces, or of the boxes that are cheap to ask of it; or none.
  std::vector<Ints> steps_{stored_.size()};
  std::vector<bool> goes_on_ = std::vector<bool>(stored_.size());  ///< See find_statistics().
  Values in_place_;  ///< The results that are written over parameters.
};

bool stores_larger(const Graph& graph, const DeviceProfile& device, int64_t bytes) {
  std::vector<bool> stored;
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    const auto has_one = [&](const Graph& region) { return stores_larger(region, device, bytes); };
    if (node.is_control()) return std::ranges::any_of(node.regions, has_one);
    if (node.is<Parameter>() || graph.bytes(node.results[0]) <= bytes) return false;
    if (stored.empty()) stored = choose_stored(graph, device);
    return static_cast<bool>(stored[node.results[0]]);
  });
}

}  // namespace

Graph slice_tensors(Graph graph, const DeviceProfile& device, Slicing slicing,
                    const Aliases& aliases) {
  const size_t most_nodes = kMostNodes + kMostNodesForEachOld * graph.nodes().size();
  std::optional<Graph> cut;
  try {
    // What joins the pieces may be stored in turn, and must at least fit into an allocation.
    for (int round = 0; round < kMostRounds; ++round) {
      const Graph& latest = cut ? *cut : graph;
      if (!stores_larger(latest, device, slicing.largest)) break;
      cut = simplify(Slicer(latest, device, slicing, aliases, most_nodes).slice(), false);
      slicing.largest = std::max(slicing.largest, device.max_allocation_bytes);
    }
  } catch (const Pieces::TooMany&) {
    return graph;  // If it does not fit, the error will name the tensor.
  }
  return cut ? std::move(*cut) : std::move(graph);
}

}  // namespace anygpu

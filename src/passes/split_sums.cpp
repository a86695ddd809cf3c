#include "passes/split_sums.hpp"

#include "base/numbers.hpp"
#include "ir/contraction.hpp"
#include "ops/build.hpp"
#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"
#include "schedule/reduction_layout.hpp"

namespace anygpu {
namespace {

struct Parts {
  int64_t count;
  Size length;
};

/// `length` is meant for the hint. Where the terms are symbolic, the parts grow with them.
Parts parts_of(Size terms, int64_t length) {
  const int64_t count = ceil_div(terms.hint(), length);
  return {count, terms.is_plain() ? Size(length) : 32 * ceil_div(terms, 32 * count)};
}

/// Views `value` as [parts, its other dimensions..., length], or with the last two swapped. The
/// dimensions `summed` are laid end to end and cut into the parts; the last is filled up.
Value cut(Graph& graph, Value value, const Ints& summed, Parts parts, bool length_last,
          std::optional<Value> fill) {
  const Shape from = graph.shape(value);
  const Shape depth = pick(from, summed);
  const Ints others = other_dims(std::ssize(from), summed);
  const Size length = parts.length;
  Shape shape = concat({parts.count}, pick(from, others));
  shape.insert(length_last ? shape.end() : shape.begin() + 1, length);
  const Coordinates axes = axes_of(shape);
  const Index position = axes[0] * length + (length_last ? axes.back() : axes[1]);
  const Coordinates inside = unflatten(position, depth);
  IndexMap map{Coordinates(from.size())};
  for (size_t i = 0; i < summed.size(); ++i) map.coordinates[summed[i]] = inside[i];
  for (size_t i = 0; i < others.size(); ++i) {
    map.coordinates[others[i]] = axes[i + (length_last ? 1 : 2)];
  }
  map.guard.below(position, product(depth));
  return view(graph, value, shape, map, fill);
}

/// Whether the terms are products of two tensors that are each read many times, as in a filter's
/// gradient.
bool shares_loads(const Graph& graph, Value terms) {
  const Node& node = graph.producer(terms);
  return node.is(Fn::Mul) && std::ranges::all_of(node.operands, [&](Value factor) {
           while (graph.producer(factor).is<View>()) factor = graph.producer(factor).operands[0];
           return 2 * graph.elements(factor).hint() < graph.elements(terms).hint();
         });
}

/// Without the last dimensions, if those are short and a kept one lies before them, as the channels
/// of a normalisation's group do. Items then read whole lines of memory.
Ints without_short_end(const Shape& shape, const Ints& dims) {
  constexpr int64_t longest_short = 127;
  Ints outer = dims;
  for (int64_t last = std::ssize(shape) - 1; !outer.empty() && outer.back() == last; --last)
    outer.pop_back();
  const int64_t end = product(pick(shape, sublist(dims, outer.size()))).hint();
  return end <= longest_short && product(pick(shape, outer)).hint() > end ? outer : dims;
}

std::optional<Values> split_reduction(Graph& graph, const Draft& draft, const Reduce& op,
                                      const DeviceProfile& device) {
  const size_t count = draft.types.size();
  const Shape shape = graph.shape(draft.operands[0]);
  const bool is_large = outlasts_launch(graph.type(draft.operands[0]), device);
  const Ints dims = op.ordered || !is_large ? op.dims : without_short_end(shape, op.dims);
  const int64_t length = reduction_part_length(shape, {dims, op.ordered},
                                               shares_loads(graph, draft.operands[0]), device);
  const Size terms = product(pick(shape, dims));
  if (length >= terms.hint() && dims == op.dims) return std::nullopt;
  const bool along_rows = reduces_rows(shape, dims);
  const Values starts = sublist(draft.operands, count);
  Values cuts;
  for (size_t i = 0; i < count; ++i) {
    cuts.push_back(
        cut(graph, draft.operands[i], dims, parts_of(terms, length), along_rows, starts[i]));
  }
  const int64_t rank = graph.type(cuts[0]).rank() - 1;
  const Values parts = reduce(graph, cuts, starts, {{along_rows ? rank : 1}}, draft.regions[0]);
  const Ints rest = concat({0}, sublist(sequence(rank), rank - (op.dims.size() - dims.size())));
  return reduce(graph, parts, starts, {rest}, draft.regions[0]);
}

std::optional<Values> split_contraction(Graph& graph, const Draft& draft, const Contraction& op,
                                        const TileChooser& choose) {
  const ProductSize size = size_of(graph, matrix_form(graph, op, draft.operands));
  const int64_t length = choose(size, Splitting::Allowed).part_length;
  if (length >= size.k) return std::nullopt;
  return Values{
      sum(graph, contract_in_parts(graph, op, draft.operands, draft.types[0].shape, length), {0})};
}

/// Many updates to few elements, as in a histogram: each part adds into a target of its own.
std::optional<Values> split_scatter(Graph& graph, const Draft& draft, const Scatter& op,
                                    const DeviceProfile& device) {
  const int64_t copies = atomic_parts(graph, draft, device);
  const bool is_atomic = copies > 0;
  const int64_t parts = is_atomic ? copies : parts_of_scatter(graph, draft, device);
  if (parts == 1) return std::nullopt;
  const Type& type = draft.types[0];
  const Shape from = graph.shape(draft.operands[1]);
  const Ints others = other_dims(std::ssize(from), op.serial_dims);
  const Axis serial{op.serial_dims, pick(from, op.serial_dims)};
  const Shape shape = concat({ceil_div(serial.size(), parts), parts}, pick(from, others));
  const Coordinates axes = axes_of(shape);
  const Index number = axes[0] * parts + axes[1];
  const Axis apart{others, pick(from, others)};
  const IndexMap dealt{
      coordinates_along(sequence(std::ssize(from)),
                        {{serial, number}, {apart, flatten(sublist(axes, 2), apart.shape)}}),
      Guard().below(number, serial.size())};
  Coordinates at = dealt.coordinates;
  for (size_t i = 0; i < op.map.dynamic.size(); ++i)
    at.push_back(Index::variable(static_cast<int>(shape.size() + i), op.map.dynamic[i]));
  Scatter partial{.map = {{axes[1]}, op.map.guard.substitute(at).also(dealt.guard), op.map.dynamic},
                  .serial_dims = is_atomic ? Ints() : Ints{0},
                  .is_atomic = is_atomic};
  for (const Index& index : op.map.coordinates)
    partial.map.coordinates.push_back(index.substitute(at));

  const Type wide{type.dtype, concat({parts}, type.shape)};
  // Adding a negative zero changes nothing, not even a zero's sign.
  const Scalar nothing = Scalar::of(type.dtype, -0.0);
  Values operands{splat(graph, nothing, wide.shape)};
  for (const Value operand : sublist(draft.operands, 1))
    operands.push_back(view(graph, operand, shape, dealt));
  const Values sums = graph.add(partial, operands, {wide}, draft.regions);
  const Value total = reduce(graph, sums, {splat(graph, nothing, {})}, {{0}}, draft.regions[0])[0];
  return Values{apply(graph, Fn::Add, {draft.operands[0], total})};
}

}  // namespace

int64_t atomic_parts(const Graph& graph, const Draft& draft, const DeviceProfile& device) {
  const Type& type = draft.types[0];
  const Shape from = graph.shape(draft.operands[1]);
  const auto& op = std::get<Scatter>(draft.op);
  // Updates wait for each other if they come in order, or if the bins are few.
  if (op.is_sorted || type.elements().hint() <= 32) return 0;
  const int64_t rounds = product(pick(from, op.serial_dims)).hint();
  if (device.is_cpu || rounds < 1024 || type.dtype != DType::S32 ||
      !only_applies(draft.regions[0], Fn::Add))
    return 0;
  const int64_t per_element = product(from).hint() / type.elements().hint();
  return per_element < 64 ? 0 : power_below(std::min<int64_t>(per_element / 2, 128));
}

int64_t parts_of_scatter(const Graph& graph, const Draft& draft, const DeviceProfile& device) {
  const Type& type = draft.types[0];
  const Shape from = graph.shape(draft.operands[1]);
  const int64_t rounds = product(pick(from, std::get<Scatter>(draft.op).serial_dims)).hint();
  const int64_t updates = product(from).hint();
  if (device.is_cpu || rounds < 256 || updates == 0 || is_half(type.dtype) ||
      !only_applies(draft.regions[0], Fn::Add))
    return 1;
  // They fill the device, and their targets take no more memory than the updates would.
  const int64_t filling = 8 * device.compute_units * device.lanes_per_unit / (updates / rounds);
  const int64_t parts =
      power_below(std::min({rounds / 16, updates / type.elements().hint(), filling}));
  return parts < 8 ? 1 : parts;
}

Value contract_in_parts(Graph& graph, const Contraction& op, const Values& operands,
                        const Shape& shape, int64_t length) {
  const MatrixForm form = matrix_form(graph, op, operands);
  const Parts cuts = parts_of(form.k.size(), length);
  const int64_t parts = std::ranges::max(concat(op.lhs, op.rhs)) + 1;
  const auto cut_operand = [&](Value operand, Ints& labels) {
    const Ints summed = positions_in(labels, form.k.labels);
    const Ints others = pick(labels, other_dims(std::ssize(labels), summed));
    labels = concat(concat({parts}, others), {parts + 1});
    return cut(graph, operand, summed, cuts, true, std::nullopt);
  };
  Contraction partial{op.lhs, op.rhs, concat({parts}, op.result), op.precision};
  const Index term = Index::axis(static_cast<int>(parts), cuts.count) * cuts.length +
                     Index::axis(static_cast<int>(parts + 1), cuts.length);
  const Coordinates results = mapped(sequence(std::ssize(shape)), [&](int64_t dim) {
    return Index::axis(static_cast<int>(op.result[dim]), shape[dim]);
  });
  partial.counted = guard_at(op.counted, concat(op.result, form.k.labels),
                             concat(results, unflatten(term, form.k.shape)));
  const Value lhs = cut_operand(operands[0], partial.lhs);
  const Value rhs = cut_operand(operands[1], partial.rhs);
  return contract(graph, lhs, rhs, partial, graph.dtype(lhs));
}

Graph split_sums(Graph graph, const DeviceProfile& device, const TileChooser& choose) {
  // Scatters come first, since the sum of their parts may be a long one.
  graph = rewrite(std::move(graph), [&](Graph& out, const Draft& draft) {
    const auto* op = draft.as<Scatter>();
    return op != nullptr ? split_scatter(out, draft, *op, device) : std::nullopt;
  });
  return rewrite(std::move(graph), [&](Graph& out, const Draft& draft) -> std::optional<Values> {
    if (const auto* op = draft.as<Reduce>()) return split_reduction(out, draft, *op, device);
    if (const auto* op = draft.as<Contraction>()) return split_contraction(out, draft, *op, choose);
    return std::nullopt;
  });
}

}  // namespace anygpu

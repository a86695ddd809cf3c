#include "ir/contraction.hpp"
#include "ops/build.hpp"
#include "ops/movement.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"
#include "schedule/tiles.hpp"
#include "schedule/unpacking.hpp"

namespace anygpu {
namespace {

constexpr int64_t kLongestWindow = 64;

/// What lies in memory behind an operand.
struct Storage {
  int64_t elements = 0;  ///< A hint.
  int64_t fastest_label = -1;
};

Storage storage_behind(const Graph& graph, Value value, const Ints& labels) {
  Coordinates coordinates = axes_of(graph.shape(value));
  for (const Node* node = &graph.producer(value); node->is<View>() || node->is(Fn::Convert);
       node = &graph.producer(value)) {
    if (const auto* op = node->as<View>()) {
      if (!op->map.dynamic.empty()) break;
      coordinates =
          mapped(op->map.coordinates, [&](const Index& at) { return at.substitute(coordinates); });
    }
    value = node->operands[0];
  }
  Storage storage{graph.elements(value).hint()};
  const Index address = flatten(coordinates, graph.shape(value));
  for (int dim = 0; dim < std::ssize(labels); ++dim) {
    if (address.stride(dim) == 1) storage.fastest_label = labels[dim];
  }
  return storage;
}

Value sum_of_products(Graph& graph, const MatrixForm& form, const Shape& result) {
  const Storage rows = storage_behind(graph, form.rows, form.row_labels);
  const Storage columns = storage_behind(graph, form.columns, form.column_labels);
  // A reduction's schedule takes its last dimension for the one that is contiguous.
  const int64_t fastest = (rows.elements > columns.elements ? rows : columns).fastest_label;
  const bool along_rows = contains(form.k.labels, fastest);
  Ints kept = form.result_labels;
  // Few results of long sums, as a filter's gradient has, are cheap to turn afterwards.
  if (contains(kept, fastest) && form.k.size().hint() > kLongestWindow) {
    std::erase(kept, fastest);
    kept.push_back(fastest);
  }
  const Shape sums = pick(result, positions_in(form.result_labels, kept));
  const Ints labels = along_rows ? concat(kept, form.k.labels) : concat(form.k.labels, kept);
  const Shape shape = along_rows ? concat(sums, form.k.shape) : concat(form.k.shape, sums);
  const auto dims = [&](const Ints& some) { return positions_in(labels, some); };
  Value terms = apply(graph, Fn::Mul,
                      {broadcast(graph, form.rows, shape, dims(form.row_labels)),
                       broadcast(graph, form.columns, shape, dims(form.column_labels))});
  if (!form.counted.always()) {
    // A selection, and no guard on the loads, which neighbouring results could no longer share.
    const Value counts = view(graph, splat(graph, {DType::Pred, 1}, {}), shape,
                              {{}, guard_at(form.counted, labels, axes_of(shape))});
    terms = apply(graph, Fn::Select, {counts, terms, splat_like(graph, terms, 0)});
  }
  return transpose(graph, sum(graph, terms, dims(form.k.labels)),
                   positions_in(kept, form.result_labels));
}

/// Each would take a group and a tile, and leave them nearly empty.
bool has_many_small_matrices(const MatrixForm& form) {
  const auto is_small = [](const Axis& side) { return side.size().is_plain() && side.size() <= 8; };
  return form.b.size().hint() >= 256 && is_small(form.m) && is_small(form.n) && is_small(form.k);
}

std::optional<Value> with_packed_columns(Graph& graph, const MatrixForm& form, DType dtype) {
  const Storage storage = storage_behind(graph, form.columns, form.column_labels);
  const bool is_unfolded = graph.elements(form.columns).hint() > 2 * storage.elements;
  if (storage.fastest_label == form.n.labels.back() || is_unfolded ||
      is_unpacked(graph, form.columns))
    return std::nullopt;
  const Ints labels = concat(concat(form.b.labels, form.k.labels), form.n.labels);
  const Value moved = transpose(graph, form.columns, positions_in(form.column_labels, labels));
  const Value packed = graph.add(Materialize{}, {moved}, graph.type(moved));
  return contract(graph, packed, form.rows,
                  {.lhs = labels,
                   .rhs = form.row_labels,
                   .result = form.result_labels,
                   .counted = form.counted},
                  dtype);
}

}  // namespace

Graph lower_contractions(Graph graph, const DeviceProfile& device) {
  return rewrite(std::move(graph), [&](Graph& out, const Draft& draft) -> std::optional<Values> {
    const auto* op = draft.as<Contraction>();
    if (op == nullptr) return std::nullopt;
    const Type& type = draft.types[0];
    const MatrixForm form = matrix_form(out, *op, draft.operands);
    const auto is_of_bytes = [&](Value value) { return source_type(out, value) == DType::S8; };
    const bool takes_dots = type.dtype == DType::S32 && has_tiles_for_bytes(device) &&
                            std::ranges::all_of(draft.operands, is_of_bytes);
    if (form.is_thin() || (!device.is_cpu && has_many_small_matrices(form)) ||
        (type.dtype != DType::F32 && !takes_dots))
      return Values{sum_of_products(out, form, type.shape)};
    const auto packed = device.is_cpu ? with_packed_columns(out, form, type.dtype) : std::nullopt;
    return packed ? std::optional(Values{*packed}) : std::nullopt;
  });
}

}  // namespace anygpu

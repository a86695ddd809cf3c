#include "ir/contraction.hpp"

namespace anygpu {

MatrixForm matrix_form(const Graph& graph, const Contraction& op, const Values& operands) {
  MatrixForm form{operands[0], operands[1], op.lhs, op.rhs, op.result, op.precision, op.counted};
  const Ints labels = concat(op.lhs, op.rhs);
  const Shape sizes = concat(graph.shape(form.rows), graph.shape(form.columns));
  const auto extend = [&](Axis& axis, int64_t label) {
    axis.labels.push_back(label);
    axis.shape.push_back(sizes[position_of(labels, label)]);
  };
  bool rows_are_fastest = false;
  for (const int64_t label : op.result) {
    const bool left = contains(op.lhs, label);
    if (left && contains(op.rhs, label)) {
      extend(form.b, label);
      continue;
    }
    Axis& axis = left ? form.m : form.n;
    extend(axis, label);
    if (axis.shape.back() != 1) rows_are_fastest = left;
  }
  for (const int64_t label : op.lhs) {
    if (!contains(op.result, label)) extend(form.k, label);
  }
  if (rows_are_fastest) {
    std::swap(form.rows, form.columns);
    std::swap(form.row_labels, form.column_labels);
    std::swap(form.m, form.n);
  }
  return form;
}

bool MatrixForm::is_thin() const {
  const auto is_short = [](Size side) { return side.is_plain() && side <= 2; };
  return is_short(m.size()) || is_short(n.size()) || k.size() == 1;
}

Guard guard_at(const Guard& guard, const Ints& labels, const Coordinates& at) {
  return guard.transform([&](const Index& bound) {
    return bound.substitute(
        [&](const Atom& label) { return at.at(position_of(labels, label.variable)); });
  });
}

bool is_widening(const Graph& graph, const Node& node) {
  if (!node.is(Fn::Convert)) return false;
  const DType from = graph.dtype(node.operands[0]);
  const DType to = graph.dtype(node.results[0]);
  return (is_half(from) && to == DType::F32) || (from == DType::S8 && to == DType::S32);
}

DType source_type(const Graph& graph, Value value) {
  if (is_half(graph.dtype(value)) || graph.dtype(value) == DType::S8) return graph.dtype(value);
  const Node& node = graph.producer(value);
  if (const auto* op = node.as<View>(); op != nullptr && op->map.dynamic.empty()) {
    const auto fill = graph.splat_value(node.operands[1]);
    return fill && fill->bits == 0 ? source_type(graph, node.operands[0]) : DType::F32;
  }
  return is_widening(graph, node) ? source_type(graph, node.operands[0]) : graph.dtype(value);
}

Coordinates coordinates_along(const Ints& labels,
                              const std::vector<std::pair<Axis, Index>>& positions) {
  Ints known;
  Coordinates coordinates;
  for (const auto& [axis, position] : positions) {
    known = concat(known, axis.labels);
    coordinates = concat(coordinates, unflatten(position, axis.shape));
  }
  return mapped(labels, [&](int64_t label) { return coordinates.at(position_of(known, label)); });
}

}  // namespace anygpu

#include "ir/graph.hpp"

#include <array>

#include "ir/verifier.hpp"

namespace anygpu {

std::string_view name(const Op& op) {
  if (const auto* elementwise = std::get_if<Elementwise>(&op)) return name(elementwise->fn);
  constexpr std::array<std::string_view, std::variant_size_v<Op>> names{
      "parameter", "splat",       "constant",    "iota",      "",
      "view",      "materialize", "reduce",      "scan",      "digit_order",
      "fourier",   "contract",    "convolution", "transform", "flash_attention",
      "scatter",   "loop",        "branch",      "host_call", "user_kernel"};
  return names.at(op.index());
}

Size Window::positions(Size input_size) const {
  const auto spread = [](Size count, int64_t step) {
    return step == 1 || count <= 0 ? count : (count - 1) * step + 1;
  };
  const Size padded = pad_low + spread(input_size, input_dilation) + pad_high;
  const Size reach = spread(size, dilation);
  if (padded == 0 || padded < reach) return 0;
  const Size count = (padded - reach) / stride + 1;
  // A window that grows with its input, as in a filter's gradient. No formula is equal to a
  // plain 1.
  return !size.is_plain() && count.hint() == 1 ? Size(int64_t{count}) : count;
}

Shape Transform::outcome(Shape operand) const {
  operand.at(0) = operand.at(1) = std::ssize(matrix);
  return operand;
}

bool Node::has_effect() const {
  if (const auto* call = as<HostCall>()) return call->has_effect;
  return is_control() && std::ranges::any_of(regions, [](const Graph& region) {
           return std::ranges::any_of(region.nodes(), &Node::has_effect);
         });
}

Values Graph::add(Op op, Values operands, const std::vector<Type>& types,
                  std::vector<Graph> regions) {
  std::vector<Type> own = types;
  return adopt({std::move(op), std::move(operands), {}, std::move(regions), origin}, own);
}

const Values& Graph::adopt(Node node, std::vector<Type>& types) {
  node.results.clear();
  verify_node(*this, node, types);
  for (Type& type : types) {
    node.results.push_back(value_count());
    types_.push_back(std::move(type));
    producers_.push_back(static_cast<int>(nodes_.size()));
  }
  return nodes_.emplace_back(std::move(node)).results;
}

void Graph::reserve(size_t values) {
  nodes_.reserve(values);
  types_.reserve(values);
  producers_.reserve(values);
}

std::pair<std::vector<Node>, std::vector<Type>> Graph::take_apart() && {
  return {std::move(nodes_), std::move(types_)};
}

Value Graph::add(Op op, Values operands, const Type& type) {
  return add(std::move(op), std::move(operands), {type}, {}).front();
}

Value Graph::add_parameter(const Type& type) {
  parameters_.push_back(add(Parameter{static_cast<int>(parameters_.size())}, {}, type));
  return parameters_.back();
}

std::optional<Scalar> Graph::splat_value(Value value) const {
  const auto* splat = producer(value).as<Splat>();
  return splat != nullptr ? std::optional(splat->value) : std::nullopt;
}

bool same_structure(const Graph& a, const Graph& b) {
  return a.results == b.results &&
         std::ranges::equal(a.nodes(), b.nodes(), [&](const Node& x, const Node& y) {
           return x.op == y.op && x.operands == y.operands &&
                  a.types(x.results) == b.types(y.results) &&
                  std::ranges::equal(x.regions, y.regions, same_structure);
         });
}

bool only_applies(const Graph& region, Fn fn) {
  if (region.results.size() != 1) return false;
  const Node& node = region.producer(region.results[0]);
  return node.is(fn) && std::ranges::is_permutation(node.operands, region.parameters());
}

}  // namespace anygpu

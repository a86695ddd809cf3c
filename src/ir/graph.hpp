#pragma once

#include "base/lists.hpp"
#include "ir/ops.hpp"

namespace anygpu {

/// Names a tensor in its graph. Values are numbered from 0 in the order they were made.
using Value = int;
using Values = std::vector<Value>;

/// Where in the user's program something came from, such as "sequential/conv2d". It may be null,
/// and may hold any bytes.
using Origin = std::shared_ptr<const std::string>;

class Graph;

struct Node {
  Op op;
  Values operands;
  Values results;
  std::vector<Graph> regions;  ///< Closed: they see only their own parameters.
  Origin origin;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&op);
  }
  template <class... Kinds>
  bool is() const {
    return (std::holds_alternative<Kinds>(op) || ...);
  }
  bool is(Fn fn) const { return is<Elementwise>() && as<Elementwise>()->fn == fn; }
  /// Whether it is carried out as it stands, on operands in memory, and no template writes it.
  bool is_control() const { return is<Loop, Branch, HostCall, UserKernel>(); }
  bool is_along_lines() const { return is<Scan, DigitOrder, Fourier>(); }
  /// Such nodes run even if nothing uses their results, and keep their order.
  bool has_effect() const;
};

/// A function on tensors of known shapes, in SSA form. Nodes stand in an order they can run in.
class Graph {
 public:
  /// Appends a node, after the verifier has checked it.
  Values add(Op op, Values operands, const std::vector<Type>& types, std::vector<Graph> regions);
  Value add(Op op, Values operands, const Type& type);
  Value add_parameter(const Type& type);

  // For passes, which move nodes from one graph to the next.
  /// As `add`, but it moves from the types, and numbers the node's results anew.
  const Values& adopt(Node node, std::vector<Type>& types);
  void reserve(size_t values);
  /// The nodes, and each value's type.
  std::pair<std::vector<Node>, std::vector<Type>> take_apart() &&;

  const std::vector<Node>& nodes() const { return nodes_; }
  const Values& parameters() const { return parameters_; }
  int value_count() const { return static_cast<int>(types_.size()); }

  /// By value, as the next `add` may move the original.
  Type type(Value value) const { return types_.at(value); }
  Shape shape(Value value) const { return types_.at(value).shape; }
  DType dtype(Value value) const { return types_.at(value).dtype; }
  Size elements(Value value) const { return types_.at(value).elements(); }
  Size bytes(Value value) const { return types_.at(value).bytes(); }
  std::vector<Type> types(const Values& values) const { return pick(types_, values); }

  int producer_number(Value value) const { return producers_.at(value); }
  /// Valid until the next `add`.
  const Node& producer(Value value) const { return nodes_[producer_number(value)]; }
  std::optional<Scalar> splat_value(Value value) const;

  static auto fields(auto& self) {
    return std::tie(self.nodes_, self.types_, self.producers_, self.parameters_, self.results);
  }

  Values results;
  Origin origin;  ///< Given to the nodes that are added from now on.

 private:
  std::vector<Node> nodes_;
  std::vector<Type> types_;
  std::vector<int> producers_;
  Values parameters_;
};

/// Whether they compute the same in the same way, wherever they came from.
bool same_structure(const Graph& a, const Graph& b);

/// Whether the region does nothing but apply `fn` to its two parameters, in either order.
bool only_applies(const Graph& region, Fn fn);

}  // namespace anygpu

#pragma once

#include "frontends/xla/stablehlo/attributes.hpp"
#include "ir/graph.hpp"

namespace anygpu::stablehlo {

/// One operation, with everything around it already in our terms.
struct Call {
  Graph& graph;
  std::string_view name;  ///< Without dialect and version: "add".
  Values operands;
  std::vector<Type> results;
  Attributes attributes;
  std::vector<Graph> regions;  ///< Of scalars.

  Value operand(size_t number) const { return entry(operands, number); }
  const Type& result() const { return entry(results, 0); }
  const Graph& region(size_t number) const { return entry(regions, number); }
  bool has(std::string_view key) const { return attributes.contains(key); }
  const Attribute& attribute(std::string_view key) const {
    return attribute_named(attributes, key);
  }
  int64_t integer(std::string_view key) const { return attribute(key).integer(); }
  bool flag(std::string_view key) const { return integer(key) != 0; }
  Ints integers(std::string_view key) const { return attribute(key).integers(); }
};

/// Appends any operation but a call, a loop or a branch. Nothing if it is not one that we know.
std::optional<Values> translate(const Call& call);

/// The part of `translate` for arithmetic.
std::optional<Value> translate_elementwise(const Call& call);

/// An integer that grows with a float, from -NaN through -0 and 0 to NaN.
Value total_order_key(Graph& graph, Value value);

/// And that for algorithms of many steps. The name is the operation's, or a custom call's target.
std::optional<Values> translate_numerics(const Call& call, std::string_view name);

}  // namespace anygpu::stablehlo

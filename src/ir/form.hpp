#pragma once

// A graph apart from its numbers, so that graphs which differ in those alone are known as one.

#include "ir/graph.hpp"

namespace anygpu {

class Binding;

enum class Role : uint8_t {
  Extent,  ///< Of a dimension.
  Place,   ///< A stride, an offset or a bound.
  Bits,    ///< A splat's value.
};

struct Form {
  std::string digest;  ///< Of all but the numbers.
  Ints numbers;
  std::vector<Role> roles;
};

Form form_of(const Graph& graph);

/// The graph with other numbers in the order of its form. They are taken from the front.
Graph with_numbers(const Graph& graph, std::span<const Size>& numbers);

/// A graph of symbolic sizes, at those values.
Graph bound(const Graph& graph, const Binding& binding);

/// Whether it has no symbolic size.
bool is_plain(const Op& op);

}  // namespace anygpu

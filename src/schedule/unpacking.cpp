#include "schedule/unpacking.hpp"

#include "schedule/storage.hpp"
#include "schedule/tiles.hpp"

namespace anygpu {
namespace {

constexpr int64_t kFewestPackedBytes = 2048;
constexpr size_t kMostNodes = 200;
/// Matrix units multiply so many rows in less time than unpacking takes for each of their tiles.
constexpr int64_t kFewestRowsToShareUnpacking = 192;

/// The value behind the views and widenings that a product reads through.
Value read_through(const Graph& graph, Value value) {
  while (true) {
    const Node& node = graph.producer(value);
    const bool is_free = node.is<View>()
                             ? node.operands.size() == 2 && graph.splat_value(node.operands[1])
                             : is_widening(graph, node);
    if (!is_free) return value;
    value = node.operands[0];
  }
}

/// The pointwise values behind the weights, themselves first, if most of what those read is packed,
/// with from one to ten bits for each weight. Else none.
Values unpacking_behind(const Graph& graph, Value weights, int64_t parts = 1) {
  Values made;
  int64_t packed = 0;
  int64_t other = 0;
  Values seen{weights};
  for (size_t next = 0; next < seen.size(); ++next) {
    const Value value = seen[next];
    const Node& node = graph.producer(value);
    if (!is_pointwise(node) || node.is<Materialize>()) {
      (may_be_packed(graph, value) ? packed : other) += graph.bytes(value).hint();
    } else if (!node.is<Splat>()) {
      made.push_back(value);
      for (const Value operand : node.operands) add_once(seen, operand);
    }
    if (made.size() > kMostNodes || other > graph.elements(weights).hint()) return {};
  }
  const int64_t count = graph.elements(weights).hint();
  return packed > other && 8 * packed >= count && 8 * (packed + other) <= 10 * count * parts
             ? made
             : Values();
}

/// The two factors, if the node is a contraction or a sum of products.
Values factors_of(const Graph& graph, const Node& node) {
  if (node.is<Contraction>()) return node.operands;
  if (!node.is<Reduce>() || !graph.producer(node.operands[0]).is(Fn::Mul)) return {};
  return graph.producer(node.operands[0]).operands;
}

}  // namespace

bool may_be_packed(const Graph& graph, Value value) {
  return graph.producer(value).is<Parameter, Constant>() && is_integer(graph.dtype(value)) &&
         graph.bytes(value).hint() >= kFewestPackedBytes;
}

bool is_unpacked(const Graph& graph, Value operand, int64_t parts) {
  return !unpacking_behind(graph, read_through(graph, operand), parts).empty();
}

std::vector<bool> find_unpacking(const Graph& graph, const DeviceProfile& device) {
  std::vector<bool> marked(graph.value_count());
  std::map<Value, int> readers;
  Values may_be_stored;
  for (const Node& node : graph.nodes()) {
    for (const Value factor : factors_of(graph, node)) {
      const Value weights = read_through(graph, factor);
      const int64_t count = graph.elements(weights).hint();
      const auto* product = node.as<Contraction>();
      // A convolution's windows would unpack each element many times.
      if (product != nullptr && graph.elements(factor).hint() > 2 * count) continue;
      const Values made = unpacking_behind(graph, weights);
      if (made.empty()) continue;
      for (const Value value : made) marked[value] = true;
      ++readers[weights];
      if (product == nullptr) continue;
      const ProductSize size = size_of(graph, matrix_form(graph, *product, node.operands));
      if (Tile{.inner = inner_for(size.operands, device)}.on_units() &&
          size.b * size.m * size.n * size.k / count >= kFewestRowsToShareUnpacking &&
          graph.bytes(weights).hint() <= device.memory_bytes / 16)
        may_be_stored.push_back(weights);
    }
  }
  // What a backward pass reads again would live until then.
  for (const Value weights : may_be_stored) marked[weights] = readers[weights] > 1;
  return marked;
}

}  // namespace anygpu

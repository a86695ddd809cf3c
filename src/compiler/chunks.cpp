#include "compiler/chunks.hpp"

#include "ops/build.hpp"
#include "ops/movement.hpp"
#include "passes/rewrite.hpp"

namespace anygpu {
namespace {

/// One that is larger than the whole memory stays as it is, so that the error names it.
bool needs_chunks(int64_t bytes, const DeviceProfile& device) {
  return bytes > device.max_allocation_bytes && bytes <= device.memory_bytes;
}

/// The flat types of its chunks; none if it needs none.
std::vector<Type> chunk_types(const Type& type, const DeviceProfile& device) {
  if (!is_plain(type.shape) || !needs_chunks(type.bytes(), device)) return {};
  return mapped(chunks_of(type.bytes(), device),
                [&](int64_t bytes) { return Type{type.dtype, {bytes / bytes_of(type.dtype)}}; });
}

Value joined(Graph& graph, const Values& chunks, const Type& type) {
  return reshape(graph, concatenate(graph, chunks, 0), type.shape);
}

Graph split_constants(Graph graph, const DeviceProfile& device) {
  return rewrite(std::move(graph), [&](Graph& out, const Draft& draft) -> std::optional<Values> {
    const auto* op = draft.as<Constant>();
    if (op == nullptr) return std::nullopt;
    Values chunks;
    int64_t start = 0;
    for (const Type& type : chunk_types(draft.types[0], device)) {
      chunks.push_back(constant(out, {type, op->tensor->bytes.substr(start, type.bytes())}));
      start += type.bytes();
    }
    if (chunks.empty()) return std::nullopt;
    return Values{joined(out, chunks, draft.types[0])};
  });
}

}  // namespace

Ints chunks_of(int64_t bytes, const DeviceProfile& device) {
  if (bytes <= device.max_allocation_bytes) return {bytes};
  const int64_t chunk = power_below(device.max_allocation_bytes / 2);
  Ints sizes(ceil_div(bytes, chunk), chunk);
  sizes.back() = bytes - (std::ssize(sizes) - 1) * chunk;
  return sizes;
}

Graph split_into_chunks(Graph graph, Aliases& aliases, const DeviceProfile& device) {
  const auto is_large = [&](Value value) {
    return needs_chunks(graph.bytes(value).hint(), device);
  };
  const auto is_large_constant = [&](const Node& node) {
    return node.is<Constant>() && is_large(node.results[0]);
  };
  if (std::ranges::any_of(graph.nodes(), is_large_constant))
    graph = split_constants(std::move(graph), device);
  if (std::ranges::none_of(concat(graph.parameters(), graph.results), is_large)) return graph;

  Graph split;
  const std::vector<Type> types = graph.types(graph.parameters());
  std::vector<Values> parameters = mapped(types, [&](const Type& type) {
    const std::vector<Type> chunks = chunk_types(type, device);
    return Values{split.add_parameter(chunks.empty() ? type : chunks[0])};
  });
  Values arguments;
  for (size_t i = 0; i < types.size(); ++i) {
    for (const Type& type : sublist(chunk_types(types[i], device), 1))
      parameters[i].push_back(split.add_parameter(type));
    arguments.push_back(joined(split, parameters[i], types[i]));
  }
  const Values results = split.results = inline_call(split, graph, arguments);
  for (size_t i = 0; i < results.size(); ++i) {
    const std::vector<Type> chunks = chunk_types(split.type(results[i]), device);
    if (chunks.empty()) continue;
    const Value flat = reshape(split, results[i], {split.elements(results[i])});
    const int donor = aliases[i];
    Size start = 0;
    for (size_t chunk = 0; chunk < chunks.size(); ++chunk) {
      const Value part = slice_dim(split, flat, 0, start, start + chunks[chunk].elements());
      start += chunks[chunk].elements();
      if (chunk == 0) {
        split.results[i] = part;
        continue;
      }
      split.results.push_back(part);
      aliases.push_back(donor < 0 ? -1
                                  : position_of(split.parameters(), parameters[donor].at(chunk)));
    }
  }
  return split;
}

}  // namespace anygpu

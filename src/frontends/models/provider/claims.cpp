#include "frontends/models/provider/claims.hpp"

#include "frontends/models/onnx/validate.hpp"
#include "frontends/models/provider/graphs.hpp"

namespace anygpu::provider {
namespace {

bool is_taken(const abi::Node* node) {
  const char* provider = get(abi::Node_GetEpName, node);
  return provider != nullptr && *provider != '\0';
}

bool is_supported(const abi::Node* node) try {
  if (is_taken(node)) return false;
  onnx::File outline = outline_of(node);
  onnx::validate(outline);
  return true;
} catch (const Error&) {
  return false;
}

/// Sequences, and types of less than a byte, are held in other ways than ONNX Runtime's.
bool may_cross(const abi::ValueInfo* value) {
  if (value == nullptr || is_constant(value)) return true;
  const std::optional<DType> dtype = element_of(value);
  return dtype && !onnx::is_packed(*dtype);
}

bool may_stand_alone(const abi::Node* node) {
  return std::ranges::all_of(concat(operands_of(node), outputs_of(node)), may_cross);
}

/// Version 1.23 does not name a subgraph's parent.
bool is_nested(const abi::Graph* graph) {
  const auto is_captured = [](const abi::ValueInfo* value) {
    return value != nullptr && get(abi::ValueInfo_IsFromOuterScope, value);
  };
  return get(abi::Graph_GetParentNode, graph) != nullptr ||
         std::ranges::any_of(nodes_of(graph), [&](const abi::Node* node) {
           return std::ranges::any_of(operands_of(node), is_captured);
         });
}

}  // namespace

Division divide(const abi::Graph* graph) {
  if (is_nested(graph)) return {};
  const std::vector<const abi::Node*> nodes = nodes_of(graph);
  const ValueInfos ports = concat(list(abi::Graph_GetNumInputs, abi::Graph_GetInputs, graph),
                                  list(abi::Graph_GetNumOutputs, abi::Graph_GetOutputs, graph));
  const auto supported = mapped(nodes, is_supported);
  const bool is_whole = !contains(supported, false) && std::ranges::all_of(ports, may_cross);

  Division division;
  // Twice the number of the group that makes a value; less one, if it is made before that group.
  std::map<std::string, int64_t> turns;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const bool is_ours = supported[i] && (is_whole || may_stand_alone(nodes[i]));
    int64_t turn = -1;
    for (const abi::ValueInfo* operand : operands_of(nodes[i])) {
      if (const auto found = turns.find(name_of(operand)); found != turns.end())
        turn = std::max(turn, found->second);
    }
    if (is_ours != (turn % 2 == 0)) ++turn;
    for (const abi::ValueInfo* output : outputs_of(nodes[i])) {
      if (output != nullptr) turns[name_of(output)] = turn;
    }
    if (is_ours) {
      division.groups.resize(std::max<size_t>(division.groups.size(), turn / 2 + 1));
      division.groups[turn / 2].push_back(nodes[i]);
    } else if (!is_taken(nodes[i])) {
      division.left.insert(get(abi::Node_GetOperatorType, nodes[i]));
    }
  }
  return division;
}

}  // namespace anygpu::provider

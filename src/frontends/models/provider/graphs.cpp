#include "frontends/models/provider/graphs.hpp"

#include <cstring>

namespace anygpu::provider {
namespace {

using Kind = abi::AttributeKind;

int64_t opset_of(const abi::Graph* graph) {
  std::vector<const char*> domains(get(abi::Graph_GetNumOperatorSets, graph));
  Ints versions(domains.size());
  check(abi::Graph_GetOperatorSets(graph, domains.data(), versions.data(), domains.size()));
  for (size_t i = 0; i < domains.size(); ++i) {
    if (onnx::full_name(domains[i], "").empty()) return versions[i];
  }
  return 0;
}

template <class Item>
std::vector<Item> contents_of(const abi::Attribute* attribute, Kind kind) {
  size_t bytes = 0;
  // Without room, it fails and says how much it needs.
  if (abi::Status* status = abi::ReadOpAttr(attribute, kind, nullptr, 0, &bytes))
    abi::ReleaseStatus(status);
  std::vector<Item> items(bytes / sizeof(Item));
  if (bytes > 0) check(abi::ReadOpAttr(attribute, kind, items.data(), bytes, &bytes));
  return items;
}

onnx::Weight copy_of(const abi::Value* tensor) {
  const std::span<const char> bytes = bytes_in(tensor);
  return onnx::weight_of(type_of(tensor), {bytes.begin(), bytes.end()});
}

onnx::Attribute attribute_of(const abi::Attribute* given, Kind kind) {
  constexpr std::array names{"",       "int",     "ints",  "float", "floats",
                             "string", "strings", "graph", "tensor"};
  const auto number = static_cast<size_t>(kind);
  onnx::Attribute attribute{number < names.size() ? names.at(number) : ""};
  if (kind == Kind::Int || kind == Kind::Ints) {
    attribute.integers = contents_of<int64_t>(given, kind);
  } else if (kind == Kind::Float || kind == Kind::Floats) {
    attribute.reals = mapped(contents_of<float>(given, kind), [](float x) { return double{x}; });
  } else if (kind == Kind::String) {
    const std::vector<char> letters = contents_of<char>(given, kind);
    attribute.strings = {{letters.begin(), std::ranges::find(letters, '\0')}};
  } else if (kind == Kind::Strings) {
    std::string word;
    for (const char letter : contents_of<char>(given, kind)) {
      if (letter != '\0') word += letter;
      if (letter == '\0') attribute.strings.push_back(std::exchange(word, {}));
    }
  } else if (kind == Kind::Tensor) {
    const std::unique_ptr<abi::Value, decltype(abi::ReleaseValue)> tensor(
        get(abi::OpAttr_GetTensorAttributeAsOrtValue, given));
    attribute.tensor = copy_of(tensor.get());
  }
  return attribute;
}

onnx::Port port_of(const abi::ValueInfo* value) {
  return {name_of(value), element_of(value).value_or(DType::F32)};
}

class Reader {
 public:
  Reader(const abi::Graph* graph, bool wants_weights) : wants_weights_(wants_weights) {
    file.main.opset = opset_of(graph);
    if (file.main.opset > onnx::kNewestOpset)
      file.unsupported.insert(text("opset {}", file.main.opset));
  }

  void add_node(onnx::Body& body, const abi::Node* node, int depth) {
    ++file.operation_count;
    onnx::Operation op{
        onnx::full_name(get(abi::Node_GetDomain, node), get(abi::Node_GetOperatorType, node)),
        get(abi::Node_GetName, node), mapped(inputs_of(node), name_of),
        mapped(outputs_of(node), name_of)};
    for (const abi::Attribute* one :
         list(abi::Node_GetNumAttributes, abi::Node_GetAttributes, node))
      op.attributes[get(abi::OpAttr_GetName, one)] =
          attribute_of(one, get(abi::OpAttr_GetType, one));
    std::vector<const abi::Graph*> graphs(get(abi::Node_GetNumSubgraphs, node));
    std::vector<const char*> names(graphs.size());
    if (!graphs.empty())
      check(abi::Node_GetSubgraphs(node, graphs.data(), graphs.size(), names.data()));
    for (size_t i = 0; i < graphs.size(); ++i)
      op.attributes[names[i]] = {.kind = "graph", .body = subgraph(graphs[i], depth + 1)};
    for (const abi::ValueInfo* value : concat(operands_of(node), outputs_of(node))) {
      if (is_of_another_type(value)) file.unsupported.insert(text("{} of that type", op.type));
    }
    body.operations.push_back(std::move(op));
  }

  void add_weight(onnx::Body& body, const abi::ValueInfo* value) const {
    if (body.initializers.contains(name_of(value))) return;
    body.initializers[name_of(value)] =
        wants_weights_ ? copy_of(get(abi::ValueInfo_GetInitializerValue, value)) : nullptr;
  }

  onnx::File file;

 private:
  static bool is_of_another_type(const abi::ValueInfo* value) {
    const abi::TypeInfo* type = value != nullptr ? get(abi::GetValueInfoTypeInfo, value) : nullptr;
    return type != nullptr && get(abi::GetOnnxTypeFromTypeInfo, type) == abi::ValueKind::Tensor &&
           !element_of(value);
  }

  std::shared_ptr<onnx::Body> subgraph(const abi::Graph* graph, int depth) {
    require(depth <= kDeepestNesting, "its graphs are nested more than {} deep", kDeepestNesting);
    onnx::Body body{file.main.opset,
                    mapped(list(abi::Graph_GetNumInputs, abi::Graph_GetInputs, graph), name_of),
                    mapped(list(abi::Graph_GetNumOutputs, abi::Graph_GetOutputs, graph), port_of)};
    for (const abi::ValueInfo* value :
         list(abi::Graph_GetNumInitializers, abi::Graph_GetInitializers, graph))
      add_weight(body, value);
    for (const abi::Node* node : nodes_of(graph)) add_node(body, node, depth);
    onnx::note_uses(body);
    return std::make_shared<onnx::Body>(std::move(body));
  }

  bool wants_weights_;
};

}  // namespace

std::string name_of(const abi::ValueInfo* value) {
  return value != nullptr ? get(abi::GetValueInfoName, value) : "";
}

bool is_constant(const abi::ValueInfo* value) {
  return value != nullptr && get(abi::ValueInfo_IsConstantInitializer, value);
}

std::optional<DType> element_of(const abi::ValueInfo* value) {
  const abi::TypeInfo* type = get(abi::GetValueInfoTypeInfo, value);
  if (type == nullptr || get(abi::GetOnnxTypeFromTypeInfo, type) != abi::ValueKind::Tensor)
    return std::nullopt;
  return onnx::dtype_of(get(abi::GetTensorElementType, get(abi::CastTypeInfoToTensorInfo, type)));
}

std::vector<const abi::Node*> nodes_of(const abi::Graph* graph) {
  return list(abi::Graph_GetNumNodes, abi::Graph_GetNodes, graph);
}

ValueInfos inputs_of(const abi::Node* node) {
  return list(abi::Node_GetNumInputs, abi::Node_GetInputs, node);
}

ValueInfos outputs_of(const abi::Node* node) {
  return list(abi::Node_GetNumOutputs, abi::Node_GetOutputs, node);
}

ValueInfos operands_of(const abi::Node* node) {
  return concat(inputs_of(node),
                list(abi::Node_GetNumImplicitInputs, abi::Node_GetImplicitInputs, node));
}

onnx::File outline_of(const abi::Node* node) {
  Reader reader(get(abi::Node_GetGraph, node), false);
  reader.add_node(reader.file.main, node, 0);
  return std::move(reader.file);
}

onnx::File read_graph(const abi::Graph* graph, const abi::Node* fused) {
  Reader reader(graph, true);
  onnx::Body& main = reader.file.main;
  for (const abi::Node* node : nodes_of(graph)) {
    reader.add_node(main, node, 0);
    for (const abi::ValueInfo* value : filtered(operands_of(node), is_constant))
      reader.add_weight(main, value);
  }
  for (const abi::ValueInfo* value : inputs_of(fused)) {
    if (main.initializers.contains(name_of(value))) continue;
    reader.file.inputs.push_back(port_of(value));
    main.inputs.push_back(name_of(value));
  }
  main.outputs = mapped(outputs_of(fused), port_of);
  onnx::note_uses(main);
  return std::move(reader.file);
}

}  // namespace anygpu::provider

#include "frontends/models/onnx/file.hpp"

#include <charconv>
#include <cstring>
#include <fstream>

#include "base/files.hpp"
#include "base/protobuf.hpp"
#include "frontends/models/onnx/fields.hpp"

namespace anygpu::onnx {
namespace {

namespace fs = std::filesystem;

const std::map<int64_t, DType>& types() {
  using enum DType;
  // clang-format off
  static const std::map<int64_t, DType> table{
      {1, F32}, {2, U8}, {3, S8}, {4, U16}, {5, S16}, {6, S32}, {7, S64}, {9, Pred}, {10, F16},
      {11, F64}, {12, U32}, {13, U64}, {14, C64}, {16, BF16}, {17, F8E4M3FN}, {18, F8E4M3FNUZ},
      {19, F8E5M2}, {20, F8E5M2FNUZ}, {21, U4}, {22, S4}, {23, F4E2M1FN}, {24, F8E8M0FNU},
      {25, U2}, {26, S2}};
  // clang-format on
  return table;
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// An attribute's type, which must be that of its value. Early files do not name it.
std::string kind_of(const Message& attribute) {
  using Proto = AttributeProto;
  struct Kind {
    int64_t code;
    int field;
    const char* name;
  };
  // clang-format off
  constexpr std::array<Kind, 14> kinds{{
      {1, Proto::kFloat, "float"}, {2, Proto::kInt, "int"}, {3, Proto::kString, "string"},
      {4, Proto::kTensor, "tensor"}, {5, Proto::kGraph, "graph"}, {6, Proto::kFloats, "floats"},
      {7, Proto::kInts, "ints"}, {8, Proto::kStrings, "strings"}, {9, Proto::kTensors, "tensors"},
      {10, Proto::kGraphs, "graphs"}, {11, Proto::kSparseTensor, "sparse_tensor"},
      {12, Proto::kSparseTensors, "sparse_tensors"}, {13, Proto::kTypeProto, "type_proto"},
      {14, Proto::kTypeProtos, "type_protos"}}};
  // clang-format on
  std::vector<std::string> found;
  for (const Kind& kind : kinds) {
    if (attribute.integer(Proto::kType) == kind.code || attribute.has(kind.field))
      found.emplace_back(kind.name);
  }
  require(found.size() == 1, "the attribute '{}' must have one type, and has {}",
          attribute.string(Proto::kName), found.empty() ? "none" : join(found, " and "));
  return found[0];
}

class Reader {
 public:
  explicit Reader(fs::path path) : path_(std::move(path)) {}

  File model(const Message& model) && {
    require(model.has(ModelProto::kGraph), "it has no graph");
    const Message graph = model.message(ModelProto::kGraph);
    require(model.has(ModelProto::kOpsetImport), "it names no opset");
    file_.main = body(graph, opset(model.messages(ModelProto::kOpsetImport), 0), 0);
    file_.main.inputs.clear();
    for (const Message& input : graph.messages(GraphProto::kInput)) {
      const std::string name = input.string(ValueInfoProto::kName);
      if (file_.main.initializers.contains(name)) continue;
      file_.inputs.push_back(port(input, true));
      file_.main.inputs.push_back(name);
    }
    file_.main.outputs = mapped(graph.messages(GraphProto::kOutput),
                                [&](const Message& output) { return port(output, true); });
    require(!file_.main.outputs.empty(), "it has no output");
    if (!file_.main.captures.empty())
      fail(Fault::InvalidInput, "'{}' is used before anything makes it",
           *file_.main.captures.begin());
    for (const Message& one : model.messages(ModelProto::kFunctions)) {
      const std::string name =
          full_name(one.string(FunctionProto::kDomain), one.string(FunctionProto::kName),
                    one.string(FunctionProto::kOverload));
      file_.functions[name] = function(one);
    }
    file_.about = {{"producer_name", model.string(ModelProto::kProducerName)},
                   {"domain", model.string(ModelProto::kDomain)},
                   {"version", text("{}", model.integer_or_zero(ModelProto::kModelVersion))},
                   {"description", model.string(ModelProto::kDocString)},
                   {"graph_name", graph.string(GraphProto::kName)},
                   {"graph_description", graph.string(GraphProto::kDocString)}};
    for (const Message& entry : model.messages(ModelProto::kMetadataProps))
      file_.about["metadata." + entry.string(StringEntry::kKey)] =
          entry.string(StringEntry::kValue);
    return std::move(file_);
  }

 private:
  int64_t opset(const std::vector<Message>& imports, int64_t version) {
    for (const Message& one : imports) {
      if (full_name(one.string(OperatorSetIdProto::kDomain), "").empty())
        version = one.integer_or_zero(OperatorSetIdProto::kVersion);
    }
    if (version > kNewestOpset)
      file_.unsupported.insert(text("opset {} (the newest known is {})", version, kNewestOpset));
    return version;
  }

  DType element(int64_t code) {
    constexpr int64_t string = 8;
    const std::optional<DType> dtype = dtype_of(code);
    if (!dtype)
      file_.unsupported.insert(code == string ? "strings" : text("the element type {}", code));
    return dtype.value_or(DType::U8);
  }

  Port port(const Message& info, bool must_be_tensor) {
    Port port{info.string(ValueInfoProto::kName)};
    const Message type = info.message(ValueInfoProto::kType);
    const Message tensor = type.message(TypeProto::kTensorType);
    if (!type.has(TypeProto::kTensorType)) {
      if (must_be_tensor)
        file_.unsupported.insert(
            text("'{}', which is an input or output and no tensor", port.name));
      return port;
    }
    const int64_t code = tensor.integer_or_zero(TensorTypeProto::kElemType);
    port.dtype = must_be_tensor ? element(code) : dtype_of(code).value_or(DType::F32);
    if (!tensor.has(TensorTypeProto::kShape)) return port;
    const Message shape = tensor.message(TensorTypeProto::kShape);
    port.dims = mapped(shape.messages(TensorShapeProto::kDim), [](const Message& dim) {
      const int64_t size = dim.integer(DimensionProto::kDimValue).value_or(-1);
      return inference::Dimension{std::max<int64_t>(size, -1),
                                  dim.string(DimensionProto::kDimParam)};
    });
    require(std::ssize(*port.dims) <= kLargestRank, "'{}' has more than {} dimensions", port.name,
            kLargestRank);
    return port;
  }

  std::string external(const std::vector<Message>& entries, int64_t size) const {
    std::map<std::string, std::string> given;
    for (const Message& entry : entries)
      given[entry.string(StringEntry::kKey)] = entry.string(StringEntry::kValue);
    const std::string& location = given["location"];
    require(!path_.empty(), "it has external data ('{}'), so it must be loaded by its path",
            location);
    std::error_code problem;
    const fs::path folder = fs::canonical(fs::absolute(path_, problem).parent_path(), problem);
    const fs::path named = (folder / path_of(location)).lexically_normal();
    const auto require_inside = [&](bool holds) {
      require(holds, "its external data '{}' lies outside its folder", location);
    };
    require_inside(is_inside(named, folder) && location.find('\0') == std::string::npos);
    const fs::path file = fs::canonical(named, problem);
    require(!problem && fs::is_regular_file(file, problem), "its external data '{}' is missing",
            location);
    // In a hub's cache, the model and its data are both links into one other folder.
    require_inside(is_inside(file, folder) ||
                   file.parent_path() == fs::canonical(path_, problem).parent_path());

    const auto number = [&](const char* key, int64_t value) {
      const std::string& digits = given[key];
      const char* end = digits.data() + digits.size();
      require(digits.empty() ||
                  (std::from_chars(digits.data(), end, value) == std::from_chars_result{end} &&
                   value >= 0),
              "'{}' is no {}", digits, key);
      return value;
    };
    const int64_t offset = number("offset", 0);
    require(number("length", size) == size, "external data in '{}' has the wrong length", location);
    require(size <= static_cast<int64_t>(fs::file_size(file, problem)) - offset,
            "its external data '{}' is cut short", location);
    std::string bytes(size, '\0');
    std::ifstream in(file, std::ios::binary);
    require(in.seekg(offset).read(bytes.data(), size).good(),
            "its external data '{}' cannot be read", location);
    return bytes;
  }

  Weight tensor(const Message& proto) {
    const std::string name = proto.string(TensorProto::kName);
    const int64_t code = proto.integer_or_zero(TensorProto::kDataType);
    const Type type{element(code), as_shape(proto.integers(TensorProto::kDims))};
    if (!dtype_of(code)) return std::make_shared<Tensor>(Tensor::zeros({}));
    require(type.rank() <= kLargestRank, "'{}' has more than {} dimensions", name, kLargestRank);
    check_shape(type.shape);
    const int64_t size =
        is_packed(type.dtype) ? ceil_div(type.elements(), 8 / bits_of(type.dtype)) : type.bytes();
    const bool is_external = proto.integer(TensorProto::kDataLocation) == 1;
    std::string bytes = is_external ? external(proto.messages(TensorProto::kExternalData), size)
                                    : proto.string(TensorProto::kRawData) +
                                          proto.fixed(TensorProto::kFloatData) +
                                          proto.fixed(TensorProto::kDoubleData);
    for (const int field :
         {TensorProto::kInt32Data, TensorProto::kInt64Data, TensorProto::kUint64Data}) {
      for (const int64_t number : proto.integers(field))
        bytes.append(std::bit_cast<std::array<char, 8>>(number).data(), bytes_of(type.dtype));
    }
    require(std::ssize(bytes) == size, "the tensor '{}' is {}, but has {} bytes", name, show(type),
            bytes.size());
    return weight_of(type, std::move(bytes));
  }

  Attributes attributes(const std::vector<Message>& protos, int64_t opset, int depth) {
    Attributes all;
    for (const Message& proto : protos) {
      const std::string name = proto.string(AttributeProto::kName);
      require(!all.contains(name), "the attribute '{}' is given twice", name);
      Attribute& one = all[name];
      one.reference = proto.string(AttributeProto::kRefAttrName);
      if (one.reference.empty()) one.kind = kind_of(proto);
      one.integers =
          concat(proto.integers(AttributeProto::kInt), proto.integers(AttributeProto::kInts));
      std::string floats =
          proto.fixed(AttributeProto::kFloat) + proto.fixed(AttributeProto::kFloats);
      const Tensor list{{DType::F32, {std::ssize(floats) / 4}}, std::move(floats)};
      one.reals =
          mapped(sequence(list.type.elements()), [&](int64_t i) { return list.at(i).real(); });
      for (const std::string_view bytes :
           concat(proto.strings(AttributeProto::kString), proto.strings(AttributeProto::kStrings)))
        one.strings.emplace_back(bytes);
      // Some writers leave a zero out.
      if (one.kind == "float") one.reals.resize(1);
      if (one.kind == "int") one.integers.resize(1);
      if (proto.has(AttributeProto::kTensor))
        one.tensor = tensor(proto.message(AttributeProto::kTensor));
      if (proto.has(AttributeProto::kGraph))
        one.body =
            std::make_shared<Body>(body(proto.message(AttributeProto::kGraph), opset, depth + 1));
      if (proto.has(AttributeProto::kSparseTensor)) file_.unsupported.insert("sparse tensors");
    }
    return all;
  }

  static std::vector<std::string> names(const Message& proto, int field) {
    return mapped(proto.strings(field), [](std::string_view name) { return std::string(name); });
  }

  std::vector<Operation> operations(const std::vector<std::string_view>& nodes, int64_t opset,
                                    int depth) {
    file_.operation_count += std::ssize(nodes);
    return mapped(nodes, [&](std::string_view bytes) {
      const Message node(bytes);
      require(node.has(NodeProto::kOpType), "a node has no type");
      return Operation{full_name(node.string(NodeProto::kDomain), node.string(NodeProto::kOpType),
                                 node.string(NodeProto::kOverload)),
                       node.string(NodeProto::kName), names(node, NodeProto::kInput),
                       names(node, NodeProto::kOutput),
                       attributes(node.messages(NodeProto::kAttribute), opset, depth)};
    });
  }

  Body body(const Message& graph, int64_t opset, int depth) {
    require(depth <= kDeepestNesting, "its graphs are nested more than {} deep", kDeepestNesting);
    Body body{opset};
    for (const Message& input : graph.messages(GraphProto::kInput))
      body.inputs.push_back(input.string(ValueInfoProto::kName));
    for (const Message& output : graph.messages(GraphProto::kOutput))
      body.outputs.push_back(port(output, false));
    for (const Message& one : graph.messages(GraphProto::kInitializer))
      body.initializers[one.string(TensorProto::kName)] = tensor(one);
    for (const Message& one : graph.messages(GraphProto::kSparseInitializer)) {
      const Message values = one.message(SparseTensorProto::kValues);
      body.initializers[values.string(TensorProto::kName)] = nullptr;
      file_.unsupported.insert("sparse tensors");
    }
    body.operations = operations(graph.strings(GraphProto::kNode), opset, depth);
    note_uses(body);
    return body;
  }

  Body function(const Message& proto) {
    Body body{opset(proto.messages(FunctionProto::kOpsetImport), file_.main.opset),
              names(proto, FunctionProto::kInput)};
    for (const std::string& name : names(proto, FunctionProto::kOutput))
      body.outputs.push_back({name});
    body.operations = operations(proto.strings(FunctionProto::kNode), body.opset, 0);
    body.attribute_names = names(proto, FunctionProto::kAttribute);
    body.defaults = attributes(proto.messages(FunctionProto::kAttributeProto), body.opset, 0);
    note_uses(body);
    return body;
  }

  fs::path path_;
  File file_;
};

}  // namespace

std::optional<DType> dtype_of(int64_t code) {
  return types().contains(code) ? std::optional(types().at(code)) : std::nullopt;
}

int code_of(DType dtype) {
  const auto found =
      std::ranges::find(types(), dtype, [](const auto& entry) { return entry.second; });
  if (found == types().end())
    fail(Fault::Unsupported, "{} cannot be an input or output", name(dtype));
  return static_cast<int>(found->first);
}

std::string full_name(const std::string& domain, const std::string& name,
                      const std::string& overload) {
  return (domain.empty() || domain == "ai.onnx" ? name : text("{}.{}", domain, name)) +
         (overload.empty() ? "" : ":" + overload);
}

Weight weight_of(const Type& type, std::string bytes) {
  if (type.dtype == DType::Pred)
    std::ranges::replace_if(bytes, [](char byte) { return byte != 0; }, 1);
  return std::make_shared<Tensor>(inference::as_on_host(type, std::move(bytes)));
}

void note_uses(Body& body) {
  std::set<std::string> own(body.inputs.begin(), body.inputs.end());
  size_t number = 0;
  const auto use = [&](const std::string& name) {
    if (!name.empty() && !own.contains(name) && !body.initializers.contains(name))
      body.captures.insert(name);
    body.last_use[name] = number;
  };
  for (const Operation& op : body.operations) {
    std::ranges::for_each(op.inputs, use);
    for (const auto& [name, attribute] : op.attributes) {
      if (attribute.body) std::ranges::for_each(attribute.body->captures, use);
    }
    for (const std::string& name : op.outputs) {
      require(name.empty() || (own.insert(name).second && !body.initializers.contains(name)),
              "{} '{}': the name '{}' is taken already", op.type, op.label(), name);
    }
    ++number;
  }
  for (const Port& output : body.outputs) use(output.name);
}

File read(std::string_view bytes, const fs::path& path) {
  return Reader(path).model(Message(bytes));
}

}  // namespace anygpu::onnx

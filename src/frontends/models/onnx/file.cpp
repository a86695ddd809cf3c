// The numbers of fields are those of onnx.proto. Each function's comment lists the ones it reads.
#include "frontends/models/onnx/file.hpp"

#include <charconv>
#include <cstring>
#include <fstream>

#include "base/files.hpp"
#include "base/protobuf.hpp"

namespace anygpu::onnx {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLargestRank = 32;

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

/// Types of less than a byte come packed, the first in the low bits.
std::string one_to_a_byte(const std::string& packed, const Type& type) {
  const int64_t bits = bits_of(type.dtype);
  std::string bytes(type.elements(), '\0');
  for (int64_t i = 0; i < type.elements(); ++i) {
    bytes[i] = static_cast<char>(static_cast<uint8_t>(packed[i * bits / 8]) >> (i * bits % 8) &
                                 ((1 << bits) - 1));
  }
  return bytes;
}

/// An attribute's type, which must be that of its value. Early files do not name it.
std::string kind_of(const Message& attribute) {
  struct Kind {
    int64_t code;
    int field;
    const char* name;
  };
  // clang-format off
  constexpr std::array<Kind, 14> kinds{{
      {1, 2, "float"}, {2, 3, "int"}, {3, 4, "string"}, {4, 5, "tensor"}, {5, 6, "graph"},
      {6, 7, "floats"}, {7, 8, "ints"}, {8, 9, "strings"}, {9, 10, "tensors"}, {10, 11, "graphs"},
      {11, 22, "sparse_tensor"}, {12, 23, "sparse_tensors"}, {13, 14, "type_proto"},
      {14, 15, "type_protos"}}};
  // clang-format on
  std::vector<std::string> found;
  for (const Kind& kind : kinds) {
    if (attribute.integer(20) == kind.code || attribute.has(kind.field))
      found.emplace_back(kind.name);
  }
  require(found.size() == 1, "the attribute '{}' must have one type, and has {}",
          attribute.string(1), found.empty() ? "none" : join(found, " and "));
  return found[0];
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

class Reader {
 public:
  explicit Reader(fs::path path) : path_(std::move(path)) {}

  /// 7: graph, 8: opsets, 25: functions
  File model(const Message& model) && {
    require(model.has(7), "it has no graph");
    const Message graph = model.message(7);
    require(model.has(8), "it names no opset");
    file_.main = body(graph, opset(model.messages(8), 0), 0);
    file_.main.inputs.clear();
    for (const Message& input : graph.messages(11)) {
      if (file_.main.initializers.contains(input.string(1))) continue;
      file_.inputs.push_back(port(input, true));
      file_.main.inputs.push_back(input.string(1));
    }
    file_.main.outputs =
        each(graph.messages(12), [&](const Message& output) { return port(output, true); });
    require(!file_.main.outputs.empty(), "it has no output");
    if (!file_.main.captures.empty())
      fail(Fault::InvalidInput, "'{}' is used before anything makes it",
           *file_.main.captures.begin());
    for (const Message& one : model.messages(25)) {
      file_.functions[full_name(one.string(10), one.string(1), one.string(13))] = function(one);
    }
    return std::move(file_);
  }

 private:
  static std::string full_name(const std::string& domain, const std::string& name,
                               const std::string& overload) {
    return (domain.empty() || domain == "ai.onnx" ? name : text("{}.{}", domain, name)) +
           (overload.empty() ? "" : ":" + overload);
  }

  /// 1: domain, 2: version
  int64_t opset(const std::vector<Message>& imports, int64_t version) {
    for (const Message& one : imports) {
      if (full_name(one.string(1), "", "").empty()) version = one.integer(2).value_or(0);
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

  /// 1: name, 2: type (1: tensor (1: element, 2: shape (1: dimensions (1: size, 2: name))))
  Port port(const Message& info, bool must_be_tensor) {
    Port port{info.string(1)};
    const Message tensor = info.message(2).message(1);
    if (!info.message(2).has(1)) {
      if (must_be_tensor)
        file_.unsupported.insert(
            text("'{}', which is an input or output and no tensor", port.name));
      return port;
    }
    port.dtype = must_be_tensor ? element(tensor.integer(1).value_or(0))
                                : dtype_of(tensor.integer(1).value_or(0)).value_or(DType::F32);
    if (!tensor.has(2)) return port;
    port.dims = each(tensor.message(2).messages(1), [](const Message& dim) {
      return inference::Dimension{std::max<int64_t>(dim.integer(1).value_or(-1), -1),
                                  dim.string(2)};
    });
    require(std::ssize(*port.dims) <= kLargestRank, "'{}' has more than {} dimensions", port.name,
            kLargestRank);
    return port;
  }

  /// 1: key, 2: value
  std::string external(const std::vector<Message>& entries, int64_t size) const {
    std::map<std::string, std::string> given;
    for (const Message& entry : entries) given[entry.string(1)] = entry.string(2);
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

  /// 1: dims, 2: type, 4, 5, 7, 10 and 11: lists of numbers, 8: name, 9: bytes, 13 and 14: external
  Weight tensor(const Message& proto) {
    const int64_t code = proto.integer(2).value_or(0);
    const Type type{element(code), proto.integers(1)};
    if (!dtype_of(code)) return std::make_shared<Tensor>(Tensor::zeros({}));
    require(type.rank() <= kLargestRank, "'{}' has more than {} dimensions", proto.string(8),
            kLargestRank);
    check_shape(type.shape);
    const bool is_packed = is_narrow(type.dtype) && bits_of(type.dtype) < 8;
    const int64_t size =
        is_packed ? ceil_div(type.elements(), 8 / bits_of(type.dtype)) : type.bytes();
    std::string bytes = proto.integer(14) == 1 ? external(proto.messages(13), size)
                                               : proto.string(9) + proto.fixed(4) + proto.fixed(10);
    for (const int field : {5, 7, 11}) {
      for (const int64_t number : proto.integers(field))
        bytes.append(std::bit_cast<std::array<char, 8>>(number).data(), bytes_of(type.dtype));
    }
    require(std::ssize(bytes) == size, "the tensor '{}' is {}, but has {} bytes", proto.string(8),
            show(type), bytes.size());
    if (type.dtype == DType::Pred)
      std::ranges::replace_if(bytes, [](char byte) { return byte != 0; }, 1);
    return std::make_shared<Tensor>(
        Tensor{type, is_packed ? one_to_a_byte(bytes, type) : std::move(bytes)});
  }

  /// 1: name, 2 and 7: floats, 3 and 8: integers, 4 and 9: strings, 5: tensor, 6: graph, 20: kind,
  /// 21: reference, 22: sparse tensor
  Attributes attributes(const std::vector<Message>& protos, int64_t opset, int depth) {
    Attributes all;
    for (const Message& proto : protos) {
      require(!all.contains(proto.string(1)), "the attribute '{}' is given twice", proto.string(1));
      Attribute& one = all[proto.string(1)];
      one.reference = proto.string(21);
      if (one.reference.empty()) one.kind = kind_of(proto);
      one.integers = concat(proto.integers(3), proto.integers(8));
      std::string floats = proto.fixed(2) + proto.fixed(7);
      const Tensor list{{DType::F32, {std::ssize(floats) / 4}}, std::move(floats)};
      one.reals =
          each(sequence(list.type.elements()), [&](int64_t i) { return list.at(i).real(); });
      for (const std::string_view word : concat(proto.strings(4), proto.strings(9)))
        one.words.emplace_back(word);
      // Some writers leave a zero out.
      if (one.kind == "float") one.reals.resize(1);
      if (one.kind == "int") one.integers.resize(1);
      if (proto.has(5)) one.tensor = tensor(proto.message(5));
      if (proto.has(6)) one.body = std::make_shared<Body>(body(proto.message(6), opset, depth + 1));
      if (proto.has(22)) file_.unsupported.insert("sparse tensors");
    }
    return all;
  }

  static std::vector<std::string> names(const Message& proto, int field) {
    return each(proto.strings(field), [](std::string_view name) { return std::string(name); });
  }

  /// 1: inputs, 2: outputs, 3: name, 4: type, 5: attributes, 7: domain, 8: overload
  std::vector<Operation> operations(const std::vector<std::string_view>& nodes, int64_t opset,
                                    int depth) {
    file_.operation_count += std::ssize(nodes);
    return each(nodes, [&](std::string_view bytes) {
      const Message node(bytes);
      require(node.has(4), "a node has no type");
      return Operation{full_name(node.string(7), node.string(4), node.string(8)), node.string(3),
                       names(node, 1), names(node, 2), attributes(node.messages(5), opset, depth)};
    });
  }

  /// 1: nodes, 5: initializers, 11: inputs, 12: outputs, 15: sparse initializers
  Body body(const Message& graph, int64_t opset, int depth) {
    require(depth <= kDeepestNesting, "its graphs are nested more than {} deep", kDeepestNesting);
    Body body{opset};
    for (const Message& input : graph.messages(11)) body.inputs.push_back(input.string(1));
    for (const Message& output : graph.messages(12)) body.outputs.push_back(port(output, false));
    for (const Message& one : graph.messages(5)) body.initializers[one.string(8)] = tensor(one);
    for (const Message& one : graph.messages(15)) {
      body.initializers[one.message(1).string(8)] = nullptr;
      file_.unsupported.insert("sparse tensors");
    }
    body.operations = operations(graph.strings(1), opset, depth);
    note_uses(body);
    return body;
  }

  /// 4: inputs, 5: outputs, 6: attributes, 7: nodes, 9: opsets, 11: attributes with defaults
  Body function(const Message& proto) {
    Body body{opset(proto.messages(9), file_.main.opset), names(proto, 4)};
    for (const std::string& name : names(proto, 5)) body.outputs.push_back({name});
    body.operations = operations(proto.strings(7), body.opset, 0);
    body.attribute_names = names(proto, 6);
    body.defaults = attributes(proto.messages(11), body.opset, 0);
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

File read(std::string_view bytes, const fs::path& path) {
  return Reader(path).model(Message(bytes));
}

}  // namespace anygpu::onnx

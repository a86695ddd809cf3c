#include "frontends/models/onnx/schema.hpp"

#include <bitset>
#include <sstream>

namespace anygpu::onnx {

struct Schema {
  struct Operand {
    std::string variable;   ///< Operands that have the same one have the same type.
    std::bitset<64> types;  ///< By ONNX's codes.
    bool is_optional = false;
    bool repeats = false;
  };
  struct Setting {
    std::string kind;
    bool is_optional = false;
  };

  std::vector<Operand> inputs;
  std::vector<Operand> outputs;  ///< None if the operation is gone from the standard.
  std::map<std::string, Setting, std::less<>> attributes;
};

namespace {

constexpr int64_t kOldestOpset = 7;

/// An operand is a type variable or a set of ONNX's codes for elements, such as "1-3,7". After it,
/// or an attribute's kind, "?" is for at most one, "*" for any number and "+" for at least one.
struct Row {
  const char* type;
  int64_t since;
  const char* inputs = "";
  const char* outputs = "";
  const char* variables = "";
  const char* attributes = "";
};

std::vector<std::string> split(const std::string& whole, char separator) {
  std::istringstream in(whole);
  std::vector<std::string> words;
  for (std::string word; std::getline(in, word, separator);) words.push_back(word);
  return words;
}

std::map<std::string, std::string> pairs_in(const char* words) {
  std::map<std::string, std::string> pairs;
  for (const std::string& word : split(words, ' '))
    pairs[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  return pairs;
}

Schema schema_of(const Row& row) {
  const auto variables = pairs_in(row.variables);
  const auto operand_of = [&](const std::string& word) {
    const std::string name = word.substr(0, word.find_first_of("?*+"));
    Schema::Operand operand{.is_optional = word.ends_with('?') || word.ends_with('*'),
                            .repeats = word.ends_with('+') || word.ends_with('*')};
    if (variables.contains(name)) operand.variable = name;
    for (const std::string& range :
         split(variables.contains(name) ? variables.at(name) : name, ',')) {
      const int last = std::stoi(range.substr(range.find('-') + 1));
      for (int code = std::stoi(range); code <= last; ++code) operand.types.set(code);
    }
    return operand;
  };
  Schema schema{mapped(split(row.inputs, ' '), operand_of),
                mapped(split(row.outputs, ' '), operand_of)};
  for (const auto& [name, kind] : pairs_in(row.attributes))
    schema.attributes[name] = {kind.substr(0, kind.find('?')), kind.ends_with('?')};
  return schema;
}

/// By type and first opset.
const std::map<std::string, std::map<int64_t, Schema>>& schemas() {
  static const auto table = [] {
    std::map<std::string, std::map<int64_t, Schema>> all;
    for (const Row& row : std::initializer_list<Row>{
#include "frontends/models/onnx/microsoft_schemas.inc"
#include "frontends/models/onnx/schemas.inc"
         })
      all[row.type][row.since] = schema_of(row);
    return all;
  }();
  return table;
}

void check_count(const std::vector<Schema::Operand>& operands,
                 const std::vector<std::string>& names, std::string_view word) {
  require(names.size() <= operands.size() || (!operands.empty() && operands.back().repeats),
          "it has {} {}s, and may have {}", names.size(), word, operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool is_there = i < names.size() && (operands[i].repeats || !names[i].empty());
    require(is_there || operands[i].is_optional, "it needs {} number {}", word, i);
  }
}

}  // namespace

const Schema* find_schema(const std::string& type, int64_t opset) {
  const std::map<int64_t, Schema>& versions = schemas().at(type);
  const auto later = versions.upper_bound(opset);
  if (later == versions.begin()) {
    require(later->first <= kOldestOpset, "opset {} does not have it: it came with opset {}", opset,
            later->first);
    return nullptr;
  }
  const auto& [since, schema] = *std::prev(later);
  require(!schema.outputs.empty(), "opset {} does not have it: it went with opset {}", opset,
          since);
  return &schema;
}

void check_signature(const Schema& schema, const Operation& op, const Attributes& attributes) {
  check_count(schema.inputs, op.inputs, "input");
  check_count(schema.outputs, op.outputs, "output");
  for (const auto& [name, attribute] : attributes) {
    if (name.starts_with("__")) continue;  // The standard leaves those to tools.
    require(schema.attributes.contains(name), "it has no attribute '{}' in this opset", name);
    const std::string& kind = schema.attributes.at(name).kind;
    require(attribute.kind == kind || !attribute.reference.empty(),
            "the attribute '{}' must be of type {}, not {}", name, kind, attribute.kind);
  }
  for (const auto& [name, setting] : schema.attributes)
    require(setting.is_optional || attributes.contains(name), "it needs the attribute '{}'", name);
}

void check_types(const Schema& schema, const Data& inputs, const Data& outputs) {
  std::map<std::string_view, DType> bound;
  const auto check = [&](const std::vector<Schema::Operand>& operands, const Data& data,
                         std::string_view word) {
    for (size_t i = 0; i < data.size(); ++i) {
      if (!data[i].tensor) continue;
      const Schema::Operand& operand = operands.at(std::min(i, operands.size() - 1));
      const DType dtype = data[i].as_tensor().dtype();
      require(operand.types.test(code_of(dtype)), "{} number {} cannot be {} in this opset", word,
              i, name(dtype));
      if (operand.variable.empty()) continue;
      const DType first = bound.emplace(operand.variable, dtype).first->second;
      require(dtype == first, "{} number {} must be {}, as an earlier operand is, not {}", word, i,
              name(first), name(dtype));
    }
  };
  check(schema.inputs, inputs, "input");
  check(schema.outputs, outputs, "output");
}

}  // namespace anygpu::onnx

// An ONNX file as plain values.
#pragma once

#include <filesystem>
#include <set>

#include "base/importing.hpp"
#include "frontends/models/session/model.hpp"

namespace anygpu::onnx {

using inference::Port;
using inference::Weight;

constexpr int64_t kNewestOpset = 29;

struct Body;
struct Schema;

/// A single value is a list of one.
struct Attribute {
  std::string kind;  ///< As the standard calls it: "int", "floats" and so on.
  Ints integers;
  std::vector<double> reals;
  std::vector<std::string> strings;
  Weight tensor;
  std::shared_ptr<Body> body;
  std::string reference;  ///< In a function: the attribute of its call that this stands for.
};
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct Operation {
  std::string type;  ///< With its domain in front, unless that is ONNX's own.
  std::string name;
  std::vector<std::string> inputs;  ///< Empty for one that is left out.
  std::vector<std::string> outputs;
  Attributes attributes;
  const Schema* schema = nullptr;  ///< Null for a call of a function.

  /// For messages.
  const std::string& label() const { return name.empty() && !outputs.empty() ? outputs[0] : name; }
};

/// How a float16 tensor is read.
struct Readers {
  int passes = 0;  ///< By operations that take float32 as well; 2 for two or more.
  bool takes_float16 = false;
};

/// A graph or a function.
struct Body {
  int64_t opset = 0;
  std::vector<std::string> inputs;
  std::vector<Port> outputs;
  std::vector<Operation> operations;
  std::map<std::string, Weight> initializers;
  std::vector<std::string> attribute_names;  ///< A function's, but for those with defaults.
  Attributes defaults;
  std::map<std::string, Readers> readers;
  std::set<std::string> captures;          ///< The names that it takes from around it.
  std::map<std::string, size_t> last_use;  ///< By an operation's number.
};

struct File {
  Body main;
  std::vector<Port> inputs;
  std::map<std::string, Body> functions;
  std::map<std::string, std::string> about;  ///< See inference::Model.
  int64_t operation_count = 0;               ///< In all graphs and functions.
  std::set<std::string> unsupported;         ///< Types and forms; the operations are not looked at.
};

/// Nothing for a type that we lack.
std::optional<DType> dtype_of(int64_t code);
int code_of(DType dtype);

/// Whether ONNX keeps several elements of the type in a byte.
inline bool is_packed(DType dtype) { return is_narrow(dtype) && bits_of(dtype) < 8; }
/// From the bytes as ONNX holds them.
Weight weight_of(const Type& type, std::string bytes);
/// An Operation's type.
std::string full_name(const std::string& domain, const std::string& name,
                      const std::string& overload = "");
/// Fills in `captures` and `last_use`.
void note_uses(Body& body);

/// External data is read from the folder of `path`, and refused if that is empty.
File read(std::string_view bytes, const std::filesystem::path& path);

}  // namespace anygpu::onnx

#pragma once

// Decodes the attributes and types of VHLO, StableHLO's versioned form, and MLIR's own locations.

#include <array>
#include <map>

#include "frontends/xla/stablehlo/bytecode.hpp"
#include "ir/scalar.hpp"

namespace anygpu::stablehlo {

/// The version that we ask frameworks to send. It pins the ops and the order of their attributes.
constexpr std::array<int64_t, 3> kStableHloVersion{1, 13, 0};

Type decode_type(const Module& module, uint64_t type);

/// A constant. If it is the same everywhere, `data` has just one element.
struct Literal {
  Type type;
  Tensor data;
};

class Attribute {
 public:
  Attribute(const Module& module, uint64_t index) : module_(&module), index_(index) {}

  /// One that is decoded already, from another format. A single number is a list of one.
  explicit Attribute(Ints numbers) : numbers_(std::move(numbers)) {}
  explicit Attribute(std::string text) : text_(std::move(text)) {}

  /// An integer, a truth value or an enumerator.
  int64_t integer() const;
  std::string_view string() const;
  /// Whether it names a type, and that is float16.
  bool is_float16() const;
  Literal literal() const;
  Ints integers() const;
  std::vector<Attribute> array() const;
  /// A dictionary's entry.
  std::optional<Attribute> find(std::string_view key) const;

  /// For a location: the names that the framework gave it, or nothing.
  std::string location_name() const;

 private:
  /// The bytes after the code, which must be the given one.
  Cursor open(uint64_t code) const;

  const Module* module_ = nullptr;
  uint64_t index_ = 0;
  Ints numbers_;
  std::string text_;
};

/// By their names in StableHLO.
using Attributes = std::map<std::string_view, Attribute>;

/// Empty for an operation whose attributes we do not need.
Attributes attributes_of(const Module& module, const Operation& op);
/// Fails if it is missing.
const Attribute& attribute_named(const Attributes& attributes, std::string_view name);

}  // namespace anygpu::stablehlo

#pragma once

// The container: MLIR bytecode, version 6. Attributes and types stay encoded until they are asked
// for.

#include <optional>
#include <string>
#include <vector>

#include "base/importing.hpp"
#include "frontends/xla/stablehlo/cursor.hpp"

namespace anygpu::stablehlo {

/// Values are numbered through the whole module.
using ValueId = int;

struct Operation;

/// A region of one block, which is all that StableHLO has.
struct Region {
  std::vector<ValueId> arguments;
  std::vector<Operation> operations;
};

struct Operation {
  /// Without VHLO's version: "add" for "add_v1".
  std::string_view plain_name() const {
    return dialect == "vhlo" ? name.substr(0, name.rfind("_v")) : name;
  }

  std::string_view dialect;
  std::string_view name;
  uint64_t location = 0;  ///< An attribute.
  std::string_view properties;
  std::vector<ValueId> operands;
  std::vector<ValueId> results;
  std::vector<Region> regions;
};

struct Encoded {
  std::string_view dialect;
  std::string_view bytes;  ///< Empty if it is stored as text.
};

/// Points into the bytes it was read from.
struct Module {
  std::vector<std::string_view> strings;
  std::vector<Encoded> attributes;
  std::vector<Encoded> types;
  std::vector<uint64_t> value_types;
  Operation root;
};

Module read_bytecode(std::string_view bytes);

}  // namespace anygpu::stablehlo

// A function in the Tile language, as it is written. Its words are views of the source.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace anygpu::tile {

struct Expression {
  enum class Kind : uint8_t { Number, Index, Name, Element, Call };
  Kind kind = Kind::Name;
  std::string_view word;  ///< A Call's is its function or its operator.
  size_t position = 0;
  std::vector<Expression> operands;  ///< An Element's are its indices.
  int depth = 0;
};
using Expressions = std::vector<Expression>;

struct Statement {
  Expression target;  ///< An Element if this is a contraction.
  Expression value;
  char aggregate = 0;
  Expressions sizes;
  Expressions indices, limits;  ///< The two sides of each constraint.
  std::optional<Expression> otherwise;
};

struct Function {
  Expressions inputs, outputs;
  std::vector<Statement> body;
};

Function parse(std::string_view source);

/// Throws a LocatedError that shows the line and a caret.
[[noreturn]] void refuse(std::string_view source, size_t position, std::string_view message);

}  // namespace anygpu::tile

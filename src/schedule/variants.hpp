#pragma once

#include "schedule/attention_tiles.hpp"
#include "schedule/kernel.hpp"

namespace anygpu {

/// A kind of code that a driver may get wrong while it gets the others right. Each is tested on the
/// device before its first use.
struct Variant {
  /// Loads, arithmetic, conversions and stores in a type that is not 32 bits wide.
  struct Arithmetic {
    DType dtype;
  };
  struct Product {
    Tile tile;
    Operands operands;
  };
  struct LocalLoop {};
  struct Lines {
    decltype(LineWork::op) op;  ///< Only its kind counts.
  };
  struct Winograd {};
  struct Attention {
    AttentionSize size;
    bool is_softmax;
  };

  std::variant<Arithmetic, Product, LocalLoop, Lines, Winograd, Attention> form;

  /// "float16 product in staged blocks of 8x4". Variants of one name are one.
  std::string name() const;
  bool operator==(const Variant& other) const { return name() == other.name(); }
};

std::vector<Variant> variants_of(const Kernel& kernel);

}  // namespace anygpu

#pragma once

#include "ir/types.hpp"

namespace anygpu {

/// One element, as the bits that memory holds.
struct Scalar {
  DType dtype = DType::F32;
  uint64_t bits = 0;

  /// Rounds to the nearest float, or towards zero and into the range of an integer type.
  static Scalar of(DType dtype, double value);
  /// Wraps into an integer type.
  static Scalar of_integer(DType dtype, int64_t value);

  double real() const;
  /// Sign-extended if the type is signed. Not for floats.
  int64_t integer() const;
  auto operator<=>(const Scalar&) const = default;
};

std::string show(Scalar scalar);

/// A tensor on the host: a constant, or the interpreter's data.
struct Tensor {
  Type type;
  std::string bytes;

  static Tensor zeros(const Type& type);
  static Tensor from(const Type& type, const std::vector<double>& values);
  Scalar at(int64_t index) const;
  void set(int64_t index, Scalar value);
  bool operator==(const Tensor&) const = default;
};

}  // namespace anygpu

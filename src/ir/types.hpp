#pragma once

#include <string>

#include "base/numbers.hpp"

namespace anygpu {

enum class DType : uint8_t { Pred, S8, S16, S32, S64, U8, U16, U32, U64, F16, BF16, F32, F64 };

std::string_view name(DType dtype);
int64_t bytes_of(DType dtype);
inline int64_t bits_of(DType dtype) { return 8 * bytes_of(dtype); }
inline bool is_float(DType dtype) { return dtype >= DType::F16; }
inline bool is_signed(DType dtype) { return dtype >= DType::S8 && dtype <= DType::S64; }
inline bool is_unsigned(DType dtype) { return dtype >= DType::U8 && dtype <= DType::U64; }
inline bool is_integer(DType dtype) { return is_signed(dtype) || is_unsigned(dtype); }
inline bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
DType integer_type(int64_t bytes, bool with_sign);

/// 16-bit floats are storage types: arithmetic on them is done in float32.
inline DType arithmetic_type(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

using Shape = Ints;

/// A dense, row-major tensor's type.
struct Type {
  DType dtype = DType::F32;
  Shape shape;

  int64_t rank() const { return std::ssize(shape); }
  int64_t elements() const { return product(shape); }
  int64_t bytes() const { return elements() * bytes_of(dtype); }
  bool operator==(const Type&) const = default;
};

/// "f32[8,224,224,3]".
std::string show(const Type& type);

/// Refuses negative sizes, and shapes whose size in bytes would overflow.
void check_shape(const Shape& shape);

Ints strides_of(const Shape& shape);

}  // namespace anygpu

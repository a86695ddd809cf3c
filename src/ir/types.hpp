#pragma once

#include <string>

#include "ir/size.hpp"

namespace anygpu {

// clang-format off
enum class DType : uint8_t {
  Pred, S8, S16, S32, S64, U8, U16, U32, U64, F16, BF16, F32, F64,
  // Encoded types. A graph only moves their bits; ops/build.hpp writes their arithmetic in others.
  C64, S2, S4, U2, U4,
  F4E2M1FN, F8E3M4, F8E4M3, F8E4M3FN, F8E4M3FNUZ, F8E4M3B11FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0FNU,
};
// clang-format on

std::string_view name(DType dtype);
int64_t bits_of(DType dtype);
inline int64_t bytes_of(DType dtype) { return (bits_of(dtype) + 7) / 8; }
inline bool is_float(DType dtype) { return dtype >= DType::F16 && dtype <= DType::F64; }
inline bool is_signed(DType dtype) { return dtype >= DType::S8 && dtype <= DType::S64; }
inline bool is_unsigned(DType dtype) { return dtype >= DType::U8 && dtype <= DType::U64; }
inline bool is_integer(DType dtype) { return is_signed(dtype) || is_unsigned(dtype); }
inline bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
inline bool is_encoded(DType dtype) { return dtype >= DType::C64; }
inline bool is_complex(DType dtype) { return dtype == DType::C64; }
inline bool is_narrow(DType dtype) { return dtype >= DType::S2; }
inline bool is_narrow_float(DType dtype) { return dtype >= DType::F4E2M1FN; }

DType integer_type(int64_t bytes, bool with_sign);
/// 16-bit floats and narrower types are for storage: arithmetic on them is done in a wider one.
DType arithmetic_type(DType dtype);

/// A dense, row-major tensor's type.
struct Type {
  DType dtype = DType::F32;
  Shape shape;

  int64_t rank() const { return std::ssize(shape); }
  Size elements() const { return product(shape); }
  Size bytes() const { return elements() * bytes_of(dtype); }
  bool operator==(const Type&) const = default;
};

/// An encoded type as the unsigned integer that holds its bits; any other as it is.
inline Type stored_as(Type type) {
  if (is_encoded(type.dtype)) type.dtype = integer_type(bytes_of(type.dtype), false);
  return type;
}

/// "f32[8,224,224,3]".
std::string show(const Type& type);

/// Refuses negative sizes, and shapes whose size in bytes would overflow.
void check_shape(const Shape& shape);

Shape strides_of(const Shape& shape);

}  // namespace anygpu

#include "ir/types.hpp"

#include <array>

#include "base/error.hpp"

namespace anygpu {

std::string_view name(DType dtype) {
  constexpr std::array names{"pred", "s8",  "s16", "s32",  "s64", "u8", "u16",
                             "u32",  "u64", "f16", "bf16", "f32", "f64"};
  return names.at(static_cast<size_t>(dtype));
}

int64_t bytes_of(DType dtype) {
  constexpr std::array sizes{1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return sizes.at(static_cast<size_t>(dtype));
}

DType integer_type(int64_t bytes, bool with_sign) {
  const int first = static_cast<int>(with_sign ? DType::S8 : DType::U8);
  return static_cast<DType>(first + std::countr_zero(static_cast<uint64_t>(bytes)));
}

std::string show(const Type& type) {
  return text("{}[{}]", name(type.dtype), join(type.shape, ","));
}

void check_shape(const Shape& shape) {
  int64_t room = int64_t{1} << 56;
  for (const int64_t size : shape) {
    if (size < 0 || size > room) {
      fail(Fault::InvalidInput, "the shape [{}] is negative or too large", join(shape, ","));
    }
    room /= std::max<int64_t>(size, 1);
  }
}

Ints strides_of(const Shape& shape) {
  Ints strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

}  // namespace anygpu

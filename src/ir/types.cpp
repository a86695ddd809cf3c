#include "ir/types.hpp"

#include <array>

#include "base/error.hpp"

namespace anygpu {
namespace {

struct Facts {
  std::string_view name;
  int64_t bits;
};

const Facts& facts(DType dtype) {
  // clang-format off
  static constexpr std::array<Facts, static_cast<size_t>(DType::F8E8M0FNU) + 1> table{{
      {"pred", 8}, {"s8", 8}, {"s16", 16}, {"s32", 32}, {"s64", 64},
      {"u8", 8}, {"u16", 16}, {"u32", 32}, {"u64", 64},
      {"f16", 16}, {"bf16", 16}, {"f32", 32}, {"f64", 64},
      {"c64", 64}, {"s2", 2}, {"s4", 4}, {"u2", 2}, {"u4", 4},
      {"f4e2m1fn", 4}, {"f8e3m4", 8}, {"f8e4m3", 8}, {"f8e4m3fn", 8}, {"f8e4m3fnuz", 8},
      {"f8e4m3b11fnuz", 8}, {"f8e5m2", 8}, {"f8e5m2fnuz", 8}, {"f8e8m0fnu", 8}}};
  // clang-format on
  return table.at(static_cast<size_t>(dtype));
}

}  // namespace

std::string_view name(DType dtype) { return facts(dtype).name; }

int64_t bits_of(DType dtype) { return facts(dtype).bits; }

DType integer_type(int64_t bytes, bool with_sign) {
  const int first = static_cast<int>(with_sign ? DType::S8 : DType::U8);
  return static_cast<DType>(first + std::countr_zero(static_cast<uint64_t>(bytes)));
}

DType arithmetic_type(DType dtype) {
  if (is_half(dtype) || is_narrow_float(dtype)) return DType::F32;
  return is_narrow(dtype) ? integer_type(1, dtype <= DType::S4) : dtype;
}

std::string show(const Type& type) {
  return text("{}[{}]", name(type.dtype), join(type.shape, ","));
}

void check_shape(const Shape& shape) {
  int64_t room = int64_t{1} << 56;
  for (const Size extent : shape) {
    const int64_t size = extent.hint();
    if (size < 0 || size > room) {
      fail(Fault::InvalidInput, "the shape [{}] is negative or too large", join(shape, ","));
    }
    room /= std::max<int64_t>(size, 1);
  }
}

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

}  // namespace anygpu

#include "ir/scalar.hpp"

#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.hpp"

namespace anygpu {
namespace {

static_assert(std::endian::native == std::endian::little);

/// A 16-bit float's layout, less the sign.
struct HalfFormat {
  int fraction_bits;
  int bias;

  explicit HalfFormat(DType dtype)
      : fraction_bits(dtype == DType::F16 ? 10 : 7), bias(dtype == DType::F16 ? 15 : 127) {}
  int64_t infinity() const { return int64_t{2 * bias + 1} << fraction_bits; }

  uint64_t encode(double value) const {
    const int64_t sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return sign | infinity() | (1 << (fraction_bits - 1));
    if (std::isinf(value)) return sign | infinity();
    const int exponent = std::max(std::ilogb(value), 1 - bias);
    const double steps = std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent));
    const int64_t bits = (int64_t{exponent + bias - 1} << fraction_bits) + std::llround(steps);
    return sign | std::min(bits, infinity());
  }

  double decode(int64_t bits) const {
    const double sign = (bits & 0x8000) != 0 ? -1 : 1;
    bits &= 0x7FFF;
    if (bits > infinity()) return std::copysign(std::numeric_limits<double>::quiet_NaN(), sign);
    if (bits == infinity()) return sign * std::numeric_limits<double>::infinity();
    const int field = std::max(static_cast<int>(bits >> fraction_bits), 1);
    const int64_t steps = bits - (int64_t{field - 1} << fraction_bits);
    return sign * std::ldexp(static_cast<double>(steps), field - bias - fraction_bits);
  }
};

uint64_t all_ones(DType dtype) { return ~uint64_t{0} >> (64 - bits_of(dtype)); }

}  // namespace

Scalar Scalar::of(DType dtype, double value) {
  if (dtype == DType::F64) return {dtype, std::bit_cast<uint64_t>(value)};
  ensure(!is_narrow(dtype), "narrow types are made by conversion");
  if (dtype == DType::F32 || is_complex(dtype)) {
    return {dtype, std::bit_cast<uint32_t>(static_cast<float>(value))};
  }
  if (is_half(dtype)) return {dtype, HalfFormat(dtype).encode(value)};
  if (dtype == DType::Pred) return {dtype, value != 0 ? 1U : 0U};
  if (std::isnan(value)) return {dtype, 0};
  const int sign_bits = is_signed(dtype) ? 1 : 0;
  const double limit = std::ldexp(1.0, static_cast<int>(bits_of(dtype)) - sign_bits);
  if (value >= limit) return {dtype, all_ones(dtype) >> sign_bits};
  if (is_unsigned(dtype)) return {dtype, static_cast<uint64_t>(std::max(value, 0.0))};
  return of_integer(dtype, static_cast<int64_t>(std::max(value, -limit)));
}

Scalar Scalar::of_integer(DType dtype, int64_t value) {
  if (!is_integer(dtype)) return of(dtype, static_cast<double>(value));
  return {dtype, static_cast<uint64_t>(value) & all_ones(dtype)};
}

double Scalar::real() const {
  if (dtype == DType::F64) return std::bit_cast<double>(bits);
  if (dtype == DType::F32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (is_half(dtype)) return HalfFormat(dtype).decode(static_cast<int64_t>(bits));
  return is_signed(dtype) ? static_cast<double>(integer()) : static_cast<double>(bits);
}

int64_t Scalar::integer() const {
  const int64_t spare = is_signed(dtype) ? 64 - bits_of(dtype) : 0;
  return static_cast<int64_t>(bits << spare) >> spare;
}

std::string show(Scalar scalar) {
  if (scalar.dtype == DType::F64) return text("{}", scalar.real());
  if (is_float(scalar.dtype)) return text("{}", static_cast<float>(scalar.real()));
  return is_signed(scalar.dtype) ? text("{}", scalar.integer()) : text("{}", scalar.bits);
}

Tensor Tensor::zeros(const Type& type) { return {type, std::string(type.bytes(), '\0')}; }

Tensor Tensor::from(const Type& type, const std::vector<double>& values) {
  ensure(std::ssize(values) == type.elements(), "a tensor has one value an element");
  Tensor tensor = zeros(type);
  for (int64_t i = 0; i < std::ssize(values); ++i) tensor.set(i, Scalar::of(type.dtype, values[i]));
  return tensor;
}

Scalar Tensor::at(int64_t index) const {
  const int64_t size = bytes_of(type.dtype);
  ensure(index >= 0 && index * size < std::ssize(bytes), "a read stays inside its tensor");
  Scalar scalar{type.dtype, 0};
  std::memcpy(&scalar.bits, &bytes[index * size], size);
  return scalar;
}

void Tensor::set(int64_t index, Scalar value) {
  const int64_t size = bytes_of(type.dtype);
  ensure(index >= 0 && index * size < std::ssize(bytes), "a write stays inside its tensor");
  std::memcpy(&bytes[index * size], &value.bits, size);
}

}  // namespace anygpu

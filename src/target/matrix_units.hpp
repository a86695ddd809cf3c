#pragma once

#include <cstdint>
#include <string>

namespace anygpu {

/// What a product's operands are in memory. Sums are always float32.
enum class Operands : uint8_t { Float32, Float16, BFloat16 };

/// A vendor's instruction with which 32 items multiply 16 rows by 8 columns over 16 terms, as an
/// OpenCL function `float4 name(uint4 a, uint2 b, float4 c)`. A word holds two terms.
struct MatrixUnit {
  std::string name;
  std::string source;
};

MatrixUnit matrix_unit(Operands operands);

}  // namespace anygpu

#pragma once

// float64 in integer arithmetic, in OpenCL C. Each paragraph defines one name, the first that
// begins with "w_" or "f64_", and uses only earlier ones. A kernel takes those that it needs.

#include <string_view>

namespace anygpu::opencl {

/// Comparisons, conversions and the operations that IEEE 754 rounds correctly.
std::string_view float64_arithmetic();

/// The other functions, to within a few units in the last place.
std::string_view float64_functions();

}  // namespace anygpu::opencl

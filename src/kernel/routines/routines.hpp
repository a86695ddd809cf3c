#pragma once

// Functions of scalars, written once in the kernel IR for the back ends whose language lacks them
// or defines them too loosely. A printer writes each as a function, and calls it.

#include "kernel/kernel_ir.hpp"

namespace anygpu {

/// Its code calls no other routine, and asks little of a driver: quotients and roots may be three
/// steps off, a multiply-add may round twice, and subnormal numbers may be flushed to zero.
struct Routine {
  std::string name;
  KernelCode code;
  Reg result = 0;
};

/// What Code::OnFloat64 does, in integers. Arithmetic is exact, and functions nearly so.
const Routine& float64_routine(const Instruction& instruction, DType operand);

/// Null for the functions that every driver has: sums, products, roots and the like. The quotient
/// is the driver's, made to hold for divisors of any size.
const Routine* float32_routine(Fn fn);

/// Code::RoundToFloat16.
const Routine& float16_rounding();

/// From a float that is not NaN to the nearest end of the integer type's range, if it lies beyond.
const Routine& saturating_conversion(DType from, DType to);

}  // namespace anygpu

#pragma once

#include "kernel/kernel_ir.hpp"

namespace anygpu {

/// Fails unless the code keeps every promise that its printed form makes to a driver's compiler.
/// Breaking one is undefined behaviour, which a CPU's driver mostly forgives and a GPU's does not.
///
/// - A pointer is `restrict` unless its memory is shared, and `const` unless that is written.
/// - A vector that is accessed as aligned is so.
/// - All items of a group reach each barrier, and each use of a matrix unit.
/// - A condition is a scalar, so that a load behind it is not made where it fails.
/// - Only indices are added or multiplied with a sign, and nothing is divided with one.
/// - No operator meets a type that C would first promote to int.
void verify(const KernelCode& code);

}  // namespace anygpu

#pragma once

// Writes the graph's arithmetic, whose edge cases are all defined, in C's, where many are not.
// 16-bit floats live in float32 registers, rounded after each op.

#include "kernel/builder.hpp"

namespace anygpu {

/// `from` is the type of the last operand.
Reg emit_function(Builder& builder, Fn fn, DType from, DType to, const Regs& operands);

/// How memory holds a type, and the ways between that and a register.
DType memory_type(const Builder& builder, DType dtype);
Reg from_memory(Builder& builder, Reg loaded, DType dtype);
Reg to_memory(Builder& builder, Reg value, DType dtype);

}  // namespace anygpu

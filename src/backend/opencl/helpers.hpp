#pragma once

#include <optional>
#include <string>

#include "kernel/kernel_ir.hpp"

namespace anygpu::opencl {

/// A function in OpenCL C that a kernel brings with it.
struct Helper {
  std::string name;
  std::string definition;
};

/// Its definition may stand several times in one program.
Helper once(const std::string& name, const std::string& source);

/// Nothing for an instruction that OpenCL C has words for, or that calls a routine.
std::optional<Helper> helper_for(const Instruction& instruction, const KernelCode& code);

/// The same for an instruction on the blocks of that cooperative unit. An access takes a pointer.
std::optional<Helper> block_helper_for(const Instruction& instruction, int unit);
/// What a kernel that uses the unit must declare.
std::string attributes_for(int unit);

}  // namespace anygpu::opencl

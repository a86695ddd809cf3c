#pragma once

#include <optional>
#include <string>

#include "kernel/kernel_ir.hpp"

namespace anygpu::opencl {

/// A function in OpenCL C that a kernel brings with it.
struct Helper {
  std::string name;
  /// Of what it needs, then its own. Each may stand several times in one program.
  std::vector<std::string> definitions;
};

/// Nothing for an instruction that OpenCL C has words for.
std::optional<Helper> helper_for(const Instruction& instruction, const KernelCode& code);

}  // namespace anygpu::opencl

#pragma once

#include "kernel/kernel_ir.hpp"

namespace anygpu {

inline bool has_effect(Code code) { return code >= Code::Assign; }

/// How often each register is read on the way to an effect, or to a routine's result.
std::vector<int> count_uses(const KernelCode& code, std::optional<Reg> result = std::nullopt);

}  // namespace anygpu

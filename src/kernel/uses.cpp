#include "kernel/uses.hpp"

namespace anygpu {

std::vector<int> count_uses(const KernelCode& code, std::optional<Reg> result) {
  std::vector<int> uses(code.instructions.size());
  if (result) ++uses[*result];
  for (size_t reg = uses.size(); reg-- > 0;) {
    const Instruction& instruction = code.instructions[reg];
    if (!has_effect(instruction.code) && uses[reg] == 0) continue;
    for (const Reg operand : instruction.operands) ++uses[operand];
  }
  return uses;
}

}  // namespace anygpu

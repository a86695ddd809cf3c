#pragma once

#include "base/protobuf.hpp"
#include "frontends/xla/stablehlo/translate.hpp"

namespace anygpu::hlo {

/// Appends an instruction that has no control flow and no tuple among its operands. Most are given
/// StableHLO's name and attributes, and go that way. `call.name` is the opcode.
Values translate(const Message& instruction, stablehlo::Call call);

}  // namespace anygpu::hlo

// XLA pads a dimension whose size depends on data to its bound, and keeps the size beside it.
#pragma once

#include <map>

#include "base/protobuf.hpp"
#include "frontends/xla/stablehlo/translate.hpp"

namespace anygpu::hlo {

/// The true sizes (s32 scalars) of a tensor's padded dimensions.
using Sizes = std::map<int64_t, Value>;

/// For an instruction with padded operands: changes them so that the padding has no effect, and
/// gives the sizes of its results. Refuses one for which we have no such rule.
Sizes propagate_dynamic_sizes(const Message& instruction, stablehlo::Call& call,
                              const std::vector<Sizes>& operands);

}  // namespace anygpu::hlo

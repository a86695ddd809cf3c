#pragma once

#include "frontends/torch/aten/description.hpp"
#include "frontends/torch/recorder/recorder.hpp"

namespace anygpu::aten {

/// The ops that have a lowering of their own. The Python side writes all others in these.
std::vector<std::string> lowered_ops();

Lowered lower(const Description& description, lazy::Recorder& recorder);

}  // namespace anygpu::aten

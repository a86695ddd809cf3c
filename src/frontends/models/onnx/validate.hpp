#pragma once

#include "frontends/models/onnx/file.hpp"

namespace anygpu::onnx {

/// Goes once through all that a model may run, and notes each node's schema and each tensor's
/// readers. Refuses a node that contradicts its schema, functions that never end or unroll too
/// far, and, in one error, all that is not supported.
void validate(File& file);

/// How many operations the model may unroll to. A small file must not take long to be refused.
int64_t most_operations(const File& file);

}  // namespace anygpu::onnx

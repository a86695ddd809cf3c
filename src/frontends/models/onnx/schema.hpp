// Holds nodes against the standard's definitions of their operations.
#pragma once

#include "frontends/models/onnx/scope.hpp"

namespace anygpu::onnx {

/// Null for a version that no opset from 7 on has. Refuses an operation that the opset lacks.
const Schema* find_schema(const std::string& type, int64_t opset);

/// The counts of inputs and outputs, and the names and kinds of attributes.
void check_signature(const Schema& schema, const Operation& op, const Attributes& attributes);

/// Of a node whose form is right.
void check_types(const Schema& schema, const Data& inputs, const Data& outputs);

}  // namespace anygpu::onnx

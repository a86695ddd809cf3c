// Keeps float32 between small operations on float16, as ONNX Runtime does on the CPU. A
// normalisation that is spelled out in such operations would otherwise overflow in its squares.
#pragma once

#include "frontends/models/onnx/call.hpp"

namespace anygpu::onnx {

/// Fills in `Body::readers`.
void note_readers(Body& body, const File& file);

/// Runs a lowering. If the operation is small, its float16 results keep their unrounded values.
Data lower_keeping_float32(const Lowering& lowering, const Call& call);

}  // namespace anygpu::onnx

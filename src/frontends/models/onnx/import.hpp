#pragma once

#include "frontends/models/onnx/file.hpp"

namespace anygpu::onnx {

/// One error lists all that the file has and we lack.
inference::Model import_model(File given, const std::string& model_name);

}  // namespace anygpu::onnx

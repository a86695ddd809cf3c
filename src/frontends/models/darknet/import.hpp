#pragma once

#include "base/files.hpp"
#include "frontends/models/session/model.hpp"

namespace anygpu::darknet {

/// A network of the YOLOv3 and v4 families. docs/onnx.md describes its outputs.
inference::Model import_model(const std::vector<Line>& config, std::string_view weights);

}  // namespace anygpu::darknet

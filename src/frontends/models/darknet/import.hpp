#pragma once

#include "base/files.hpp"
#include "frontends/models/session/model.hpp"

namespace anygpu::darknet {

/// Gives the lines of a file that lies beside the configuration.
using Neighbours = std::function<std::vector<Line>(const std::filesystem::path& name)>;

/// docs/onnx.md describes the network's outputs.
inference::Model import_model(const std::vector<Line>& config, std::string_view weights,
                              const Neighbours& neighbours);

}  // namespace anygpu::darknet

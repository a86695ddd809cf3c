#pragma once

#include <filesystem>

#include "frontends/models/session/model.hpp"

namespace anygpu::onnx {

/// `path` is that of the file, or empty. One error lists all that the model has and we lack.
inference::Model import_model(std::string_view bytes, const std::filesystem::path& path);

}  // namespace anygpu::onnx

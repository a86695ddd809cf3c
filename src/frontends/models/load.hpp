#pragma once

#include <filesystem>

#include "frontends/models/session/model.hpp"

namespace anygpu {

/// ONNX or StableHLO, told apart by their first bytes. `path` is where they came from, or empty.
inference::Model load_model(std::string_view bytes, const std::filesystem::path& path);

/// Those, or a Darknet network by its .cfg or its .weights. Unless `weights` is given, the other of
/// the two has the same name.
inference::Model load_model_file(const std::filesystem::path& path,
                                 const std::filesystem::path& weights);

}  // namespace anygpu

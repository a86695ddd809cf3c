#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace anygpu::onnx {

/// A model's file, with its large initializers written as external data that lies in the file
/// itself. They are then read one by one, and never held twice. Nothing if it is no such file.
std::optional<std::string> outline_of(const std::filesystem::path& path);

}  // namespace anygpu::onnx

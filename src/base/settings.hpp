#pragma once

#include <filesystem>
#include <string>

namespace anygpu {

/// What `anygpu setup` saves. The file holds `name = value` lines and a format version.
struct Settings {
  std::string device;  ///< As ANYGPU_DEVICE; empty for no choice.
};

std::filesystem::path settings_path();

/// A missing file gives the defaults; a malformed one an error that names the line.
Settings load_settings(const std::filesystem::path& path);
void save_settings(const std::filesystem::path& path, const Settings& settings);

}  // namespace anygpu

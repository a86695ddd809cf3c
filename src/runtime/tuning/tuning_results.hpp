#pragma once

#include <filesystem>
#include <map>

#include "schedule/tiles.hpp"

namespace anygpu {

/// The best tiles found, by the device's name and the product's size.
using TuningResults = std::map<std::pair<std::string, ProductSize>, TileChoice>;

/// The file in a cache folder that holds them.
std::filesystem::path tuning_path(const std::filesystem::path& cache_folder);

/// A missing file holds none. A malformed one gives an error that names the line.
TuningResults load_tuning(const std::filesystem::path& path);

/// Adds to what the file holds. A file that cannot be read is left as it is.
void add_tuning(const std::filesystem::path& path, TuningResults results);

}  // namespace anygpu

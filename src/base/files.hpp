#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace anygpu {

std::optional<std::string> read_file(const std::filesystem::path& path);

/// Makes the folder if need be. Readers, in any process, see the old file or the whole new one.
/// Returns whether it worked.
bool replace_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace anygpu

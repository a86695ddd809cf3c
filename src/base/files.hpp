#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace anygpu {

/// Our text is UTF-8, which a path's own conversions are not on Windows.
std::filesystem::path path_of(std::string_view utf8);
std::string show_path(const std::filesystem::path& path);

std::optional<std::string> read_file(const std::filesystem::path& path);

struct Line {
  std::string where;  ///< "PATH, line 3".
  std::string text;
};

/// The lines of a file that people may have edited, trimmed, without blank ones and comments. A
/// missing file has none.
std::vector<Line> read_lines(const std::filesystem::path& path);

/// Makes the folder if need be. Readers, in any process, see the old file or the whole new one.
/// Returns whether it worked.
bool replace_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace anygpu

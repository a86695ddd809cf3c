#include "base/files.hpp"

#include <atomic>
#include <fstream>
#include <sstream>

#include "base/error.hpp"
#include "base/system.hpp"

namespace anygpu {

namespace {

void replace_all(std::string& contents, std::string_view from, std::string_view to) {
  for (size_t at = contents.find(from); at != std::string::npos; at = contents.find(from, at))
    contents.replace(at, from.size(), to);
}

}  // namespace

std::filesystem::path path_of(std::string_view utf8) {
  return std::u8string(utf8.begin(), utf8.end());
}

std::string show_path(const std::filesystem::path& path) {
  const std::u8string utf8 = path.u8string();
  return {utf8.begin(), utf8.end()};
}

std::optional<std::string> read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream contents;
  contents << file.rdbuf();
  return std::move(contents).str();
}

std::vector<Line> read_lines(const std::filesystem::path& path) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  std::string contents = read_file(path).value_or("");
  require(contents.find('\0') == std::string::npos, "{} is not UTF-8 text: save it as UTF-8",
          show_path(path));
  if (contents.starts_with(byte_order_mark)) contents.erase(0, byte_order_mark.size());
  replace_all(contents, "\r\n", "\n");
  replace_all(contents, "\r", "\n");
  replace_all(contents, "\xC2\xA0", " ");  // A space that does not break, as web pages have.
  std::vector<Line> lines;
  std::istringstream stream(contents);
  int number = 1;
  for (std::string raw; std::getline(stream, raw); ++number) {
    const std::string_view line = trim(raw);
    if (line.empty() || line.front() == '#' || line.front() == ';') continue;
    lines.push_back({text("{}, line {}", show_path(path), number), std::string(line)});
  }
  return lines;
}

bool replace_file(const std::filesystem::path& path, std::string_view contents) {
  static std::atomic<int> drafts = 0;
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  std::filesystem::path draft = path;
  draft += text(".{}-{}.draft", process_id(), drafts++);
  std::ofstream file(draft, std::ios::binary);
  file.write(contents.data(), std::ssize(contents));
  file.close();
  if (file) {
    std::filesystem::rename(draft, path, error);
    if (!error) return true;
  }
  std::filesystem::remove(draft, error);
  return false;
}

}  // namespace anygpu

#include "base/files.hpp"

#include <atomic>
#include <fstream>
#include <sstream>

#include "base/system.hpp"
#include "base/text.hpp"

namespace anygpu {

std::optional<std::string> read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream contents;
  contents << file.rdbuf();
  return std::move(contents).str();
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

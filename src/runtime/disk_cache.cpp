#include "runtime/disk_cache.hpp"

#include <algorithm>
#include <vector>

#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/system.hpp"

namespace anygpu {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestSize = 32;

struct File {
  fs::path path;
  fs::file_time_type used;
  int64_t bytes;
};

std::vector<File> list_files(const fs::path& folder) {
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; it != end; it.increment(error)) {
    const auto bytes = static_cast<int64_t>(it->file_size(error));
    if (!error) files.push_back({it->path(), it->last_write_time(error), bytes});
  }
  return files;
}

}  // namespace

fs::path DiskCache::default_folder() {
  const auto chosen = environment("ANYGPU_CACHE_DIR");
  return chosen ? path_of(*chosen) : user_cache_folder() / "anygpu";
}

DiskCache::DiskCache(const fs::path& folder, const Section& section)
    : folder_(folder / section.folder), section_(section) {}

std::optional<std::string> DiskCache::get(std::string_view key) const {
  const fs::path path = folder_ / digest(key);
  const auto contents = read_file(path);
  if (!contents || contents->size() < kDigestSize) return std::nullopt;
  std::string value = contents->substr(kDigestSize);
  if (!contents->starts_with(digest(value))) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return value;
}

void DiskCache::put(std::string_view key, std::string_view value) {
  const std::string contents = digest(value).append(value);
  if (!replace_file(folder_ / digest(key), contents)) return;
  // The last quarter is for what many processes write between two looks at the folder.
  unchecked_bytes_ += std::max<int64_t>(std::ssize(contents), section_.least_bytes / 4);
  if (unchecked_bytes_ < section_.limit_bytes / 256) return;
  unchecked_bytes_ = 0;
  shrink_to(section_.limit_bytes * 3 / 4);
}

DiskCache::Usage DiskCache::usage() const {
  Usage total;
  for (const File& file : list_files(folder_)) total = {total.files + 1, total.bytes + file.bytes};
  return total;
}

void DiskCache::clear() const { shrink_to(-1); }

void DiskCache::shrink_to(int64_t bytes) const {
  std::vector<File> files = list_files(folder_);
  std::ranges::sort(files, std::greater<>(), &File::used);
  int64_t seen = 0;
  for (const File& file : files) {
    seen += std::max(file.bytes, section_.least_bytes);
    std::error_code ignored;
    if (seen > bytes) fs::remove(file.path, ignored);
  }
}

}  // namespace anygpu

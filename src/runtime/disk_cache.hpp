#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace anygpu {

/// Compiled kernels on disk, a file an entry. Each file starts with a digest of the rest, so a
/// damaged one is a miss. Nothing here fails: without a usable folder, kernels are built again.
class DiskCache {
 public:
  struct Usage {
    int64_t files = 0;
    int64_t bytes = 0;
  };
  static constexpr int64_t kDefaultLimit = int64_t{1} << 30;

  /// ANYGPU_CACHE_DIR, or the user's cache folder.
  static std::filesystem::path default_folder();

  explicit DiskCache(const std::filesystem::path& folder, int64_t limit_bytes = kDefaultLimit);

  std::optional<std::string> get(std::string_view key) const;
  void put(std::string_view key, std::string_view value);

  Usage usage() const;
  /// Removes the entries, and nothing else that is in the folder.
  void clear() const;

 private:
  /// Removes the entries used longest ago until the rest fit.
  void shrink_to(int64_t bytes) const;

  std::filesystem::path folder_;
  int64_t limit_bytes_;
  int64_t unchecked_bytes_ = limit_bytes_;  ///< Written since the folder was last measured.
};

}  // namespace anygpu

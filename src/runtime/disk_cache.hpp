#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>

namespace anygpu {

/// What can be made again, on disk, a file an entry. Each file starts with a digest of the rest, so
/// a damaged one is a miss. Nothing here fails: without a usable folder, every entry is a miss.
class DiskCache {
 public:
  struct Usage {
    int64_t files = 0;
    int64_t bytes = 0;
  };
  /// A folder of its own keeps many cheap entries from pushing out a few dear ones.
  struct Section {
    const char* folder;
    int64_t limit_bytes;
    int64_t least_bytes;  ///< What an entry counts as, which bounds their number.
  };
  static constexpr Section kKernels{"kernels-v1", int64_t{1} << 30, 0};
  static constexpr Section kPlans{"plans", int64_t{256} << 20, int64_t{32} << 10};

  /// ANYGPU_CACHE_DIR, or the user's cache folder.
  static std::filesystem::path default_folder();

  explicit DiskCache(const std::filesystem::path& folder, const Section& section = kKernels);

  std::optional<std::string> get(std::string_view key) const;
  void put(std::string_view key, std::string_view value);

  Usage usage() const;
  /// Removes the entries, and nothing else that is in the folder.
  void clear() const;

 private:
  /// Removes the entries used longest ago until the rest fit.
  void shrink_to(int64_t bytes) const;

  std::filesystem::path folder_;
  Section section_;
  /// Written since the folder was last measured.
  std::atomic<int64_t> unchecked_bytes_ = section_.limit_bytes;
};

}  // namespace anygpu

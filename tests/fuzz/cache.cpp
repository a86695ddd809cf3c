// The cache folder: an entry, and the tuning results.

#include "base/hash.hpp"
#include "fuzz.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/tuning/tuning_results.hpp"
#include "target/families.hpp"

void anygpu::read_outside_bytes(std::string_view bytes) {
  replace_file(scratch_folder() / "kernels-v1" / digest("key"), bytes);
  const auto entry = DiskCache(scratch_folder()).get("key");
  ensure(!entry || digest(*entry) + *entry == bytes, "an entry is whole or missing");

  const std::filesystem::path path = tuning_path(scratch_folder());
  replace_file(path, bytes);
  const TuningResults results = load_tuning(path);
  for (const auto& [key, choice] : results) split_size(key.second, choice.part_length);
  add_tuning(path, {});
  ensure(load_tuning(path).size() == results.size(), "no tuning result is lost");
}

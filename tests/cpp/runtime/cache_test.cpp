#include "base/files.hpp"
#include "runtime/stats.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

void for_each_file(const ScratchFolder& folder,
                   const std::function<void(const std::filesystem::path&)>& visit) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder.path)) {
    if (entry.is_regular_file()) visit(entry.path());
  }
}

TEST(DiskCache, StaysUnderItsLimit) {
  const ScratchFolder folder;
  DiskCache cache(folder.path, {"test", 10000, 0});
  for (int i = 0; i < 50; ++i) cache.put(std::to_string(i), std::string(1000, 'x'));
  EXPECT_LE(cache.usage().bytes, 10000);
  EXPECT_GE(cache.usage().files, 5);
}

TEST(DiskCache, ClearsOnlyItsOwnFiles) {
  const ScratchFolder folder;
  replace_file(folder.path / "thesis.txt", "mine");
  DiskCache cache(folder.path);
  cache.put("../key", "value");
  EXPECT_EQ(cache.get("../key"), "value");
  cache.clear();
  EXPECT_EQ(cache.get("../key"), std::nullopt);
  EXPECT_EQ(read_file(folder.path / "thesis.txt"), "mine");
}

TEST(DiskCache, WithoutAUsableFolderItOnlyMisses) {
  const ScratchFolder folder;
  replace_file(folder.path / "file", "");
  DiskCache cache(folder.path / "file");
  cache.put("key", "value");
  EXPECT_EQ(cache.get("key"), std::nullopt);
}

TEST(KernelLibrary, BuildsAgainOnlyAfterDamageOrANewDriver) {
  const ScratchFolder folder;
  backend::DeviceInfo info = test_device_info();
  Graph g;
  g.results = {apply(g, Fn::Neg, {f32(g, {3})})};
  const auto built_by_a_start = [&] {
    const int64_t before = stats().kernels_built;
    Device device(info, {folder.path});
    const auto results = run_on(device, Executable(device, {"negate", g}),
                                {Tensor::from({DType::F32, {3}}, {1, 2, 3})});
    EXPECT_EQ(results[0].at(2).real(), -3);
    return stats().kernels_built - before;
  };
  EXPECT_EQ(built_by_a_start(), 1);
  EXPECT_EQ(built_by_a_start(), 0);
  for_each_file(folder, [](const auto& path) {
    std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1);
  });
  EXPECT_EQ(built_by_a_start(), 1);
  EXPECT_EQ(built_by_a_start(), 0);
  info.driver += " updated";
  EXPECT_EQ(built_by_a_start(), 1);
}

}  // namespace
}  // namespace anygpu

#include "base/files.hpp"
#include "runtime/stats.hpp"
#include "runtime/tuning/search.hpp"
#include "runtime/tuning/trial.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

using testing::HasSubstr;

Graph product_of(int64_t m, int64_t n, int64_t k) {
  Graph g;
  const Value a = f32(g, {m, k});
  g.results = {contract(g, a, f32(g, {k, n}), {{0, 1}, {1, 2}, {0, 2}}, DType::F32)};
  return g;
}

/// The cost model takes this device for so slow that a small product is hot.
backend::DeviceInfo slow_device() {
  backend::DeviceInfo info = test_device_info();
  info.profile.cycles_per_second = 1000;
  return info;
}

TEST(Tuner, TunesAHotProductBetweenRunsAndKeepsTheResult) {
  const ScratchFolder folder;
  const Graph g = product_of(32, 32, 64);
  const std::vector<Tensor> arguments = Random(0).arguments(g);
  const auto tuning_builds = [&](Tuning mode, int runs) {
    const int64_t before = stats().tuning_kernels_built + stats().tuning_milliseconds;
    Device device(slow_device(), {folder.path, mode});
    const auto program = device.programs().lend({"product", g});
    const int64_t built = stats().kernels_built;
    for (int run = 0; run < runs; ++run) {
      EXPECT_TRUE(
          are_close(run_on(device, *program, arguments)[0], interpret(g, arguments)[0], 1e-5));
    }
    EXPECT_EQ(stats().kernels_built, built);
    return stats().tuning_kernels_built + stats().tuning_milliseconds - before;
  };
  EXPECT_EQ(tuning_builds(Tuning::Off, 60), 0);
  EXPECT_EQ(tuning_builds(Tuning::Automatic, 1), 0);
  EXPECT_GT(tuning_builds(Tuning::Automatic, 60), 0);
  EXPECT_EQ(load_tuning(tuning_path(folder.path)).size(), 1);
  const int64_t compiled = stats().programs_compiled;
  EXPECT_EQ(tuning_builds(Tuning::Now, 1), 0);
  // The tuned plan was stored, and results for other products do not bear on it.
  const ProductSize other{1, 256, 256, 256};
  const DeviceProfile profile = slow_device().profile;
  add_tuning(tuning_path(folder.path),
             {{{profile.name, other}, choose_tile(other, Splitting::Done, profile)}});
  tuning_builds(Tuning::Keep, 1);
  EXPECT_EQ(stats().programs_compiled, compiled);
  tuning_builds(Tuning::Off, 1);
  EXPECT_EQ(stats().programs_compiled, compiled + 1);
}

TEST(Tuner, UsesStoredTilesThatFitTheDeviceUnlessItIsOff) {
  const ScratchFolder folder;
  const DeviceProfile profile = test_device_info().profile;
  const ProductSize size{1, 512, 512, 512};
  const ProductSize other{1, 256, 256, 256};
  const TileChoice slowest = ranked_choices(size, Splitting::Done, profile).back();
  add_tuning(tuning_path(folder.path),
             {{{profile.name, size}, slowest}, {{profile.name, other}, {{7, 7, 0, 0, 7}, 256}}});
  const auto chosen = [&](Device& device, const ProductSize& of) {
    return Strategy{.tuned = device.tuner().tiles()}.tile_for(of, Splitting::Done, profile).tile;
  };
  Device tuned(test_device_info(), {folder.path, Tuning::Keep});
  EXPECT_EQ(chosen(tuned, size), slowest.tile);
  EXPECT_EQ(chosen(tuned, other), choose_tile(other, Splitting::Done, profile).tile);
  Device fixed(test_device_info(), {folder.path, Tuning::Off});
  EXPECT_NE(chosen(fixed, size), slowest.tile);
}

TEST(Tuner, LeavesAProductThatTheDeviceCannotHold) {
  const ScratchFolder folder;
  Device device(test_device_info(), {folder.path, Tuning::Now});
  constexpr int64_t huge = 1 << 20;
  device.tuner().tune({1, huge, huge, huge}, product_of(huge, huge, huge));
  EXPECT_TRUE(load_tuning(tuning_path(folder.path)).empty());
}

TEST(Search, WinsBackWhatWrongFiguresCost) {
  // The cost model with the right figures stands in for the device.
  const DeviceProfile real = known_profile("rx580");
  DeviceProfile few_units = real;
  few_units.compute_units = 2;
  DeviceProfile many_units = real;
  many_units.compute_units = 600;
  for (const DeviceProfile& wrong : {few_units, many_units}) {
    double lost = 0;
    double still_lost = 0;
    for (const ProductSize& size : std::vector<ProductSize>{{1, 64, 64, 200'000},
                                                            {1, 196, 512, 4608},
                                                            {1, 4096, 768, 768},
                                                            {36, 128, 512, 512},
                                                            {1, 8, 4096, 25088},
                                                            {1, 512, 512, 3136}}) {
      const auto time = [&](const TileChoice& choice) {
        return estimate_seconds(size, choice, real);
      };
      const double right = time(choose_tile(size, Splitting::Allowed, real));
      lost += time(choose_tile(size, Splitting::Allowed, wrong)) / right - 1;
      still_lost += time(search_tiles(size, wrong, time)) / right - 1;
    }
    EXPECT_GT(lost, 0.3);
    EXPECT_LT(still_lost, 0.1 * lost);
  }
}

TEST(Trial, RefusesATileThatComputesWrongly) {
  Trial trial(device_as(Target::Rx580), product_of(64, 64, 64));
  EXPECT_TRUE(trial.measure({{32, 32, 4, 4, 8}, 64}));
  EXPECT_TRUE(trial.measure({{32, 32, 4, 4, 16}, 32}));
  // Items of three rows leave two of a tile's 32 uncomputed.
  EXPECT_FALSE(trial.measure({{32, 32, 3, 4, 0}, 64}));
}

TEST(TuningResults, VersionOneOpensWhole) {
  const ScratchFolder folder;
  const auto path = folder.path / "results.txt";
  replace_file(
      path,
      "\xEF\xBB\xBF"
      "anygpu tuning, version 1\r\n# note\r\n1 2 3 4 f32  64 32 8 4 16 0  4  Radeon RX 580\r\n");
  add_tuning(path, {{{"Other", {}}, {{}, 1}}});
  const TuningResults results = load_tuning(path);
  EXPECT_EQ(results.size(), 2);
  EXPECT_EQ(results.at({"Radeon RX 580", {1, 2, 3, 4}}).tile, (Tile{64, 32, 8, 4, 16}));
}

TEST(TuningResults, AFileThatCannotBeReadIsNamedAndKept) {
  const ScratchFolder folder;
  const auto path = folder.path / "results.txt";
  replace_file(path, "anygpu tuning, version 1\n1 2 three\n");
  EXPECT_THAT([&] { add_tuning(path, {}); }, fails_with("line 2: expected b m n k"));
  EXPECT_THAT(*read_file(path), HasSubstr("three"));
}

}  // namespace
}  // namespace anygpu

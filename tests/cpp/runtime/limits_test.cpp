// Kernels under the limits of real cards: small groups, few registers, watchdogs.

#include "ops/addressing.hpp"
#include "ops/indexing.hpp"
#include "ops/sorting.hpp"
#include "runtime/stats.hpp"
#include "schedule/duration.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

Value softmax(Graph& g, Value x) {
  const Value raised = apply(g, Fn::Exp, {x});
  return apply(g, Fn::Div, {raised, broadcast(g, sum(g, raised, {1}), g.shape(x), {0})});
}

/// Returns the plan.
Plan expect_right_on(const DeviceProfile& profile, const Graph& graph) {
  Device device(test_device_as(profile));
  expect_as_interpreted(device, graph, {.options = {}});
  return compile({"test", graph}, profile);
}

class GroupsOf : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Limits, GroupsOf, testing::Values(256, 64, 1));

TEST_P(GroupsOf, SortAndSoftmaxOverLongRows) {
  DeviceProfile profile = profile_of(Target::Rx580);
  profile.max_group_size = GetParam();
  Graph g;
  for (const int64_t length : {1024, 5000}) {
    const Value x = f32(g, {2, length});
    const Value shares = softmax(g, x);
    g.results.push_back(apply(g, Fn::Mul, {shares, splat_like(g, x, static_cast<double>(length))}));
    g.results.push_back(sort(g, {x}, 1, binary_region(Fn::Lt, DType::F32))[0]);
  }
  for (const NamedKernel& kernel : expect_right_on(profile, g).kernels)
    EXPECT_LE(kernel.code->items, GetParam());
}

TEST(Limits, EveryKnownCardGetsTilesThatFitAndAreRight) {
  for (const std::string& card : known_cards()) {
    SCOPED_TRACE(card);
    const DeviceProfile profile = known_profile(card);
    const Tile tile = choose_tile({1, 4096, 4096, 4096}, Splitting::Done, profile).tile;
    EXPECT_LE(tile.items(), profile.max_group_size);
    EXPECT_EQ(tile.items() % profile.wavefront, 0);
    EXPECT_EQ(tile.depth > 0, profile.local_bytes > 0);
    EXPECT_EQ(tile.item_rows * tile.item_columns >= 64, profile.registers_per_item > 128);
    Graph g;
    g.results = {
        contract(g, f32(g, {33, 40}), f32(g, {40, 36}), {{0, 1}, {1, 2}, {0, 2}}, DType::F32)};
    Device device(test_device_as(profile));
    const auto fixed = [&](const ProductSize& size, Splitting /*how*/) {
      return TileChoice{tile, size.k};
    };
    expect_as_interpreted(device, g,
                          {{.specialization = Specialization::Always, .choose_tile = fixed}});
  }
}

TEST(Limits, EveryTemplateIsCutIntoPiecesForAWatchdog) {
  DeviceProfile profile = profile_of(Target::SmallGpu);
  profile.seconds_per_submission = 1e-5;
  Graph g;
  const Value a = f32(g, {150, 40});
  const Value rows = g.add_parameter({DType::S32, {150, 1}});
  const Indexing by_row{
      .window_dims = {1}, .collapsed_dims = {0}, .indexed_dims = {0}, .vector_dim = 1};
  const Type tiles{DType::F32, {2, 2, 9999}};
  g.results = {
      contract(g, a, f32(g, {40, 70}), {{0, 1}, {1, 2}, {0, 2}}, DType::F32),
      apply(g, Fn::Sin, {f32(g, {9001})}),
      softmax(g, f32(g, {200, 50})),
      sum(g, f32(g, {5, 3001}), {0}),
      g.add(Transform{{{1, 2}, {3, 4}}, {axes_of(tiles.shape)}}, {g.add_parameter(tiles)}, tiles),
      scatter(g, f32(g, {20, 40}), rows, a, by_row, false, binary_region(Fn::Add, DType::F32))};
  const int64_t before = stats().kernels_launched;
  const Plan plan = expect_right_on(profile, g);
  for (const Command& command : plan.commands) {
    if (const auto* launch = std::get_if<Launch>(&command.action)) {
      EXPECT_TRUE(launch->may_be_cut && launch->groups > 1) << plan.kernels[launch->kernel].name;
      EXPECT_LE(
          launch->cost.seconds / static_cast<double>(pieces_for(launch->cost.seconds, profile)),
          1e-5);
    }
  }
  EXPECT_GT(stats().kernels_launched - before, 2 * std::ssize(plan.commands));
}

/// Marks a row for each of so many numbers. Only the last marks row 1.
Graph marking(int64_t count, int64_t width) {
  Graph g;
  const Expr table(g, f32(g, {3, width}));
  const Expr rows(g, iota(g, {DType::S32, {count}}, Index::axis(0, count) / (count - 1)));
  g.results = {Addressing::by_slice(table.shape(), rows, 0, Negatives::Outside, nullptr)
                   .put(table, table.filled(7).sliced(0, 0, 1), std::nullopt)
                   .value()};
  return g;
}

TEST(Limits, ALaunchOfTooManyGroupsIsRefused) {
  EXPECT_THAT([] { compile({"test", marking(int64_t{1} << 36, 31)}, profile_of(Target::Rx580)); },
              fails_with("more groups than a launch may have"));
}

TEST(RealSizesOfLaunches, TheLastOfOver2To31ItemsRunsInItsPlace) {
  const Graph g = marking(int64_t{5} << 24, 31);
  Device& device = device_as(Target::Rx580);
  const Tensor zeros = Tensor::from({DType::F32, {3, 31}}, std::vector(93, 0.0));
  const auto marked = mapped(sequence(93), [](int64_t i) { return i < 62 ? 7.0 : 0.0; });
  const Executable executable(device, {"test", g}, {.fold_constants = false});
  EXPECT_TRUE(
      are_close(run_on(device, executable, {zeros})[0], Tensor::from(zeros.type, marked), 0));
}

}  // namespace
}  // namespace anygpu

#include "ops/expression.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

using enum DType;
using testing::HasSubstr;
using testing::Not;

/// Launches cost nothing on it, so even small products are worth the passes for their zero points.
DeviceProfile small_card() {
  DeviceProfile profile = known_profile("rx6600");
  profile.compute_units = 1;
  profile.seconds_per_launch = 0;
  return profile;
}

class DotProducts : public testing::Test {
 protected:
  /// Of all 256 values.
  Expr given(DType dtype, const Shape& shape) {
    Tensor& tensor = arguments.emplace_back(random.tensor({dtype, shape}));
    for (char& byte : tensor.bytes) byte = static_cast<char>(random.between(0, 255));
    return Expr(graph, graph.add_parameter(tensor.type)).to(S32);
  }

  void multiply(const Expr& a, const Expr& b,
                const Contraction& labels = {{0, 2}, {2, 1}, {0, 1}}) {
    graph.results = {contract(graph, a.value(), b.value(), labels, S32)};
  }

  /// Gives the kernels' source.
  std::string check(const Strategy& strategy = {.specialization = Specialization::Always}) {
    expect_as_interpreted(device, graph, {strategy, 0, std::exchange(arguments, {})});
    return program_text(compile({"", std::exchange(graph, {})}, device.profile(), strategy));
  }

  Device device{test_device_as(small_card())};
  Random random{8};
  Graph graph;
  std::vector<Tensor> arguments;
};

TEST_F(DotProducts, TilesAreExactInEveryLayout) {
  for (const Tile& tile : candidate_tiles(device.profile(), Operands::Int8)) {
    if (!random.one_in(5)) continue;
    const auto size = [&] { return random.choice<int64_t>({5, 20, 33, 64, 80, 144}); };
    const Shape sizes{size(), size(), size()};
    const auto shuffled = [&](const Ints& labels) { return pick(labels, random.permutation(2)); };
    const Contraction labels{shuffled({0, 2}), shuffled({1, 2}), shuffled({0, 1})};
    const Expr a = given(S8, pick(sizes, labels.lhs));
    multiply(a, given(S8, pick(sizes, labels.rhs)), labels);
    const TileChooser fixed = [&](const ProductSize& asked, Splitting /*how*/) {
      return TileChoice{tile, part_length_for(asked, asked.b == 1 && asked.k > 80 ? 2 : 1)};
    };
    EXPECT_THAT(check({.specialization = Specialization::Always, .choose_tile = fixed}),
                HasSubstr("add_dots"));
  }
}

TEST_F(DotProducts, ZeroPointsAreTakenOffAfterwards) {
  struct Side {
    DType dtype;
    std::optional<Shape> points;
  };
  const auto operand = [&](const Side& side, const Shape& shape) {
    const Expr x = given(side.dtype, shape);
    return side.points ? x - given(side.dtype, *side.points) : x;
  };
  for (const auto& [rows, columns] :
       std::vector<std::pair<Side, Side>>{{{U8}, {S8}},
                                          {{S8}, {U8, Shape{}}},
                                          {{U8, Shape{}}, {S8, Shape{1, 64}}},
                                          {{S8, Shape{48, 1}}, {U8, Shape{1, 64}}}}) {
    const Expr a = operand(rows, {48, 200});
    multiply(a, operand(columns, {200, 64}));
    EXPECT_THAT(check(), HasSubstr("add_dots"));
  }
}

TEST_F(DotProducts, ZeroPointsThatChangeAlongTheSumGoThroughFloats) {
  const Expr a = given(U8, {48, 200});
  const Expr centred = a - given(U8, {1, 200});
  multiply(centred, given(S8, {200, 64}));
  EXPECT_THAT(check(), Not(HasSubstr("add_dots")));
}

TEST_F(DotProducts, AConvolutionIsPaddedWithItsZeroPoint) {
  for (const DType dtype : {U8, S8}) {
    const Expr codes = given(dtype, {2, 16, 9, 10});
    const Expr image = codes - given(dtype, {});
    const Expr weights = given(S8, {64, 16, 3, 3});
    const Expr filter = weights - given(S8, {64, 1, 1, 1});
    const Window window{.size = 3, .stride = dtype == U8 ? 1 : 2, .pad_low = 1, .pad_high = 1};
    const Ints layout = sequence(4);
    graph.results = {convolve(graph, image.value(), filter.value(),
                              {layout, layout, layout, {window, window}}, S32)};
    EXPECT_THAT(check(), HasSubstr("add_dots"));
  }
}

TEST_F(DotProducts, SumsPassWhatFloat32HoldsAndWrap) {
  const Expr a = given(U8, {4, 40000});
  multiply(a, given(U8, {40000, 4}));
  for (Tensor& argument : arguments) {
    for (char& byte : argument.bytes) byte = static_cast<char>(byte | 0xF0);
  }
  EXPECT_THAT(check(), HasSubstr("add_dots"));
}

TEST_F(DotProducts, TakeSizesAtRunTime) {
  const Expr a = given(S8, {7, 37});
  multiply(a, given(S8, {37, 9}));
  EXPECT_THAT(check({.specialization = Specialization::Never}), HasSubstr("add_dots"));
}

TEST_F(DotProducts, WeightsAreNotCopied) {
  const Expr a = given(S8, {512, 1024});
  multiply(a, given(U8, {1024, 1024}));
  const Plan plan = compile({"", graph}, known_profile("rx6600"));
  EXPECT_THAT(program_text(plan), HasSubstr("add_dots"));
  EXPECT_LT(plan.temporary_bytes(), 1 << 16);
}

}  // namespace
}  // namespace anygpu

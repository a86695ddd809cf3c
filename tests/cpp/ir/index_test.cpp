#include "support.hpp"

namespace anygpu {
namespace {

/// An expression, and its value at one point worked out with plain integers.
struct Sample {
  Index index;
  int64_t value;
};

Sample random_expression(Random& random, const std::vector<Sample>& variables, int depth) {
  if (depth == 0) return random.choice(variables);
  const Sample a = random_expression(random, variables, depth - 1);
  const auto n = random.choice<int64_t>({1, 2, 3, 4, 6, 8, 12, 16, 35});
  switch (random.between(0, 6)) {
    case 0: return {a.index / n, floor_div(a.value, n)};
    case 1: return {a.index % n, a.value - floor_div(a.value, n) * n};
    case 2: return {n - a.index, n - a.value};
    case 3: return {flatten({a.index / n, a.index % n}, {1 << 20, n}), a.value};
    default: {
      const Sample b = random_expression(random, variables, depth - 1);
      return {a.index * n + b.index, a.value * n + b.value};
    }
  }
}

TEST(Index, SimplificationAndSubstitutionKeepValuesAndRanges) {
  Random random(1);
  for (int round = 0; round < 20000; ++round) {
    Ints point;
    std::vector<Sample> variables;
    for (int id = 0; id < 3; ++id) {
      const auto extent = random.choice<int64_t>({2, 3, 4, 8, 12, 100, 1 << 28});
      point.push_back(random.between(0, std::min<int64_t>(extent - 1, 200)));
      variables.push_back({Index::axis(id, extent), point.back()});
    }
    const auto [index, value] = random_expression(random, variables, 4);
    ASSERT_EQ(index.evaluate(point), value) << show(index);
    ASSERT_TRUE(index.range().low <= value && value <= index.range().high) << show(index);
    const Index tiled = Index::axis(3, 64) * 4 + Index::axis(4, 4);
    const Ints both = concat(point, {point[0] / 4, point[0] % 4});
    ASSERT_EQ(index.substitute(0, tiled).evaluate(both), value) << show(index);
    ASSERT_EQ(Guard().non_negative(index).holds(point), value >= 0) << show(index);
  }
}

TEST(Index, AReshapeAndItsInverseCancel) {
  Random random(2);
  for (int round = 0; round < 1000; ++round) {
    const Shape shape = random.shape(random.between(1, 5), 100000);
    const Index position = Index::axis(0, product(shape));
    ASSERT_EQ(show(flatten(unflatten(position, shape), shape)), show(position));
    ASSERT_EQ(unflatten(flatten(axes_of(shape), shape), shape), axes_of(shape));
  }
}

TEST(Index, RangesRemoveDivisionsAndBounds) {
  const Index position = Index::axis(0, 100) * 4 + Index::axis(1, 4);
  EXPECT_EQ(show(position / 16), "i0/4");
  EXPECT_EQ(show(position % 16), "i0%4*4 + i1");
  EXPECT_TRUE(Guard().within(position, 400).always());
  EXPECT_TRUE(Guard().below(position, 0).never());
}

TEST(Index, ASizeAtRunTimeKeepsItsDivisibility) {
  const Index size = Index::variable(2, {1, 1 << 20}) * 4;
  const Index position = Index::axis(0, 1 << 20) * 4 + Index::axis(1, 4);
  EXPECT_EQ(show(position % size), "i1 + i0%i2*4");
  EXPECT_EQ((position / size).evaluate(Ints{7, 3, 3}), 31 / 12);
}

}  // namespace
}  // namespace anygpu

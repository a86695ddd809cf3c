#include "ir/fit.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

TEST(Sizes, AreProvedOrBecomeConditions) {
  Symbols symbols;
  const Size n = symbols.add({40, 33}, 2);
  EXPECT_EQ(text("{}", (n + 1) * 64 * n / (32 * n + 32)), "2*s0");
  EXPECT_TRUE(n * n >= 2 * n && ceil_div(768 * n - 5, 768) == n && n != 64);
  EXPECT_EQ(symbols.conditions(), "");
  EXPECT_TRUE(n < 36);
  const Size halves = ceil_div(n, 2);
  EXPECT_EQ(Binding(symbols, {7})(halves * n), 28);
  EXPECT_TRUE(Binding(symbols, {35}).meets_conditions());
  EXPECT_FALSE(Binding(symbols, {36}).meets_conditions());
  EXPECT_EQ(int64_t{n}, 33);
  EXPECT_FALSE(Binding(symbols, {35}).meets_conditions());
}

TEST(Sizes, LeaveAReshapeFree) {
  Symbols symbols;
  const Size n = symbols.add({40, 33}, 2);
  const Size b = symbols.add({3, 5}, 2);
  const Shape flat{b * (n + 1), 768};
  const Shape heads{b, n + 1, 12, 64};
  const Index position = flatten(axes_of(heads), heads);
  EXPECT_EQ(unflatten(flatten(unflatten(position, flat), flat), heads), axes_of(heads));
  EXPECT_EQ(symbols.conditions(), "");
}

TEST(Sizes, InIndicesMeanTheSameAsNumbers) {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    Random random(seed);
    Symbols symbols;
    const Size n = symbols.add({9, 6}, 1);
    const Size m = symbols.add({4, 7}, 2);
    const Shape some{2,    3, 4, 12, n, n, m, n + 1, 4 * n, n * m, 2 * n + 2, m - 1, ceil_div(n, 2),
                     n + m};
    const Shape extents{random.choice(some), random.choice(some), random.choice(some)};
    struct Step {
      int64_t kind, axis;
      Size number;
    };
    const auto steps = mapped(sequence(6), [&](int64_t) {
      return Step{random.between(0, 5), random.between(0, 2), random.choice(some)};
    });
    const auto compute = [&](const Coordinates& axes, const auto& value_of) {
      Index index = axes[0];
      for (const auto [kind, axis, size] : steps) {
        const Size number = value_of(size);
        const Coordinates choices{index * number + axes[axis],
                                  index * extents[axis].hint() + number,
                                  index / number,
                                  index % number,
                                  index + axes[axis] * number,
                                  index + number - axes[axis]};
        index = choices[kind];
      }
      return index;
    };
    Graph graph;
    graph.results = {
        graph.add(Iota{compute(axes_of(extents), std::identity())}, {}, {DType::S64, extents})};
    const Binding binding(symbols, {random.between(1, 12), random.between(2, 9)});
    if (!binding.meets_conditions()) continue;
    const Graph plain = bound(graph, binding);
    const Ints point =
        mapped(plain.shape(0), [&](int64_t size) { return random.between(0, size - 1); });
    ASSERT_EQ(plain.producer(0).as<Iota>()->value.evaluate(point),
              compute({point.begin(), point.end()}, binding).constant())
        << seed;
  }
}

TEST(Fit, FindsFormulasAndChecksEachNumber) {
  const auto numbers = [](int64_t n, int64_t b) {
    return Ints{n, b, n + 1, 768, 64 * (n + 1) * b, n * n - 1, 2048 * n - 2048, 1'000'003 * b};
  };
  using enum Role;
  const Fit fit({numbers(40, 3), numbers(33, 7), numbers(21, 2)},
                {Extent, Extent, Extent, Extent, Place, Place, Place, Bits});
  EXPECT_EQ(join(fit.formulas(), ", "),
            "s1, s0, (s1 + 1), 768, (64*s0*s1 + 64*s0), (s1*s1 + -1), (2048*s1 + -2048), s2");
  EXPECT_TRUE(fit.bind(numbers(64, 64)));
  Ints other = numbers(50, 4);
  ++other[5];
  EXPECT_FALSE(fit.bind(other));
  // Its tiles would no longer suit.
  EXPECT_FALSE(fit.bind(numbers(5000, 4)));
}

TEST(Fit, APlanForTallMatricesDoesNotServeWideOnes) {
  const Fit fit({{10, 900'000}, {70'000, 7}, {50'000, 11}}, {Role::Extent, Role::Extent});
  EXPECT_EQ(hints(fit.formulas()), (Ints{70'000, 7}));
  EXPECT_TRUE(fit.bind({200'000, 30}));
  EXPECT_FALSE(fit.bind({10, 900'000}));
}

}  // namespace
}  // namespace anygpu

#include "ops/addressing.hpp"
#include "ops/indexing.hpp"
#include "passes/passes.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

/// Whole numbers, so that sums are exact in any order. `spread` gives each update's index.
void expect_right(const Graph& g, bool is_sorted, const std::function<int64_t(int64_t)>& spread) {
  const Graph sorted = sort_scatters(g, profile_of(Target::Rx580));
  EXPECT_EQ(std::ranges::any_of(sorted.nodes(), &Node::is_control), is_sorted);
  EXPECT_EQ(std::ranges::any_of(sorted.nodes(),
                                [](const Node& node) {
                                  return node.is<Scatter>() && node.as<Scatter>()->is_atomic;
                                }),
            !is_sorted);
  std::vector<Tensor> arguments = Random(0).arguments(g);
  arguments.back() = Tensor::from(
      arguments.back().type, mapped(sequence(arguments.back().type.elements()),
                                    [&](int64_t i) { return static_cast<double>(spread(i)); }));
  expect_as_interpreted(Target::Rx580, g, {.tolerance = 0, .arguments = arguments});
}

Expr whole_numbers(Graph& g, const Shape& shape) {
  return {g, g.add_parameter({DType::S32, shape})};
}

/// Adds a target and indices as parameters, and puts the updates along the first dimension.
Value put_by_element(const Shape& shape, const Expr& updates, std::optional<Fn> fn) {
  const Expr target = whole_numbers(updates.graph(), shape);
  const Expr index = whole_numbers(updates.graph(), updates.shape());
  return Addressing::by_element(shape, index, 0, Negatives::Outside, nullptr)
      .put(target, updates, fn)
      .value();
}

int64_t scattered(int64_t i) { return i * i % 1009; }

TEST(SortScatters, RowsAreCombinedInEveryWayHoweverSkewed) {
  for (const std::optional<Fn> fn :
       {std::optional(Fn::Add), std::optional(Fn::Max), std::optional<Fn>()}) {
    Graph g;
    const Expr target = whole_numbers(g, {2, 1500, 3}).to(DType::F32);
    const Expr updates = whole_numbers(g, {2, 4500, 3}).to(DType::F32);
    const Expr index = whole_numbers(g, {4500});
    g.results = {Addressing::by_slice(target.shape(), index, 1, Negatives::Outside, nullptr)
                     .put(target, updates, fn)
                     .value()};
    expect_right(g, fn.has_value(), scattered);
    expect_right(g, fn.has_value(), [](int64_t /*i*/) { return 0; });
    expect_right(g, fn.has_value(), [](int64_t i) { return i % 7 == 0 ? i / 3 : 1499; });
  }
}

TEST(SortScatters, EachLineHasIndicesOfItsOwn) {
  Graph g;
  const Expr updates = whole_numbers(g, {4100, 3});
  g.results = {put_by_element({1100, 3}, updates, Fn::Add)};
  expect_right(g, true, scattered);
}

TEST(SortScatters, ManySingleNumbersAreAddedInShortChunks) {
  Graph g;
  const Expr updates = whole_numbers(g, {530001});
  g.results = {put_by_element({200000}, updates, Fn::Add)};
  EXPECT_THAT(show(sort_scatters(g, profile_of(Target::Rx580))),
              testing::HasSubstr("[1,66251,8,1]"));
  expect_right(g, true, [](int64_t i) { return i % 3 == 0 ? 7 : i * i % 199999; });
}

TEST(SortScatters, ManyLongLinesAreNotSortedAndTheirIndicesAreStored) {
  Graph g;
  const Expr target = whole_numbers(g, {300, 200});
  const Expr updates = whole_numbers(g, {1030, 200});
  const Expr index = whole_numbers(g, {1030, 200}) * 7;
  g.results = {Addressing::by_element(target.shape(), index, 0, Negatives::Outside, nullptr)
                   .put(target, updates, Fn::Add)
                   .value()};
  const Graph planned = sort_scatters(g, profile_of(Target::Rx580));
  EXPECT_FALSE(std::ranges::any_of(planned.nodes(), &Node::is_control));
  EXPECT_TRUE(planned.producer(planned.producer(planned.results[0]).operands[2]).is<Materialize>());
  expect_as_interpreted(Target::Rx580, g, {.tolerance = 0});
}

TEST(SortScatters, TheLastOverwritesWhateverTheTablesSize) {
  for (const int64_t rows : {1100, 400000}) {
    Graph g;
    const Expr updates = whole_numbers(g, {4100, 3});
    g.results = {put_by_element({rows, 3}, updates, std::nullopt)};
    expect_right(g, rows > 1100, scattered);
    expect_right(g, rows > 1100, [](int64_t i) { return scattered(i) * 2 - 50; });
  }
}

TEST(SortScatters, ASampleLeavesTheLastOfCommonAndRareIndices) {
  Graph g;
  const Expr updates = whole_numbers(g, {70000});
  g.results = {put_by_element({9000}, updates + updates.positions(0), std::nullopt)};
  expect_right(g, false, [](int64_t i) { return i % 5 == 0 ? i / 9 : i % 2; });
}

TEST(SortScatters, ARowThatIsOverwrittenOftenIsWrittenOnce) {
  Graph g;
  const Expr target = whole_numbers(g, {9, 40});
  const Expr updates = whole_numbers(g, {50, 40});
  const Expr index = whole_numbers(g, {50});
  g.results = {Addressing::by_slice(target.shape(), index, 0, Negatives::Outside, nullptr)
                   .put(target, updates, std::nullopt)
                   .value()};
  expect_right(g, false, [](int64_t i) { return i * i % 7; });
}

TEST(SortScatters, WindowsOverlapAndThoseOutsideAreSkipped) {
  Graph g;
  const Value target = whole_numbers(g, {40, 30}).value();
  const Value updates = whole_numbers(g, {1500, 3}).value();
  const Value starts = whole_numbers(g, {1500, 2}).value();
  const Indexing how{
      .window_dims = {1}, .collapsed_dims = {0}, .indexed_dims = {0, 1}, .vector_dim = 1};
  g.results = {scatter(g, target, starts, updates, how, false, binary_region(Fn::Add, DType::S32))};
  expect_right(g, true, [](int64_t i) { return scattered(i) % 45 - 3; });
}

TEST(SortScatters, IndicesThatAreInOrderAreNotSortedAgain) {
  Graph g;
  const Expr target = whole_numbers(g, {1500, 3});
  const Expr updates = whole_numbers(g, {4500, 3});
  const Expr index = updates.sliced(1, 0, 1).positions(0).reshaped({4500});
  Addressing where = Addressing::by_slice(target.shape(), larger(index - 3000, index / 70), 0,
                                          Negatives::Outside, nullptr);
  where.assume_sorted();
  g.results = {where.put(target, updates, Fn::Max).value()};
  const Graph planned = sort_scatters(g, profile_of(Target::Rx580));
  EXPECT_FALSE(std::ranges::any_of(planned.nodes(), &Node::is_control));
  EXPECT_THAT(show(planned), testing::HasSubstr("[1,141,32,3]"));
  expect_as_interpreted(Target::Rx580, g, {.tolerance = 0});
}

}  // namespace
}  // namespace anygpu

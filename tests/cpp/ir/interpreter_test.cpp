// The interpreter is the oracle of the other tests, so here it is held against values worked out
// apart from it.

#include <cmath>

#include "ops/indexing.hpp"
#include "ops/pooling.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

using Numbers = std::vector<double>;

Value given(Graph& graph, const Shape& shape, const Numbers& values, DType dtype = DType::F32) {
  return constant(graph, Tensor::from({dtype, shape}, values));
}

Numbers value_of(Graph graph, Value value) {
  graph.results = {value};
  const Tensor tensor = interpret(graph, {})[0];
  return mapped(sequence(tensor.type.elements()), [&](int64_t i) { return tensor.at(i).real(); });
}

TEST(Scalar, RoundsHalvesToNearestEven) {
  const auto f16 = [](double value) { return Scalar::of(DType::F16, value).bits; };
  EXPECT_EQ(f16(1), 0x3C00);
  EXPECT_EQ(f16(1 + 0x1p-11), 0x3C00);
  EXPECT_EQ(f16(1 + 3 * 0x1p-11), 0x3C02);
  EXPECT_EQ(f16(-0x1p-24), 0x8001);
  EXPECT_EQ(f16(65519), 0x7BFF);
  EXPECT_EQ(f16(65520), 0x7C00);
  EXPECT_EQ(Scalar::of(DType::BF16, 3.14159).bits, 0x4049);
  for (uint64_t bits = 0; bits <= 0x7C00; ++bits)
    ASSERT_EQ(f16(Scalar{DType::F16, bits}.real()), bits);
}

TEST(Arithmetic, HasXlasEdgeCases) {
  const auto s32 = [](Fn fn, int64_t a, int64_t b) {
    return evaluate(
               fn, DType::S32,
               std::array{Scalar::of_integer(DType::S32, a), Scalar::of_integer(DType::S32, b)})
        .integer();
  };
  EXPECT_EQ(s32(Fn::Div, 7, 0), -1);
  EXPECT_EQ(s32(Fn::Rem, 7, 0), 7);
  EXPECT_EQ(s32(Fn::Div, INT32_MIN, -1), INT32_MIN);
  EXPECT_EQ(s32(Fn::Rem, -7, 2), -1);
  EXPECT_EQ(s32(Fn::ShiftLeft, 1, 32), 0);
  EXPECT_EQ(s32(Fn::ShiftRightSigned, -8, 40), -1);
  EXPECT_EQ(Scalar::of(DType::S32, 1e20).integer(), INT32_MAX);
  EXPECT_TRUE(
      std::isnan(evaluate(Fn::Max, DType::F32,
                          std::array{Scalar::of(DType::F32, 1), Scalar::of(DType::F32, NAN)})
                     .real()));
}

TEST(Interpreter, MovesData) {
  Graph g;
  const Value x = given(g, {2, 3}, {1, 2, 3, 4, 5, 6});
  Value y = transpose(g, x, {1, 0});
  EXPECT_EQ(value_of(g, y), (Numbers{1, 4, 2, 5, 3, 6}));
  y = pad(g, slice_dim(g, x, 0, 1, 2), {{}, {1, -1, 1}});
  EXPECT_EQ(value_of(g, y), (Numbers{0, 4, 0, 5, 0}));
  y = concatenate(g, {slice_dim(g, x, 1, 2, 3), reverse(g, x, {1})}, 1);
  EXPECT_EQ(value_of(g, y), (Numbers{3, 3, 2, 1, 6, 6, 5, 4}));
}

TEST(Interpreter, Convolves) {
  Graph g;
  const Value x = given(g, {1, 1, 3}, {1, 2, 3});
  const Value filter = given(g, {1, 1, 2}, {10, 1});
  const auto with = [&](Window window) {
    const Value y = convolve(g, x, filter, {{0, 1, 2}, {0, 1, 2}, {0, 1, 2}, {window}}, DType::F32);
    return value_of(g, y);
  };
  EXPECT_EQ(with({.size = 2, .stride = 2, .pad_low = 1}), (Numbers{1, 23}));
  EXPECT_EQ(with({.size = 2, .input_dilation = 2}), (Numbers{10, 2, 20, 3}));
  EXPECT_EQ(with({.size = 2, .dilation = 2}), (Numbers{13}));
}

TEST(Interpreter, GatherClampsAndScatterSkips) {
  Graph g;
  const Value x = given(g, {3}, {10, 20, 30});
  const Value indices = given(g, {4}, {2, -1, 2, 7}, DType::S32);
  const Indexing how{.collapsed_dims = {0}, .indexed_dims = {0}, .vector_dim = 1};
  const Value picked = gather(g, x, indices, how, {4});
  EXPECT_EQ(value_of(g, picked), (Numbers{30, 10, 30, 30}));
  const Value added = scatter(g, x, indices, given(g, {4}, {1, 2, 3, 4}), how, false,
                              binary_region(Fn::Add, DType::F32));
  EXPECT_EQ(value_of(g, added), (Numbers{10, 20, 34}));
}

TEST(Verifier, NamesTheOpAndItsTypes) {
  Graph g;
  const Value a = f32(g, {2, 3});
  const Value b = f32(g, {4, 5});
  EXPECT_THAT([&] { apply(g, Fn::Add, {a, b}); }, fails_with("add(f32[2,3], f32[4,5])"));
  EXPECT_THAT([&] { apply(g, Fn::Xor, {a, a}); }, fails_with("not defined on f32"));
  EXPECT_THAT([&] { contract(g, a, b, {{0, 1}, {1, 2}, {0, 2}}, DType::F32); },
              fails_with("differ in size"));
  EXPECT_THAT([&] { sum(g, a, {2}); }, fails_with("no dimensions of a tensor of rank 2"));
  EXPECT_THAT([&] { reshape(g, a, {5}); }, fails_with("cannot reshape"));
  EXPECT_THAT([&] { f32(g, {1LL << 40, 1LL << 40}); }, fails_with("too large"));
  EXPECT_EQ(g.parameters().size(), 2);
}

}  // namespace
}  // namespace anygpu

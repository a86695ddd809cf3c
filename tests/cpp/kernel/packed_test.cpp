// Products that unpack their weights, and reductions that read memory in its own order.

#include "ops/packed.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

class PackedTemplates : public OnEveryTarget {
 protected:
  Expr given(DType dtype, const Shape& shape) {
    Tensor& tensor = arguments_.emplace_back(random_.tensor({dtype, shape}));
    if (is_integer(dtype)) {
      for (char& byte : tensor.bytes) byte = static_cast<char>(random_.between(0, 255));
    }
    return {graph_, graph_.add_parameter(tensor.type)};
  }

  /// Gives the bytes of the plan's temporaries.
  int64_t check(const Expr& result, double tolerance) {
    graph_.results = {result.value()};
    expect_as_interpreted(GetParam(), graph_,
                          {.tolerance = tolerance, .arguments = std::exchange(arguments_, {})});
    return compile({"", std::exchange(graph_, {})}, profile_of(GetParam())).temporary_bytes();
  }

 private:
  Random random_{5};
  Graph graph_;
  std::vector<Tensor> arguments_;
};

TEST_P(PackedTemplates, ProductsUnpackAsTheyLoad) {
  enum class Codes : uint8_t { InWords, InBytes, LookedUp };
  using enum Codes;
  for (const auto [codes, rows] :
       {std::pair(InWords, 1), {InBytes, 2}, {LookedUp, 1}, {LookedUp, 5}}) {
    const int64_t n = rows > 2 ? 32 : 256 / rows;
    constexpr int64_t k = 256;
    const auto blocks = [&] {
      return for_each_in_block(given(DType::F16, {n, k / 32}).to(DType::F32), 1, 32, k);
    };
    const auto numbers = [&](Codes kind) {
      if (kind == InWords)
        return unpacked_minus(given(DType::U32, {n, k / 8}), 4, 8) * blocks() + blocks();
      if (kind == InBytes) return given(DType::S8, {n, k}).to(DType::F32) * blocks() / 16;
      const Expr places = unpacked_codes(given(DType::U8, {n, k / 2}), 4, BitOrder::HighFirst);
      return given(DType::F32, {1, 16}).taken(1, places.bits_as(DType::S32)) * blocks();
    };
    const Expr weights = numbers(codes);
    EXPECT_LT(check(times_unpacked(given(DType::F16, {rows, k}), weights), 1e-4), n * k);
  }
}

TEST_P(PackedTemplates, ProductsOfBytesAreExact) {
  const auto centred = [&](const Shape& shape) {
    return given(DType::U8, shape).to(DType::S32) - 3;
  };
  const Expr a = centred({5, 600});
  const Expr b = centred({600, 6});
  check(a.with(contract(a.graph(), a.value(), b.value(), {{0, 1}, {1, 2}, {0, 2}}, DType::S32)), 0);
}

ANYGPU_ON_EVERY_TARGET(PackedTemplates);

TEST(Unpacking, BothHalvesOfABlocksBytesComeFromOneLoad) {
  Graph graph;
  const Expr blocks(graph, graph.add_parameter({DType::U8, {512, 18}}));
  const Expr pairs = blocks.sliced(1, 2, 18);
  const Expr codes = joined({pairs & 15, pairs >> 4}, 1).to(DType::F32) - 8;
  graph.results = {(codes * blocks.sliced(1, 0, 1).to(DType::F32)).to(DType::F16).value()};
  const Plan plan =
      compile({"", graph}, profile_of(Target::Rx580), {.specialization = Specialization::Always});
  ASSERT_EQ(plan.commands.size(), 1);
  EXPECT_EQ(std::get<Launch>(plan.commands[0].action).groups * plan.kernels[0].code->items,
            512 * 2);
  expect_as_interpreted(Target::Rx580, graph);
}

TEST(ReductionOrder, GroupsOfChannelsThatLieLastAreReadInWholeLines) {
  Graph graph;
  const Expr x =
      Expr(graph, f32(graph, {2, 1100, 60})).transposed({0, 2, 1}).reshaped({2, 6, 10, 1100});
  graph.results = values_of({(x * x).reduced(Fn::Add, {2, 3}), x.reduced(Fn::Max, {0, 3})});
  const std::string kernels = program_text(
      compile({"", graph}, profile_of(Target::Rx580), {.specialization = Specialization::Always}));
  EXPECT_THAT(kernels, testing::HasSubstr("*(global const float4*)(in0"));
  expect_as_interpreted(Target::Rx580, graph);
}

}  // namespace
}  // namespace anygpu

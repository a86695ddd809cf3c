#include "passes/attention/attention_step.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

Graph attention_step(int64_t queries, int64_t keys, int64_t width) {
  return AttentionStep{queries, keys, width, causal, DType::F32, Precision::Full, false, true}
      .graph();
}

DeviceProfile tiny_card() {
  DeviceProfile profile = profile_of(Target::SmallGpu);
  profile.memory_bytes = 1 << 19;
  return profile;
}

TEST(Attention, KeepsItsMeaningInBlocks) {
  for (const auto& [queries, keys] : {std::pair{64, 64}, {37, 50}, {130, 24}}) {
    const Graph g = attention_step(queries, keys, 4);
    const Graph blocked = block_attention(g, tiny_card(), Favour::Memory);
    for (const Node& node : blocked.nodes())
      EXPECT_LT(blocked.elements(node.results[0]), queries * keys) << show(blocked);
    const std::vector<Tensor> arguments = Random(0).arguments(g);
    const std::vector<Tensor> expected = interpret(g, arguments);
    const std::vector<Tensor> actual = interpret(blocked, arguments);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(are_close(actual[i], expected[i], 1e-5));
    if (queries == 37) expect_as_interpreted(Target::Rx580, blocked);
  }
}

TEST(Attention, IsLeftWholeWhereItFitsOrItsScoresAreWanted) {
  Graph g = attention_step(64, 64, 4);
  EXPECT_TRUE(same_structure(block_attention(g, known_profile("rx580"), Favour::Speed), g));
  const auto scores = std::ranges::find_if(g.nodes(), &Node::is<Contraction>);
  g.results.push_back(scores->results[0]);
  EXPECT_THAT(show(block_attention(g, tiny_card(), Favour::Memory)),
              testing::Not(testing::HasSubstr("loop")));
}

TEST(Attention, TakesMemoryLinearInTheLength) {
  const auto bytes = [](int64_t length, Fusing fusing) {
    return compile({"test", attention_step(length, length, 64)}, known_profile("rx570"),
                   {.attention = fusing})
        .temporary_bytes();
  };
  // Whole, the scores alone would take 2 GiB and 32 GiB.
  EXPECT_LT(bytes(16384, Fusing::Never), int64_t{1} << 29);
  EXPECT_LT(bytes(65536, Fusing::Never), 2 * bytes(16384, Fusing::Never));
  EXPECT_LT(bytes(16384, Fusing::WhereFaster), int64_t{1} << 26);
  EXPECT_LT(bytes(65536, Fusing::WhereFaster), 4.01 * bytes(16384, Fusing::WhereFaster));
}

}  // namespace
}  // namespace anygpu

#include "kernel/kernel_verifier.hpp"

#include "ops/layers.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

/// The kernel of a softmax of one row, whose items hand its maximum on through global memory.
KernelCode one_row_softmax() {
  Graph g;
  g.results = {softmax(Expr(g, f32(g, {1, 768})), 1).value()};
  const std::vector<Task> tasks = schedule(g, {}, known_profile("rx580"), {Specialization::Always});
  EXPECT_EQ(tasks.size(), 1);
  return generate(tasks.at(0).kernel.value(), [](Value value) { return value; }).code;
}

void expect_refusal(const std::string& promise, const std::function<void(KernelCode&)>& spoil) {
  KernelCode code = one_row_softmax();
  verify(code);
  spoil(code);
  EXPECT_THAT([&] { name_kernel("test", code, nullptr); }, fails_with(promise));
}

Reg append(KernelCode& code, const Instruction& instruction) {
  code.instructions.push_back(instruction);
  return static_cast<Reg>(code.instructions.size()) - 1;
}

Reg append_data(KernelCode& code, DType dtype) {
  const Reg one = append(code, {.code = Code::Literal, .type = {dtype}, .literal = {dtype, 1}});
  return append(code, {Code::Read, {dtype}, {append(code, {Code::Variable, {dtype}, {one}})}});
}

TEST(KernelVerifier, MemoryThatCrossesABarrierIsNotRestrict) {
  const KernelCode code = one_row_softmax();
  EXPECT_THAT(backend::all()[0]->print(name_kernel("test", code, nullptr)).text,
              testing::AllOf(testing::HasSubstr("CLK_GLOBAL_MEM_FENCE"),
                             testing::HasSubstr("global float* out"),
                             testing::HasSubstr("global const float* restrict in")));
  expect_refusal("shared and fenced", [](KernelCode& spoilt) {
    for (Memory& memory : spoilt.memories) memory.is_shared = false;
  });
  expect_refusal("shared and fenced", [](KernelCode& spoilt) {
    for (Instruction& one : spoilt.instructions) one.number *= one.code == Code::Barrier ? 0 : 1;
  });
}

TEST(KernelVerifier, NothingIsStoredThroughAConstPointer) {
  expect_refusal("const pointer", [](KernelCode& code) {
    for (Memory& memory : code.memories) memory.written = false;
  });
}

TEST(KernelVerifier, AnAlignedAccessIsAligned) {
  expect_refusal("is aligned", [](KernelCode& code) {
    const Reg address = append(code, {Code::ItemId});
    append(code,
           {.code = Code::Load, .type = {DType::F32, 4}, .operands = {address}, .aligned = true});
  });
}

TEST(KernelVerifier, AllItemsReachABarrier) {
  expect_refusal("reach a barrier", [](KernelCode& code) {
    append(code, {Code::If, {}, {append_data(code, DType::Pred)}});
    append(code, {Code::Barrier});
    append(code, {Code::End});
  });
}

TEST(KernelVerifier, ArithmeticOnDataIsDefinedForAllValues) {
  for (const auto& [dtype, promise] :
       {std::pair(DType::S32, "cannot overflow"), std::pair(DType::U16, "are widened")}) {
    expect_refusal(promise, [&](KernelCode& code) {
      const Reg x = append_data(code, dtype);
      append(code, {Code::Apply, {dtype}, {x, x}, 0, Fn::Mul});
    });
  }
}

}  // namespace
}  // namespace anygpu

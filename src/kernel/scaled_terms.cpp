#include "kernel/scaled_terms.hpp"

namespace anygpu {
namespace {

constexpr Reg kNone = -1;
constexpr size_t kFewestSharing = 4;

struct ScaledTerm {
  Reg x;
  Reg code;
  Reg scale;
  Reg offset;
};

/// Empty unless the register is that function of two floats.
Regs operands_of(const Builder& builder, Reg reg, Fn fn) {
  const Instruction& made = builder.instruction(reg);
  return made.code == Code::Apply && made.fn == fn && made.type == RegType{DType::F32}
             ? made.operands
             : Regs();
}

std::optional<ScaledTerm> taken_apart(const Builder& builder, Reg term, size_t weights_side) {
  const Regs factors = operands_of(builder, term, Fn::Mul);
  if (factors.empty()) return std::nullopt;
  const Regs sum = operands_of(builder, factors[weights_side], Fn::Add);
  const Regs scaled = operands_of(builder, sum.empty() ? factors[weights_side] : sum[0], Fn::Mul);
  if (scaled.empty()) return std::nullopt;
  return ScaledTerm{factors[1 - weights_side], scaled[0], scaled[1], sum.empty() ? kNone : sum[1]};
}

/// Neighbours with one scale and one offset.
std::vector<std::vector<ScaledTerm>> in_blocks(const Builder& builder, const Regs& terms,
                                               size_t weights_side) {
  std::vector<std::vector<ScaledTerm>> blocks;
  for (const Reg reg : terms) {
    const std::optional<ScaledTerm> term = taken_apart(builder, reg, weights_side);
    if (!term) return {};
    if (blocks.empty() || blocks.back()[0].scale != term->scale ||
        blocks.back()[0].offset != term->offset)
      blocks.emplace_back();
    blocks.back().push_back(*term);
  }
  return blocks;
}

}  // namespace

std::optional<Reg> add_scaled_terms(Builder& builder, const Regs& terms, Reg total) {
  for (const size_t weights_side : {0, 1}) {
    const auto blocks = in_blocks(builder, terms, weights_side);
    if (blocks.empty() || blocks.size() * kFewestSharing > terms.size()) continue;
    for (const std::vector<ScaledTerm>& block : blocks) {
      Reg products = builder.apply(Fn::Mul, {block[0].x, block[0].code});
      Reg inputs = block[0].x;
      for (const ScaledTerm& term : sublist(block, 1)) {
        products = builder.multiply_add(term.x, term.code, products);
        inputs = builder.apply(Fn::Add, {inputs, term.x});
      }
      total = builder.multiply_add(products, block[0].scale, total);
      if (block[0].offset != kNone) total = builder.multiply_add(inputs, block[0].offset, total);
    }
    return total;
  }
  return std::nullopt;
}

}  // namespace anygpu

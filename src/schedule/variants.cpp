#include "schedule/variants.hpp"

#include "base/text.hpp"

namespace anygpu {
namespace {

std::string_view word_for(Operands operands) {
  constexpr std::array words{"float32", "float16", "bfloat16", "tf32", "loose float16", "int8"};
  return words.at(static_cast<size_t>(operands));
}

/// Types of one kind and width are tested together, and so are integers of 8 and 16 bits.
std::optional<DType> tested_as(DType dtype) {
  if (bytes_of(dtype) == 4 || dtype == DType::Pred) return std::nullopt;
  if (is_float(dtype)) return is_half(dtype) ? DType::F16 : dtype;
  return bytes_of(dtype) == 8 ? DType::S64 : DType::S8;
}

}  // namespace

std::string Variant::name() const {
  const Overloaded describe{
      [](const Arithmetic& one) -> std::string {
        if (one.dtype == DType::F64) return "float64";
        if (is_half(one.dtype)) return "16-bit floats";
        return one.dtype == DType::S64 ? "64-bit integers" : "narrow integers";
      },
      [](const Product& one) {
        return text("{} product in {}", word_for(one.operands), one.tile.variant());
      },
      [](const LocalLoop& /*one*/) -> std::string { return "loop"; },
      [](const Lines& one) {
        return std::visit([](const auto& op) { return std::string(anygpu::name(Op(op))); }, one.op);
      },
      [](const Winograd& /*one*/) -> std::string { return "transform"; },
      [](const Attention& one) {
        return text("{} {} of {} to {}", word_for(one.size.operands),
                    one.is_softmax ? "attention" : "attention's gradient",
                    join(one.size.depths, " and "), join(one.size.widths, " and "));
      }};
  return std::visit(describe, form);
}

std::vector<Variant> variants_of(const Kernel& kernel) {
  std::vector<DType> dtypes;
  for (const Body* body : kernel.bodies()) {
    for (const Step& step : body->steps) {
      if (const auto dtype = tested_as(step.dtype)) add_once(dtypes, *dtype);
    }
  }
  if (kernel.wide_indices) add_once(dtypes, DType::S64);
  auto variants = mapped(dtypes, [](DType dtype) { return Variant{Variant::Arithmetic{dtype}}; });
  if (const auto* work = std::get_if<ProductWork>(&kernel.work)) {
    // A plain tile is the same code for all operands.
    const bool is_plain = work->tile.inner == Inner::Plain;
    variants.push_back(
        {Variant::Product{work->tile, is_plain ? Operands::Float32 : work->operands}});
  }
  if (std::holds_alternative<LoopWork>(kernel.work)) variants.push_back({Variant::LocalLoop{}});
  if (const auto* work = std::get_if<LineWork>(&kernel.work))
    variants.push_back({Variant::Lines{work->op}});
  if (std::holds_alternative<TransformWork>(kernel.work)) variants.push_back({Variant::Winograd{}});
  if (const auto* work = std::get_if<AttentionWork>(&kernel.work))
    variants.push_back({Variant::Attention{size_of_attention(*work), work->op.is_softmax}});
  return variants;
}

}  // namespace anygpu

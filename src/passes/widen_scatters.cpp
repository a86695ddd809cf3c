#include "ops/build.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace anygpu {

Graph widen_scatters(Graph graph) {
  return rewrite(std::move(graph), [](Graph& out, const Draft& draft) -> std::optional<Values> {
    const auto* op = draft.as<Scatter>();
    if (op == nullptr || op->serial_dims.empty() || !is_half(draft.types[0].dtype) ||
        !out.splat_value(draft.operands[0]) || !only_applies(draft.regions[0], Fn::Add))
      return std::nullopt;
    Values operands = draft.operands;
    for (const int i : {0, 1}) operands[i] = convert(out, operands[i], DType::F32);
    const Value sums =
        out.add(*op, operands, {out.type(operands[0])}, {binary_region(Fn::Add, DType::F32)})[0];
    return Values{convert(out, sums, draft.types[0].dtype)};
  });
}

}  // namespace anygpu

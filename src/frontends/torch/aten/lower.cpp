#include "frontends/torch/aten/lower.hpp"

#include "frontends/custom/custom.hpp"
#include "frontends/torch/aten/call.hpp"

namespace anygpu::aten {
namespace {

Exprs custom_op(Call& call) {
  const Values inputs = mapped(call.tensors("inputs"), [](const auto& x) { return x->value(); });
  return exprs_of(call.graph(), custom::expand(call.graph(), call.word("op"), inputs));
}

const Lowerings& lowerings() {
  static const Lowerings table = [] {
    Lowerings all = pointwise_lowerings();
    for (const auto more : {reduction_lowerings, movement_lowerings, window_lowerings,
                            algebra_lowerings, sequence_lowerings, packed_lowerings})
      all.merge(more());
    all.emplace("custom", custom_op);
    return all;
  }();
  return table;
}

}  // namespace

std::vector<std::string> lowered_ops() {
  return mapped(lowerings(), [](const auto& entry) { return entry.first; });
}

Lowered lower(const Description& description, lazy::Recorder& recorder) try {
  if (description.name == "cat") {
    if (Lowered grown = lower_growth(description, recorder); grown.recipe) return grown;
  }
  Call call(description, recorder);
  const auto is_empty = [](const Layout& layout) { return product(layout.sizes) == 0; };
  if (description.results.empty() || !std::ranges::all_of(description.results, is_empty)) {
    return call.finish(lowerings().at(description.name)(call));
  }
  // An arange is empty only for some values.
  Lowered lowered = call.finish(mapped(sequence(std::ssize(description.results)), [&](int64_t i) {
    return Expr(call.graph(), splat(call.graph(), {call.result(i).dtype}, call.result(i).shape));
  }));
  lowered.depends_on_numbers = true;
  return lowered;
} catch (const Error& error) {
  if (error.fault() == Fault::Unsupported) return {};
  fail(error.fault(), "aten::{}: {}", description.name, error.what());
}

}  // namespace anygpu::aten

#include "passes/attention/score_softmax.hpp"

#include "ir/contraction.hpp"

namespace anygpu {
namespace {

using Sink = ScoreFormula::Sink;

/// The sink as a softmax's output, but for the parts of the power. Where a backward pass computes
/// the softmax again and has no output, its sum of weight * (back . value) shows one.
std::optional<Softmax> as_output(const Graph& graph, const ScoreFormula& formula,
                                 const Sink& sink) {
  Softmax found{.output = sink, .weights = factors_of(formula, sink.term, sink.over).varying};
  found.rounded_to = formula.scalars.dtype(before_widening(formula.scalars, sink.term));
  if (!sink.vectors) {
    const auto pulled = std::ranges::find_if(found.weights, [&](const Factor& factor) {
      return factor.role == Factor::Role::Times && formula.products.contains(factor.value);
    });
    if (pulled == found.weights.end()) return std::nullopt;
    const auto& [factors, depth] = formula.products.at(pulled->value);
    found.output = {.over = sink.over, .vectors = factors.at(sink.over - 1), .width = depth};
    found.rounded_to = source_type(graph, factors.at(sink.over - 1).value);
    found.weights.erase(pulled);
  }
  const Factors scored =
      filtered(found.weights, [&](const Factor& one) { return formula.has_product(one.value); });
  if (scored.size() != 1 || scored[0].role != Factor::Role::Times) return std::nullopt;
  found.power = scored[0].value;
  return found;
}

}  // namespace

std::optional<Softmax> softmax_in(const Graph& graph, const ScoreFormula& formula) {
  const Graph& scalars = formula.scalars;
  const std::vector<Sink> maxima = filtered(formula.sinks, std::mem_fn(&Sink::is_maximum));
  if (maxima.size() != 1) return std::nullopt;
  for (const Sink& sink : formula.sinks) {
    if (sink.is_maximum || sink.over != maxima[0].over) continue;
    std::optional<Softmax> found = as_output(graph, formula, sink);
    if (!found) continue;
    const Node& power = scalars.producer(found->power);
    if (!power.is(Fn::Exp) || !scalars.producer(power.operands[0]).is(Fn::Sub)) continue;
    found->exponent = scalars.producer(power.operands[0]).operands[0];
    found->shift = scalars.producer(power.operands[0]).operands[1];
    if (before_widening(scalars, found->exponent) == before_widening(scalars, maxima[0].term) &&
        !formula.varies_along(found->shift, sink.over))
      return found;
  }
  return std::nullopt;
}

}  // namespace anygpu

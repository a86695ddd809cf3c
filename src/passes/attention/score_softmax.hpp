#pragma once

#include "passes/attention/score_factors.hpp"

namespace anygpu {

/// What it takes to recognise attention: exp(exponent - shift), the exponent's maximum, and a sum
/// of vectors whose weights have that power as their only factor with a score in it.
struct Softmax {
  Value power = -1;
  Value exponent = -1;
  Value shift = -1;
  ScoreFormula::Sink output;
  Factors weights;  ///< Those of the output's that vary along the keys.
  DType rounded_to = DType::F32;
};

std::optional<Softmax> softmax_in(const Graph& graph, const ScoreFormula& formula);

}  // namespace anygpu

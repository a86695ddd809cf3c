#pragma once

#include "python/torch_signatures.hpp"

/// What Python has worked out for one call of a lowered op, with the sizes left open. It serves all
/// calls with the same Signature::Pattern.
struct Form {
  /// A new tensor, which is dense.
  struct Result {
    std::string dtype;
    Blank blank;  ///< Its sizes are positions in Pattern::sizes, and it has no strides.
    /// For each dimension, those whose sizes multiply to its stride.
    std::vector<std::vector<int>> inner;
  };

  /// Has no tensors and no results.
  anygpu::aten::Description description;
  /// By the schema's names: their numbers among the call's tensors, or -1 for None.
  std::map<std::string, std::vector<int>> tensors;
  std::vector<std::string> dtypes;  ///< Of the call's tensors.
  std::vector<Result> results;      ///< If there are none, the op writes its first tensor.
};

/// The call's entry, and whether it serves only these numbers. Nothing if it cannot be lowered.
std::optional<std::pair<Entry, bool>> lower(const Form& form, const Signature& call,
                                            std::span<const int64_t> sizes);

/// Of each of the call's tensors, which have those types.
std::vector<anygpu::aten::Layout> layouts_of(const Signature& call,
                                             const std::vector<std::string>& dtypes);

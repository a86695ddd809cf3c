#pragma once

#include "ir/contraction.hpp"

namespace anygpu {

/// Labels for the dimensions of contractions. An index map is written once in the labels'
/// variables, and then becomes a view over any list of them.
class Labels {
 public:
  int64_t add(Size size);
  Index operator[](int64_t label) const;
  Shape shape(const Ints& labels) const { return pick(sizes_, labels); }

  /// `labels` without those of size 1, which would only tell equal kernels apart.
  Ints without_units(const Ints& labels) const;

  /// A view of `source` with one dimension for each label; zero where the guard fails.
  Value view_over(Graph& graph, Value source, const Ints& labels, const IndexMap& map) const;

 private:
  Shape sizes_;
};

}  // namespace anygpu

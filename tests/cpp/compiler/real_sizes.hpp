#pragma once

// Seeded programs for each template, at the sizes of real networks.

#include "support.hpp"

namespace anygpu {

enum class Workload : uint8_t {
  Maps,
  Reductions,
  Rows,
  Products,
  Convolutions,
  Attention,
  Indexing,
  Scans,
  Composed,
  Loops,
};
std::ostream& operator<<(std::ostream& out, Workload workload);

struct RealSizedCase {
  Program program;
  std::vector<Tensor> arguments;
  /// As a share of a result's largest magnitude. Most cases are exact in any order of their sums.
  double tolerance = 0;
  Strategy options{.fold_constants = false};
};

/// Its tensors are of the float type `dtype`.
RealSizedCase real_sized_case(Workload workload, DType dtype, uint64_t seed,
                              Varying vary = std::identity());

}  // namespace anygpu

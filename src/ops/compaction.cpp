#include "ops/compaction.hpp"

#include "ops/indexing.hpp"
#include "ops/layers.hpp"

namespace anygpu {

Expr placed(const Expr& values, const Expr& places, const Expr& target) {
  const Indexing how{.collapsed_dims = {0}, .indexed_dims = {0}, .vector_dim = 1};
  if (target.elements() == 0) return target;
  return target.with(scatter(target.graph(), target.value(), places.value(), values.value(), how,
                             true, overwriting_region(target.dtype())));
}

Expr true_positions(const Expr& mask, Size count) {
  const Expr is_set = mask.reshaped({mask.elements()});
  const Expr places = where(is_set, running_total(is_set.to(DType::S32), Fn::Add, 0) - 1, -1);
  const Expr lacking = mask.with(splat(mask.graph(), Scalar::of(DType::S32, -1), {count}));
  return placed(places.positions(0), places, lacking);
}

}  // namespace anygpu

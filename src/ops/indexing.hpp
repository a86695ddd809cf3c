#pragma once

// Appends reads and writes at positions that are known only at run time.

#include "ir/graph.hpp"

namespace anygpu {

/// A scatter's region that takes the update, and drops the old value.
Graph overwriting_region(DType dtype);

/// Starts are integer scalars, clamped so that the slice fits.
Value dynamic_slice(Graph& graph, Value source, const Values& starts, const Shape& sizes);
Value dynamic_update_slice(Graph& graph, Value target, Value update, const Values& starts);

/// How a gather or a scatter relates three tensors: the indexed one, the indices, and the slices
/// (a gather's result, a scatter's updates). The fields are StableHLO's.
struct Indexing {
  Ints window_dims;        ///< Of the slices: those that run along the indexed tensor.
  Ints collapsed_dims;     ///< Of the indexed tensor: one element is taken.
  Ints batch_dims;         ///< Of the indexed tensor: paired with `index_batch_dims`.
  Ints index_batch_dims;   ///< Of the indices.
  Ints indexed_dims;       ///< Of the indexed tensor: one for each entry of an index vector.
  int64_t vector_dim = 0;  ///< Of the indices: holds the vectors, or is the rank for scalars.
};

/// Starts are clamped so that the slice fits.
Value gather(Graph& graph, Value source, Value indices, const Indexing& how, const Shape& result);

/// A slice that does not fit is skipped whole.
Value scatter(Graph& graph, Value target, Value indices, Value updates, const Indexing& how,
              bool unique, Graph combine);

}  // namespace anygpu

#pragma once

// Each template spreads a kind of work over groups and items. Launches have one dimension.

#include "kernel/builder.hpp"

namespace anygpu {

void emit_kernel(Builder& builder, const MapWork& work);
void emit_kernel(Builder& builder, const ReduceWork& work);
void emit_kernel(Builder& builder, const RowWork& work);
void emit_kernel(Builder& builder, const LoopWork& work);
void emit_kernel(Builder& builder, const LineWork& work);
void emit_kernel(Builder& builder, const TransformWork& work);
void emit_kernel(Builder& builder, const ProductWork& work);
void emit_kernel(Builder& builder, const AttentionWork& work);

/// What the group with that number does of the reduction.
void emit_reduction(Builder& builder, const ReduceWork& work, const Index& group);

inline Index ceil_div(const Index& size, int64_t step) { return (size + (step - 1)) / step; }

}  // namespace anygpu

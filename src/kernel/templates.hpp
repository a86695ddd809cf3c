#pragma once

// Each template spreads a kind of work over groups and items. Launches have one dimension.

#include "kernel/builder.hpp"

namespace anygpu {

void emit_kernel(Builder& builder, const MapWork& work);
void emit_kernel(Builder& builder, const ReduceWork& work);
void emit_kernel(Builder& builder, const RowWork& work);
void emit_kernel(Builder& builder, const TransformWork& work);
void emit_kernel(Builder& builder, const ProductWork& work);
void emit_kernel(Builder& builder, const AttentionWork& work);

inline Index ceil_div(const Index& size, int64_t step) { return (size + (step - 1)) / step; }

}  // namespace anygpu

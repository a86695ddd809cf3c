#pragma once

#include "kernel/builder.hpp"

namespace anygpu {

/// Adds terms of the form x * (code * scale + offset) to a total, with or without the offset.
/// Neighbours that share a scale are summed first and scaled once, which nearly halves the
/// arithmetic of a product with packed weights. Nothing if the terms are of another form.
std::optional<Reg> add_scaled_terms(Builder& builder, const Regs& terms, Reg total);

}  // namespace anygpu

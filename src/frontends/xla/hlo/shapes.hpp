// XLA's ShapeProto and LiteralProto.
#pragma once

#include "base/protobuf.hpp"
#include "frontends/xla/stablehlo/attributes.hpp"

namespace anygpu::hlo {

/// A tuple's tensors from left to right, at any depth. A dynamic size is given by its bound.
std::vector<Type> leaves_of(const Message& shape, int depth = 0);
/// How many of them come before the element with that path.
size_t leaves_before(const Message& shape, const Ints& path);
std::vector<stablehlo::Literal> literals_of(const Message& literal, int depth = 0);

}  // namespace anygpu::hlo

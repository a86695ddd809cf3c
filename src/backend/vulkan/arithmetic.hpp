#pragma once

#include "backend/vulkan/spirv.hpp"
#include "ir/arithmetic.hpp"

namespace anygpu::vulkan {

/// The operations on scalars that SPIR-V has an instruction or two for. They are as exact as the
/// driver makes them.
class Arithmetic {
 public:
  explicit Arithmetic(SpirvFunction& function) : f_(function), module_(function.module()) {}

  /// `from` is the type of the last operand.
  Id apply(Fn fn, DType from, DType to, const Words& in);
  Id convert(Id value, DType from, DType to);
  Id multiply_add(DType dtype, const Words& in, size_t lanes = 1);
  /// The same bits as scalars of another type, which may be more or fewer.
  Words regroup(const Words& values, DType from, DType to);

  /// From the bits of float16, as u16, to float32.
  Words widen_halves(const Words& halves);
  /// Words of two float16 each. Unless the driver `rounds` them, the values must be exact.
  Words to_pairs(const Words& values, bool rounds);

  Id vector(DType dtype, const Words& lanes);
  Words lanes(Id vector, DType dtype, size_t count);
  Id bitcast(Id value, Id type) { return f_.pure(spv::OpBitcast, type, {value}); }

 private:
  Id on_floats(Fn fn, DType dtype, const Words& in);
  Id on_integers(Fn fn, DType dtype, const Words& in);
  Id count_bits(Fn fn, DType dtype, Id value);
  Id glsl(GLSLstd450 instruction, Id type, const Words& in);

  SpirvFunction& f_;
  SpirvModule& module_;
  std::map<Words, Id> wholes_;  ///< By the parts into which they were split.
};

}  // namespace anygpu::vulkan

#include "ops/reinterpret.hpp"

namespace anygpu {

Expr reinterpret(const Expr& tensor, const Type& type) {
  if (tensor.dtype() == type.dtype) return tensor.reshaped(type.shape);
  const int64_t from = bytes_of(tensor.dtype());
  const int64_t to = bytes_of(type.dtype);
  const DType target = integer_type(to, false);
  const DType wide = integer_type(std::max(from, to), false);
  Expr bits = tensor.dtype() == DType::Pred ? tensor.to(DType::U8)
                                            : tensor.bits_as(integer_type(from, false));
  if (from != to) {
    const Shape pieces{type.bytes() / std::max(from, to), std::max(from, to) / std::min(from, to)};
    const Expr words =
        from > to ? bits.reshaped({pieces[0], 1}).spread(pieces) : bits.reshaped(pieces).to(wide);
    const Expr shifts = (words.positions(1) * static_cast<double>(8 * std::min(from, to))).to(wide);
    bits = from > to ? (words >> shifts).to(target) : (words << shifts).reduced(Fn::Add, {1});
  }
  return (type.dtype == DType::Pred ? bits.to(type.dtype) : bits.bits_as(type.dtype))
      .reshaped(type.shape);
}

}  // namespace anygpu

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
    if (from > to) {
      const Expr words = bits.reshaped({pieces[0], 1}).spread(pieces);
      bits = (words >> (words.positions(1) * static_cast<double>(8 * to)).to(wide)).to(target);
    } else {
      // Without a reduction, so that a reader makes only the elements that it needs.
      const Expr parts = bits.reshaped(pieces);
      bits = parts.sliced(1, 0, 1).to(wide);
      for (int64_t i = 1; i < to / from; ++i)
        bits = bits | parts.sliced(1, i, i + 1).to(wide) << static_cast<double>(8 * from * i);
    }
  }
  return (type.dtype == DType::Pred ? bits.to(type.dtype) : bits.bits_as(type.dtype))
      .reshaped(type.shape);
}

}  // namespace anygpu

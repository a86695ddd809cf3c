#include "ops/addressing.hpp"

#include "base/error.hpp"
#include "ops/layers.hpp"
#include "ops/movement.hpp"

namespace anygpu {

Addressing Addressing::by_element(const Shape& tensor, const Expr& index, int64_t dim,
                                  Negatives negatives, const Check& check) {
  if (index.elements() == 0) return {tensor, index.shape()};
  require(index.rank() == std::ssize(tensor),
          "the index must have as many dimensions as the tensor");
  Addressing points(tensor, index.shape());
  for (const int64_t other : other_dims(index.rank(), {dim})) points.run_along(other, other);
  points.look_up(dim, index, negatives, check);
  return points;
}

Addressing Addressing::by_slice(const Shape& tensor, const Expr& index, int64_t dim,
                                Negatives negatives, const Check& check) {
  return by_arrays(tensor, concat(std::vector<std::optional<Expr>>(dim), {index}), negatives,
                   check);
}

Addressing Addressing::by_arrays(const Shape& tensor,
                                 const std::vector<std::optional<Expr>>& indices,
                                 Negatives negatives, const Check& check) {
  Ints indexed;
  Exprs given;
  Shape common;
  for (int64_t dim = 0; dim < std::ssize(indices); ++dim) {
    const std::optional<Expr>& index = indices[dim];
    if (!index) continue;
    indexed.push_back(dim);
    given.push_back(*index);
    if (index->rank() > std::ssize(common))
      common = concat(Shape(index->rank() - common.size(), 1), common);
    const Shape sizes = with_rank(*index, std::ssize(common)).shape();
    for (size_t i = 0; i < common.size(); ++i) common[i] = common[i] == 1 ? sizes[i] : common[i];
  }
  require(!indexed.empty() && indices.size() <= tensor.size(), "the indices do not fit the tensor");
  const int64_t first =
      indexed.back() - indexed.front() + 1 == std::ssize(indexed) ? indexed.front() : 0;
  const Ints kept = other_dims(std::ssize(tensor), indexed);
  const Shape others = pick(tensor, kept);
  Addressing points(tensor,
                    concat(concat(sublist(others, 0, first), common), sublist(others, first)));
  check_shape(points.shape());
  if (product(points.shape()) == 0) return points;
  for (int64_t i = 0; i < std::ssize(kept); ++i)
    points.run_along(kept[i], i < first ? i : i + std::ssize(common));
  for (size_t i = 0; i < given.size(); ++i) {
    const Shape sizes = concat(with_rank(given[i], first + std::ssize(common)).shape(),
                               Shape(others.size() - first, 1));
    points.look_up(indexed[i], given[i].reshaped(sizes), negatives, check);
  }
  return points;
}

void Addressing::run_along(int64_t dim, int64_t axis) {
  require(shape_.at(axis) <= tensor_.at(dim), "the index is larger than the tensor in dimension {}",
          dim);
  map_.coordinates[dim] = axes_of(shape_)[axis];
}

void Addressing::look_up(int64_t dim, const Expr& index, Negatives negatives, const Check& check) {
  const Size size = tensor_.at(dim);
  require(is_integer(index.dtype()), "an index must hold whole numbers");
  require(size > 0, "index is out of bounds for a dimension of size 0");
  if (size > INT32_MAX) fail(Fault::Unsupported, "cannot index a dimension of 2^31 or more");
  const Expr wide = bytes_of(index.dtype()) < 4 ? index.to(DType::S32) : index;
  const Expr end = wide.with(iota(wide.graph(), {wide.dtype(), {}}, size));
  const Expr at = negatives == Negatives::FromEnd ? where(wide < 0, wide + end, wide) : wide;
  if (check) check((at < 0) | (at >= end));
  map_.dynamic.push_back({0, tensor_[dim] - 1});
  map_.coordinates[dim] =
      Index::variable(static_cast<int>(shape_.size() + indices_.size()), map_.dynamic.back());
  indices_.push_back(at.to(DType::S32).spread(shape_).value());
}

void Addressing::only_if(const Expr& holds) {
  map_.dynamic.push_back({0, 1});
  const auto variable = static_cast<int>(shape_.size() + indices_.size());
  map_.guard.non_negative(Index::variable(variable, map_.dynamic.back()) - 1);
  indices_.push_back(with_rank(holds.to(DType::S32), std::ssize(shape_)).spread(shape_).value());
}

Expr Addressing::take(const Expr& tensor) const {
  if (product(shape_) == 0) return tensor.with(splat(tensor.graph(), {tensor.dtype()}, shape_));
  return tensor.with(view(tensor.graph(), tensor.value(), shape_, map_, std::nullopt, indices_));
}

Expr Addressing::put(const Expr& target, const Expr& updates, std::optional<Fn> fn) const {
  if (product(shape_) == 0) return target;
  const DType dtype = fn ? computed_as(target.dtype()) : target.dtype();
  Graph region;
  const Values pair{region.add_parameter({dtype, {}}), region.add_parameter({dtype, {}})};
  region.results = {
      fn ? apply(region, *fn == Fn::Add && target.dtype() == DType::Pred ? Fn::Max : *fn, pair)
         : pair[1]};
  const Ints serial = filtered(sequence(std::ssize(shape_)), [&](int64_t axis) {
    return shape_[axis] > 1 && !contains(map_.coordinates, axes_of(shape_)[axis]);
  });
  const Values operands{target.to(dtype).value(),
                        updates.to(target.dtype()).to(dtype).spread(shape_).value()};
  return target.with(target.graph().add(Scatter{map_, serial, is_sorted_},
                                        concat(operands, indices_), {{dtype, tensor_}},
                                        {region})[0]);
}

Expr Addressing::average(const Expr& target, const Expr& updates, bool counts_target) const {
  const auto wide = [](const Expr& x) {
    return x.to(is_integer(x.dtype()) ? DType::S64 : computed_as(x.dtype()));
  };
  const Expr terms = wide(updates.to(target.dtype()));
  const Expr total =
      put(counts_target ? wide(target) : put(wide(target), terms.filled(0), std::nullopt), terms,
          Fn::Add);
  const Expr count = larger(put(total.filled(counts_target ? 1 : 0), terms.filled(1), Fn::Add), 1);
  return (is_integer(total.dtype()) ? total - floor_remainder(total, count) : total) / count;
}

}  // namespace anygpu

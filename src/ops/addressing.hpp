#pragma once

#include <functional>
#include <optional>

#include "ops/expression.hpp"

namespace anygpu {

/// What a negative index means.
enum class Negatives : uint8_t { Outside, FromEnd };

/// Which element of a tensor belongs to each point of a shape, by indices that are tensors.
class Addressing {
 public:
  /// Is told which indices lie outside. Those are clamped. It may be null.
  using Check = std::function<void(const Expr& is_outside)>;

  /// The index has an element for each point, and stands for one dimension.
  static Addressing by_element(const Shape& tensor, const Expr& index, int64_t dim,
                               Negatives negatives, const Check& check);
  /// The index's dimensions stand in the place of one.
  static Addressing by_slice(const Shape& tensor, const Expr& index, int64_t dim,
                             Negatives negatives, const Check& check);
  /// As in NumPy: the indices are broadcast together, and their dimensions stand in the place of
  /// those they index, or in front if those are not neighbours.
  static Addressing by_arrays(const Shape& tensor, const std::vector<std::optional<Expr>>& indices,
                              Negatives negatives, const Check& check);

  Addressing(Shape tensor, Shape shape)
      : tensor_(std::move(tensor)), shape_(std::move(shape)), map_{Coordinates(tensor_.size())} {}
  void run_along(int64_t dim, int64_t axis);
  /// The index has size 1 along the axes that it does not depend on.
  void look_up(int64_t dim, const Expr& index, Negatives negatives = Negatives::Outside,
               const Check& check = nullptr);
  /// Unless that scalar holds, no point has an element, and nothing is put.
  void only_if(const Expr& holds);
  /// Promises that points with the same element are neighbours.
  void assume_sorted() { is_sorted_ = true; }

  const Shape& shape() const { return shape_; }
  Expr take(const Expr& tensor) const;
  /// Without a function, the last update of an element stands.
  Expr put(const Expr& target, const Expr& updates, std::optional<Fn> fn) const;
  /// The mean of each element's updates, and of itself if it counts. Whole numbers round down.
  Expr average(const Expr& target, const Expr& updates, bool counts_target) const;

 private:
  Shape tensor_;
  Shape shape_;
  IndexMap map_;
  Values indices_;
  bool is_sorted_ = false;
};

}  // namespace anygpu

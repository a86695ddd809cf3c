#include "passes/convolution/labelled_views.hpp"

#include "ops/movement.hpp"

namespace anygpu {

int64_t Labels::add(Size size) {
  sizes_.push_back(size);
  return std::ssize(sizes_) - 1;
}

Index Labels::operator[](int64_t label) const {
  return Index::axis(static_cast<int>(label), sizes_.at(label));
}

Ints Labels::without_units(const Ints& labels) const {
  return filtered(labels, [&](int64_t label) { return sizes_.at(label) != 1; });
}

Value Labels::view_over(Graph& graph, Value source, const Ints& labels, const IndexMap& map) const {
  const Coordinates axes = axes_of(shape(labels));
  Coordinates renamed(sizes_.size());
  for (size_t dim = 0; dim < labels.size(); ++dim) renamed[labels[dim]] = axes[dim];
  return view(graph, source, shape(labels),
              {mapped(map.coordinates, [&](const Index& at) { return at.substitute(renamed); }),
               map.guard.substitute(renamed)});
}

}  // namespace anygpu

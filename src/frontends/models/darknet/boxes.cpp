#include "frontends/models/darknet/boxes.hpp"

#include "base/error.hpp"
#include "ops/layers.hpp"

namespace anygpu::darknet {

Boxes::Boxes(const Section& section, int64_t channels, std::optional<Tree> tree)
    : kind_(section.kind),
      classes_(section.integer("classes", 20, 1)),
      stretch_(section.real("scale_x_y", 1)),
      is_squashed_(section.integer("new_coords", 0) != 0),
      has_softmax_(section.integer("softmax", 0) != 0),
      tree_(std::move(tree)) {
  require(!tree_ || tree_->classes() == classes_, "{}: the tree has {} classes, not {}",
          section.where, tree_ ? tree_->classes() : 0, classes_);
  if (kind_ == "region" && !has_softmax_)
    fail(Fault::Unsupported, "{}: [region] needs softmax=1", section.where);
  const std::vector<double> all = section.reals("anchors");
  const int64_t total =
      std::min<int64_t>(section.integer("num", INT32_MAX, 1), std::ssize(all) / 2);
  for (const int64_t number : section.has("mask") ? section.integers("mask") : sequence(total)) {
    require(number >= 0 && number < total, "{}: there is no anchor {}", section.where, number);
    anchors_.insert(anchors_.end(), {all[2 * number], all[2 * number + 1]});
  }
  require(section.integer("coords", 4) == 4, "{}: 'coords' must be 4", section.where);
  const int64_t needed = count() * (coordinates() + 1 + classes_);
  require(needed == channels, "{}: [{}] needs {} filters before it, not {}", section.where, kind_,
          needed, channels);
}

Expr Boxes::write(const Expr& x, const Shape& picture) const {
  const Shape in = x.shape();
  const int64_t first = coordinates();
  const Expr raw = x.transposed({0, 2, 3, 1})
                       .reshaped({in[0], in.at(2), in.at(3), count(), first + 1 + classes_});
  const auto unit = [&](const Expr& some) { return is_squashed_ ? some : sigmoid(some); };
  const Expr is_across = equal(raw.sliced(4, 0, 2).positions(4), 0);
  const auto across_and_down = [&](const Shape& of) {
    return where(is_across, is_across.to(DType::S32).filled_with(of[3]),
                 is_across.to(DType::S32).filled_with(of[2]))
        .to(DType::F32);
  };
  // A Gaussian layer has an uncertainty after each of the four.
  const Shape front = sublist(raw.shape(), 0, 4);
  const Expr pairs = raw.sliced(4, 0, first).reshaped(concat(front, {4, first / 4}));
  const auto column = [&](int64_t i) {
    return pairs.sliced(5, i, i + 1).reshaped(concat(front, {4}));
  };

  const Expr offset = unit(column(0).sliced(4, 0, 2)) * stretch_ - (stretch_ - 1) / 2;
  const Expr cell = where(is_across, raw.positions(2), raw.positions(1)).to(DType::F32);
  const Expr sides = column(0).sliced(4, 2, 4);
  const Expr anchors =
      x.with(constant(x.graph(), Tensor::from({DType::F32, {1, 1, 1, count(), 2}}, anchors_)));
  const Expr size = (is_squashed_ ? 4 * sides * sides : apply(Fn::Exp, {sides})) * anchors;
  const Expr object = unit(raw.sliced(4, first, first + 1));
  const Expr logits = raw.sliced(4, first + 1, raw.size(4));
  Expr classes = has_softmax_ ? softmax(logits, 4) : unit(logits);
  if (tree_) classes = tree_->probabilities(logits);
  if (first == 8) classes = classes * (1 - mean_of(sigmoid(column(1)), {4}));
  return joined(
             {(cell + offset) / across_and_down(in),
              size / across_and_down(kind_ == "region" ? in : picture), object, object * classes},
             4)
      .reshaped({in[0], in[2] * in[3] * count(), width()});
}

}  // namespace anygpu::darknet

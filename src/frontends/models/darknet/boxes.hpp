#pragma once

#include "frontends/models/darknet/config.hpp"
#include "frontends/models/darknet/tree.hpp"

namespace anygpu::darknet {

/// A [yolo], [gaussian_yolo] or [region] layer: it makes boxes of the channels at each cell.
class Boxes {
 public:
  Boxes(const Section& section, int64_t channels, std::optional<Tree> tree);

  /// The centre, the size, the objectness, and each class's probability times that.
  int64_t width() const { return 5 + classes_; }
  /// As [batch, boxes, width()], in fractions of the picture.
  Expr write(const Expr& x, const Shape& picture) const;

 private:
  int64_t count() const { return std::ssize(anchors_) / 2; }
  int64_t coordinates() const { return kind_ == "gaussian_yolo" ? 8 : 4; }

  std::string kind_;
  int64_t classes_;
  double stretch_;
  bool is_squashed_;
  bool has_softmax_;
  std::vector<double> anchors_;
  std::optional<Tree> tree_;
};

}  // namespace anygpu::darknet

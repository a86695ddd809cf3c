#include "frontends/models/darknet/tree.hpp"

#include <cmath>
#include <sstream>

#include "base/error.hpp"

namespace anygpu::darknet {
namespace {

/// For each class, the element of the class that it is linked to, or `otherwise` where that is -1.
Expr linked(const Expr& x, const Ints& links, double otherwise) {
  const Type type{DType::S32, concat(Shape(x.rank() - 1, 1), {std::ssize(links)})};
  const auto numbers = mapped(links, [](int64_t link) { return static_cast<double>(link); });
  const Expr at = x.with(constant(x.graph(), Tensor::from(type, numbers)));
  return where(at >= 0, x.taken(x.rank() - 1, at), otherwise);
}

/// Combines each element with all that its links lead to. The links reach twice as far in each
/// step.
Expr along_links(Expr x, Ints links, Fn fn, double identity) {
  while (std::ranges::max(links) >= 0) {
    x = apply(fn, {x, linked(x, links, identity)});
    links = mapped(links, [&](int64_t link) { return link < 0 ? link : links[link]; });
  }
  return x;
}

}  // namespace

Tree::Tree(const std::vector<Line>& lines) {
  for (const auto& [where, words] : lines) {
    std::istringstream line(words);
    line.imbue(std::locale::classic());
    std::string name;
    int64_t parent = 0;
    require(line >> name >> parent && line.eof() && parent >= -1 && parent < classes(),
            "{}: expected a name, and the number of an earlier class or -1", where);
    parents_.push_back(parent);
  }
}

Expr Tree::probabilities(const Expr& logits) const {
  const int64_t dim = logits.rank() - 1;
  const auto is_first = [&](int64_t i) { return i == 0 || parents_[i] != parents_[i - 1]; };
  const Ints before =
      mapped(sequence(classes()), [&](int64_t i) { return is_first(i) ? -1 : i - 1; });
  Ints last = sequence(classes());
  for (int64_t i = classes() - 1; i > 0; --i) {
    if (!is_first(i)) last[i - 1] = last[i];
  }
  const auto of_siblings = [&](const Expr& x, Fn fn, double identity) {
    return linked(along_links(x, before, fn, identity), last, 0);
  };
  const Expr powers = apply(Fn::Exp, {logits - of_siblings(logits, Fn::Max, -INFINITY)});
  const Expr all = along_links(powers / of_siblings(powers, Fn::Add, 0), parents_, Fn::Mul, 1);
  const Expr number = all.positions(dim);
  return where(equal(number, where(all > 0.5, number, -1).reduced(Fn::Max, {dim})), all, 0);
}

}  // namespace anygpu::darknet

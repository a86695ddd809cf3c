#include "schedule/kernel.hpp"

namespace anygpu {
namespace {

template <class Pointer, class Work>
void collect(Work& work, std::vector<Pointer>& bodies) {
  if constexpr (requires { work.index(); }) {
    std::visit([&](auto& kind) { collect(kind, bodies); }, work);
  } else if constexpr (requires { work.sections; }) {
    for (auto& section : work.sections) collect(section, bodies);
  } else if constexpr (requires { work.stages; }) {
    for (auto& stage : work.stages) collect(stage, bodies);
  } else if constexpr (requires { work.body; }) {
    bodies.push_back(&work.body);
  } else if constexpr (requires { work.combine; }) {
    bodies.insert(bodies.end(), {&work.start, &work.element, &work.combine, &work.finish});
  } else if constexpr (requires { work.weigh; }) {
    bodies.insert(bodies.end(), {&work.weigh, &work.span, &work.statistics});
    for (auto& product : work.products) collect(product, bodies);
    for (auto& sum : work.sums) collect(sum, bodies);
  } else if constexpr (requires { work.matrix; }) {
    bodies.insert(bodies.end(), {&work.element, &work.finish, &work.factors});
  } else {
    bodies.insert(bodies.end(), {&work.rows, &work.columns, &work.finish, &work.counted});
  }
}

}  // namespace

std::vector<Body*> Kernel::bodies() {
  std::vector<Body*> all;
  collect(work, all);
  return all;
}

std::vector<const Body*> Kernel::bodies() const {
  std::vector<const Body*> all;
  collect(work, all);
  return all;
}

}  // namespace anygpu

#include "schedule/kernel.hpp"

namespace anygpu {
namespace {

template <class Pointer, class Work>
void collect(Work& work, std::vector<Pointer>& bodies) {
  if constexpr (requires { work.index(); }) {
    std::visit([&](auto& kind) { collect(kind, bodies); }, work);
  } else if constexpr (requires { work.sections; }) {
    for (auto& section : work.sections) collect(section, bodies);
  } else if constexpr (requires { work.trips; }) {
    for (auto& section : work.before) collect(section, bodies);
    for (auto& stage : work.stages) collect(stage, bodies);
    for (auto& section : work.after) collect(section, bodies);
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

template <class Pointer, class Work>
std::vector<Pointer> all_of(Work& work) {
  std::vector<Pointer> all;
  collect(work, all);
  return all;
}

}  // namespace

std::vector<Body*> Kernel::bodies() { return all_of<Body*>(work); }
std::vector<const Body*> Kernel::bodies() const { return all_of<const Body*>(work); }
std::vector<Body*> bodies_of(Stage& stage) { return all_of<Body*>(stage); }
std::vector<const Body*> bodies_of(const Stage& stage) { return all_of<const Body*>(stage); }

}  // namespace anygpu

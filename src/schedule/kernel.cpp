#include "schedule/kernel.hpp"

namespace anygpu {
namespace {

template <class Pointer, class Work>
std::vector<Pointer> bodies_of(Work& work) {
  if (auto* reduce = std::get_if<ReduceWork>(&work)) {
    return {&reduce->start, &reduce->element, &reduce->combine, &reduce->finish};
  }
  if (auto* product = std::get_if<ProductWork>(&work)) {
    return {&product->rows, &product->columns, &product->finish};
  }
  std::vector<Pointer> all;
  for (auto& section : std::get<MapWork>(work).sections) all.push_back(&section.body);
  return all;
}

}  // namespace

std::vector<Body*> Kernel::bodies() { return bodies_of<Body*>(work); }
std::vector<const Body*> Kernel::bodies() const { return bodies_of<const Body*>(work); }

}  // namespace anygpu

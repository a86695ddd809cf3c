#include "schedule/body.hpp"

namespace anygpu {

int Body::add(Step step) {
  steps.push_back(std::move(step));
  return static_cast<int>(steps.size()) - 1;
}

void Body::append(const Body& next) {
  const int first = static_cast<int>(steps.size());
  for (Step step : next.steps) {
    for (int& operand : step.operands) operand += first;
    steps.push_back(std::move(step));
  }
}

int Body::cost() const {
  int total = 0;
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::Apply) total += anygpu::cost(step.fn);
    if (step.is_access() || step.is_local()) total += 1;
  }
  return total;
}

void Body::transform(const std::function<Index(const Index&)>& change) {
  for (Step& step : steps) {
    if (step.is_access() || step.is_local() || step.kind == Step::Kind::Position)
      step.index = change(step.index);
    step.guard = step.guard.transform(change);
  }
}

bool is_vectorizable(const Step& access, int variable, Size extent, int64_t lanes) {
  if (!surely_divides(lanes, extent)) return false;
  constexpr int lane = kFirstDynamic - 1;
  const Index point = Index::axis(variable, extent / lanes) * lanes + Index::axis(lane, lanes);
  const auto stride = access.index.substitute(variable, point).stride(lane);
  return stride == 0 ||
         (stride == 1 && std::ranges::none_of(access.guard.bounds(), [&](auto& bound) {
            return (bound.substitute(variable, point) / lanes).mentions(lane);
          }));
}

bool is_contiguous(const Step& access, int variable) {
  const auto at = [&](int64_t position) {
    const Index address = access.index.hint().substitute([&](const Atom& atom) {
      return atom.variable == variable ? position : atom.range.low.hint();
    });
    return address.constant();
  };
  return at(1) - at(0) == 1;
}

}  // namespace anygpu

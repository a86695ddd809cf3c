#include "schedule/body.hpp"

namespace anygpu {
namespace {

/// Between the elements that an access touches at the first point, and so many further on.
int64_t distance(const Step& access, int variable, int64_t points) {
  const auto at = [&](int64_t position) {
    const Index address = access.index.hint().substitute([&](const Atom& atom) {
      return atom.variable == variable ? position : atom.range.low.hint();
    });
    return address.constant();
  };
  return at(points) - at(0);
}

}  // namespace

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

bool is_contiguous(const Step& access, int variable) { return distance(access, variable, 1) == 1; }

double stride_along(const Step& access, int variable) {
  constexpr int64_t points = 16;
  return static_cast<double>(distance(access, variable, points)) / points;
}

const Step* widest_load(const Body& body) {
  const auto span = [](const Step& step) {
    const bool is_load = step.kind == Step::Kind::Load;
    return is_load ? (step.index.range().high.hint() + 1) * bytes_of(step.dtype) : 0;
  };
  const auto widest = std::ranges::max_element(body.steps, {}, span);
  return widest == body.steps.end() || span(*widest) <= 0 ? nullptr : &*widest;
}

}  // namespace anygpu

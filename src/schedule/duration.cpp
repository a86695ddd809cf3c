#include "schedule/duration.hpp"

#include <cmath>

namespace anygpu {
namespace {

constexpr double kShareOfPeak = 0.25;
/// A scatter's item waits for memory in each of its rounds.
constexpr double kCyclesPerRound = 1000;
constexpr int kInstructionsPerEmulated = 200;
/// In a Fourier transform or a sort by digits.
constexpr double kInstructionsPerPointOfLine = 80;

class Estimator {
 public:
  explicit Estimator(const DeviceProfile& device) : device_(device) {}

  double operator()(const MapSection& section) const {
    const double rounds = count(section.rounds);
    return std::max(count(section.count) * rounds * once(section.body),
                    rounds * kCyclesPerRound / device_.cycles_per_second);
  }
  double operator()(const MapWork& work) const {
    double seconds = 0;
    for (const MapSection& section : work.sections) seconds += (*this)(section);
    return seconds;
  }
  double operator()(const ReduceWork& work) const {
    return count(work.results) *
           (count(work.terms) * (once(work.element) + once(work.combine)) + once(work.finish));
  }
  double operator()(const RowWork& work) const {
    double seconds = 0;
    for (const auto& stage : work.stages) seconds += std::visit(*this, stage);
    return seconds;
  }
  double operator()(const LoopWork& work) const { return work.seconds; }
  double operator()(const LineWork& work) const {
    const double own = std::holds_alternative<Scan>(work.op)
                           ? 3 * once(work.combine)
                           : kInstructionsPerPointOfLine / device_.operations_per_second();
    // A group's items run in step, however few there are.
    const double idle = count(device_.avoids(kSharedLines) ? device_.wavefront : 1);
    return count(work.outer * work.length * work.inner) * idle *
           (once(work.element) + own + once(work.finish));
  }
  double operator()(const TransformWork& work) const {
    const double side = count(std::max(std::ssize(work.matrix), std::ssize(work.matrix[0])));
    return count(work.tiles) * side * side * (once(work.element) + once(work.finish));
  }
  double operator()(const ProductWork& work) const {
    // A side is padded to a tile, and a tile's operands are fetched once for all of it.
    const auto padded = [](const Index& side) { return std::max(count(side), 16.0); };
    const double term =
        1 / device_.operations_per_second() + (once(work.rows) + once(work.columns)) / 32;
    return count(work.b) * padded(work.m) * padded(work.n) *
           (count(work.k) * term + once(work.finish));
  }
  double operator()(const AttentionWork& work) const {
    const ProductWork& first = work.products[0];
    double seconds = count(first.b * first.m * first.n) * once(work.weigh);
    for (const ProductWork& one : concat(work.products, work.sums)) seconds += (*this)(one);
    return seconds;
  }

 private:
  static double count(const Index& size) { return static_cast<double>(size.constant().hint()); }

  double once(const Body& body) const {
    int64_t bytes = 0;
    for (const Step& step : body.steps) bytes += step.is_access() ? bytes_of(step.dtype) : 0;
    return std::max((body.cost() + emulated_cost(body, device_)) / device_.operations_per_second(),
                    count(bytes) / device_.bytes_per_second);
  }

  const DeviceProfile& device_;
};

}  // namespace

int emulated_cost(const Body& body, const DeviceProfile& device) {
  if (device.has_float64) return 0;
  int total = 0;
  for (const Step& step : body.steps) {
    if (step.kind != Step::Kind::Apply || step.fn == Fn::Select) continue;
    if (step.dtype == DType::F64 || body.steps[step.operands[0]].dtype == DType::F64)
      total += kInstructionsPerEmulated * cost(step.fn);
  }
  return total;
}

double cautious_seconds(const Kernel& kernel, const DeviceProfile& device) {
  return std::visit(Estimator(device), kernel.work) / kShareOfPeak;
}

int64_t pieces_for(double seconds, const DeviceProfile& device) {
  const double pieces = std::ceil(seconds / device.seconds_per_submission);
  return device.is_cpu ? 1 : static_cast<int64_t>(std::clamp(pieces, 1.0, 1e6));
}

Size points_of(const Kernel& kernel) {
  const auto of_product = [](const ProductWork& work) { return work.b * work.m * work.n * work.k; };
  const Overloaded points{
      [](const MapWork& work) {
        Index sum;
        for (const MapSection& section : work.sections) sum = sum + section.count * section.rounds;
        return sum;
      },
      [](const ReduceWork& work) { return work.results * work.terms; },
      [](const RowWork& work) { return work.rows * work.length; },
      [](const LoopWork& work) { return work.groups * work.trips; },
      [](const LineWork& work) { return work.outer * work.length * work.inner; },
      [](const TransformWork& work) { return work.tiles; },
      of_product,
      [&](const AttentionWork& work) { return of_product(work.products[0]); }};
  return std::visit(points, kernel.work).constant();
}

std::map<Value, Size> bytes_asked(const Kernel& kernel) {
  std::map<Value, Size> bytes;
  Size repeats = 1;
  const auto add = [&](const Body& body, const Index& points) {
    for (const Step& step : body.steps) {
      if (step.is_access())
        bytes[step.number] += repeats * points.constant() * bytes_of(step.dtype);
    }
  };
  const Overloaded stage{[&](const MapSection& map) { add(map.body, map.count * map.rounds); },
                         [&](const ReduceWork& work) {
                           add(work.element, work.results * work.terms);
                           add(work.finish, work.results);
                         }};
  const auto multiply = [&](const ProductWork& work) {
    add(work.rows, work.b * work.m * work.k);
    add(work.columns, work.b * work.n * work.k);
    add(work.finish, work.b * work.m * work.n);
  };
  std::visit(Overloaded{[&](const MapWork& work) { std::ranges::for_each(work.sections, stage); },
                        [&](const ReduceWork& work) { stage(work); },
                        [&](const RowWork& work) {
                          for (const auto& one : work.stages) std::visit(stage, one);
                        },
                        [&](const LoopWork& work) {
                          repeats = work.groups.constant();
                          std::ranges::for_each(concat(work.before, work.after), stage);
                          repeats *= work.trips;
                          for (const auto& one : work.stages) std::visit(stage, one);
                        },
                        [&](const LineWork& work) {
                          add(work.element, points_of(kernel));
                          add(work.finish, points_of(kernel));
                        },
                        [&](const TransformWork& work) {
                          add(work.element,
                              work.tiles * std::ssize(work.matrix[0]) * std::ssize(work.matrix[0]));
                          add(work.finish,
                              work.tiles * std::ssize(work.matrix) * std::ssize(work.matrix));
                        },
                        multiply,
                        [&](const AttentionWork& work) {
                          const ProductWork& first = work.products[0];
                          std::ranges::for_each(concat(work.products, work.sums), multiply);
                          add(work.weigh, first.b * first.m * first.n);
                          add(work.statistics, first.b * first.m);
                        }},
             kernel.work);
  return bytes;
}

}  // namespace anygpu

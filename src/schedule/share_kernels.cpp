#include "schedule/share_kernels.hpp"

#include <map>
#include <set>

#include "base/archive.hpp"

namespace anygpu {
namespace {

constexpr size_t kFewestKinds = 4;
constexpr int64_t kWidestVector = 16;

/// Calls one function for each index and bound, and one for each literal that may change.
void visit_numbers(Kernel& kernel, const std::function<Index(const Index&)>& on_index,
                   const std::function<void(Step&)>& on_literal) {
  for (Body* body : kernel.bodies()) {
    body->transform(on_index);
    for (Step& step : body->steps) {
      const bool is_wide =
          step.dtype == DType::F32 || step.dtype == DType::S32 || step.dtype == DType::S64;
      if (step.kind == Step::Kind::Literal && is_wide) on_literal(step);
    }
  }
}

struct Taken {
  std::string rest;
  Ints numbers;
};

Taken take_numbers(const Kernel& kernel) {
  Taken taken;
  archive::Writer<> rest;
  const auto take = [&](const Index& index) {
    taken.numbers.push_back(index.constant());
    rest(index.terms());
    return index;
  };
  Kernel copy = kernel;
  visit_numbers(copy, take, [&](Step& step) {
    taken.numbers.push_back(static_cast<int64_t>(std::exchange(step.literal.bits, 0)));
  });
  for (const Body* body : copy.bodies()) {
    for (const Step& step : body->steps)
      rest(archived(step.kind, step.dtype, step.fn, step.is_atomic, step.operands, step.literal));
  }
  taken.rest = std::move(rest.bytes);
  return taken;
}

/// `columns` has each number's values in all the kernels.
Kernel with_arguments(Kernel kernel, const std::vector<Ints>& columns) {
  auto column = columns.begin();
  const auto on_index = [&](const Index& index) {
    const Ints& values = *column++;
    const auto [low, high] = std::ranges::minmax(values);
    if (low == high) return index;
    int64_t step = kWidestVector;
    for (const int64_t value : values) step = std::gcd(step, value - low);
    const int id = kFirstArgument + static_cast<int>(kernel.arguments.size());
    kernel.arguments.push_back({DType::S64, (index.constant() - low) / step, true});
    return index - index.constant() + low + Index::variable(id, {0, (high - low) / step}) * step;
  };
  visit_numbers(kernel, on_index, [&](Step& step) {
    const auto [low, high] = std::ranges::minmax(*column++);
    if (low == high) return;
    step.kind = Step::Kind::Argument;
    step.number = static_cast<int>(kernel.arguments.size());
    kernel.arguments.push_back({step.dtype, static_cast<int64_t>(step.literal.bits)});
  });
  return kernel;
}

}  // namespace

void share_kernels(const std::vector<Kernel*>& kernels,
                   const std::function<bool(size_t, const Kernel&)>& has_room) {
  std::map<std::pair<std::string, int64_t>, std::vector<size_t>> similar;
  for (size_t i = 0; i < kernels.size(); ++i)
    similar[{kernels[i]->name, kernels[i]->points.hint()}].push_back(i);
  std::map<std::string, std::map<size_t, Ints>> alike;
  for (const auto& [key, members] : similar) {
    for (const size_t i : members.size() < kFewestKinds ? std::vector<size_t>() : members) {
      Taken taken = take_numbers(*kernels[i]);
      alike[archived(key, taken.rest)][i] = std::move(taken.numbers);
    }
  }
  for (const auto& [rest, members] : alike) {
    std::set<Ints> kinds;
    for (const auto& [i, numbers] : members) kinds.insert(numbers);
    if (kinds.size() < kFewestKinds) continue;
    const auto columns = mapped(sequence(std::ssize(*kinds.begin())), [&](int64_t position) {
      return mapped(kinds, [&](const Ints& numbers) { return numbers[position]; });
    });
    for (const auto& [i, numbers] : members) {
      if (Kernel shared = with_arguments(*kernels[i], columns); has_room(i, shared))
        *kernels[i] = std::move(shared);
    }
  }
}

}  // namespace anygpu

#include "frontends/torch/recorder/growth.hpp"

namespace anygpu::lazy {
namespace {

constexpr int64_t kFewestSpareRows = 16;

Type result_of(const Function& function) { return function.graph.type(function.graph.results[0]); }

}  // namespace

ContentPtr without_a_step(const FunctionPtr& function, const ContentPtr& operand) {
  if (function->growth == Growth::View)
    return std::make_shared<Content>(
        Content{.suspects = operand->suspects, .rows = operand, .view = function});
  if (function->growth != Growth::ToRows || !operand->rows) return nullptr;
  const Graph& view = operand->view->graph;
  return view.type(view.parameters()[0]) == result_of(*function) ? operand->rows : nullptr;
}

void Appends::expect(const Tape& tape) try {
  const Tape::Step& step = tape.steps.back();
  const ContentPtr& old = tape.places[step.operands[0]].input;
  if (!old || !old->buffer.memory) return;
  const Type type = result_of(*step.function);
  if (type.bytes() > device_.profile().max_allocation_bytes) return;
  if (old->capacity < type.bytes()) {
    const int64_t rows = type.shape[0];
    const int64_t capacity = type.bytes() / rows * (rows + std::max(rows / 8, kFewestSpareRows));
    Allocator::Block larger = device_.allocator().allocate(capacity);
    device_.copy(old->buffer, *larger, 0);
    old->buffer.memory = std::move(larger);
    old->capacity = capacity;
  }
  by_old_rows_[step.operands[0]] = step.first_result;
} catch (const Error& error) {
  if (error.fault() != Fault::OutOfMemory) throw;
}

std::vector<int> Appends::with_only_new_rows(const Tape& tape, std::vector<int> places) const {
  const std::vector<int> sorted = places;
  for (const auto [old, next] : by_old_rows_) {
    const auto found = std::ranges::lower_bound(sorted, next);
    if (found != sorted.end() && *found == next)
      places[found - sorted.begin()] = tape.maker_of(next).operands[1];
  }
  return places;
}

void Appends::finish(const Tape& tape, int place, const Buffer& new_rows) {
  const Tape::Step& step = tape.maker_of(place);
  Content& old = *tape.places[step.operands[0]].input;
  const ContentPtr next = tape.places[place].made.lock();
  device_.copy(new_rows.on_host ? device_.upload(new_rows.type, *new_rows.on_host) : new_rows,
               *old.buffer.memory, old.buffer.type.bytes());
  next->buffer = {result_of(*step.function), old.buffer.memory, nullptr, &device_};
  next->capacity = std::exchange(old.capacity, 0);
}

}  // namespace anygpu::lazy

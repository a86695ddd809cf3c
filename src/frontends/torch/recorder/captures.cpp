// How the recorder writes down what an op that is composed of others has recorded.

#include <map>

#include "base/lists.hpp"
#include "frontends/torch/recorder/recorder.hpp"

namespace anygpu::lazy {
namespace {

constexpr size_t kMostMergedSteps = 64;

/// The recorder itself has work to do for any other.
bool is_plain(const Tape::Step& step) {
  const Function& function = *step.function;
  return step.thread == this_thread() && !function.checks && function.draws == 0 &&
         function.growth == Growth::None && !function.is_layer;
}

}  // namespace

Capture Recorder::begin_capture(std::span<Cell* const> cells) {
  if (cuts_.is_due() && captures == 0) flush();
  ++captures;
  ++captures_of_all_threads;
  // The view of a grown tensor must be no part of the recipe.
  for (const Cell* cell : cells) {
    if (cell->content->rows) place_of(cell->content);
  }
  return {mapped(cells, [](const Cell* cell) { return cell->content; }), tape_.steps.size(),
          tape_.places.size(), reads_};
}

void Recorder::end_capture() {
  --captures;
  --captures_of_all_threads;
}

/// One step takes the place of the captured ones, so that this call's tape is like later ones.
void Recorder::merge_steps(const Capture& capture, std::span<Cell* const> cells,
                           std::span<Cell* const> results, const std::string& name) {
  // Another thread's capture may count on the tape's length.
  if (captures_of_all_threads > captures) return;
  const std::span steps = std::span(tape_.steps).subspan(capture.first_step);
  if (steps.size() < 2 || steps.size() > kMostMergedSteps || !std::ranges::all_of(steps, is_plain))
    return;
  std::vector<Cell*> holders(results.begin(), results.end());
  for (Cell* cell : cells) add_once(holders, cell);
  std::vector<int> kept;
  for (size_t place = capture.first_place; place < tape_.places.size(); ++place) {
    const std::weak_ptr<Content>& made = tape_.places[place].made;
    const auto holds = [&](const Cell* cell) { return cell->content == made.lock(); };
    if (made.expired()) continue;
    if (std::ranges::count_if(holders, holds) < made.use_count()) return;
    kept.push_back(static_cast<int>(place));
  }
  if (kept.empty()) return;

  const Work work(mapped(steps, [](const Tape::Step& step) { return &step; }), kept);
  Recipe::Step merged;
  for (const auto& [place, type] : work.inputs()) {
    const auto given = std::ranges::find_if(capture.before, [&](const ContentPtr& content) {
      return content->tape == tape_.number && content->place == place;
    });
    if (given == capture.before.end()) return;
    merged.operands.push_back(static_cast<int>(given - capture.before.begin()));
  }
  for (const Tape::Step& step : steps) {
    for (const Scalar& number : step.numbers) merged.numbers.push_back({-1, number});
  }
  merged.function = intern({name, work.graph(), merged.numbers.size()});

  const std::vector<ContentPtr> old =
      mapped(kept, [&](int at) { return tape_.places[at].made.lock(); });
  tape_.shorten(capture.first_step, capture.first_place);
  cuts_.shorten(capture.first_step);
  std::vector<ContentPtr> contents = capture.before;
  Generator unused;
  record(merged, contents, {}, unused);
  for (Cell* cell : holders) {
    if (!contains(old, cell->content)) continue;
    cell->content = contents[cells.size() + position_of(old, cell->content)];
    if (contains(cells, cell)) note_write(capture.before[position_of(cells, cell)], *cell->content);
  }
}

std::shared_ptr<Recipe> Recorder::captured(const Capture& capture, std::span<Cell* const> cells,
                                           std::span<Cell* const> results,
                                           const std::string& name) {
  if (capture.reads == reads_ && !name.empty()) merge_steps(capture, cells, results, name);
  // What a result's cell held on the way there is no value to fall back on.
  for (const Cell* result : results) {
    if (result->content->tape == tape_.number && !contains(capture.before, result->content))
      tape_.places[result->content->place].replaces = -1;
  }
  if (capture.reads != reads_) return nullptr;
  std::map<int, int> numbers;  // The recipe's, by place.
  int next = 0;
  for (const ContentPtr& content : capture.before) {
    if (content->tape == tape_.number) numbers.emplace(content->place, next);
    ++next;
  }
  bool is_closed = true;
  const auto number_at = [&](int place) {
    is_closed &= numbers.contains(place);
    return is_closed ? numbers.at(place) : 0;
  };
  const auto number_of = [&](const ContentPtr& content) {
    if (contains(capture.before, content)) return position_of(capture.before, content);
    return number_at(content->tape == tape_.number ? content->place : -1);
  };

  auto recipe = std::make_shared<Recipe>();
  for (const Tape::Step& step : std::span(tape_.steps).subspan(capture.first_step)) {
    if (step.thread != this_thread()) continue;
    const Function& function = *step.function;
    const size_t faults = function.checks ? 1 : 0;
    recipe->steps.push_back(
        {step.function, mapped(sublist(step.operands, 0, step.operands.size() - faults), number_at),
         mapped(sublist(step.numbers, 0, function.numbers - (function.draws > 0 ? 2 : 0)),
                [](Scalar fixed) { return Recipe::Source{-1, fixed}; })});
    for (int i = 0; i + faults < function.graph.results.size(); ++i)
      numbers[step.first_result + i] = next++;
  }
  for (int i = 0; i < std::ssize(cells); ++i) {
    if (cells[i]->content != capture.before[i])
      recipe->updates.emplace_back(i, number_of(cells[i]->content));
  }
  for (const Cell* result : results)
    recipe->results.emplace_back(number_of(result->content), result->bytes);
  return is_closed ? recipe : nullptr;
}

}  // namespace anygpu::lazy

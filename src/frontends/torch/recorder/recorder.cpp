#include "frontends/torch/recorder/recorder.hpp"

#include <set>
#include "base/lists.hpp"

namespace anygpu::lazy {
namespace {

constexpr size_t kMostEarlyReads = 8;

}  // namespace

Scalar as_scalar(const Number& number, DType dtype) {
  const auto* whole = std::get_if<int64_t>(&number);
  if (whole == nullptr) return Scalar::of(dtype, std::get<double>(number));
  return is_float(dtype) ? Scalar::of(dtype, static_cast<double>(*whole))
                         : Scalar::of_integer(dtype, *whole);
}

int Recorder::place_of(const ContentPtr& content) {
  if (content->tape == tape_.number) return content->place;
  if (content->failure) errors_.raise(*content->failure);
  if (content->buffer.on_host) device_.offloader().bring_back(content->buffer);
  if (content->rows) {
    const int rows = place_of(content->rows);
    tape_.steps.push_back({.function = content->view,
                           .operands = {rows},
                           .first_result = static_cast<int>(tape_.places.size()),
                           .thread = this_thread()});
    cuts_.add(content->view->id);
  }
  content->tape = tape_.number;
  content->place = static_cast<int>(tape_.places.size());
  tape_.places.push_back({content->rows ? nullptr : content});
  return content->place;
}

void Recorder::record(const Recipe::Step& step, std::vector<ContentPtr>& contents,
                      std::span<const Number> numbers, Generator& generator) {
  const Function& function = *step.function;
  Tape::Step recorded{.function = step.function, .thread = this_thread()};
  if (timeline_) recorded.recorded_ns = Timeline::now();
  Threads suspects = function.checks ? only(recorded.thread) : 0;
  recorded.operands.reserve(step.operands.size() + 1);
  for (const int operand : step.operands) {
    recorded.operands.push_back(place_of(contents[operand]));
    suspects |= contents[operand]->suspects;
  }
  if (function.checks) recorded.operands.push_back(place_of(errors_.last_fault()));
  if (const ContentPtr& veto = errors_.veto()) recorded.veto = place_of(veto);
  for (const auto& [argument, fixed] : step.numbers) {
    recorded.numbers.push_back(argument < 0 ? fixed : as_scalar(numbers[argument], fixed.dtype));
  }
  if (function.draws > 0) {
    recorded.numbers.push_back(Scalar::of_integer(DType::S64, generator.seed));
    recorded.numbers.push_back(Scalar::of_integer(DType::S64, generator.counter));
    generator.counter += function.draws;
  }
  recorded.first_result = static_cast<int>(tape_.places.size());
  for (size_t i = 0; i < function.graph.results.size(); ++i) {
    contents.push_back(
        std::make_shared<Content>(Content{.tape = tape_.number,
                                          .place = static_cast<int>(tape_.places.size()),
                                          .suspects = suspects}));
    tape_.places.push_back({nullptr, contents.back()});
  }
  if (function.checks) {
    errors_.set_last_fault(std::move(contents.back()));
    contents.pop_back();
  }
  tape_.steps.push_back(std::move(recorded));
  cuts_.add(function.id);
}

void Recorder::note_write(const ContentPtr& old, const Content& next) {
  if (old.get() == &next || old->failure) return;
  const int earlier = place_of(old);
  tape_.places[next.place].replaces = earlier;
}

std::vector<Cell> Recorder::apply(const Recipe& recipe, std::span<Cell* const> cells,
                                  std::span<const Number> numbers, Generator& generator) {
  backend::refuse_forked_child();
  // Before the op and not after it, when the caller has let go of the last one's operands.
  if (cuts_.is_due() && captures == 0) flush();
  if (!timeline_ && captures == 0) forecast_.follow(tape_);
  std::vector<ContentPtr> contents;
  contents.reserve(cells.size() + recipe.steps.size() + recipe.results.size());
  for (const Cell* cell : cells) contents.push_back(cell->content);
  for (const Recipe::Step& step : recipe.steps) {
    const bool may_grow = step.function->growth != Growth::None && captures == 0;
    if (ContentPtr known =
            may_grow ? without_a_step(step.function, contents[step.operands[0]]) : nullptr) {
      contents.push_back(std::move(known));
      continue;
    }
    record(step, contents, numbers, generator);
    if (may_grow && step.function->growth == Growth::Append) appends_.expect(tape_);
  }
  for (const auto& [cell, next] : recipe.updates) {
    if (next >= std::ssize(cells)) note_write(cells[cell]->content, *contents[next]);
    cells[cell]->content = contents[next];
  }
  return mapped(recipe.results,
                [&](const auto& result) { return Cell{contents[result.first], result.second}; });
}

/// The tape keeps its inputs. Weights that were offloaded must be gone before the next ones come.
void Recorder::release_dropped_inputs(int64_t next_upload) {
  constexpr int64_t worth_a_cut = int64_t{256} << 10;
  uploaded_ += next_upload;
  if (uploaded_ < worth_a_cut || captures > 0) return;
  uploaded_ = 0;
  if (tape_.bytes_held_alone() >= worth_a_cut) flush();
}

Cell Recorder::upload(std::span<const char> bytes) {
  release_dropped_inputs(std::ssize(bytes));
  const Type type{DType::U8, {std::ssize(bytes)}};
  auto content = std::make_shared<Content>();
  try {
    content->buffer = device_.upload(type, bytes);
  } catch (const Error& error) {
    if (error.fault() != Fault::OutOfMemory) throw;
    if (!tape_.places.empty()) flush();
    content->buffer = device_.offloader().upload(
        type, bytes, [&] { return programs_.residents().for_offloading(tape_); });
  }
  if (std::ssize(bytes) >= Offloader::kSmallest) programs_.residents().add(content);
  return {content, std::ssize(bytes)};
}

const std::string* Recorder::recall(const Content& content, int64_t bytes) {
  constexpr size_t most = 256;
  if (content.buffer.has_contents() || content.tape != tape_.number ||
      std::cmp_greater(bytes, most))
    return nullptr;
  // Once a tape. In a loop of growing shapes, such reads may be all that ends one.
  if (recalled_on_ == tape_.number || tape_.is_in_pieces) return nullptr;
  std::set<int> open{content.place};
  std::vector<Tape::Step> steps;
  while (!open.empty()) {
    const int place = *open.rbegin();
    if (tape_.places[place].input || steps.size() == most) return nullptr;
    steps.push_back(tape_.maker_of(place));
    open.erase(open.lower_bound(steps.back().first_result), open.end());
    open.insert(steps.back().operands.begin(), steps.back().operands.end());
  }
  std::ranges::reverse(steps);

  Tape alone{.steps = std::move(steps)};
  std::map<int, int> renamed;
  Ints key;
  for (Tape::Step& step : alone.steps) {
    key.push_back(step.function->id);
    for (int& operand : step.operands) key.push_back(operand = renamed.at(operand));
    for (const Scalar& number : step.numbers) key.push_back(static_cast<int64_t>(number.bits));
    const int first = std::exchange(step.first_result, static_cast<int>(alone.places.size()));
    for (int i = 0; i < std::ssize(step.function->graph.results); ++i)
      renamed[first + i] = step.first_result + i;
    alone.places.resize(renamed.size());
  }
  key.push_back(renamed.at(content.place));
  if (!recalled_.contains(key)) {
    if (recalled_.size() == most) recalled_.clear();
    try {
      const Buffer made = programs_.run(alone, {renamed.at(content.place)}).at(0);
      recalled_.emplace(key, device_.download(made).bytes);
    } catch (const Error& error) {
      if (error.fault() == Fault::Interrupted) throw;
      return nullptr;
    }
  }
  recalled_on_ = tape_.number;
  return &recalled_[key];
}

std::function<void()> Recorder::download(const Cell& cell, std::span<char> bytes) {
  backend::refuse_forked_child();
  ++reads_;
  if (cell.content->rows) {
    const int place = place_of(cell.content);
    tape_.places[place].made = cell.content;
    cell.content->rows = nullptr;
  }
  const Content& content = *cell.content;
  if (const std::string* known = recall(content, cell.bytes)) {
    std::ranges::copy(*known, bytes.begin());
    return [] {};
  }
  if (!content.buffer.has_contents() && !content.failure) flush();
  if (content.failure) errors_.raise(*content.failure);
  const Threads threads = content.suspects | only(this_thread());
  errors_.raise_lost_write(threads);
  // Queued before the checks are read, so that one wait serves both.
  const auto copy = cell.bytes <= HostCopies::kLargest ? copies_.start(*cell.content) : nullptr;
  if (errors_.has_failed_check(threads)) {
    flush();
    errors_.raise_failed_check(threads);
  }
  if (!copy) {
    return [done = device_.download(content.buffer, bytes)] {
      if (done) done->wait();
    };
  }
  if (content.tape == before_update_ && read_after_update_.size() < kMostEarlyReads)
    add_once(read_after_update_, content.place);
  return [copy, bytes] { std::ranges::copy(copy->wait(), bytes.begin()); };
}

bool Recorder::run_whole() try {
  const std::vector<int> held = tape_.held_places();
  const int64_t start_ns = Timeline::now();
  const std::vector<int> wanted = appends_.with_only_new_rows(tape_, held);
  std::vector<Buffer> buffers = programs_.run(tape_, wanted, &forecast_);
  if (timeline_) timeline_->add_run(start_ns, tape_.steps_for(wanted));
  for (size_t i = 0; i < held.size(); ++i) {
    if (wanted[i] == held[i]) {
      tape_.places[held[i]].made.lock()->buffer = std::move(buffers[i]);
    } else {
      appends_.finish(tape_, held[i], buffers[i]);
    }
  }
  return true;
} catch (const std::exception& error) {
  forecast_.finish();
  const auto* ours = dynamic_cast<const Error*>(&error);
  if (ours != nullptr && ours->fault() == Fault::Interrupted) throw;
  return false;
}

void Recorder::flush() {
  if (backend::is_forked_child()) return;  // The tape is the parent's.
  ++reads_;
  const bool has_run = !tape_.is_in_pieces && run_whole();
  forecast_.finish();
  errors_.tape_has_run(has_run ? std::vector<Loss>() : run_in_pieces(tape_, programs_));
  appends_.clear();
  ++tape_.number;
  tape_.places.clear();
  tape_.steps.clear();
  tape_.is_in_pieces = false;
  uploaded_ = 0;
  cuts_.restart();
}

void Recorder::cut() {
  if (captures == 0) cuts_.make_due();
}

void Recorder::set_updating(bool is_updating) {
  std::vector<ContentPtr> expected;
  for (const size_t place : is_updating ? read_after_update_ : std::vector<int>()) {
    if (place < tape_.places.size()) expected.push_back(tape_.places[place].made.lock());
  }
  errors_.set_veto(false);
  flush();
  errors_.raise_any_failure();
  errors_.set_veto(is_updating);
  if (!is_updating) return;

  // A loss that is read after the update need not wait for it, if its read is queued before.
  before_update_ = tape_.number - 1;
  read_after_update_.clear();
  for (const ContentPtr& content : expected) {
    if (!content || !content->buffer.memory || content->buffer.type.bytes() > HostCopies::kLargest)
      continue;
    copies_.start(*content);
    errors_.start_reading();
  }
}

void Recorder::check() {
  flush();
  errors_.raise_any_failure();
  errors_.raise_failed_check(only(this_thread()));
}

void Recorder::start_timing() {
  flush();
  device_.take_times(true);
  timeline_.emplace();
}

std::vector<Timeline::Launch> Recorder::stop_timing() {
  const Timeline timeline = std::exchange(timeline_, std::nullopt).value_or(Timeline());
  const std::vector<TimedLaunch> launches = device_.take_timed_launches();
  device_.take_times(false);
  return mapped(launches, [&](const TimedLaunch& launch) { return timeline.explain(launch); });
}

}  // namespace anygpu::lazy

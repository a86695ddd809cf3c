#include "frontends/torch/recorder/forecast.hpp"

#include "base/hash.hpp"

namespace anygpu::lazy {
namespace {

constexpr size_t kMostPasts = 64;
constexpr int64_t kLongestStreakNeeded = 256;

uint64_t beginning_of(const Tape& tape, size_t length) {
  uint64_t hash = 0;
  for (const Tape::Step& step : std::span(tape.steps).first(length))
    hash = mix(hash, step.function->form_hash);
  return hash;
}

}  // namespace

void Forecast::look_at(const Tape& tape) try {
  Progress& now = progress_;
  const size_t first = std::exchange(now.steps, tape.steps.size());
  if (first == 0) {
    const auto found = pasts_.find(beginning_of(tape, kStepsBetweenLooks));
    if (found != pasts_.end() && found->second.streak >= found->second.streak_needed)
      now.past = &found->second;
  }
  if (now.past == nullptr) return;
  const bool is_expected = goes_on_as_expected(tape, first);
  if (is_expected && !now.start) {
    const std::shared_ptr<CachedProgram> program = expected_program();
    if (!program) return;
    now.start = program->head_start();
  }
  if (is_expected && give_arguments(tape)) {
    now.start->advance();
  } else {
    give_up();
  }
} catch (const Error& error) {
  // The run itself meets any other error again.
  give_up();
  if (error.fault() == Fault::Interrupted) throw;
}

/// A step's scalars may be offsets, which are safe only with the sizes that they were checked for.
bool Forecast::goes_on_as_expected(const Tape& tape, size_t first) {
  Progress& now = progress_;
  if (tape.steps.size() > now.past->steps.size()) return false;
  const bool expects_same_sizes = now.start && now.expected.empty();
  const auto checked = std::ssize(now.numbers);
  for (size_t i = first; i < tape.steps.size(); ++i) {
    const Function& function = *tape.steps[i].function;
    const Past::Step& earlier = now.past->steps[i];
    if (function.form_hash != earlier.form) return false;
    if (earlier.first_scalar < 0) continue;
    now.has_same_sizes &= function.id == earlier.function;
    const Ints& numbers = function.form.numbers;
    if (!expects_same_sizes) now.numbers.insert(now.numbers.end(), numbers.begin(), numbers.end());
  }
  if (expects_same_sizes) return now.has_same_sizes;
  return !now.start || std::equal(now.numbers.begin() + checked, now.numbers.end(),
                                  now.expected.begin() + checked);
}

/// Null while the sizes so far do not tell.
std::shared_ptr<CachedProgram> Forecast::expected_program() {
  Progress& now = progress_;
  std::shared_ptr<CachedProgram> last = now.past->program.lock();
  if (!last || (now.has_same_sizes && now.past->had_same_sizes)) return last;
  std::optional<Ints> numbers = last->family().complete(now.numbers);
  if (!numbers) return nullptr;
  Form form{now.past->form, std::move(*numbers)};
  std::shared_ptr<CachedProgram> found = device_.programs().find(form);
  if (found) now.expected = std::move(form.numbers);
  return found;
}

bool Forecast::give_arguments(const Tape& tape) {
  Progress& now = progress_;
  if (tape.places.size() > now.past->arguments.size()) return false;
  for (; now.given_places < tape.places.size(); ++now.given_places) {
    const int number = now.past->arguments[now.given_places];
    const ContentPtr& input = tape.places[now.given_places].input;
    if (number >= 0 && !(input && now.start->give(number, {&input->buffer}))) return false;
  }
  for (; now.given_steps < tape.steps.size(); ++now.given_steps) {
    int number = now.past->steps[now.given_steps].first_scalar;
    if (number < 0) continue;
    for (const Scalar& scalar : tape.steps[now.given_steps].numbers) {
      if (!now.start->give(number++, {.number = scalar})) return false;
    }
  }
  return true;
}

void Forecast::give_up() {
  Past* past = std::exchange(progress_.past, nullptr);
  if (const std::unique_ptr<HeadStart> start = std::move(progress_.start)) {
    int64_t& needed = past->streak_needed;
    needed = start->was_used() ? std::max(needed - 1, kLeastStreak)
                               : std::min(2 * needed, kLongestStreakNeeded);
    if (!start->was_used()) past->streak = 0;
  }
}

void Forecast::finish() {
  give_up();
  progress_ = {};
}

void Forecast::learn_irregular(const Tape& tape) {
  if (tape.steps.size() < kStepsBetweenLooks) return;
  const auto found = pasts_.find(beginning_of(tape, kStepsBetweenLooks));
  if (found != pasts_.end()) found->second.streak = 0;
}

void Forecast::learn(const Tape& tape, const Work& work,
                     const std::shared_ptr<CachedProgram>& program) {
  finish();
  if (tape.steps.size() < 2 * kStepsBetweenLooks) return;
  if (pasts_.size() > kMostPasts)
    pasts_.erase(std::ranges::min_element(pasts_, {}, [](auto& one) { return one.second.tape; }));
  Past& past = pasts_[beginning_of(tape, kStepsBetweenLooks)];
  const bool is_like =
      past.form == program->family().digest() && past.steps.size() == tape.steps.size();
  past.streak = is_like ? past.streak + 1 : 1;
  past.form = program->family().digest();
  past.had_same_sizes = past.program.lock() == program;
  past.program = program;
  past.tape = tape.number;

  past.steps = mapped(tape.steps, [](const Tape::Step& step) {
    return Past::Step{step.function->form_hash, step.function->id};
  });
  past.arguments.assign(tape.places.size(), -1);
  int number = 0;
  for (const auto& [place, type] : work.inputs()) past.arguments[place] = number++;
  for (const Tape::Step* step : work.steps()) {
    past.steps[step - tape.steps.data()].first_scalar = number;
    number += static_cast<int>(step->numbers.size());
  }
}

}  // namespace anygpu::lazy

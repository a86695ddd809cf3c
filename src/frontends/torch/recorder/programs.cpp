#include "frontends/torch/recorder/programs.hpp"

#include <set>

namespace anygpu::lazy {
namespace {

/// Beyond so many entries, a table of what has been seen starts afresh.
constexpr size_t kMostRemembered = 4096;
/// A program's first step, its later ones and its evaluation share their layers, and all recur.
constexpr int64_t kMostTapesWithOneLayer = 6;

/// A form may be compiled whole so often in a row. After that, and from the start if it is one of
/// many, it is compiled whole only once in so many runs.
constexpr int64_t kMostMisses = 8;

/// `find` gives the buffer of a place.
std::vector<Argument> arguments_for(const Work& work, const auto& find) {
  std::vector<Argument> arguments;
  for (const auto& [place, type] : work.inputs()) {
    Buffer& buffer = find(place);
    buffer.type = type;
    arguments.push_back({&buffer, true});
  }
  for (const Tape::Step* step : work.steps()) {
    for (const Scalar& number : step->numbers) arguments.push_back({.number = number});
  }
  return arguments;
}

}  // namespace

std::shared_ptr<CachedProgram> Programs::known(const Work& work) const {
  const auto found = known_.find(work.key());
  return found == known_.end() ? nullptr : found->second.lock();
}

std::shared_ptr<CachedProgram> Programs::remember(const Work& work,
                                                  std::shared_ptr<CachedProgram> program) {
  if (program) known_[work.key()] = program;
  erase_expired(known_, next_cleanup_);
  return program;
}

std::shared_ptr<CachedProgram> Programs::program_for(const Work& work, bool is_one_of_many) {
  if (auto found = known(work)) return found;
  const auto write = [&](std::span<const Size> numbers) { return work.program(numbers); };
  return remember(work, device_.programs().get(work.form(), write, [&] { return is_one_of_many; }));
}

/// Of a form that has not been seen: whether its ops came in other forms, or most of its segments
/// in other tapes, as those of a mixture of experts do.
bool Programs::is_changing(const Work& work) {
  if (segment_uses_.size() > kMostRemembered) segment_uses_.clear();
  const auto segments = mapped(cut_into_segments(work.steps()), family_of);
  for (const uint64_t segment : std::set(segments.begin(), segments.end()))
    ++segment_uses_[segment];
  const auto usual = std::ranges::count_if(
      segments, [&](uint64_t segment) { return segment_uses_[segment] > kMostTapesWithOneLayer; });
  return device_.programs().has_many_forms(family_of(work.steps())) ||
         2 * usual > std::ssize(segments);
}

std::vector<Buffer> Programs::run(const Tape& tape, const std::vector<int>& wanted,
                                  Forecast* forecast) {
  if (wanted.empty()) return {};
  Work work(tape.steps_for(wanted), wanted);
  work.overwrite_inputs(tape);
  std::vector<Buffer> results;
  device_.offloader().with_room([&] { results = run_work(tape, work, forecast); },
                                [&] {
                                  if (forecast != nullptr) forecast->finish();
                                  return residents_.for_offloading(tape);
                                });
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (results[i].type.bytes() < Offloader::kSmallest || work.donors()[i] >= 0) continue;
    if (const ContentPtr content = tape.places[wanted[i]].made.lock()) residents_.add(content);
  }
  return results;
}

std::vector<Buffer> Programs::run_work(const Tape& tape, const Work& work, Forecast* forecast) {
  if (const auto program = known(work)) return run_whole(tape, work, program, forecast);
  const Form form = work.form();
  if (forms_.size() > kMostRemembered) forms_.clear();
  const auto [entry, is_new] = forms_.try_emplace(form.digest);
  History& history = entry->second;
  if (const auto program = remember(work, device_.programs().find(form))) {
    history.misses = std::clamp<int64_t>(history.misses - 1, 0, kMostMisses);
    return run_whole(tape, work, program, forecast);
  }

  if (forecast != nullptr) forecast->finish();
  if (is_new && is_changing(work)) history.misses = kMostMisses;
  ++history.misses;
  const bool is_rare = history.misses > kMostMisses && history.misses % kMostMisses != 0;
  if (history.misses == 2 * kMostMisses && std::exchange(history.is_untried, false))
    history.misses = 0;
  if (!is_rare) history.is_untried = false;
  // Segments overwrite no input, so they cannot undo a write either, and they need more memory.
  if (is_rare && !history.needs_whole && !work.has_vetoes() && !tape.is_in_pieces) {
    if (forecast != nullptr) forecast->learn_irregular(tape);
    try {
      return run_in_segments(tape, work);
    } catch (const Error& error) {
      if (error.fault() != Fault::OutOfMemory) throw;
      history.needs_whole = true;
    }
  }
  return run_whole(tape, work, program_for(work, is_rare), forecast);
}

std::vector<Buffer> Programs::run_whole(const Tape& tape, const Work& work,
                                        const std::shared_ptr<CachedProgram>& program,
                                        Forecast* forecast) {
  program->count_use();
  const RunOptions options{.head_start = forecast != nullptr ? forecast->head_start() : nullptr};
  std::vector<Buffer> results;
  try {
    const auto find = [&](int place) -> Buffer& { return tape.places[place].input->buffer; };
    results = program->run(arguments_for(work, find), options).results;
  } catch (const BrokenRun& error) {
    const auto failure = std::make_shared<Failure>(Failure{error});
    for (const int donor : work.donors()) {
      if (donor >= 0) tape.places[donor].input->failure = failure;
    }
    throw;
  }
  if (forecast != nullptr) forecast->learn(tape, work, program);
  return results;
}

std::vector<Buffer> Programs::run_in_segments(const Tape& tape, const Work& work) {
  std::vector<Steps> cut = cut_into_segments(work.steps());
  if (cut.size() == 1) return run_whole(tape, work, program_for(work, true), nullptr);
  const std::vector<Segment> segments = connect(std::move(cut), work.results());
  std::unordered_map<int, Buffer> made;
  const auto find = [&](int place) -> Buffer& {
    const auto found = made.find(place);
    return found != made.end() ? found->second : tape.places[place].input->buffer;
  };
  RunOptions options;
  ++rounds_;
  for (const Segment& segment : segments) {
    const auto program = program_for(segment.work, true);
    program->count_use(rounds_);
    options.is_fenced = &segment == &segments.back();
    std::vector<Buffer> results = program->run(arguments_for(segment.work, find), options).results;
    for (size_t i = 0; i < results.size(); ++i)
      made[segment.work.results()[i]] = std::move(results[i]);
    for (const int place : segment.last_read) made.erase(place);
    options.first_step += std::ssize(segment.work.steps());
  }
  return mapped(work.results(), [&](int place) { return made.at(place); });
}

}  // namespace anygpu::lazy

#pragma once

#include "frontends/torch/recorder/work.hpp"
#include "runtime/program_cache.hpp"

namespace anygpu::lazy {

/// Has the device work while Python records. Where the last tapes that began as this one does were
/// all of one form, that form's plan gets a head start. It is the plan of the whole tape, so
/// nothing more is compiled or stored, and the results have the same bits.
class Forecast {
 public:
  explicit Forecast(Device& device) : device_(device) {}

  /// Call it as the tape grows.
  void follow(const Tape& tape) {
    if (tape.steps.size() >= progress_.steps + kStepsBetweenLooks) look_at(tape);
  }
  /// Null if there is none.
  HeadStart* head_start() const { return progress_.start.get(); }
  /// The tape has run as this program.
  void learn(const Tape& tape, const Work& work, const std::shared_ptr<CachedProgram>& program);
  /// The tape runs as several programs, which ends a streak.
  void learn_irregular(const Tape& tape);
  /// Ends the head start, and counts it as a miss unless it was used. A new tape may then begin.
  void finish();

 private:
  static constexpr size_t kStepsBetweenLooks = 16;
  static constexpr int64_t kLeastStreak = 2;

  /// Of the last tape with some beginning.
  struct Past {
    struct Step {
      uint64_t form = 0;
      int64_t function = 0;
      int first_scalar = -1;  ///< Among the program's arguments; -1 if the step was left out.
    };
    std::vector<Step> steps;
    std::vector<int> arguments;  ///< By place; -1 for none.
    std::weak_ptr<CachedProgram> program;
    std::string form;
    bool had_same_sizes = false;  ///< As the tape before it.
    int64_t streak = 0;           ///< So many tapes in a row had this form.
    int64_t streak_needed = kLeastStreak;
    int64_t tape = 0;  ///< Its number.
  };

  /// On the present tape.
  struct Progress {
    size_t steps = 0;      ///< That were looked at.
    Past* past = nullptr;  ///< Null once the tape is unlike it.
    bool has_same_sizes = true;
    Ints numbers;   ///< Of the form, so far.
    Ints expected;  ///< All of them, unless the past's own program is expected.
    std::unique_ptr<HeadStart> start;
    size_t given_steps = 0;
    size_t given_places = 0;
  };

  void look_at(const Tape& tape);
  bool goes_on_as_expected(const Tape& tape, size_t first);
  std::shared_ptr<CachedProgram> expected_program();
  bool give_arguments(const Tape& tape);
  void give_up();

  Device& device_;
  std::unordered_map<uint64_t, Past> pasts_;  ///< By the forms of their first steps.
  Progress progress_;
};

}  // namespace anygpu::lazy

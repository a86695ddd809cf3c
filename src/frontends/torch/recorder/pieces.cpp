#include "frontends/torch/recorder/pieces.hpp"

#include "base/lists.hpp"

namespace anygpu::lazy {
namespace {

/// Moves through the tape: what a piece computes becomes an input of the later ones.
class Pieces {
 public:
  Pieces(Tape& tape, Programs& programs) : tape_(tape), places_(tape.places), programs_(programs) {}

  /// Computes what is needed of the places below `end`.
  void run_until(int end) {
    while (true) {
      leave_out_dependents();
      const Piece piece = piece_until(end);
      const std::optional<Error> error = attempt(piece);
      if (!error) return;
      const auto steps = filtered(tape_.steps_for(piece.wanted), [&](const Tape::Step* step) {
        return !is_blank(*step) || contains(piece.wanted, step->first_result);
      });
      if (steps.size() > 1) {
        run_until(steps[steps.size() / 2]->first_result);
        continue;
      }
      const Tape::Step& step = *steps.at(0);
      const Error named(error->fault(), text("{} (in {})", error->what(), step.function->name));
      leave_out(step, std::make_shared<Failure>(Failure{named, step.first_result}));
    }
  }

  /// Gives the contents whose steps were left out an earlier value, or the failure.
  std::vector<Loss> settle() {
    std::vector<Loss> losses;
    for (const Tape::Step& step : tape_.steps) {
      for (int place = step.first_result; place < step.end_of_results(); ++place) {
        const ContentPtr content = places_[place].made.lock();
        if (!content) continue;
        const int earlier = surviving(place);
        if (earlier >= 0) {
          content->buffer = places_[earlier].input->buffer;
          content->suspects |= places_[earlier].input->suspects | only(step.thread);
        } else {
          content->failure = places_[place].failure;
        }
        if (!is_fault_code(step, place))
          losses.push_back({step.thread, places_[place].failure, earlier >= 0});
      }
    }
    return losses;
  }

 private:
  struct Piece {
    std::vector<int> wanted;
    std::vector<bool> is_kept;  ///< By place: whether anything after the piece may need it.
  };

  static bool is_fault_code(const Tape::Step& step, int place) {
    return step.function->checks && place == step.end_of_results() - 1;
  }

  /// A new tensor made from numbers alone. Each piece that reads it makes it, and need not store
  /// it.
  bool is_blank(const Tape::Step& step) const {
    return step.operands.empty() && step.end_of_results() == step.first_result + 1 &&
           places_[step.first_result].replaces < 0;
  }

  /// The place, or the latest of those that it replaces which has not failed; or -1.
  int surviving(int place) const {
    while (place >= 0 && places_[place].failure) place = places_[place].replaces;
    return place;
  }

  Piece piece_until(int end) const {
    Piece piece{{}, std::vector<bool>(places_.size(), false)};
    std::vector<bool> is_held(places_.size(), false);
    std::vector<int> later;
    for (const int held : tape_.held_places()) {
      int place = surviving(held);
      if (place >= 0) is_held[place] = true;
      // A later write may fail, and the cell then falls back on what it holds at `end`.
      for (; place >= end && !places_[place].input; place = surviving(places_[place].replaces))
        later.push_back(place);
      if (place >= 0) piece.is_kept[place] = true;
    }
    for (const Tape::Step* step : tape_.steps_for(later)) {
      if (step->first_result < end) continue;
      for (const int operand : step->operands) piece.is_kept[operand] = true;
    }
    for (const Tape::Step& step : tape_.steps) {
      for (int place = step.first_result; place < std::min(step.end_of_results(), end); ++place) {
        if (piece.is_kept[place] && !places_[place].input && (is_held[place] || !is_blank(step)))
          piece.wanted.push_back(place);
      }
    }
    return piece;
  }

  std::optional<Error> attempt(const Piece& piece) {
    release_inputs(piece);
    std::vector<Buffer> buffers;
    try {
      std::vector<ContentPtr> not_to_overwrite;
      for (size_t place = 0; place < places_.size(); ++place) {
        if (piece.is_kept[place]) not_to_overwrite.push_back(places_[place].input);
      }
      buffers = programs_.run(tape_, piece.wanted);
    } catch (const Error& error) {
      if (error.fault() == Fault::Interrupted) throw;
      return error;
    } catch (const std::exception& error) {
      return Error(Fault::Internal, text("internal error, please report it: {}", error.what()));
    }
    for (size_t i = 0; i < buffers.size(); ++i) {
      Tape::Place& place = places_[piece.wanted[i]];
      const ContentPtr held = place.made.lock();
      place = {held ? held : std::make_shared<Content>()};
      place.input->buffer = std::move(buffers[i]);
    }
    return std::nullopt;
  }

  /// Frees the inputs that only the tape holds, unless they are kept, or the piece reads or
  /// replaces them.
  void release_inputs(const Piece& piece) {
    std::vector<bool> is_used = piece.is_kept;
    for (const Tape::Step* step : tape_.steps_for(piece.wanted)) {
      for (const int operand : step->operands) is_used[operand] = true;
    }
    for (const Tape::Step& step : tape_.steps) {
      if (step.veto >= 0) is_used[step.veto] = true;
    }
    for (const int result : piece.wanted) {
      for (int place = result; place >= 0; place = places_[place].replaces) is_used[place] = true;
    }
    for (size_t place = 0; place < places_.size(); ++place) {
      if (!is_used[place] && places_[place].input.use_count() == 1) places_[place].input = nullptr;
    }
  }

  void leave_out(const Tape::Step& step, const FailurePtr& failure) {
    for (int place = step.first_result; place < step.end_of_results(); ++place) {
      places_[place].failure = failure;
      if (is_fault_code(step, place)) {
        places_[place].replaces = step.operands.back();
        continue;
      }
      // A tensor that was made after the failing op, as to take its result, has no earlier value.
      int old = places_[place].replaces;
      while (old >= failure->place && !places_[old].input && !places_[old].failure)
        old = places_[old].replaces;
      if (old < 0) places_[place].replaces = -1;
    }
  }

  void leave_out_dependents() {
    for (Tape::Place& place : places_) {
      if (place.input && place.input->failure) place.failure = place.input->failure;
    }
    for (Tape::Step& step : tape_.steps) {
      if (step.function->checks) step.operands.back() = surviving(step.operands.back());
      const auto results =
          std::span(places_).first(step.end_of_results()).subspan(step.first_result);
      const auto is_settled = [](const Tape::Place& place) { return place.input || place.failure; };
      if (std::ranges::any_of(results, is_settled)) continue;
      const auto failed = std::ranges::find_if(
          step.operands, [&](int operand) { return places_[operand].failure != nullptr; });
      if (failed != step.operands.end()) leave_out(step, places_[*failed].failure);
    }
  }

  Tape& tape_;
  std::vector<Tape::Place>& places_;
  Programs& programs_;
};

}  // namespace

std::vector<Loss> run_in_pieces(Tape& tape, Programs& programs) {
  tape.is_in_pieces = true;
  Pieces pieces(tape, programs);
  pieces.run_until(static_cast<int>(tape.places.size()));
  return pieces.settle();
}

}  // namespace anygpu::lazy

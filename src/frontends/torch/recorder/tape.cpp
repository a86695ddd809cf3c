#include "frontends/torch/recorder/tape.hpp"

namespace anygpu::lazy {

const Tape::Step& Tape::maker_of(int place) const {
  return *std::prev(std::ranges::upper_bound(steps, place, {}, &Step::first_result));
}

std::vector<const Tape::Step*> Tape::steps_for(const std::vector<int>& wanted) const {
  std::vector<bool> is_needed(places.size(), false);
  for (const int place : wanted) is_needed[place] = true;
  std::vector<const Step*> found;
  for (size_t number = steps.size(); number-- > 0;) {
    const Step* step = &steps[number];
    const auto start = is_needed.begin();
    if (std::count(start + step->first_result, start + step->end_of_results(), true) == 0) continue;
    for (const int operand : step->operands) is_needed[operand] = !places[operand].input;
    found.push_back(step);
  }
  std::ranges::reverse(found);
  return found;
}

std::vector<int> Tape::held_places() const {
  std::vector<int> held;
  for (int place = 0; place < std::ssize(places); ++place) {
    if (!places[place].made.expired()) held.push_back(place);
  }
  return held;
}

void Tape::shorten(size_t step_count, size_t place_count) {
  for (const Place& place : std::span(places).subspan(place_count)) {
    if (place.input) place.input->tape = -1;
  }
  steps.resize(step_count);
  places.resize(place_count);
}

int64_t Tape::bytes_held_alone() const {
  int64_t bytes = 0;
  for (const Place& place : places) {
    if (place.input.use_count() == 1) bytes += place.input->buffer.type.bytes();
  }
  return bytes;
}

}  // namespace anygpu::lazy

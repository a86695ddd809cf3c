#include "frontends/torch/recorder/segments.hpp"

#include <unordered_set>

#include "base/hash.hpp"

namespace anygpu::lazy {
namespace {

/// Where there is no layer to cut at, segments have at least so many steps, and about twice as
/// many.
constexpr size_t kShortest = 16;
constexpr size_t kLongest = 128;

uint64_t kind_of(const Tape::Step* step) { return std::hash<std::string>()(step->function->name); }

}  // namespace

uint64_t family_of(const Steps& steps) {
  uint64_t family = 0;
  for (const Tape::Step* step : steps) family = mix(family, kind_of(step));
  return family;
}

std::vector<Steps> cut_into_segments(const Steps& steps) {
  std::vector<Steps> segments;
  for (size_t i = 0; i < steps.size(); ++i) {
    const size_t length = segments.empty() ? kLongest : segments.back().size();
    // Little is fused into a layer's operands, so a cut before one costs least.
    if (length == kLongest || steps[i]->function->is_layer ||
        (length >= kShortest && family_of(sublist(steps, i - 3, i + 1)) % kShortest == 0))
      segments.emplace_back();
    segments.back().push_back(steps[i]);
  }
  return segments;
}

std::vector<Segment> connect(std::vector<Steps> segments, const std::vector<int>& wanted) {
  std::unordered_set<int> read_later(wanted.begin(), wanted.end());
  std::vector<Segment> connected;
  std::ranges::reverse(segments);
  for (Steps& steps : segments) {
    std::vector<int> results;
    for (const Tape::Step* step : steps) {
      for (int place = step->first_result; place < step->end_of_results(); ++place) {
        if (read_later.contains(place)) results.push_back(place);
      }
    }
    Segment& segment = connected.emplace_back(Segment{{std::move(steps), std::move(results)}});
    for (const auto& [place, type] : segment.work.inputs()) {
      if (read_later.insert(place).second) segment.last_read.push_back(place);
    }
  }
  std::ranges::reverse(connected);
  return connected;
}

}  // namespace anygpu::lazy

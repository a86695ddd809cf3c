#include "schedule/loops/partition.hpp"

#include <set>

namespace anygpu {
namespace {

using Kind = Step::Kind;

class Partitioner {
 public:
  Partitioner(const TracedTrip& trip, Size groups) : trip_(trip), body_(trip.body), made_{groups} {
    for (const Stage& stage : trip.stages) {
      for (const Body* body : bodies_of(stage)) {
        for (const Step& step : body->steps) {
          if (step.kind == Kind::Store) local_.insert(step.number);
        }
      }
    }
    for (size_t i = 0; i < trip.roles.size(); ++i) {
      if (trip.roles[i] == Role::State) {
        local_.insert(body_.parameters()[i]);
      } else {
        local_.erase(body_.results[i]);
      }
    }
    for (const Value value : local_) {
      if (!share_of(body_.elements(value))) whole_.insert(value);
    }
  }

  std::optional<Partition> make() {
    for (size_t known = SIZE_MAX; known != whole_.size();) {
      known = whole_.size();
      made_.stages = mapped(trip_.stages, [&](const Stage& stage) { return deal(stage); });
      for (const int64_t i : states()) {
        const Values both{body_.parameters()[i], body_.results[i]};
        if (whole_.contains(both[0]) || whole_.contains(both[1]))
          whole_.insert(both.begin(), both.end());
      }
    }
    const auto is_fixed = [&](Value value) { return body_.elements(value).is_plain(); };
    if (!std::ranges::all_of(whole_, is_fixed) ||
        !std::ranges::all_of(made_.stages, has_plain_loops))
      return std::nullopt;
    choose_places();
    for (Stage& stage : made_.stages) {
      for (Body* body : bodies_of(stage)) {
        for (Step& step : body->steps) move_to_place(step);
      }
    }
    return std::move(made_);
  }

 private:
  Ints states() const {
    return filtered(sequence(std::ssize(trip_.roles)),
                    [&](int64_t i) { return trip_.roles[i] == Role::State; });
  }

  std::optional<int64_t> share_of(Size count) const {
    if (!surely_divides(made_.groups, count)) return std::nullopt;
    const Size share = count / made_.groups;
    return share.is_plain() ? std::optional(share.hint()) : std::nullopt;
  }

  static bool has_plain_loops(const Stage& stage) {
    const auto* map = std::get_if<MapSection>(&stage);
    if (map != nullptr) return map->count.is_plain() && map->rounds.is_plain();
    const auto& work = std::get<ReduceWork>(stage);
    return work.results.is_plain() && work.terms.is_plain();
  }

  bool is_split(Value value) const { return local_.contains(value) && !whole_.contains(value); }

  Index within_share(const Step& access) const {
    return access.index - made_.group() * (body_.elements(access.number) / made_.groups);
  }

  /// An access that is the same in all groups cannot leave the share, or it would leave the tensor
  /// in the first group or the last.
  bool keeps_to_share(const Step& access) const {
    const auto varies = [](const Index& index) { return index.mentions(LoopWork::kGroup); };
    const Index inside = within_share(access);
    return !varies(inside) && inside.is_plain() &&
           (std::ranges::none_of(access.guard.bounds(), varies) ||
            Guard().within(inside, body_.elements(access.number) / made_.groups).always());
  }

  /// Notes the tensors that this shows must be whole.
  Stage deal(Stage stage) {
    const std::optional<int64_t> share = share_of(positions_of(stage).constant());
    bool is_dealt = share.has_value();
    for (const Body* body : bodies_of(stage)) {
      for (const Step& step : body->steps)
        is_dealt &= step.kind != Kind::Store || !whole_.contains(step.number);
    }
    if (is_dealt) positions_of(stage) = *share;
    for (Body* body : bodies_of(stage)) {
      if (is_dealt) {
        const Index position = made_.group() * *share + Index::axis(0, *share);
        body->transform([&](const Index& index) { return index.substitute(0, position); });
      }
      for (Step& step : body->steps) {
        if (!step.is_access()) continue;
        if (is_split(step.number) && !(is_dealt && keeps_to_share(step)))
          whole_.insert(step.number);
        if (!is_dealt && step.kind == Kind::Store && !local_.contains(step.number))
          step.guard.below(made_.group(), 1);
      }
    }
    return stage;
  }

  Partition::Place& add_array(Value value, int64_t copies) {
    const int64_t elements = body_.elements(value) / (is_split(value) ? made_.groups : Size(1));
    made_.arrays.push_back({body_.dtype(value), copies * elements});
    return made_.places[value] = {static_cast<int>(made_.arrays.size()) - 1, elements,
                                  is_split(value)};
  }

  void choose_places() {
    for (const int64_t i : states()) {
      Partition::Place& now = add_array(body_.parameters()[i], trip_.is_in_place[i] ? 1 : 2);
      Partition::Place& next = made_.places[body_.results[i]] = now;
      if (trip_.is_in_place[i]) continue;
      now.offset = LoopWork::trip() % 2 * now.elements;
      next.offset = now.elements - now.offset;
    }
    for (const Value value : local_) {
      if (!made_.places.contains(value)) add_array(value, 1);
    }
  }

  void move_to_place(Step& step) const {
    if (!step.is_access() || !local_.contains(step.number)) return;
    const Partition::Place& place = made_.places.at(step.number);
    step.index = (place.is_split ? within_share(step) : step.index) + place.offset;
    step.kind = step.kind == Kind::Load ? Kind::LocalLoad : Kind::LocalStore;
    step.number = place.array;
  }

  const TracedTrip& trip_;
  const Graph& body_;
  std::set<Value> local_;
  std::set<Value> whole_;
  Partition made_;
};

}  // namespace

std::optional<Partition> partition(const TracedTrip& trip, Size groups) {
  return Partitioner(trip, groups).make();
}

}  // namespace anygpu

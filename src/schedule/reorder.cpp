#include "schedule/reorder.hpp"

#include <set>

#include "schedule/launches.hpp"

namespace anygpu {
namespace {

constexpr int64_t kLeastPeakToLower = int64_t{256} << 20;

/// Takes the readers of the newest large tensor first. What reads none waits until it is needed.
class Orderer {
 public:
  Orderer(const Launches& launches, int64_t large) : launches_(launches), large_(large) {
    Ints writer(launches.bytes.size(), -1);
    int64_t last_effect = -1;
    for (int64_t number = 0; number < std::ssize(launches.all); ++number) {
      const Launches::One& launch = launches.all[number];
      for (const Value read : launch.reads) {
        ++readers_left_[read];
        require_before(writer[read], number);
        require_before(number, launches.overwriter[read]);
      }
      if (launch.has_effect) require_before(std::exchange(last_effect, number), number);
      for (const Value write : launch.writes) writer[write] = number;
    }
  }

  Ints order() {
    const Ints numbers = sequence(std::ssize(needs_));
    for (const int64_t number : numbers) std::ranges::sort(needs_[number]);
    release(filtered(numbers, [&](int64_t number) { return needs_[number].empty(); }));
    while (!ready_.empty()) {
      const auto next = std::ranges::max_element(
          ready_, {}, [&](int64_t number) { return newest_read(launches_.all[number]); });
      const int64_t number = ready_.extract(next).value();
      place(number);
      release(unblocked_by(number));
    }
    for (const int64_t number : numbers) place(number);
    return std::move(order_);
  }

 private:
  void require_before(int64_t first, int64_t second) {
    if (first < 0 || first >= second || contains(needs_[second], first)) return;
    needs_[second].push_back(first);
    followers_[first].push_back(second);
    ++missing_[second];
  }

  bool is_large(Value value) const { return launches_.bytes[value] >= large_; }

  int64_t newest_read(const Launches::One& launch) const {
    int64_t newest = -1;
    for (const Value read : launch.reads) {
      if (is_large(read)) newest = std::max(newest, written_at_[read]);
    }
    return newest;
  }

  Ints unblocked_by(int64_t number) {
    Ints unblocked;
    for (const int64_t follower : followers_[number]) {
      if (--missing_[follower] == 0) unblocked.push_back(follower);
    }
    return unblocked;
  }

  /// A launch that reads no large tensor counts as done, since it can be placed at any time.
  void release(Ints numbers) {
    while (!numbers.empty()) {
      const int64_t number = numbers.back();
      numbers.pop_back();
      if (std::ranges::any_of(launches_.all[number].reads, [&](Value v) { return is_large(v); })) {
        ready_.insert(number);
      } else {
        numbers = concat(std::move(numbers), unblocked_by(number));
      }
    }
  }

  /// After all that it needs.
  void place(int64_t wanted) {
    for (Ints path{wanted}; !is_placed_[wanted];) {
      const Ints& needs = needs_[path.back()];
      const auto missing = std::ranges::find_if(needs, [&](int64_t n) { return !is_placed_[n]; });
      if (missing != needs.end()) {
        path.push_back(*missing);
        continue;
      }
      if (!is_placed_[path.back()]) append(path.back());
      path.pop_back();
    }
  }

  /// With the launches that then free more than they take.
  void append(int64_t first) {
    for (Ints pending{first}; !pending.empty();) {
      const int64_t number = pending.back();
      pending.pop_back();
      if (number != first && !gains_now(number)) continue;
      for (const Value read : launches_.all[number].reads) --readers_left_[read];
      for (const Value write : launches_.all[number].writes)
        written_at_[write] = std::ssize(order_);
      is_placed_[number] = true;
      order_.push_back(number);
      pending = concat(std::move(pending), followers_[number]);
    }
  }

  bool gains_now(int64_t number) const {
    int64_t gain = 0;
    for (const Value read : launches_.all[number].reads)
      gain += readers_left_[read] == 1 ? launches_.bytes[read] : 0;
    for (const Value write : launches_.all[number].writes) gain -= launches_.bytes[write];
    return gain > 0 && !is_placed_[number] &&
           std::ranges::all_of(needs_[number], [&](int64_t n) { return is_placed_[n]; });
  }

  const Launches& launches_;
  int64_t large_;
  std::vector<Ints> needs_{launches_.all.size()};
  std::vector<Ints> followers_{launches_.all.size()};
  Ints missing_ = Ints(needs_.size(), 0);
  std::vector<bool> is_placed_ = std::vector<bool>(needs_.size(), false);
  Ints written_at_ = Ints(launches_.bytes.size(), -1);
  Ints readers_left_ = Ints(launches_.bytes.size(), 0);
  std::set<int64_t> ready_;
  Ints order_;
};

Launches one_for_each(const Graph& graph, const std::vector<Group>& groups,
                      const Aliases& aliases) {
  return {graph, mapped(groups, [](const Group& group) { return Bundle{{group}}; }), aliases};
}

std::vector<Group> in_order(const std::vector<Group>& groups, const Ints& order) {
  std::vector<int> positions(groups.size(), -1);
  std::vector<Group> ordered;
  for (const int64_t number : order) {
    Group group = groups[number];
    group.predecessors =
        filtered(pick(positions, group.predecessors), [](int position) { return position >= 0; });
    positions[number] = static_cast<int>(ordered.size());
    ordered.push_back(std::move(group));
  }
  return ordered;
}

}  // namespace

std::vector<Group> reorder(const Graph& graph, const std::vector<bool>& stored,
                           std::vector<Group> groups, const Aliases& aliases,
                           const DeviceProfile& device, const FusedOperands& fused,
                           int64_t budget) {
  const Launches given = one_for_each(graph, groups, aliases);
  int64_t lowest = Launches::peak(given.stays(sequence(std::ssize(groups)))).bytes;
  if (lowest <= std::min(budget, kLeastPeakToLower)) return groups;
  // Work that is merged only to save a launch would tie the pieces together.
  DeviceProfile with_free_launches = device;
  with_free_launches.seconds_per_launch = 0;
  const std::vector<Group> apart = form_groups(graph, stored, aliases, with_free_launches, fused);
  const Launches launches = one_for_each(graph, apart, aliases);
  for (const int64_t part : {4, 32}) {
    const Ints order = Orderer(launches, std::ranges::max(launches.bytes) / part + 1).order();
    const int64_t peak = Launches::peak(launches.stays(order)).bytes;
    if (peak >= lowest - lowest / 32) continue;
    lowest = peak;
    groups = in_order(apart, order);
  }
  return groups;
}

}  // namespace anygpu

#include "schedule/groups.hpp"

#include <map>
#include <numeric>

#include "schedule/tracer.hpp"

namespace anygpu {
namespace {

/// A contraction's epilogue is unrolled over the whole register tile.
constexpr int kMostEpilogueCost = 80;
/// Enough to add a product to a running total, and too little for an optimizer's update.
constexpr int kMostAccumulationCost = 4;
constexpr int kMostGroupCost = 1000;
constexpr size_t kMostSiblings = 4;
constexpr size_t kMostSiblingsTried = 32;
constexpr size_t kMostShortReductions = 8;
constexpr double kLaunchesInLongRead = 16;

struct OpenGroup : Group {
  std::vector<int> successors;
  int cost = 0;
  bool overwrites = false;
  int turn = 0;  ///< The number of the node at which it runs, unless it is needed sooner.
};

class Grouper {
 public:
  Grouper(const Graph& graph, const std::vector<bool>& stored, const Aliases& aliases,
          const DeviceProfile& device, const FusedOperands& fused)
      : graph_(graph), stored_(stored), device_(device), fused_(fused) {
    for (size_t i = 0; i < aliases.size(); ++i) {
      if (aliases[i] >= 0) overwritten_[graph.results[i]] = graph.parameters()[aliases[i]];
    }
  }

  std::vector<Group> form() {
    int last_effect = -1;
    for (int number = 0; number < std::ssize(graph_.nodes()); ++number) {
      const Node& node = graph_.nodes()[number];
      if (node.is<Parameter, Constant>() || !stored_[node.results[0]]) continue;
      OpenGroup unit = describe(number);
      const bool has_effect = node.has_effect();
      if (has_effect && last_effect >= 0) add_once(unit.predecessors, last_effect);
      int id = is_pointwise(node) ? find_host(unit) : find_sibling(unit);
      if (id < 0 && is_short_reduction(node)) id = share_launch(unit);
      admit(unit, id);
      if (has_effect) {
        groups_.back().has_effect = true;
        last_effect = static_cast<int>(groups_.size()) - 1;
      }
    }
    find_writes();
    std::vector<int> positions(groups_.size(), -1);
    std::vector<Group> ordered;
    std::vector<int> ids(groups_.size());
    std::iota(ids.begin(), ids.end(), 0);
    for (const int id : by_turn(ids)) place(id, positions, ordered);
    return ordered;
  }

 private:
  const Node& leader(const Group& group) const { return graph_.nodes()[group.leaders.front()]; }

  Values made_by(const Group& group) const {
    Values values = group.followers;
    for (const int number : group.leaders) values = concat(values, graph_.nodes()[number].results);
    return values;
  }

  /// The node as a group of its own.
  OpenGroup describe(int number) const {
    const Node& node = graph_.nodes()[number];
    OpenGroup unit;
    unit.turn = number;
    unit.elements = graph_.elements(node.results[0]);
    const Index own = Index::axis(0, unit.elements);
    Tracer tracer(graph_, stored_);
    if (is_pointwise(node)) {
      unit.followers = node.results;
      tracer.compute(node.results[0], unflatten(own, graph_.shape(node.results[0])));
      unit.cost = tracer.body.cost() + 1;
    } else {
      unit.leaders = {number};
      for (size_t i = 0; i < node.operands.size(); ++i) {
        const Value operand = node.operands[i];
        if (takes_whole(node, i, fused_)) {
          add_once(unit.reads, operand);
        } else {
          tracer.read(operand, axes_of(graph_.shape(operand)));
        }
      }
    }
    for (const Step& step : tracer.body.steps) {
      if (step.kind != Step::Kind::Load) continue;
      add_once(unit.reads, step.number);
      if (!is_pointwise(node) || step.index != own || !step.guard.always() ||
          graph_.elements(step.number) != unit.elements) {
        add_once(unit.scattered_reads, step.number);
      }
    }
    // TensorFlow donates nothing, so its updates of variables are known by their form.
    unit.overwrites = contains(graph_.results, node.results[0]) &&
                      std::ranges::any_of(unit.reads, [&](Value read) {
                        return graph_.producer(read).is<Parameter>() &&
                               graph_.type(read) == graph_.type(node.results[0]) &&
                               !contains(unit.scattered_reads, read);
                      });
    find_predecessors(unit, node);
    return unit;
  }

  void find_predecessors(OpenGroup& unit, const Node& node) const {
    for (const Value read : unit.reads) {
      if (group_of_[read] >= 0) add_once(unit.predecessors, group_of_[read]);
    }
    for (const Value result : node.results) {
      const auto parameter = overwritten_.find(result);
      if (parameter == overwritten_.end()) continue;
      unit.overwrites = true;
      for (const int reader : readers_[parameter->second]) add_once(unit.predecessors, reader);
    }
    std::ranges::sort(unit.predecessors, std::greater<>());
  }

  /// Whether merging leaves the kernel within the device's limits and the groups without a cycle.
  bool can_merge(const OpenGroup& unit, int id) const {
    const OpenGroup& group = groups_[id];
    Values tensors = concat(made_by(group), group.reads);
    for (const Value value : concat(made_by(unit), unit.reads)) add_once(tensors, value);
    if (group.elements != unit.elements || std::ssize(tensors) > device_.max_kernel_buffers() ||
        std::ranges::any_of(unit.scattered_reads, [&](Value v) { return group_of_[v] == id; })) {
      return false;
    }
    std::vector<bool> seen(groups_.size(), false);
    for (std::vector<int> pending = group.successors; !pending.empty();) {
      const int next = pending.back();
      pending.pop_back();
      if (seen[next]) continue;
      seen[next] = true;
      if (contains(unit.predecessors, next)) return false;
      pending.insert(pending.end(), groups_[next].successors.begin(),
                     groups_[next].successors.end());
    }
    return true;
  }

  bool can_follow(const OpenGroup& unit, int id) const {
    const OpenGroup& group = groups_[id];
    int most = kMostGroupCost;
    if (!group.leaders.empty()) {
      if (!leader(group).is<Reduce, Contraction, Transform>() && !leader(group).is_along_lines())
        return false;
      if (!leader(group).is<Reduce>())
        most = unit.overwrites ? kMostAccumulationCost : kMostEpilogueCost;
    }
    return group.cost + unit.cost <= most && can_merge(unit, id);
  }

  /// A pointwise value joins the group that makes one of its inputs, or a map that reads one.
  int find_host(const OpenGroup& unit) const {
    for (const int id : unit.predecessors) {
      const bool feeds =
          std::ranges::any_of(unit.reads, [&](Value v) { return group_of_[v] == id; });
      if (feeds && can_follow(unit, id)) return id;
    }
    for (const Value read : unit.reads) {
      if (contains(unit.scattered_reads, read) || readers_[read].empty()) continue;
      const int id = readers_[read].back();
      if (groups_[id].leaders.empty() && can_follow(unit, id)) return id;
    }
    return -1;
  }

  bool is_alike(const Node& a, const Node& b) const {
    return a.op == b.op && graph_.shape(a.operands[0]) == graph_.shape(b.operands[0]);
  }

  /// Reductions over the same points share a pass if they read alike.
  int find_sibling(const OpenGroup& unit) const {
    const Node& node = leader(unit);
    if (!node.is<Reduce>()) return -1;
    // To share no more than a launch, long ones would keep each other's tensors alive.
    const Values large = filtered(unit.reads, [&](Value read) {
      const int64_t bytes = graph_.bytes(read).hint();
      return static_cast<double>(bytes) >
                 kLaunchesInLongRead * device_.seconds_per_launch * device_.bytes_per_second &&
             16 * bytes >= graph_.elements(node.operands[0]).hint();
    });
    std::vector<int> related;
    for (const Value read : unit.reads) related = concat(related, readers_[read]);
    for (const int id : unit.predecessors) related = concat(related, groups_[id].successors);
    std::ranges::sort(related, std::greater<>());
    related.erase(std::ranges::unique(related).begin(), related.end());
    for (const int id : sublist(related, 0, kMostSiblingsTried)) {
      const OpenGroup& group = groups_[id];
      const auto is_shared = [&](Value read) { return contains(group.reads, read); };
      if (!group.leaders.empty() && group.leaders.size() < kMostSiblings &&
          (large.empty() || std::ranges::any_of(large, is_shared)) &&
          is_alike(leader(group), node) && can_merge(unit, id)) {
        return id;
      }
    }
    return -1;
  }

  bool is_short_reduction(const Node& node) const {
    return node.is<Reduce>() && static_cast<double>(4 * graph_.elements(node.operands[0]).hint()) <
                                    device_.seconds_per_launch * device_.bytes_per_second;
  }

  /// A reduction that takes less time than its launch joins the last of its kind, if that can wait
  /// for it or it can run as early. No other work moves, so large tensors live no longer.
  int share_launch(const OpenGroup& unit) {
    const Node& node = leader(unit);
    const auto [last, is_first] =
        last_short_.try_emplace({hints(graph_.shape(node.operands[0])), node.as<Reduce>()->dims,
                                 graph_.dtype(node.results[0])},
                                groups_.size());
    if (is_first) return -1;
    OpenGroup& group = groups_[last->second];
    const bool is_ready = std::ranges::all_of(
        unit.predecessors, [&](int id) { return groups_[id].turn < group.turn; });
    if ((is_ready || group.successors.empty()) && group.leaders.size() < kMostShortReductions &&
        is_alike(leader(group), node) && can_merge(unit, last->second)) {
      if (!is_ready) group.turn = unit.turn;
      return last->second;
    }
    last->second = static_cast<int>(groups_.size());
    return -1;
  }

  void admit(const OpenGroup& unit, int id) {
    if (id < 0) {
      id = static_cast<int>(groups_.size());
      groups_.emplace_back().elements = unit.elements;
      groups_.back().turn = unit.turn;
    }
    OpenGroup& group = groups_[id];
    group.leaders = concat(group.leaders, unit.leaders);
    group.followers = concat(group.followers, unit.followers);
    group.cost += unit.cost;
    for (const Value value : made_by(unit)) group_of_[value] = id;
    for (const Value read : unit.reads) {
      if (group_of_[read] == id) continue;
      add_once(group.reads, read);
      add_once(readers_[read], id);
    }
    for (const Value read : unit.scattered_reads) add_once(group.scattered_reads, read);
    for (const int predecessor : unit.predecessors) {
      if (predecessor == id) continue;
      add_once(group.predecessors, predecessor);
      add_once(groups_[predecessor].successors, id);
    }
  }

  void find_writes() {
    std::vector<bool> is_result(graph_.value_count(), false);
    for (const Value result : graph_.results) is_result[result] = true;
    for (OpenGroup& group : groups_) {
      group.writes =
          filtered(made_by(group), [&](Value v) { return is_result[v] || !readers_[v].empty(); });
    }
  }

  std::vector<int> by_turn(std::vector<int> ids) const {
    std::ranges::sort(ids, {}, [&](int id) { return groups_[id].turn; });
    return ids;
  }

  /// Keeps the program's own order as far as the merges allow: its author kept lifetimes short.
  void place(int id, std::vector<int>& positions, std::vector<Group>& ordered) const {
    if (positions[id] >= 0) return;
    Group group = groups_[id];  // NOLINT(cppcoreguidelines-slicing)
    group.predecessors = by_turn(std::move(group.predecessors));
    for (const int predecessor : group.predecessors) place(predecessor, positions, ordered);
    group.predecessors = pick(positions, group.predecessors);
    positions[id] = static_cast<int>(ordered.size());
    ordered.push_back(std::move(group));
  }

  const Graph& graph_;
  const std::vector<bool>& stored_;
  const DeviceProfile& device_;
  const FusedOperands& fused_;
  std::map<Value, Value> overwritten_;
  std::vector<OpenGroup> groups_;
  std::map<std::tuple<Ints, Ints, DType>, int> last_short_;
  std::vector<int> group_of_ = std::vector<int>(graph_.value_count(), -1);
  std::vector<std::vector<int>> readers_{static_cast<size_t>(graph_.value_count())};
};

}  // namespace

std::vector<Group> form_groups(const Graph& graph, const std::vector<bool>& stored,
                               const Aliases& aliases, const DeviceProfile& device,
                               const FusedOperands& fused) {
  return Grouper(graph, stored, aliases, device, fused).form();
}

}  // namespace anygpu

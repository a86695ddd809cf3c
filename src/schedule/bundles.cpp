#include "schedule/bundles.hpp"

#include "schedule/describe.hpp"

namespace anygpu {
namespace {

constexpr size_t kMostGroups = 16;
/// A map may run so many launches early, to share one.
constexpr int kMostOvertaken = 2;
/// What a group reads of a row should still be in the cache for the next stage.
constexpr int64_t kLongestRow = 16384;

int64_t tensor_count(const Group& group) {
  return std::ssize(group.reads) + std::ssize(group.writes);
}

class Bundler {
 public:
  Bundler(const Graph& graph, const std::vector<bool>& stored, const DeviceProfile& device,
          Bundling bundling)
      : graph_(graph), stored_(stored), device_(device), bundling_(bundling) {}

  std::vector<Bundle> bundle(const std::vector<Group>& groups) {
    for (const Group& group : groups) {
      sections_.push_back(group.writes.empty() && !group.has_effect ? Section() : admit(group));
    }
    return std::move(bundles_);
  }

 private:
  struct Section {
    int bundle = -1;
    int64_t section = 0;
  };

  Bundle& last() { return bundles_.back(); }

  Section admit(const Group& group) {
    const int count = static_cast<int>(bundles_.size());
    if (bundling_ == Bundling::Any && count > 0) {
      if (const auto place = is_short_map(group) ? join_maps(group) : std::nullopt) return *place;
      if (has_room(last(), group) && continues_rows(group)) {
        last().groups.push_back(group);
        last().rows = last().groups[0].elements;
        return {count - 1};
      }
    }
    bundles_.push_back({{group}});
    return {count};
  }

  bool has_room(const Bundle& bundle, const Group& group) const {
    Values tensors = concat(group.reads, group.writes);
    for (const Group& other : bundle.groups) {
      for (const Value value : concat(other.reads, other.writes)) add_once(tensors, value);
    }
    return bundle.groups.size() < kMostGroups &&
           std::ssize(tensors) <= device_.max_kernel_buffers();
  }

  std::optional<Section> join_maps(const Group& group) {
    const int newest = static_cast<int>(bundles_.size()) - 1;
    for (int number = newest; number >= std::max(newest - kMostOvertaken, 0); --number) {
      Bundle& bundle = bundles_[number];
      Ints needed;
      for (const Section& earlier : pick(sections_, group.predecessors)) {
        if (earlier.bundle == number) add_once(needed, earlier.section);
      }
      // A scatter works in place only after its target's other readers.
      if (!group.leaders.empty() && touches(bundle, target_of(group))) break;
      if (is_short_map(bundle.groups[0]) && has_room(bundle, group) &&
          (needed.empty() || (needed.size() == 1 && continues(bundle, needed[0], group)))) {
        bundle.sections.push_back(needed.empty() ? std::ranges::max(bundle.sections) + 1
                                                 : needed[0]);
        bundle.groups.push_back(group);
        return Section{number, bundle.sections.back()};
      }
      if (!needed.empty()) break;
    }
    return std::nullopt;
  }

  Value target_of(const Group& scatter) const {
    return graph_.nodes()[scatter.leaders[0]].operands[0];
  }

  static bool touches(const Bundle& bundle, Value value) {
    return std::ranges::any_of(bundle.groups, [&](const Group& group) {
      return contains(group.reads, value) || contains(group.writes, value);
    });
  }

  /// Whether the map reads what the section makes only at its own position.
  bool continues(const Bundle& bundle, int64_t section, const Group& group) const {
    const Group& head = bundle.groups[position_of(bundle.sections, section)];
    const MapSection map =
        std::get<MapWork>(describe_kernel(graph_, stored_, {{group}}, device_).work).sections[0];
    if (!head.leaders.empty() || map.rounds != 1 || map.count != head.elements) return false;
    for (const Group& earlier : bundle.groups) {
      for (const Step& step : map.body.steps) {
        if (step.kind == Step::Kind::Load && contains(earlier.writes, step.number) &&
            (!earlier.leaders.empty() || step.index != Index::axis(0, head.elements)))
          return false;
      }
    }
    return true;
  }

  /// A scatter is a map over its updates.
  bool is_short_map(const Group& group) const {
    Size elements = group.elements;
    if (!group.leaders.empty()) {
      const Node& node = graph_.nodes()[group.leaders[0]];
      if (!node.is<Scatter>()) return false;
      elements = graph_.elements(node.operands[1]);
    }
    const auto bytes = static_cast<double>(4 * elements.hint() * tensor_count(group));
    return bytes < 4 * device_.seconds_per_launch * device_.bytes_per_second;
  }

  /// The length of the rows, if the group reduces a tensor's last dimensions; else 0.
  Size row_length(const Group& group) const {
    if (group.leaders.empty()) return 0;
    const Node& node = graph_.nodes()[group.leaders[0]];
    const auto* op = node.as<Reduce>();
    if (op == nullptr || op->ordered || op->dims.empty()) return 0;
    const Type type = graph_.type(node.operands[0]);
    const bool is_last = std::ranges::all_of(other_dims(type.rank(), op->dims), [&](int64_t dim) {
      return dim < op->dims.front() || type.shape[dim] == 1;
    });
    return is_last ? product(pick(type.shape, op->dims)) : Size(0);
  }

  bool continues_rows(const Group& group) {
    const Group& head = last().groups[0];
    const Size rows = head.elements;
    const Size length = row_length(head);
    const bool is_map = group.leaders.empty();
    const bool fits = is_map ? group.elements == rows * length || group.elements == rows
                             : group.elements == rows && row_length(group) == length;
    if (length == 0 || length.hint() > kLongestRow || !fits) return false;

    Values made;
    for (const Group& earlier : last().groups) made = concat(made, earlier.writes);
    const Index row = Index::axis(0, group.elements) / (group.elements / rows);
    const Kernel kernel = describe_kernel(graph_, stored_, {{group}}, device_);
    const std::vector<const Body*> bodies = kernel.bodies();
    bool is_related = false;
    for (const Body* body : bodies) {
      for (const Step& step : body->steps) {
        if (step.kind != Step::Kind::Load) continue;
        is_related |= contains(made, step.number) || contains(head.reads, step.number);
        if (!contains(made, step.number)) continue;
        // A reduction's start values are read by items that have no row too.
        if ((!is_map && body == bodies[0]) ||
            step.index / (graph_.elements(step.number) / rows) != row)
          return false;
      }
    }
    return is_related;
  }

  const Graph& graph_;
  const std::vector<bool>& stored_;
  const DeviceProfile& device_;
  Bundling bundling_;
  std::vector<Bundle> bundles_;
  std::vector<Section> sections_;  ///< Of the groups so far.
};

}  // namespace

std::vector<Bundle> bundle(const Graph& graph, const std::vector<bool>& stored,
                           const std::vector<Group>& groups, const DeviceProfile& device,
                           Bundling bundling) {
  return Bundler(graph, stored, device, bundling).bundle(groups);
}

}  // namespace anygpu

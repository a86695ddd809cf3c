#include "schedule/launches.hpp"

namespace anygpu {

Launches::Launches(const Graph& graph, std::vector<Bundle> bundles, const Aliases& aliases)
    : bytes(graph.value_count(), 0), overwriter(graph.value_count(), -1) {
  Ints writer(graph.value_count(), -1);
  for (Bundle& bundle : bundles) {
    const int64_t number = add(std::move(bundle));
    for (const Value write : all.back().writes) {
      bytes[write] = graph.bytes(write).hint();
      writer[write] = number;
    }
  }
  for (const Value result : graph.results) bytes[result] = 0;
  for (size_t i = 0; i < aliases.size(); ++i) {
    if (aliases[i] >= 0) overwriter[graph.parameters()[aliases[i]]] = writer[graph.results[i]];
  }
  for (Value value = graph.value_count(); value-- > 0;) {
    const Node& node = graph.producer(value);
    if (writer[value] < 0 || !node.is<Scatter, Loop>()) continue;
    const Value target = node.operands[position_of(node.results, value)];
    overwriter[target] = writer[value];
    if (bytes[value] == 0) bytes[target] = 0;
  }
}

int64_t Launches::add(Bundle bundle) {
  One one;
  for (const Group& group : bundle.groups) {
    for (const Value read : group.reads) {
      if (!contains(one.writes, read)) add_once(one.reads, read);
    }
    one.writes = concat(one.writes, group.writes);
    one.has_effect |= group.has_effect;
  }
  one.bundle = std::move(bundle);
  all.push_back(std::move(one));
  return std::ssize(all) - 1;
}

std::vector<Launches::Stay> Launches::stays(const Ints& order) const {
  std::vector<Stay> found;
  Ints current(bytes.size(), -1);
  for (int now = 0; now < std::ssize(order); ++now) {
    for (const Value read : all[order[now]].reads) {
      if (current[read] < 0) continue;
      Stay& stay = found[current[read]];
      stay.reads.push_back(now);
      stay.lifetime.last = overwriter[read] == order[now] ? now - 1 : now;
    }
    for (const Value write : all[order[now]].writes) {
      if (bytes[write] == 0) continue;
      current[write] = std::ssize(found);
      found.push_back({write, {}, {bytes[write], now, now}});
    }
  }
  return found;
}

Peak Launches::peak(const std::vector<Stay>& stays) {
  return peak_of(mapped(stays, [](const Stay& stay) { return stay.lifetime; }));
}

}  // namespace anygpu

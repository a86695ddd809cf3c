#include "runtime/streaming.hpp"

#include <set>

namespace anygpu {
namespace {

void add_read_slots(const Command& command, std::set<int>& slots) {
  const auto add_all = [&](const Commands& commands) {
    for (const Command& inner : commands) add_read_slots(inner, slots);
  };
  std::visit(
      Overloaded{
          [&](const Launch& launch) { slots.insert(launch.buffers.begin(), launch.buffers.end()); },
          [&](const Copy& copy) { slots.insert(copy.from); },
          [&](const CallHost& call) { slots.insert(call.operands.begin(), call.operands.end()); },
          [&](const Repeat& loop) {
            add_all(loop.condition);
            add_all(loop.body);
          },
          [&](const Choose& choice) { std::ranges::for_each(choice.branches, add_all); }},
      command.action);
}

}  // namespace

Streaming plan_streaming(const Plan& plan, const std::vector<bool>& is_on_host,
                         int64_t arena_limit) {
  Streaming streaming;
  std::vector<Lifetime> stays;
  std::map<int, size_t> last_stay;
  for (int now = 0; now < std::ssize(plan.commands); ++now) {
    std::set<int> slots;
    add_read_slots(plan.commands[now], slots);
    for (const int slot : slots) {
      if (slot >= std::ssize(is_on_host) || !is_on_host[slot]) continue;
      if (last_stay.contains(slot) && stays[last_stay[slot]].last == now - 1) {
        stays[last_stay[slot]].last = now;
        continue;
      }
      last_stay[slot] = stays.size();
      stays.push_back({plan.slots[slot].type.bytes(), now, now});
      streaming.uploads.push_back({static_cast<size_t>(now), slot});
    }
  }
  Packing packing = pack_into_arenas(stays, arena_limit);
  for (size_t i = 0; i < stays.size(); ++i) streaming.uploads[i].location = packing.locations[i];
  streaming.arena_bytes = std::move(packing.arena_bytes);
  return streaming;
}

}  // namespace anygpu

#include "runtime/streaming.hpp"

namespace anygpu {
namespace {

struct Accesses {
  std::set<int> read;
  std::set<int> written;

  void add(const Commands& commands) {
    for (const Command& command : commands) add(command);
  }
  void add(const Command& command) {
    const auto note = [&](const std::vector<int>& reads, const std::vector<int>& writes) {
      read.insert(reads.begin(), reads.end());
      written.insert(writes.begin(), writes.end());
    };
    std::visit(Overloaded{[&](const Launch& launch) { note(launch.buffers, launch.writes); },
                          [&](const Copy& copy) { note({copy.from}, {copy.to}); },
                          [&](const CallHost& call) { note(call.operands, call.results); },
                          [&](const Repeat& loop) {
                            add(loop.condition);
                            add(loop.body);
                            for (const Copy& swap : loop.swaps) written.insert(swap.to);
                          },
                          [&](const Choose& choice) {
                            for (const Commands& branch : choice.branches) add(branch);
                          }},
               command.action);
  }
};

}  // namespace

std::set<int> written_slots(const Plan& plan) {
  Accesses accesses;
  accesses.add(plan.commands);
  return accesses.written;
}

Streaming plan_streaming(const Plan& plan, const std::vector<bool>& is_on_host,
                         int64_t arena_limit) {
  Streaming streaming;
  std::vector<Lifetime> stays;
  std::map<int, size_t> last_stay;
  for (int now = 0; now < std::ssize(plan.commands); ++now) {
    Accesses accesses;
    accesses.add(plan.commands[now]);
    for (const int slot : accesses.read) {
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

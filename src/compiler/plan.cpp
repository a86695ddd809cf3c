#include "compiler/plan.hpp"

#include <array>

#include "base/text.hpp"

namespace anygpu {
namespace {

std::string show_slot(const Plan& plan, int number) {
  const Slot& slot = plan.slots[number];
  constexpr std::array kinds{"argument", "constant", "result", "arena", "number"};
  const std::string offset = slot.kind == Slot::Kind::Temporary ? text("+{}", slot.offset) : "";
  return text("{}{}{}:{}", kinds.at(static_cast<size_t>(slot.kind)), slot.number, offset,
              show(slot.type));
}

std::string show_commands(const Plan& plan, const Commands& commands, const std::string& indent) {
  const auto slot = [&](int number) { return show_slot(plan, number); };
  const auto inner = [&](const Commands& block) {
    return show_commands(plan, block, indent + "  ");
  };
  const Overloaded show_action{
      [&](const Launch& launch) {
        const NamedKernel& kernel = plan.kernels[launch.kernel];
        return text("{}<{} x {}>({})\n", kernel.name, launch.groups, kernel.code->items,
                    join(launch.buffers, ", ", slot));
      },
      [&](const Copy& copy) { return text("copy {} to {}\n", slot(copy.from), slot(copy.to)); },
      [&](const CallHost& call) {
        return text("call the host with ({}) for ({})\n", join(call.operands, ", ", slot),
                    join(call.results, ", ", slot));
      },
      [&](const Repeat& loop) {
        if (loop.trips) return text("repeat {} times\n{}", *loop.trips, inner(loop.body));
        return text("while {} after\n{}{}do\n{}", slot(loop.flag), inner(loop.condition), indent,
                    inner(loop.body));
      },
      [&](const Choose& choice) {
        return text("choose by {}\n{}", slot(choice.selector),
                    join(choice.branches, indent + "or\n", inner));
      }};
  return join(commands, "", [&](const Command& command) {
    return indent + std::visit(show_action, command.action);
  });
}

/// The temporaries that are alive together where they take the most, counted by type.
std::string show_peak(const Plan& plan) {
  const auto temporaries =
      filtered(plan.slots, [](const Slot& slot) { return slot.kind == Slot::Kind::Temporary; });
  const Peak peak = peak_of(mapped(temporaries, [](const Slot& slot) {
    return Lifetime{slot.type.bytes().hint(), slot.lifetime.first, slot.lifetime.last};
  }));
  std::map<std::string, std::pair<int64_t, int64_t>> alive;
  for (const Slot& slot : temporaries) {
    if (slot.lifetime.first > peak.step || slot.lifetime.last < peak.step) continue;
    alive[show(slot.type)].first += slot.type.bytes().hint();
    ++alive[show(slot.type)].second;
  }
  auto largest = mapped(alive, [](const auto& one) { return std::pair(one.second, one.first); });
  std::ranges::sort(largest, std::greater<>());
  return text("temporaries peak at {} in step {}: {}\n", show_bytes(peak.bytes), peak.step,
              join(sublist(largest, 0, 12), ", ",
                   [](const auto& one) { return text("{} of {}", one.first.second, one.second); }));
}

}  // namespace

int64_t Plan::result_bytes() const {
  int64_t bytes = 0;
  for (const Slot& slot : slots)
    bytes += slot.kind == Slot::Kind::Result ? slot.type.bytes().hint() : 0;
  return bytes;
}

Type Plan::largest() const {
  const auto found = std::ranges::max_element(
      slots, {}, [](const Slot& slot) { return slot.type.bytes().hint(); });
  return found == slots.end() ? Type() : found->type;
}

std::string show(const Plan& plan) {
  return text("{}{}arenas of [{}] bytes\n", show_commands(plan, plan.commands, ""), show_peak(plan),
              join(plan.arena_bytes, ", "));
}

}  // namespace anygpu

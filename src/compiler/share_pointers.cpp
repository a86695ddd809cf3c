#include "compiler/share_pointers.hpp"

#include "base/lists.hpp"

namespace anygpu {
namespace {

class Sharer {
 public:
  Sharer(Plan& plan, const std::map<int, Unprinted>& unprinted)
      : plan_(plan), unprinted_(unprinted), given_(std::exchange(plan.kernels, {})) {}

  void visit(Commands& commands, bool is_repeated) {
    for (Command& command : commands) {
      if (auto* launch = std::get_if<Launch>(&command.action)) {
        const bool shares = is_repeated && unprinted_.contains(launch->kernel);
        launch->kernel = number_of(shares ? share(*launch) : given_[launch->kernel]);
      } else if (auto* choice = std::get_if<Choose>(&command.action)) {
        for (Commands& branch : choice->branches) visit(branch, is_repeated);
      } else if (auto* loop = std::get_if<Repeat>(&command.action)) {
        for (const auto [from, to] : loop->swaps) is_moving_[from] = is_moving_[to] = true;
        visit(loop->condition, true);
        visit(loop->body, true);
      }
    }
  }

 private:
  KernelSource share(Launch& launch) const {
    Unprinted kernel = unprinted_.at(launch.kernel);
    std::map<std::tuple<int, bool, bool>, int> pointers;
    auto buffer = launch.buffers.begin();
    for (Memory& memory : kernel.code.memories) {
      if (memory.local_elements > 0) continue;
      const Slot& slot = plan_.slots[buffer->slot];
      if (slot.kind == Slot::Kind::Temporary && !is_moving_[buffer->slot]) {
        const auto [entry, is_new] = pointers.emplace(
            std::tuple(slot.number, memory.written, memory.is_shared), pointers.size());
        memory.pool = entry->second;
        buffer->has_pointer = is_new;
      }
      ++buffer;
    }
    return print_kernel(kernel.code, kernel.name, given_[launch.kernel].origin);
  }

  int number_of(const KernelSource& kernel) {
    const auto [entry, is_new] = numbers_.emplace(kernel.name, plan_.kernels.size());
    if (is_new) plan_.kernels.push_back(kernel);
    return entry->second;
  }

  Plan& plan_;
  const std::map<int, Unprinted>& unprinted_;
  std::vector<KernelSource> given_;
  std::map<std::string, int> numbers_;
  /// By slot: it trades places with another, which may lie anywhere.
  std::vector<bool> is_moving_ = std::vector<bool>(plan_.slots.size());
};

}  // namespace

void share_pointers(Plan& plan, const std::map<int, Unprinted>& unprinted) {
  if (!unprinted.empty()) Sharer(plan, unprinted).visit(plan.commands, false);
}

}  // namespace anygpu

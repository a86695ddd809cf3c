#include "compiler/share_pointers.hpp"

#include "base/lists.hpp"

namespace anygpu {
namespace {

class Sharer {
 public:
  explicit Sharer(Plan& plan) : plan_(plan), given_(std::exchange(plan.kernels, {})) {}

  void visit(Commands& commands) {
    for (Command& command : commands) {
      if (auto* launch = std::get_if<Launch>(&command.action)) {
        launch->kernel =
            number_of(launch->is_launch_bound ? share(*launch) : given_[launch->kernel]);
      } else if (auto* choice = std::get_if<Choose>(&command.action)) {
        for (Commands& branch : choice->branches) visit(branch);
      } else if (auto* loop = std::get_if<Repeat>(&command.action)) {
        for (const auto [from, to] : loop->swaps) is_moving_[from] = is_moving_[to] = true;
        visit(loop->condition);
        visit(loop->body);
      }
    }
  }

 private:
  NamedKernel share(const Launch& launch) const {
    const NamedKernel& kernel = given_[launch.kernel];
    KernelCode code = *kernel.code;
    std::map<std::tuple<int, bool, bool>, int> pools;
    auto buffer = launch.buffers.begin();
    for (Memory& memory : code.memories) {
      if (memory.local_elements > 0) continue;
      const Slot& slot = plan_.slots[*buffer];
      if (slot.kind == Slot::Kind::Temporary && !is_moving_[*buffer]) {
        const std::tuple kind(slot.number, memory.written, memory.is_shared);
        memory.pool = pools.emplace(kind, pools.size()).first->second;
      }
      ++buffer;
    }
    return name_kernel(kernel.name, std::move(code), kernel.origin);
  }

  int number_of(const NamedKernel& kernel) {
    const auto [entry, is_new] = numbers_.emplace(kernel.digest, plan_.kernels.size());
    if (is_new) plan_.kernels.push_back(kernel);
    return entry->second;
  }

  Plan& plan_;
  std::vector<NamedKernel> given_;
  std::map<std::string, int> numbers_;
  /// By slot: it trades places with another, which may lie anywhere.
  std::vector<bool> is_moving_ = std::vector<bool>(plan_.slots.size());
};

}  // namespace

void share_pointers(Plan& plan) { Sharer(plan).visit(plan.commands); }

}  // namespace anygpu

#include "compiler/planner.hpp"

#include <climits>
#include <map>

#include "base/error.hpp"
#include "base/interrupt.hpp"
#include "kernel/thread_template.hpp"
#include "ops/control.hpp"
#include "passes/rewrite.hpp"

namespace anygpu {
namespace {

using Slots = std::vector<int>;

/// A kernel that takes longer than so many launches hides what its own costs the host.
constexpr double kMostLaunchesInShortKernel = 4;

/// What the planner knows while it walks one graph.
struct Scope {
  const Graph& graph;
  Commands& commands;
  Specialization specialization;
  Slots slot_of = Slots(graph.value_count(), -1);
  std::vector<int> last_task = std::vector<int>(graph.value_count(), -1);
  /// The slots that this graph may overwrite, with the value now in each, or -1.
  std::map<int, Value> tenants;
  /// Where results should end up.
  std::map<Value, int> wanted;
  int task = 0;
  Specialization of_regions = Specialization::Automatic;  ///< Of that task.

  bool ends_now(Value value) const {
    const auto tenant = tenants.find(slot_of[value]);
    return tenant != tenants.end() && tenant->second == value && last_task[value] == task;
  }
  /// A value that no one reads still needs its slot for this task, as a loop's state may.
  void put(Value value, int slot) {
    last_task[value] = std::max(last_task[value], task);
    slot_of[value] = slot;
    tenants[slot] = value;
  }
};

/// For each value, whether something other than a kernel's load needs it.
std::vector<bool> needs_memory(const Graph& graph) {
  std::vector<bool> needs(graph.value_count(), false);
  for (const Value result : graph.results) needs[result] = true;
  for (const Node& node : graph.nodes()) {
    if (node.is<Scatter>()) needs[node.operands[0]] = true;
    for (const Value operand : node.is_control() ? node.operands : Values()) needs[operand] = true;
  }
  return needs;
}

class Planner {
 public:
  Planner(const DeviceProfile& device, const ScheduleOptions& options)
      : device_(device), options_(options) {}

  Plan make(const Graph& graph, const Aliases& aliases, int scalars) {
    const std::vector<bool> in_memory = needs_memory(graph);
    Slots arguments;
    for (const Value parameter : graph.parameters()) {
      const int number = static_cast<int>(arguments.size());
      const bool is_number =
          number + scalars >= std::ssize(graph.parameters()) && !in_memory[parameter];
      arguments.push_back(add_slot({is_number ? Slot::Kind::Number : Slot::Kind::Argument, number,
                                    0, graph.type(parameter)}));
    }
    plan_.is_donated.resize(arguments.size());
    for (const int number : aliases) {
      if (number >= 0) plan_.is_donated[number] = true;
    }
    // An argument's number is also its slot.
    plan_.results = walk(graph, arguments, aliases, options_.specialization, plan_.commands);
    for (int i = 0; i < std::ssize(plan_.results); ++i) {
      Slot& slot = plan_.slots[plan_.results[i]];
      if (slot.kind == Slot::Kind::Temporary)
        slot = {Slot::Kind::Result, i, 0, slot.type, slot.lifetime};
    }
    return std::move(plan_);
  }

 private:
  int add_slot(const Slot& slot) {
    plan_.slots.push_back(slot);
    plan_.slots.back().lifetime = {0, now_, now_};
    return static_cast<int>(plan_.slots.size()) - 1;
  }
  int add_temporary(const Type& type) { return add_slot({.type = type}); }

  /// Keeps the slots alive until now, and lets time pass.
  void tick(const Slots& used) {
    for (const int slot : used) plan_.slots[slot].lifetime.last = now_;
    ++now_;
  }

  /// Plans a graph whose parameters lie in the given slots. It may overwrite the `destinations`
  /// (-1 for none), and puts each result into its own where that is safe. Returns where they lie.
  Slots walk(const Graph& graph, const Slots& parameters, const Slots& destinations,
             Specialization specialization, Commands& commands) {
    Scope scope{graph, commands, specialization};
    Aliases aliases(graph.results.size(), -1);
    for (size_t i = 0; i < destinations.size(); ++i) {
      if (destinations[i] < 0) continue;
      scope.wanted[graph.results[i]] = destinations[i];
      const int number = position_of(parameters, destinations[i]);
      if (number < std::ssize(parameters)) aliases[i] = number;
      scope.tenants[destinations[i]] = aliases[i] < 0 ? -1 : graph.parameters()[number];
    }
    for (const Node& node : graph.nodes()) {
      if (const auto* op = node.as<Parameter>())
        scope.slot_of[node.results[0]] = parameters[op->number];
      if (const auto* op = node.as<Constant>()) {
        const int number = add_once(plan_.constants, op->tensor);
        scope.slot_of[node.results[0]] =
            add_slot({Slot::Kind::Constant, number, 0, op->tensor->type});
      }
    }
    std::vector<Task> tasks =
        schedule(graph, aliases, device_, {specialization, options_.choose_tile, options_.budget});
    for (int task = 0; task < std::ssize(tasks); ++task) {
      for (const Value value : concat(tasks[task].reads, tasks[task].writes))
        scope.last_task[value] = task;
    }
    for (const Value result : graph.results) scope.last_task[result] = INT_MAX;
    for (Task& task : tasks) {
      stop_if_interrupted();
      scope.of_regions = task.of_regions;
      if (task.kernel) {
        plan_kernel(scope, task, *task.kernel);
      } else if (const auto* loop = task.leader->as<Loop>()) {
        plan_loop(scope, *task.leader, *loop);
      } else if (const auto* call = task.leader->as<HostCall>()) {
        plan_host_call(scope, *task.leader, *call);
      } else if (const auto* kernel = task.leader->as<UserKernel>()) {
        plan_user_kernel(scope, *task.leader, *kernel);
      } else {
        plan_branch(scope, *task.leader);
      }
      ++scope.task;
    }
    Slots results = pick(scope.slot_of, graph.results);
    tick(results);
    return results;
  }

  void copy(Commands& commands, int from, int to) {
    if (plan_.slots[to].type.bytes() != 0) commands.push_back({Copy{from, to}});
    tick({from, to});
  }

  /// The slot that a result is wanted in, if whatever is there is done with; else a new one.
  int slot_for(const Scope& scope, Value value, const Values& may_overwrite) {
    if (const auto wanted = scope.wanted.find(value); wanted != scope.wanted.end()) {
      const Value tenant = scope.tenants.at(wanted->second);
      if (tenant < 0 || scope.last_task[tenant] < scope.task ||
          (scope.ends_now(tenant) && contains(may_overwrite, tenant) &&
           scope.graph.dtype(tenant) == scope.graph.dtype(value))) {
        return wanted->second;
      }
    }
    return add_temporary(scope.graph.type(value));
  }

  /// A slot that starts with the operand's contents and may be changed.
  int writable_copy(Scope& scope, Value operand, Value result, bool is_read_otherwise) {
    if (scope.ends_now(operand) && !is_read_otherwise) return scope.slot_of[operand];
    const int slot = slot_for(scope, result, {});
    copy(scope.commands, scope.slot_of[operand], slot);
    return slot;
  }

  /// Turns the kernel's loads of Numbers into arguments, and returns their slots.
  Slots pass_numbers(const Scope& scope, Kernel& kernel) const {
    Slots numbers;
    for (Body* body : kernel.bodies()) {
      for (Step& step : body->steps) {
        if (step.kind != Step::Kind::Load ||
            plan_.slots[scope.slot_of[step.number]].kind != Slot::Kind::Number)
          continue;
        const int position = add_once(numbers, scope.slot_of[step.number]);
        step = {Step::Kind::Argument, step.dtype,
                static_cast<int>(kernel.arguments.size()) + position};
      }
    }
    for (const int slot : numbers) kernel.arguments.push_back({plan_.slots[slot].type.dtype});
    return numbers;
  }

  void plan_kernel(Scope& scope, const Task& task, Kernel& kernel) {
    for (size_t i = 0; i < task.writes.size(); ++i) {
      const Value write = task.writes[i];
      if (const Value target = task.targets[i]; target >= 0) {
        scope.put(write,
                  writable_copy(scope, target, write, !contains(task.may_overwrite[i], target)));
      } else {
        scope.put(write, slot_for(scope, write, task.may_overwrite[i]));
      }
    }
    tick(pick(scope.slot_of, concat(task.reads, task.writes)));
    const Slots numbers = pass_numbers(scope, kernel);
    GeneratedKernel generated = generate(kernel, [&](Value value) { return scope.slot_of[value]; });
    if (generated.groups == 0 || generated.buffers.empty()) return;
    if (generated.groups.hint() > (generated.groups.is_plain() ? INT32_MAX : INT32_MAX / 8))
      fail(Fault::Unsupported, "{} needs more groups than a launch may have", kernel.name);
    generated.scalars.resize(generated.scalars.size() - numbers.size());
    NamedKernel named = name_kernel(kernel.name, std::move(generated.code), kernel.origin);
    const auto [entry, is_new] = kernel_numbers_.emplace(named.digest, plan_.kernels.size());
    if (is_new) {
      plan_.kernels.push_back(std::move(named));
      for (const Variant& variant : variants_of(kernel)) add_once(plan_.variants, variant);
    }
    // A generic kernel stays as it is, so that it serves other programs too.
    const bool is_launch_bound =
        loops_ > 0 && scope.specialization == Specialization::Always &&
        generated.buffers.size() > 4 &&
        kernel.seconds < kMostLaunchesInShortKernel * device_.seconds_per_launch;
    scope.commands.push_back({Launch{entry->second,
                                     generated.groups,
                                     std::move(generated.buffers),
                                     std::move(generated.scalars),
                                     numbers,
                                     pick(scope.slot_of, task.writes),
                                     kernel.origin,
                                     {kernel.flops, kernel.bytes, kernel.seconds, kernel.points},
                                     kernel.may_be_cut,
                                     is_launch_bound}});
  }

  /// Brings results to their destinations as if all moved at once.
  void deliver(Commands& commands, Slots results, const Slots& destinations) {
    const Slots lying = results;
    for (size_t i = 0; i < results.size(); ++i) {
      const size_t owner = position_of(destinations, results[i]);
      if (destinations[i] < 0 || owner == results.size() || lying[owner] == destinations[owner])
        continue;
      results[i] = add_temporary(plan_.slots[lying[i]].type);
      copy(commands, lying[i], results[i]);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (destinations[i] >= 0 && results[i] != destinations[i])
        copy(commands, results[i], destinations[i]);
    }
  }

  void plan_loop(Scope& scope, const Node& node, const Loop& loop) {
    Graph body = node.regions[1];
    Repeat repeat{loop.trips};
    Slots state;
    Slots destinations;
    const auto is_filled = [&](size_t number) {
      const Graph& given = node.regions[1];
      return loop.trips && std::ranges::any_of(sequence(std::ssize(node.operands)), [&](int64_t i) {
               return is_counter(scope.graph, node.operands[i], given, i) &&
                      fills_by_rows(given, number, given.parameters()[i], *loop.trips);
             });
    };
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Value operand = node.operands[i];
      const Value result = node.results[i];
      if (loop.trips && repeat.counter < 0 && scope.last_task[result] < 0 &&
          is_counter(scope.graph, operand, body, i) && !needs_memory(body)[body.parameters()[i]]) {
        body.results[i] = body.parameters()[i];
        repeat.counter = add_slot({Slot::Kind::Number, 0, 0, body.type(body.results[i])});
        state.push_back(repeat.counter);
        destinations.push_back(-1);
        continue;
      }
      if (body.results[i] == body.parameters()[i] && scope.last_task[result] < 0) {
        state.push_back(scope.slot_of[operand]);
        destinations.push_back(-1);
        continue;
      }
      const bool is_shared = std::ranges::count(node.operands, operand) > 1;
      state.push_back(is_filled(i) && (is_shared || !scope.ends_now(operand))
                          ? slot_for(scope, result, {})
                          : writable_copy(scope, operand, result, is_shared));
      destinations.push_back(state.back());
      scope.put(result, state.back());
    }
    if (repeat.counter >= 0) body = rewrite(std::move(body), nullptr);
    // A slot that trades places holds the state in every other trip, while the condition runs too.
    const int start = now_;
    ++loops_;
    if (!loop.trips)
      repeat.flag = walk(node.regions[0], state, {}, scope.of_regions, repeat.condition)[0];
    const int first_inner = static_cast<int>(plan_.slots.size());
    const Slots next = walk(body, state, destinations, scope.of_regions, repeat.body);
    --loops_;
    for (size_t i = 0; i < next.size(); ++i) {
      const bool is_own = next[i] >= first_inner &&
                          plan_.slots[next[i]].kind == Slot::Kind::Temporary &&
                          std::ranges::count(next, next[i]) == 1;
      if (destinations[i] < 0 || !is_own) continue;
      repeat.swaps.push_back({next[i], std::exchange(destinations[i], -1)});
      plan_.slots[next[i]].lifetime.first = start;
      state.push_back(next[i]);
    }
    deliver(repeat.body, next, destinations);
    tick(state);
    scope.commands.push_back({std::move(repeat)});
  }

  void plan_branch(Scope& scope, const Node& node) {
    const Slots operands = pick(scope.slot_of, node.operands);
    // A region overwrites a parameter only when it is done with it, if no other lies there too.
    const Values lone = filtered(node.operands, [&](Value operand) {
      return std::ranges::count(operands, scope.slot_of[operand]) == 1;
    });
    for (const Value result : node.results) scope.put(result, slot_for(scope, result, lone));
    const Slots destinations = pick(scope.slot_of, node.results);
    Choose choose{operands[0]};
    for (const Graph& region : node.regions) {
      Commands& commands = choose.branches.emplace_back();
      deliver(commands,
              walk(region, sublist(operands, 1), destinations, scope.of_regions, commands),
              destinations);
    }
    tick(concat(operands, destinations));
    scope.commands.push_back({std::move(choose)});
  }

  void plan_host_call(Scope& scope, const Node& node, const HostCall& op) {
    for (const Value result : node.results) scope.put(result, slot_for(scope, result, {}));
    CallHost call{op.function, pick(scope.slot_of, node.operands),
                  pick(scope.slot_of, node.results)};
    tick(concat(call.operands, call.results));
    scope.commands.push_back({std::move(call)});
  }

  void plan_user_kernel(Scope& scope, const Node& node, const UserKernel& op) {
    Slots slots = pick(scope.slot_of, node.operands);
    for (size_t i = 0; i < node.results.size(); ++i) {
      const bool is_shared = std::ranges::count(slots, slots[i]) > 1;
      scope.put(node.results[i],
                writable_copy(scope, node.operands[i], node.results[i], is_shared));
    }
    tick(concat(slots, pick(scope.slot_of, node.results)));
    const Slots writes = pick(scope.slot_of, node.results);
    std::ranges::copy(writes, slots.begin());
    GeneratedKernel generated =
        generate(op, scope.graph.types(node.operands), std::ssize(writes), device_);
    if (generated.groups == 0 || generated.buffers.empty()) return;
    NamedKernel named = name_kernel(op.name, std::move(generated.code), node.origin);
    const auto [entry, is_new] = kernel_numbers_.emplace(named.digest, plan_.kernels.size());
    if (is_new) plan_.kernels.push_back(std::move(named));
    Cost cost;
    for (const Value operand : node.operands) cost.bytes += scope.graph.bytes(operand);
    cost.seconds = static_cast<double>(cost.bytes.hint()) / device_.bytes_per_second;
    scope.commands.push_back({Launch{entry->second,
                                     generated.groups,
                                     pick(slots, generated.buffers),
                                     std::move(generated.scalars),
                                     {},
                                     writes,
                                     node.origin,
                                     cost}});
  }

  const DeviceProfile& device_;
  const ScheduleOptions& options_;
  Plan plan_;
  std::map<std::string, int> kernel_numbers_;
  int now_ = 0;
  int loops_ = 0;  ///< Around the graph that is being walked.
};

}  // namespace

Plan fuse_into_launches(const Graph& graph, const Aliases& aliases, int scalars,
                        const DeviceProfile& device, const ScheduleOptions& options) {
  return Planner(device, options).make(graph, aliases, scalars);
}

void place_temporaries(Plan& plan, int64_t arena_limit) {
  const auto slots_of = [&](Slot::Kind kind) {
    return filtered(sequence(std::ssize(plan.slots)),
                    [&](int64_t slot) { return plan.slots[slot].kind == kind; });
  };
  const auto lifetime_of = [&](int64_t number) {
    const Slot& slot = plan.slots[number];
    return Lifetime{slot.type.bytes(), slot.lifetime.first, slot.lifetime.last};
  };
  const Ints temporaries = slots_of(Slot::Kind::Temporary);
  plan.lenders = slots_of(Slot::Kind::Result);
  const Packing packing = pack_into_arenas(mapped(temporaries, lifetime_of), arena_limit,
                                           mapped(plan.lenders, lifetime_of));
  for (size_t i = 0; i < temporaries.size(); ++i) {
    plan.slots[temporaries[i]].number = packing.locations[i].arena;
    plan.slots[temporaries[i]].offset = packing.locations[i].offset;
  }
  plan.arena_bytes = packing.arena_bytes;
}

}  // namespace anygpu

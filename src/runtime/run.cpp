#include "runtime/run.hpp"

#include <chrono>
#include "base/error.hpp"
#include "base/interrupt.hpp"
#include "compiler/strategy.hpp"
#include "runtime/chunked_memory.hpp"
#include "runtime/host_calls.hpp"
#include "runtime/stats.hpp"
#include "runtime/streaming.hpp"
#include "schedule/duration.hpp"

namespace anygpu {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kTimeBetweenPauses(100);

}  // namespace

/// One execution of a plan.
class Run {
 public:
  Run(Device& device, const LoadedPlan& loaded, Allocator::Fit fit)
      : options_{.fit = fit},
        loaded_(loaded),
        plan_(loaded.plan),
        device_(device),
        context_(*device.context_),
        arenas_(plan_.arena_bytes.size()),
        memory_(plan_.slots.size()),
        numbers_(plan_.slots.size()),
        offsets_(mapped(plan_.slots, [](const Slot& slot) { return slot.offset; })),
        is_given_(plan_.is_donated.size()),
        lock_(device.run_mutex_, std::defer_lock) {}

  bool give(size_t number, const Argument& argument) {
    if (number >= is_given_.size()) return false;
    const Slot& slot = plan_.slots[number];
    if (const Buffer* buffer = argument.buffer) {
      if (buffer->device != &device_ || buffer->on_host || ChunkedMemory::of(*buffer) != nullptr ||
          buffer->type.bytes() != slot.type.bytes())
        return false;
      memory_[number] = buffer->memory;
    } else if (slot.kind == Slot::Kind::Argument) {
      memory_[number] = memory_of(argument, slot);
    }
    numbers_[number] = argument.number.bits;
    is_given_[number] = true;
    return true;
  }

  void run_ahead() {
    lock_.lock();
    const size_t first = next_command_;
    for (; next_command_ < plan_.commands.size(); ++next_command_) {
      const Command& command = plan_.commands[next_command_];
      const auto* launch = std::get_if<Launch>(&command.action);
      const auto* copy = std::get_if<Copy>(&command.action);
      if (launch != nullptr
              ? !gets_ready(launch->buffers, launch->numbers, launch->writes)
              : copy == nullptr || !gets_ready({copy->from, copy->to}, {}, {copy->to}))
        break;
      execute(command);
    }
    if (next_command_ > first) context_.flush();
    lock_.unlock();
  }

  bool was_given(const std::vector<Argument>& arguments) const {
    if (arguments.size() != is_given_.size()) return false;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Buffer* buffer = arguments[i].buffer;
      if (is_given_[i] && (numbers_[i] != arguments[i].number.bits ||
                           (buffer != nullptr && buffer->memory != memory_[i])))
        return false;
    }
    return true;
  }

  Outcome run(const std::vector<Argument>& arguments, RunOptions options) {
    options_ = options;
    lock_.lock();
    try {
      bind(arguments);
      device_.offloader_.note_need(bytes_needed());
    } catch (const Error& error) {
      if (error.fault() != Fault::OutOfMemory) throw;
      explain_shortage(error);
    }
    Outcome outcome;
    try {
      auto upload = streaming_.uploads.begin();
      for (size_t i = next_command_; i < plan_.commands.size(); ++i) {
        can_stop_ = i < loaded_.stopping.point_of_no_return;
        for (; upload != streaming_.uploads.end() && upload->command == i; ++upload)
          stream(*upload, *arguments[upload->slot].buffer->on_host);
        execute(plan_.commands[i]);
      }
      if (options_.is_fenced) outcome.done = device_.pacer_.submit();
    } catch (const Error& error) {
      const bool is_the_devices =
          error.fault() == Fault::Driver || error.fault() == Fault::OutOfMemory;
      if (is_the_devices || !can_stop_) throw BrokenRun(error);
      for (const Backup& backup : backups_) context_.write(*backup.memory, 0, backup.bytes)->wait();
      throw;
    }
    outcome.results.reserve(plan_.results.size());
    const bool has_chunks = plan_.results.size() > loaded_.result_types.size();
    for (size_t i = 0; i < plan_.results.size(); ++i) {
      const int slot = plan_.results[i];
      outcome.results.push_back({has_chunks ? plan_.slots[slot].type : loaded_.result_types[i],
                                 memory_[slot], outcome.done, &device_});
      if (slot >= std::ssize(arguments) || !arguments[slot].is_on_host() || stays(slot)) continue;
      outcome.results.back().memory = nullptr;
      outcome.results.back().on_host = arguments[slot].buffer->on_host;
    }
    if (has_chunks) outcome.results = from_chunks(std::move(outcome.results), loaded_.result_types);
    return outcome;
  }

 private:
  /// A donated argument's contents, kept on the host.
  struct Backup {
    Allocator::Block memory;
    std::string bytes;
  };

  /// Whether a command with these slots may run ahead. If so, they have their memory.
  bool gets_ready(const std::vector<int>& buffers, const std::vector<int>& numbers,
                  const std::vector<int>& writes) {
    const auto is_argument = [&](size_t slot) { return slot < is_given_.size(); };
    const auto is_missing = [&](size_t slot) { return is_argument(slot) && !is_given_[slot]; };
    if (std::ranges::any_of(writes, is_argument) || std::ranges::any_of(buffers, is_missing) ||
        std::ranges::any_of(numbers, is_missing))
      return false;
    // The program may still free memory, or need some, before the run is due.
    int64_t bytes = 0;
    for (const int number : buffers) {
      const size_t owner = owner_of(number);
      const Slot& slot = plan_.slots[owner];
      if (slot.kind == Slot::Kind::Temporary && !arenas_[slot.number])
        bytes += plan_.arena_bytes[slot.number];
      if (slot.kind == Slot::Kind::Result && !memory_[owner]) bytes += slot.type.bytes();
    }
    if (bytes > 0 && !device_.allocator_.is_plentiful(bytes)) return false;
    for (const int slot : buffers) provide(slot);
    return true;
  }

  /// The slot itself, or the result in whose memory it lies.
  size_t owner_of(size_t number) const {
    const Slot& slot = plan_.slots[number];
    const bool is_lent = slot.kind == Slot::Kind::Temporary && slot.number >= std::ssize(arenas_);
    return is_lent ? plan_.lenders[slot.number - arenas_.size()] : number;
  }

  void provide_arena(size_t number) {
    if (!arenas_[number])
      arenas_[number] = device_.allocator_.allocate(plan_.arena_bytes[number], options_.fit);
  }

  /// Gives memory to a slot that is no argument.
  void provide(size_t number) {
    const Slot& slot = plan_.slots[number];
    Allocator::Block& memory = memory_[number];
    if (memory) return;
    if (const size_t owner = owner_of(number); owner != number) {
      provide(owner);
      memory = memory_[owner];
    } else if (slot.kind == Slot::Kind::Constant) {
      memory = whole_memory_of(loaded_.constants[slot.number]);
    } else if (slot.kind == Slot::Kind::Result) {
      memory = device_.allocator_.allocate(slot.type.bytes(), options_.fit);
    } else if (slot.kind == Slot::Kind::Temporary) {
      provide_arena(slot.number);
      memory = arenas_[slot.number];
    }
  }

  void bind(const std::vector<Argument>& arguments) {
    require(arguments.size() == plan_.is_donated.size(), "{} takes {} arguments, not {}",
            loaded_.name, plan_.is_donated.size(), arguments.size());
    plan_uploads(arguments);
    for (size_t i = 0; i < arenas_.size(); ++i) provide_arena(i);
    stream_arenas_ = mapped(streaming_.arena_bytes,
                            [&](int64_t bytes) { return device_.allocator_.allocate(bytes); });
    for (size_t i = 0; i < arguments.size(); ++i) {
      numbers_[i] = arguments[i].number.bits;
      if (plan_.slots[i].kind == Slot::Kind::Argument)
        memory_[i] = memory_of(arguments[i], plan_.slots[i]);
    }
    for (size_t i = arguments.size(); i < plan_.slots.size(); ++i) provide(i);
    // Its owners should be the caller's buffer and this one slot.
    const auto is_ours = [&](size_t i) {
      return arguments[i].is_on_host() || (arguments[i].may_donate && memory_[i].use_count() == 2);
    };
    const auto to_copy = filtered(loaded_.stopping.copied, is_ours);
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (plan_.is_donated[i] && !is_ours(i)) work_on_a_copy(i);
    }
    for (const int slot : to_copy) {
      try {
        work_on_a_copy(slot);
      } catch (const Error& error) {
        if (error.fault() != Fault::OutOfMemory) throw;
        if (plan_.slots[slot].type.bytes() > 0) backups_.push_back({memory_[slot], read(slot)});
      }
    }
  }

  /// Whether it must be on the device throughout the run, and after it.
  bool stays(int argument) const {
    return plan_.is_donated[argument] ? overwritten_.contains(argument)
                                      : contains(plan_.results, argument);
  }

  void plan_uploads(const std::vector<Argument>& arguments) {
    if (std::ranges::none_of(arguments, &Argument::is_on_host)) return;
    overwritten_ = written_slots(plan_);
    std::vector<bool> is_streamed;
    for (int i = 0; i < std::ssize(arguments); ++i) {
      if (!arguments[i].is_on_host() || stays(i)) continue;
      is_streamed.resize(arguments.size());
      is_streamed[i] = true;
    }
    if (!is_streamed.empty())
      streaming_ =
          plan_streaming(plan_, is_streamed,
                         std::min(Strategy().arena_limit, device_.profile().max_allocation_bytes));
  }

  void stream(const Streaming::Upload& upload, const std::string& bytes) {
    memory_[upload.slot] = stream_arenas_[upload.location.arena];
    offsets_[upload.slot] = upload.location.offset;
    device_.uploader_.upload(*memory_[upload.slot], upload.location.offset, bytes);
  }

  void work_on_a_copy(size_t slot) {
    const int64_t bytes = plan_.slots[slot].type.bytes();
    const Allocator::Block given = std::exchange(memory_[slot], device_.allocator_.allocate(bytes));
    if (bytes > 0) context_.copy(*given, 0, *memory_[slot], 0, bytes);
  }

  Allocator::Block memory_of(const Argument& argument, const Slot& slot) const {
    if (argument.buffer == nullptr) {
      Tensor number = Tensor::zeros(slot.type);
      number.set(0, argument.number);
      return device_.upload(slot.type, number.bytes).memory;
    }
    if (const Type& type = argument.buffer->type;
        stored_as(type) != slot.type && type != Type{DType::U8, {slot.type.bytes()}}) {
      fail(Fault::InvalidInput, "argument {} of {} should be {}, not {}", slot.number, loaded_.name,
           show(slot.type), show(argument.buffer->type));
    }
    require(argument.buffer->device == &device_, "argument {} of {} lies on another device",
            slot.number, loaded_.name);
    if (argument.buffer->on_host && stays(slot.number))
      return device_.upload(slot.type, *argument.buffer->on_host).memory;
    return whole_memory_of(*argument.buffer);
  }

  Allocator::Block whole_memory_of(const Buffer& buffer) const {
    if (ChunkedMemory::of(buffer) != nullptr) {
      fail(Fault::OutOfMemory, "a tensor of {} is larger than the largest allocation, {}",
           show_bytes(buffer.type.bytes()), show_bytes(device_.profile().max_allocation_bytes));
    }
    return buffer.memory;
  }

  int64_t bytes_needed() const {
    return std::reduce(streaming_.arena_bytes.begin(), streaming_.arena_bytes.end(),
                       plan_.temporary_bytes() + plan_.result_bytes());
  }

  [[noreturn]] void explain_shortage(const Error& error) const {
    const int64_t needed = bytes_needed();
    const Type largest = plan_.largest();
    throw Shortage(
        text("out of memory on {}: {} needs {} (largest tensor {}, {}); {}. Try a smaller batch.",
             device_.profile().name, loaded_.name, show_bytes(needed), show(largest),
             show_bytes(largest.bytes()), error.what()),
        largest.bytes() > device_.profile().max_allocation_bytes ? INT64_MAX : needed);
  }

  /// Runs the user's code, which may use the device itself.
  template <class Function>
  void without_the_device(const Function& function) {
    lock_.unlock();
    function();
    lock_.lock();
  }

  void pause_for_signals() {
    if (!can_stop_ || Clock::now() < next_pause_) return;
    without_the_device(stop_if_interrupted);
    next_pause_ = Clock::now() + kTimeBetweenPauses;
  }

  void execute(const Commands& commands) {
    for (const Command& command : commands) execute(command);
  }

  void execute(const Command& command) {
    std::visit([this](const auto& action) { this->execute(action); }, command.action);
  }

  void execute(const Launch& launch) {
    const int64_t step = ceil_div(
        launch.groups, launch.may_be_cut ? pieces_for(launch.cost.seconds, device_.profile()) : 1);
    for (int64_t first = 0; first < launch.groups; first += step) {
      launch_piece(launch, first, std::min<int64_t>(step, launch.groups - first));
    }
  }

  backend::Argument argument_for(const KernelParameter& parameter, const Launch& launch) const {
    const size_t number = parameter.number;
    if (parameter.kind == KernelParameter::Kind::Scalar) {
      const size_t fixed = launch.scalars.size();
      return {.bits = number < fixed ? static_cast<uint64_t>(launch.scalars[number])
                                     : numbers_[launch.numbers[number - fixed]],
              .bytes = parameter.bytes};
    }
    const int slot = launch.buffers[number];
    if (parameter.kind == KernelParameter::Kind::Pointer) return {memory_[slot].get()};
    return {.bits = static_cast<uint64_t>(offsets_[slot] / parameter.element_bytes),
            .bytes = parameter.bytes,
            .tensor = {memory_[slot].get(), offsets_[slot], plan_.slots[slot].type.bytes(),
                       parameter.is_written}};
  }

  void launch_piece(const Launch& launch, int64_t first, int64_t groups) {
    const double share = static_cast<double>(groups) / static_cast<double>(launch.groups);
    if (device_.pacer_.admit(launch.cost.seconds * share)) pause_for_signals();
    const BuiltKernel& kernel = *loaded_.kernels[launch.kernel];
    arguments_.clear();
    for (const KernelParameter& parameter : kernel.parameters)
      arguments_.push_back(argument_for(parameter, launch));
    const auto bytes = static_cast<int64_t>(static_cast<double>(launch.cost.bytes) * share);
    stats().bytes_touched += bytes;
    stats().flops += static_cast<int64_t>(launch.cost.flops * share);
    std::chrono::nanoseconds queued{};
    if (device_.takes_times_) queued = std::chrono::system_clock::now().time_since_epoch();
    if (EventPtr event =
            context_.launch(*kernel.function, arguments_, {first, groups, kernel.items})) {
      device_.timed_launches_.push_back({loaded_.name, kernel.name, launch.origin,
                                         launch.cost.flops * share, bytes, std::move(event),
                                         queued.count(), options_.first_step});
    }
    ++stats().kernels_launched;
  }

  void execute(const CallHost& call) {
    const HostDispatcher dispatch = host_dispatcher();
    require(dispatch != nullptr, "{} calls a function on the host, and there is none",
            loaded_.name);
    const auto operands = mapped(call.operands, [&](int slot) { return read(slot); });
    std::vector<std::string> results;
    without_the_device([&] { results = dispatch(call.function, operands); });
    require(results.size() == call.results.size(), "a function on the host gave {} results, not {}",
            results.size(), call.results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const Slot& slot = plan_.slots[call.results[i]];
      require(std::ssize(results[i]) == slot.type.bytes(), "a function on the host gave no {}",
              show(slot.type));
      if (!results[i].empty())
        context_.write(*memory_[call.results[i]], offsets_[call.results[i]], results[i])->wait();
      stats().bytes_uploaded += slot.type.bytes();
    }
  }

  void execute(const Copy& copy) {
    const int64_t bytes = plan_.slots[copy.from].type.bytes();
    if (bytes > 0)
      context_.copy(*memory_[copy.from], offsets_[copy.from], *memory_[copy.to], offsets_[copy.to],
                    bytes);
  }

  void execute(const Repeat& loop) {
    const auto goes_on = [&](int64_t trip) {
      if (loop.trips) return trip < *loop.trips;
      execute(loop.condition);
      return read_scalar(loop.flag) != 0;
    };
    const auto swap = [&] {
      for (const auto [from, to] : loop.swaps) {
        std::swap(memory_[from], memory_[to]);
        std::swap(offsets_[from], offsets_[to]);
      }
    };
    int64_t trip = 0;
    for (; goes_on(trip); ++trip) {
      if (loop.counter >= 0) numbers_[loop.counter] = trip;
      execute(loop.body);
      swap();
      if (!loop.trips || trip % 16 == 15) pause_for_signals();
    }
    if (trip % 2 == 0) return;
    swap();
    for (const Copy& copy : loop.swaps) execute(copy);
  }

  void execute(const Choose& choice) {
    execute(choice.branches[std::min<size_t>(read_scalar(choice.selector),
                                             choice.branches.size() - 1)]);
  }

  std::string read(int slot) const {
    std::string bytes(plan_.slots[slot].type.bytes(), '\0');
    if (!bytes.empty()) context_.read(*memory_[slot], offsets_[slot], bytes)->wait();
    stats().bytes_downloaded += std::ssize(bytes);
    return bytes;
  }

  uint64_t read_scalar(int slot) const {
    return Tensor{plan_.slots[slot].type, read(slot)}.at(0).bits;
  }

  RunOptions options_;
  const LoadedPlan& loaded_;
  const Plan& plan_;
  Device& device_;
  backend::Context& context_;
  std::vector<Allocator::Block> arenas_;
  std::set<int> overwritten_;  ///< Known only if an argument lies on the host.
  Streaming streaming_;
  std::vector<Allocator::Block> stream_arenas_;
  std::vector<Allocator::Block> memory_;  ///< By slot.
  std::vector<uint64_t> numbers_;         ///< Likewise.
  Ints offsets_;
  std::vector<bool> is_given_;                ///< By argument: before the run was due.
  size_t next_command_ = 0;                   ///< Those before it have run ahead.
  std::vector<backend::Argument> arguments_;  ///< Of the latest launch.
  std::unique_lock<std::mutex> lock_;
  std::vector<Backup> backups_;  ///< For those whose copy found no room on the device.
  bool can_stop_ = true;
  Clock::time_point next_pause_ = Clock::now() + kTimeBetweenPauses;
};

LoadedPlan load_plan(Device& device, std::string name, std::vector<Type> result_types, Plan plan,
                     std::atomic<int64_t>& built) {
  LoadedPlan loaded{std::move(name), std::move(result_types)};
  loaded.kernels = device.library().get(std::exchange(plan.kernels, {}), built);
  loaded.stopping = plan_stopping(plan);
  loaded.constants = mapped(plan.constants, [&](const auto& tensor) {
    return device.upload(tensor->type, tensor->bytes);
  });
  loaded.plan = std::move(plan);
  return loaded;
}

Outcome run_plan(Device& device, const LoadedPlan& loaded, const std::vector<Argument>& arguments,
                 RunOptions options) {
  if (loaded.plan.is_donated.size() > arguments.size())
    return Run(device, loaded, options.fit).run(in_chunks(arguments, loaded.plan), options);
  if (HeadStart* start = options.head_start) {
    const std::unique_ptr<Run> begun = std::move(start->run_);
    if (begun && start->loaded_.get() == &loaded && begun->was_given(arguments)) {
      start->was_used_ = true;
      ++stats().head_starts;
      return begun->run(arguments, options);
    }
  }
  return Run(device, loaded, options.fit).run(arguments, options);
}

HeadStart::HeadStart(Device& device, std::shared_ptr<const LoadedPlan> loaded, Allocator::Fit fit)
    : loaded_(std::move(loaded)), run_(std::make_unique<Run>(device, *loaded_, fit)) {}

HeadStart::~HeadStart() = default;

bool HeadStart::give(size_t number, const Argument& argument) {
  return run_->give(number, argument);
}

void HeadStart::advance() { run_->run_ahead(); }

}  // namespace anygpu

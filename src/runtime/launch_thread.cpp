#include "runtime/launch_thread.hpp"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "backend/lost.hpp"
#include "base/interrupt.hpp"
#include "base/lists.hpp"

namespace anygpu {
namespace {

using backend::EventPtr;

/// Fewer commands are issued sooner than a thread wakes.
constexpr uint64_t kWorthWaking = 12;

/// The driver's own memory behind one of ours, or null.
const backend::Memory* drivers(const backend::Memory* memory);

backend::Argument for_driver(backend::Argument argument) {
  argument.memory = drivers(argument.memory);
  argument.tensor.memory = drivers(argument.tensor.memory);
  return argument;
}

bool are_same(const backend::Argument& a, const backend::Argument& b) {
  return a.bits == b.bits && a.memory == b.memory && a.bytes == b.bytes &&
         a.tensor.memory == b.tensor.memory && a.tensor.start == b.tensor.start &&
         a.tensor.bytes == b.tensor.bytes && a.tensor.is_written == b.tensor.is_written;
}

/// A kernel's latest arguments. What one core writes is slow for another to read, so a launch hands
/// over only those that changed.
struct Launcher {
  backend::Function& kernel;
  std::vector<backend::Argument> added;
  std::vector<backend::Argument> issued;
};

struct Change {
  size_t position = 0;
  backend::Argument argument;
};

/// A launch, or else any other call.
struct Command {
  Launcher* launcher = nullptr;
  backend::Grid grid;
  size_t changes = 0;
  std::function<void()> other;
};

/// The launches' changes lie in a row, which another core reads far sooner than many short lists.
struct Batch {
  std::vector<Command> commands;
  std::vector<Change> changes;
};

/// Commands that the driver has yet to see. They count from 1, and any thread may issue them.
class Backlog {
 public:
  explicit Backlog(backend::Context& driver) : driver_(driver) {}

  void add(Launcher& launcher, std::span<const backend::Argument> arguments, backend::Grid grid) {
    const std::scoped_lock lock(mutex_);
    const size_t before = waiting_.changes.size();
    for (size_t i = 0; i < arguments.size(); ++i) {
      const backend::Argument argument = for_driver(arguments[i]);
      if (are_same(argument, launcher.added[i])) continue;
      waiting_.changes.push_back({i, argument});
      launcher.added[i] = argument;
    }
    waiting_.commands.push_back({&launcher, grid, waiting_.changes.size() - before});
    ++added_;
  }
  uint64_t add(std::function<void()> call) {
    const std::scoped_lock lock(mutex_);
    waiting_.commands.push_back({.other = std::move(call)});
    return ++added_;
  }

  uint64_t length() const {
    const uint64_t issued = issued_;
    return added_ - issued;
  }
  bool has_issued(uint64_t number) const { return issued_ >= number; }

  void issue_all() { issue_up_to(added_); }
  void issue_up_to(uint64_t number) {
    if (has_issued(number) || backend::is_forked_child()) return;
    const std::scoped_lock one_at_a_time(issuing_);
    if (has_issued(number)) return;
    {
      const std::scoped_lock lock(mutex_);
      std::swap(batch_, waiting_);
    }
    const Uninterruptible since_none_may_be_dropped;
    std::span<const Change> rest = batch_.changes;
    for (const Command& command : batch_.commands) {
      Launcher* const launcher = command.launcher;
      for (const Change& change : rest.first(command.changes))
        launcher->issued[change.position] = change.argument;
      rest = rest.subspan(command.changes);
      try {
        if (!has_failed_ && command.other) command.other();
        if (!has_failed_ && !command.other)
          driver_.launch(launcher->kernel, launcher->issued, command.grid);
      } catch (const std::exception& error) {
        failure_ = error.what();
        has_failed_ = true;
      }
      ++issued_;
    }
    batch_.commands.clear();
    batch_.changes.clear();
  }

  void check() const {
    if (!has_failed_) return;
    if (failure_.starts_with(backend::kLostDevice)) fail(Fault::Driver, "{}", failure_);
    backend::fail_as_lost(failure_);
  }

  /// Has the thread issue what there is. If it went on to take each command as it came, both
  /// threads would spend their time on the lock.
  void wake() {
    {
      const std::scoped_lock lock(mutex_);
      is_due_ = true;
    }
    wake_.notify_one();
  }
  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      wake_.wait(lock, [&] { return std::exchange(is_due_, false) || is_closed_; });
      if (is_closed_) return;
      lock.unlock();
      issue_all();
      lock.lock();
    }
  }
  void close() {
    issue_all();
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    wake_.notify_one();
  }

 private:
  backend::Context& driver_;

  std::mutex mutex_;  ///< Guards the next four.
  Batch waiting_;
  std::atomic<uint64_t> added_ = 0;
  bool is_due_ = false;
  bool is_closed_ = false;
  std::condition_variable wake_;

  alignas(64) std::mutex issuing_;  ///< Guards writes to the rest.
  Batch batch_;
  std::atomic<uint64_t> issued_ = 0;
  std::string failure_;
  std::atomic<bool> has_failed_ = false;
};

using BacklogPtr = std::shared_ptr<Backlog>;

/// One of the driver's objects, which outlives the commands that name it.
template <class Interface>
class Held : public Interface {
 public:
  Held(std::unique_ptr<Interface> inner, BacklogPtr backlog)
      : inner_(std::move(inner)), backlog_(std::move(backlog)) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() override { backlog_->issue_all(); }

  Interface& inner() const { return *inner_; }
  const BacklogPtr& backlog() const { return backlog_; }

 private:
  std::unique_ptr<Interface> inner_;
  BacklogPtr backlog_;
};

using Memory = Held<backend::Memory>;

class Function : public Held<backend::Function> {
 public:
  using Held::Held;
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;
  ~Function() override { backlog()->issue_all(); }

  int64_t max_items() const override { return inner().max_items(); }

  std::optional<Launcher> launcher;  ///< From its first launch on.
};

class Module : public Held<backend::Module> {
 public:
  using Held::Held;
  std::unique_ptr<backend::Function> function(const std::string& name) const override {
    return std::make_unique<Function>(inner().function(name), backlog());
  }
  std::string binary() const override { return inner().binary(); }
};

// NOLINTBEGIN(cppcoreguidelines-pro-type-static-cast-downcast): a context gets only its own
// objects.
const backend::Memory* drivers(const backend::Memory* memory) {
  return memory == nullptr ? nullptr : &static_cast<const Memory*>(memory)->inner();
}
Function& own(backend::Function& function) { return static_cast<Function&>(function); }
// NOLINTEND(cppcoreguidelines-pro-type-static-cast-downcast)

class Event : public backend::Event {
 public:
  Event(BacklogPtr backlog, std::function<EventPtr()> command)
      : backlog_(std::move(backlog)),
        number_(
            backlog_->add([inner = inner_, command = std::move(command)] { *inner = command(); })) {
  }

  bool is_done() const override {
    return backend::is_forked_child() ||
           (backlog_->has_issued(number_) && (!*inner_ || (*inner_)->is_done()));
  }
  void wait() const override { issued().wait(); }
  std::pair<uint64_t, uint64_t> times() const override { return issued().times(); }

 private:
  const backend::Event& issued() const {
    backend::refuse_forked_child();
    backlog_->issue_up_to(number_);
    if (!*inner_) backlog_->check();
    return **inner_;
  }

  BacklogPtr backlog_;
  std::shared_ptr<EventPtr> inner_ = std::make_shared<EventPtr>();  ///< Stays null after a failure.
  uint64_t number_;
};

class Context : public backend::Context {
 public:
  explicit Context(std::unique_ptr<backend::Context> inner) : inner_(std::move(inner)) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() override {
    if (backend::is_forked_child()) {
      thread_.detach();
      return;
    }
    backlog_->close();
    thread_.join();
  }

  std::unique_ptr<backend::Memory> allocate(int64_t bytes) override {
    return std::make_unique<Memory>(inner_->allocate(bytes), backlog_);
  }
  std::span<char> allocate_pinned(int64_t bytes) override { return inner_->allocate_pinned(bytes); }

  std::unique_ptr<backend::Module> build(const std::vector<backend::Source>& kernels) override {
    return std::make_unique<Module>(inner_->build(kernels), backlog_);
  }
  std::unique_ptr<backend::Module> load(std::string_view binary) override {
    std::unique_ptr<backend::Module> module = inner_->load(binary);
    return module ? std::make_unique<Module>(std::move(module), backlog_) : nullptr;
  }

  EventPtr launch(backend::Function& function, std::span<const backend::Argument> arguments,
                  backend::Grid grid) override {
    Function& held = own(function);
    if (held.launcher && !takes_times_) {
      backlog_->add(*held.launcher, arguments, grid);
      return nullptr;
    }
    const std::vector<backend::Argument> given = mapped(arguments, for_driver);
    EventPtr timed = caught_up().launch(held.inner(), given, grid);
    held.launcher.emplace(Launcher{held.inner(), given, given});
    return timed;
  }

  void take_times(bool is_on) override {
    caught_up().take_times(is_on);
    takes_times_ = is_on;
  }

  void copy(const backend::Memory& from, int64_t from_offset, const backend::Memory& to,
            int64_t to_offset, int64_t bytes) override {
    backlog_->add([=, this, source = drivers(&from), target = drivers(&to)] {
      inner_->copy(*source, from_offset, *target, to_offset, bytes);
    });
  }

  EventPtr write(const backend::Memory& to, int64_t offset, std::span<const char> bytes) override {
    return send([=, this, target = drivers(&to)] { return inner_->write(*target, offset, bytes); });
  }
  EventPtr read(const backend::Memory& from, int64_t offset, std::span<char> bytes) override {
    return send(
        [=, this, source = drivers(&from)] { return inner_->read(*source, offset, bytes); });
  }
  EventPtr fence() override {
    return send([this] { return inner_->fence(); });
  }

  void flush() override {
    backlog_->add([this] { inner_->flush(); });
    backlog_->wake();
  }
  void finish() override { caught_up().finish(); }

 private:
  backend::Context& caught_up() {
    backlog_->issue_all();
    backlog_->check();
    return *inner_;
  }

  EventPtr send(std::function<EventPtr()> command) {
    if (backlog_->length() < kWorthWaking) {
      caught_up();
      return command();
    }
    backlog_->check();
    EventPtr event = std::make_shared<Event>(backlog_, std::move(command));
    backlog_->wake();
    return event;
  }

  std::unique_ptr<backend::Context> inner_;
  BacklogPtr backlog_ = std::make_shared<Backlog>(*inner_);
  bool takes_times_ = false;
  std::thread thread_{[this] { backlog_->serve(); }};
};

}  // namespace

std::unique_ptr<backend::Context> with_launch_thread(std::unique_ptr<backend::Context> context) {
  return std::make_unique<Context>(std::move(context));
}

}  // namespace anygpu

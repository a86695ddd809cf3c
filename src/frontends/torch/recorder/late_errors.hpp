#pragma once

#include <array>

#include "frontends/torch/recorder/host_copies.hpp"
#include "frontends/torch/recorder/pieces.hpp"

namespace anygpu::lazy {

/// A number of the calling thread's own.
int64_t this_thread();

/// The errors that turn up after their op has returned. Each is raised once: in the thread that
/// recorded the op, or in one that reads what came of it.
class LateErrors {
 public:
  LateErrors(Device& device, HostCopies& copies) : device_(device), copies_(copies) {}

  /// The code with which a function that checks has a later read fail with this message.
  int fault_code(const std::string& message);
  /// The code of this thread's first failed check, or 0. A function that checks reads the one
  /// content, and makes the next.
  ContentPtr last_fault();
  void set_last_fault(ContentPtr fault);

  /// While it is on, what this thread writes is undone if a check that has run by now has failed.
  void set_veto(bool is_on);
  const ContentPtr& veto() { return pending_of(this_thread()).veto; }

  void tape_has_run(const std::vector<Loss>& losses);

  /// Counts as this thread's notice of all that has failed so far.
  [[noreturn]] void raise(const Failure& failure);
  /// Of a tensor that is still held, or of a write.
  void raise_any_failure();
  void raise_lost_write(Threads threads);
  /// Has the outcome of this thread's checks so far sent to the host.
  void start_reading();
  /// Waits for the checks that have run.
  bool has_failed_check(Threads threads);
  /// All checks must have run.
  void raise_failed_check(Threads threads);

 private:
  struct Pending {
    ContentPtr fault;           ///< Null if nothing was checked.
    ContentPtr computed_fault;  ///< The same, as of the last tape that has run.
    ContentPtr veto;
    FailurePtr lost_write;
    std::vector<std::weak_ptr<const Failure>> failures;
  };

  Pending& pending_of(int64_t thread) { return pending_[thread % std::ssize(pending_)]; }
  int64_t read_code(const Pending& pending);

  Device& device_;
  HostCopies& copies_;
  std::array<Pending, 64> pending_;  ///< One for each bit of Threads.
  std::vector<std::string> messages_{""};
  ContentPtr no_fault_;
};

}  // namespace anygpu::lazy

#include "frontends/torch/recorder/late_errors.hpp"

#include <atomic>
#include <bit>

#include "base/lists.hpp"

namespace anygpu::lazy {
namespace {

Ints members(Threads threads) {
  Ints found;
  for (; threads != 0; threads &= threads - 1) found.push_back(std::countr_zero(threads));
  return found;
}

}  // namespace

int64_t this_thread() {
  static std::atomic<int64_t> count = 0;
  thread_local const int64_t number = count++;
  return number;
}

int LateErrors::fault_code(const std::string& message) { return add_once(messages_, message); }

ContentPtr LateErrors::last_fault() {
  if (const ContentPtr& fault = pending_of(this_thread()).fault) return fault;
  if (!no_fault_) {
    no_fault_ =
        std::make_shared<Content>(Content{device_.upload({DType::S32, {}}, std::array<char, 4>{})});
  }
  return no_fault_;
}

void LateErrors::set_last_fault(ContentPtr fault) {
  pending_of(this_thread()).fault = std::move(fault);
}

void LateErrors::set_veto(bool is_on) {
  Pending& pending = pending_of(this_thread());
  pending.veto = is_on ? pending.computed_fault : nullptr;
}

void LateErrors::tape_has_run(const std::vector<Loss>& losses) {
  for (Pending& pending : pending_) pending.computed_fault = pending.fault;
  for (const Loss& loss : losses) {
    Pending& pending = pending_of(loss.thread);
    std::erase_if(pending.failures, [&](const auto& known) {
      return known.expired() || known.lock() == loss.failure;
    });
    pending.failures.emplace_back(loss.failure);
    if (loss.is_write && !pending.lost_write) pending.lost_write = loss.failure;
  }
}

void LateErrors::raise(const Failure& failure) {
  const Error error = failure.error;
  for (Pending& pending : pending_) {
    if (&pending != &pending_of(this_thread()) && pending.lost_write.get() != &failure) continue;
    pending.lost_write = nullptr;
    pending.failures.clear();
  }
  throw Error(error);
}

void LateErrors::raise_any_failure() {
  raise_lost_write(only(this_thread()));
  for (const auto& known : pending_of(this_thread()).failures) {
    if (const FailurePtr failure = known.lock()) raise(*failure);
  }
}

void LateErrors::raise_lost_write(Threads threads) {
  for (const int64_t thread : members(threads)) {
    if (const FailurePtr failure = pending_of(thread).lost_write) raise(*failure);
  }
}

int64_t LateErrors::read_code(const Pending& pending) {
  if (!pending.computed_fault) return 0;
  return Tensor{{DType::S32, {}}, copies_.start(*pending.computed_fault)->wait()}.at(0).integer();
}

void LateErrors::start_reading() {
  if (const ContentPtr& fault = pending_of(this_thread()).computed_fault) copies_.start(*fault);
}

bool LateErrors::has_failed_check(Threads threads) {
  for (const int64_t thread : members(threads)) {
    Pending& pending = pending_of(thread);
    if (read_code(pending) != 0) return true;
    if (pending.fault == pending.computed_fault) pending.fault = nullptr;
    pending.computed_fault = pending.veto = nullptr;
  }
  return false;
}

void LateErrors::raise_failed_check(Threads threads) {
  for (const int64_t thread : members(threads)) {
    Pending& pending = pending_of(thread);
    const int64_t code = read_code(pending);
    pending.fault = pending.computed_fault = pending.veto = nullptr;
    require(code == 0, "{}", messages_.at(code));
  }
}

}  // namespace anygpu::lazy

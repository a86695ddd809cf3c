#include "runtime/waiter.hpp"

namespace anygpu {
namespace {

std::exception_ptr outcome(const EventPtr& event) {
  try {
    if (event) event->wait();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace

Waiter::Waiter() : thread_([this] { serve(); }) {}

Waiter::~Waiter() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Waiter::when_done(EventPtr event, Callback callback) {
  if (!event || event->is_done()) {
    callback(outcome(event));
    return;
  }
  {
    const std::scoped_lock lock(mutex_);
    pending_.emplace_back(std::move(event), std::move(callback));
  }
  wake_.notify_one();
}

void Waiter::serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || !pending_.empty(); });
    if (pending_.empty()) return;
    const auto [event, callback] = std::move(pending_.front());
    pending_.pop_front();
    lock.unlock();
    callback(outcome(event));
  }
}

}  // namespace anygpu

#include "runtime/background.hpp"

#include <set>
#include <thread>

#include "base/interrupt.hpp"
#include "base/log.hpp"
#include "runtime/exit.hpp"

namespace anygpu {
namespace {

struct Registry {
  std::mutex mutex;
  std::set<Background*> all;
};

/// It is never destroyed, since devices may outlive all else.
Registry& registry() {
  static auto* const one = new Registry;
  return *one;
}

}  // namespace

Background::Background() {
  const std::scoped_lock lock(registry().mutex);
  registry().all.insert(this);
}

Background::~Background() {
  if (backend::is_forked_child()) return;
  stop();
  const std::scoped_lock lock(registry().mutex);
  registry().all.erase(this);
}

void Background::stop() {
  is_cancelled_ = true;
  const std::scoped_lock lock(mutex_);
  if (last_.valid()) last_.wait();
}

void Background::stop_all() {
  const std::scoped_lock lock(registry().mutex);
  for (Background* one : registry().all) one->stop();
}

std::shared_ptr<const Background::Result> Background::start(Maker make) {
  prepare_at_exit();
  const std::scoped_lock lock(mutex_);
  const auto result = std::make_shared<Result>();
  std::promise<void> done;
  auto earlier = std::exchange(last_, done.get_future().share());
  std::thread([this, make = std::move(make), wanted = std::weak_ptr(result),
               earlier = std::move(earlier), done = std::move(done)]() mutable {
    if (earlier.valid()) earlier.wait();
    if (const std::shared_ptr<Result> place = is_cancelled_ ? nullptr : wanted.lock()) {
      try {
        const Uninterruptible by_signals;
        const SideWork work(Urgency::Background, is_cancelled_);
        place->executable = std::exchange(make, nullptr)();
      } catch (const std::exception& error) {
        if (debugging("sizes")) say(error.what());
      }
      place->is_ready = true;
    }
    make = nullptr;
    done.set_value();
  }).detach();
  return result;
}

}  // namespace anygpu

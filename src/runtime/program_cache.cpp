#include "runtime/program_cache.hpp"

#include "base/log.hpp"
#include "runtime/stats.hpp"

namespace anygpu {
namespace {

constexpr size_t kMostFamilies = 4096;

int64_t next_use() {
  static std::atomic<int64_t> uses = 0;
  return ++uses;
}

/// On the host, in the driver and on the device together.
int64_t estimate_bytes(const Program& program, const LoadedPlan& loaded) {
  constexpr int64_t per_node = 512;
  constexpr int64_t per_kernel = int64_t{16} << 10;
  int64_t bytes = per_node * (program.graph.value_count() + std::ssize(loaded.plan.slots)) +
                  per_kernel * (std::ssize(loaded.kernels) + 1);
  for (const Buffer& constant : loaded.constants) bytes += 2 * constant.type.bytes();
  return bytes;
}

}  // namespace

CachedProgram::CachedProgram(Device& device, Program program, bool is_dynamic)
    : device_(device), program_(std::move(program)), is_dynamic_(is_dynamic) {
  start();
}

Strategy CachedProgram::strategy() const {
  Strategy chosen = requested_strategy();
  chosen.tuned = device_.tuner().tiles();
  if (is_dynamic_) chosen = chosen.for_dynamic_shapes();
  return is_short_of_memory_ ? chosen.for_less_memory() : chosen;
}

void CachedProgram::start() {
  Tuner& tuner = device_.tuner();
  {
    const SlowNotice notice(text("compiling {} for {}; later runs use the cache", program_.name,
                                 device_.profile().name));
    executable_ = std::make_shared<Executable>(device_, program_, strategy());
  }
  if (is_dynamic_) return;
  untuned_ = tuner.worth_tuning(executable_->plan().products);
  seconds_per_run_ = untuned_.empty() ? 0 : tuner.estimate(executable_->plan().products);
  if (tuner.mode() == Tuning::Now && !untuned_.empty()) {
    say(text("tuning {} products of {}", untuned_.size(), program_.name));
    while (!untuned_.empty()) tune_one();
  }
}

void CachedProgram::tune_one() {
  Tuner& tuner = device_.tuner();
  const auto hottest = std::ranges::max_element(
      untuned_, {}, [&](const auto& entry) { return tuner.estimate({entry}); });
  tuner.tune(hottest->first, hottest->second.graph);
  untuned_.erase(hottest);
  if (!untuned_.empty() && !tuner.is_spent()) return;
  untuned_.clear();
  try {
    executable_ = std::make_shared<Executable>(device_, program_, strategy(), Purpose::Tuned);
  } catch (const Error& error) {
    if (debugging("tuning")) say(text("{} keeps its plan: {}", program_.name, error.what()));
  }
}

bool CachedProgram::use_less_memory(const Executable& tried) {
  const std::scoped_lock lock(mutex_);
  const int64_t too_much = tried.plan().temporary_bytes();
  if (!is_short_of_memory_ && may_use_less_memory_) {
    const Strategy thrifty = strategy().for_less_memory();
    may_use_less_memory_ =
        device_.plans().plan_for(program_, device_.trusted_profile(), thrifty).temporary_bytes() <
        too_much;
    if (!may_use_less_memory_) return false;
    say(text("{} is short of memory, and changes to slower algorithms that need less",
             program_.name));
    executable_ = std::make_shared<Executable>(device_, program_, thrifty);
    is_short_of_memory_ = true;
  }
  return executable_->plan().temporary_bytes() < too_much;
}

std::shared_ptr<const Executable> CachedProgram::executable() const {
  const std::scoped_lock lock(mutex_);
  return executable_;
}

void CachedProgram::count_use(int64_t round) {
  const std::scoped_lock lock(mutex_);
  if (heat_.is_hot_after_use(round) && is_dynamic_.exchange(false)) start();
}

Outcome CachedProgram::run(const std::vector<Argument>& arguments, RunOptions options,
                           const Preparer& prepare) {
  backend::refuse_forked_child();
  last_use_ = next_use();
  ++stats().programs_run;
  std::unique_lock lock(mutex_);
  if (!untuned_.empty() && device_.tuner().earn(seconds_per_run_)) tune_one();
  const std::shared_ptr<const Executable> executable = executable_;
  lock.unlock();
  if (is_dynamic_) options.fit = Allocator::Fit::Loose;
  try {
    if (!prepare) return executable->run(arguments, options);
    return executable->run(concat(arguments, prepare(executable->plan().preparation)), options);
  } catch (const BrokenRun&) {
    throw;
  } catch (const Error& error) {
    if (error.fault() != Fault::OutOfMemory || !use_less_memory(*executable)) throw;
  }
  return run(arguments, options, prepare);
}

bool ProgramCache::is_dynamic(uint64_t family) {
  const std::scoped_lock lock(mutex_);
  if (shapes_.size() > kMostFamilies) shapes_.clear();
  return ++shapes_[family] > kShapesToSpecialize;
}

std::shared_ptr<CachedProgram> ProgramCache::get(Program program, bool is_dynamic) {
  return find_or_make(std::move(program), is_dynamic, true);
}

std::shared_ptr<CachedProgram> ProgramCache::lend(Program program) {
  return find_or_make(std::move(program), false, false);
}

std::shared_ptr<CachedProgram> ProgramCache::find_or_make(Program program, bool is_dynamic,
                                                          bool keeps) {
  backend::refuse_forked_child();
  const std::string key = digest(program) + (is_dynamic ? "+" : "");
  std::unique_lock lock(mutex_);
  std::shared_ptr<CachedProgram> found = entries_[key].program.lock();
  lock.unlock();
  if (!found) found = std::make_shared<CachedProgram>(device_, std::move(program), is_dynamic);
  const int64_t bytes = estimate_bytes(found->program_, found->executable()->loaded());
  found->last_use_ = next_use();
  lock.lock();
  Entry& entry = entries_[key];
  if (!entry.kept) {
    entry = {found, keeps ? found : nullptr, keeps ? bytes : 0};
    bytes_ += entry.bytes;
  }
  evict();
  return found;
}

void ProgramCache::evict() {
  if (bytes_ > limit_bytes_) {
    std::vector<std::pair<int64_t, Entry*>> kept;
    for (auto& [key, entry] : entries_) {
      if (entry.kept) kept.emplace_back(entry.kept->last_use_, &entry);
    }
    std::ranges::sort(kept);
    kept.pop_back();  // The newest stays, however large it is.
    // Down to less than the limit, so that the next programs need no such search.
    for (const auto& [use, entry] : kept) {
      if (bytes_ <= limit_bytes_ / 8 * 7) break;
      bytes_ -= std::exchange(entry->bytes, 0);
      entry->kept = nullptr;
    }
  }
  erase_expired(entries_, next_cleanup_);
}

int64_t ProgramCache::bytes() const {
  const std::scoped_lock lock(mutex_);
  return bytes_;
}

}  // namespace anygpu

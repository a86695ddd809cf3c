#include "runtime/program_cache.hpp"

#include "base/archive.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "compiler/budget.hpp"
#include "runtime/stand_in.hpp"
#include "runtime/stats.hpp"

namespace anygpu {
namespace {

constexpr size_t kMostOrigins = 4096;
/// Of one form. Another is quick to make.
constexpr size_t kMostInstances = 128;

int64_t next_use() {
  static std::atomic<int64_t> uses = 0;
  return ++uses;
}

/// On the host, in the driver and on the device together. An instance has only its plan to itself.
int64_t estimate_bytes(const Form& form, const LoadedPlan& loaded, bool is_instance) {
  constexpr int64_t per_number = 64;
  constexpr int64_t per_slot = 512;
  constexpr int64_t per_kernel = int64_t{16} << 10;
  int64_t bytes = per_slot * (std::ssize(loaded.plan.slots) + 2);
  if (is_instance) return bytes;
  bytes += per_number * std::ssize(form.numbers) + per_kernel * (std::ssize(loaded.kernels) + 1);
  for (const Buffer& constant : loaded.constants) bytes += 2 * constant.type.bytes();
  return bytes;
}

Form form_of(const Program& program) {
  Form form = anygpu::form_of(program.graph);
  form.digest =
      digest(archived(form.digest, program.name, program.aliases, program.fixed, program.scalars));
  return form;
}

ProgramWriter writer_of(const Program& program) {
  return [&](std::span<const Size> numbers) {
    Program written = program;
    if (!std::ranges::all_of(numbers, &Size::is_plain))
      written.graph = with_numbers(program.graph, numbers);
    return written;
  };
}

}  // namespace

CachedProgram::CachedProgram(Device& device, Program program, bool is_dynamic)
    : device_(device), is_dynamic_(is_dynamic), program_(std::move(program)) {
  start();
}

CachedProgram::CachedProgram(Device& device, Instance instance)
    : device_(device),
      is_dynamic_(true),
      instance_(std::move(instance)),
      executable_(std::make_shared<Executable>(instance_->symbolic->executable.value(),
                                               instance_->binding)) {}

const Program& CachedProgram::program() {
  if (instance_) program_ = std::exchange(instance_, std::nullopt)->program();
  return program_;
}

Strategy CachedProgram::fastest() const {
  Strategy chosen = requested_strategy();
  chosen.tuned = device_.tuner().tiles();
  return is_dynamic_ ? chosen.for_dynamic_shapes() : chosen;
}

Strategy CachedProgram::strategy() const {
  Strategy chosen = thrifty_.value_or(fastest());
  chosen.tuned = device_.tuner().tiles();
  return chosen;
}

void CachedProgram::start() {
  {
    const SlowNotice notice(text("compiling {} for {}; later runs use the cache", program().name,
                                 device_.profile().name));
    const DeviceProfile profile = device_.trusted_profile();
    Plan plan = device_.plans().plan_for(program_, profile, strategy());
    auto stand_in = executable_ || is_dynamic_
                        ? std::nullopt
                        : stand_in_for(plan, program_, strategy(), profile, device_);
    uses_of_stand_in_ = stand_in ? 0 : -1;
    if (stand_in) is_dynamic_ = true;
    executable_ = std::make_shared<Executable>(device_, program_, strategy(), Purpose::Work,
                                               profile, std::move(stand_in ? *stand_in : plan));
  }
  if (!is_dynamic_) plan_tuning();
}

void CachedProgram::plan_tuning() {
  Tuner& tuner = device_.tuner();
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
    auto tuned = std::make_shared<Executable>(device_, program_, strategy(), Purpose::Tuned);
    if (!thrifty_ || tuned->plan().temporary_bytes() <= executable_->plan().temporary_bytes())
      executable_ = std::move(tuned);
  } catch (const Error& error) {
    if (debugging("tuning")) say(text("{} keeps its plan: {}", program_.name, error.what()));
  }
}

bool CachedProgram::use_less_memory(const Executable& tried, bool is_streaming) {
  const std::scoped_lock lock(mutex_);
  if (is_dynamic_ && uses_of_stand_in_ >= 0) {
    is_dynamic_ = false;
    specialized_ = nullptr;
    start();
    return true;
  }
  if (executable_.get() != &tried) return true;
  const DeviceProfile profile = device_.trusted_profile();
  const Budget budget(tried.plan(), profile.memory_bytes - device_.allocator().bytes_in_use(),
                      profile);
  if (budget.bytes() >= tried_budget_) return false;
  tried_budget_ = budget.bytes();
  std::optional<Budget::Choice> best =
      budget.choose(fastest(), is_streaming, [&](const Strategy& strategy) {
        return device_.plans().plan_for(program(), profile, strategy);
      });
  if (!best) return false;
  if (!thrifty_) {
    say(text("{} is short of memory, and changes to slower algorithms that need less",
             program_.name));
  }
  executable_ = std::make_shared<Executable>(device_, program_, best->strategy, Purpose::Work,
                                             profile, std::move(best->plan));
  thrifty_ = best->strategy;
  if (!is_dynamic_) plan_tuning();
  return true;
}

std::shared_ptr<const Executable> CachedProgram::executable() const {
  const std::scoped_lock lock(mutex_);
  return executable_;
}

void CachedProgram::count_use(std::optional<int64_t> round) {
  if (!round) round = family_->next_round();
  const std::scoped_lock lock(mutex_);
  if (!is_dynamic_ || thrifty_) return;
  // A program that runs once needs no kernels of its own.
  if (uses_of_stand_in_ >= 0) ++uses_of_stand_in_;
  if (!specialized_ && (uses_of_stand_in_ > 1 || heat_.is_hot_after_use(*round))) specialize();
  if (specialized_ && specialized_->is_ready && specialized_->executable) {
    executable_ = std::exchange(specialized_, nullptr)->executable;
    is_dynamic_ = false;
    if (debugging("builds")) say(text("{} changes to kernels of its own", program_.name));
    plan_tuning();
  }
}

void CachedProgram::specialize() {
  const Tuning mode = device_.tuner().mode();
  // Where the bits must be the same on every run, the change must not depend on timing.
  if (mode == Tuning::Off || mode == Tuning::Now) {
    is_dynamic_ = false;
    start();
    return;
  }
  Strategy chosen = requested_strategy();
  chosen.tuned = device_.tuner().tiles();
  specialized_ =
      device_.programs().background().start([&device = device_, plain = program(), chosen] {
        return std::make_shared<Executable>(device, plain, chosen, Purpose::Tuned);
      });
}

std::unique_ptr<HeadStart> CachedProgram::head_start() const {
  const std::shared_ptr<const Executable> now = executable();
  return std::make_unique<HeadStart>(device_,
                                     std::shared_ptr<const LoadedPlan>(now, &now->loaded()), fit());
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
  options.fit = fit();
  try {
    if (!prepare) return executable->run(arguments, options);
    return executable->run(concat(arguments, prepare(executable->plan().preparation)), options);
  } catch (const BrokenRun&) {
    throw;
  } catch (const Error& error) {
    const bool is_streaming = std::ranges::any_of(arguments, &Argument::is_on_host);
    if (error.fault() != Fault::OutOfMemory || !use_less_memory(*executable, is_streaming)) throw;
  }
  return run(arguments, options, prepare);
}

bool ProgramCache::has_many_forms(uint64_t origin) {
  const std::scoped_lock lock(mutex_);
  if (forms_.size() > kMostOrigins) forms_.clear();
  return ++forms_[origin] > kFormsToSpecialize;
}

std::shared_ptr<CachedProgram> ProgramCache::find(const Form& form) {
  return obtain(form, nullptr, nullptr, true);
}

std::shared_ptr<CachedProgram> ProgramCache::get(const Form& form, const ProgramWriter& write,
                                                 const Question& is_one_of_many) {
  return obtain(form, write, is_one_of_many, true);
}

std::shared_ptr<CachedProgram> ProgramCache::get(const Program& program,
                                                 const Question& is_one_of_many) {
  return obtain(form_of(program), writer_of(program), is_one_of_many, true);
}

std::shared_ptr<CachedProgram> ProgramCache::lend(const Program& program) {
  return obtain(form_of(program), writer_of(program), nullptr, false);
}

std::shared_ptr<CachedProgram> ProgramCache::obtain(const Form& form, const ProgramWriter& write,
                                                    const Question& is_one_of_many, bool keeps) {
  backend::refuse_forked_child();
  const std::string key = form.digest + digest({reinterpret_cast<const char*>(form.numbers.data()),
                                                form.numbers.size() * sizeof(int64_t)});
  std::unique_lock lock(mutex_);
  std::shared_ptr<CachedProgram> found = entries_[key].program.lock();
  std::weak_ptr<ShapeFamily>& known = families_[form.digest].shapes;
  std::shared_ptr<ShapeFamily> family = known.lock();
  if (!family) known = family = std::make_shared<ShapeFamily>(device_, form.digest);
  lock.unlock();

  std::optional<Instance> instance = found ? std::nullopt : family->find(form.numbers);
  if (!found && !instance && write) instance = family->learn(form, write);
  if (!found && (instance || write)) {
    found = instance ? std::make_shared<CachedProgram>(device_, *instance)
                     : std::make_shared<CachedProgram>(device_, write(as_shape(form.numbers)),
                                                       is_one_of_many && is_one_of_many());
    found->family_ = family;
  }
  const int64_t bytes =
      found ? estimate_bytes(form, found->executable()->loaded(), instance.has_value()) : 0;
  lock.lock();
  if (found) found->last_use_ = next_use();
  if (Entry& entry = entries_[key]; found && !entry.kept) {
    entry = {found, keeps ? found : nullptr, keeps ? bytes : 0};
    bytes_ += entry.bytes;
  }
  if (instance && keeps) {
    std::deque<std::string>& instances = families_[form.digest].instances;
    instances.push_back(key);
    for (; instances.size() > kMostInstances; instances.pop_front()) {
      if (Entry& oldest = entries_[instances[0]]; oldest.kept && oldest.kept->is_dynamic())
        let_go(oldest);
    }
  }
  evict();
  return found;
}

void ProgramCache::let_go(Entry& entry) {
  bytes_ -= std::exchange(entry.bytes, 0);
  entry.kept = nullptr;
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
      let_go(*entry);
    }
  }
  erase_expired(entries_, next_cleanup_);
  erase_expired(families_, next_family_cleanup_);
}

int64_t ProgramCache::bytes() const {
  const std::scoped_lock lock(mutex_);
  return bytes_;
}

}  // namespace anygpu

#include "runtime/self_test.hpp"

#include <cmath>
#include <future>

#include "base/error.hpp"
#include "base/log.hpp"
#include "ir/interpreter.hpp"
#include "runtime/builders.hpp"
#include "runtime/executable.hpp"
#include "runtime/known_answers.hpp"
#include "runtime/stats.hpp"

namespace anygpu {
namespace {

std::vector<Tensor> inputs_for(const Check& check) {
  // Other numbers each time, so that what an earlier check left in memory cannot pass.
  static std::atomic<int> count = 0;
  const Graph& graph = check.program.graph;
  size_t left = graph.parameters().size();
  return mapped(graph.types(graph.parameters()), [&](const Type& type) {
    const double phase = ++count;
    const double scale = --left == 0 ? check.last_inputs_scale : 1;
    return Tensor::from(type, mapped(sequence(type.elements()), [&](int64_t i) {
                          const double x = std::sin(phase + static_cast<double>(i * i % 1009));
                          return scale * (check.tolerance == 0 ? std::round(3 * x) : x);
                        }));
  });
}

/// A check that is ready to run.
struct Trial {
  std::unique_ptr<Executable> executable;
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;
};

/// Makes checks ready side by side, where the device has several builders. They run one at a time,
/// so that a failure has one cause.
class Trials {
 public:
  Trials(const std::vector<Check>& checks, const DeviceProfile& profile, Device& device) {
    const BuilderOptions& builders = device.library().builders().options();
    is_parallel_ = builders.threads + builders.workers > 1;
    for (const Check& check : checks) {
      const auto make = [this, check, profile, &device, inputs = inputs_for(check),
                         urgency = SideWork::urgency()] {
        std::optional<SideWork> side_work;
        if (is_parallel_) side_work.emplace(urgency, is_cancelled_);
        const Uncounted uncounted;
        std::vector<Tensor> expected = interpret(check.program.graph, inputs);
        return Trial{std::make_unique<Executable>(device, check.program, check.strategy,
                                                  Purpose::SelfTest, profile),
                     inputs, std::move(expected)};
      };
      trials_.push_back(
          std::async(is_parallel_ ? std::launch::async : std::launch::deferred, make));
    }
  }
  ~Trials() { is_cancelled_ = true; }
  Trials(const Trials&) = delete;
  Trials& operator=(const Trials&) = delete;

  bool is_parallel() const { return is_parallel_; }

  Trial take(size_t position) {
    while (trials_[position].wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout)
      SideWork::stop_if_asked();
    return trials_[position].get();
  }

 private:
  bool is_parallel_ = false;
  std::atomic<bool> is_cancelled_ = false;
  std::vector<std::future<Trial>> trials_;
};

std::vector<Tensor> results_on(Device& device, const Trial& trial) {
  const Uncounted uncounted;
  const auto buffers = mapped(
      trial.inputs, [&](const Tensor& input) { return device.upload(input.type, input.bytes); });
  const Outcome outcome =
      trial.executable->run(mapped(buffers, [](const Buffer& one) { return Argument{&one}; }));
  return mapped(outcome.results, [&](const Buffer& result) { return device.download(result); });
}

/// Empty if the device gives the interpreter's answer.
std::string problem_with(const Check& check, const std::function<Trial()>& take,
                         Device& device) try {
  const Trial trial = take();
  const std::vector<Tensor> actual = results_on(device, trial);
  const std::vector<Tensor>& expected = trial.expected;
  for (size_t result = 0; result < expected.size(); ++result) {
    for (int64_t i = 0; i < expected[result].type.elements(); ++i) {
      const Scalar given = actual[result].at(i);
      const Scalar right = expected[result].at(i);
      const double allowed = check.tolerance * (1 + std::abs(right.real()));
      if (given == right ||
          (is_float(right.dtype) && std::abs(given.real() - right.real()) <= allowed))
        continue;
      return text("it gave {} instead of {}", show(given), show(right));
    }
  }
  return "";
} catch (const Error& error) {
  if (error.fault() != Fault::Driver) throw;
  return error.what();
}

/// Under which a pass is remembered.
std::string key_of(const Check& check, const DeviceProfile& profile,
                   const backend::DeviceInfo& info) {
  return text("self-test\n{}{}", info.identity(), plan_key(check.program, profile, check.strategy));
}

/// Up to the first check that fails. The profile then loses the first of that one's suspects that
/// it can do without.
std::vector<Verdict> judge(const std::vector<Check>& checks, DeviceProfile& profile, Device& device,
                           DiskCache& cache, const std::function<void()>& meanwhile = {}) {
  Trials trials(checks, profile, device);
  try {
    if (meanwhile && trials.is_parallel() && !checks.empty()) meanwhile();
  } catch (const Error& error) {
    // A check may show which variant the driver cannot build.
    if (error.fault() != Fault::Driver) throw;
  }
  std::vector<Verdict> verdicts;
  for (const Check& check : checks) {
    const std::string problem =
        problem_with(check, [&] { return trials.take(verdicts.size()); }, device);
    cache.put(key_of(check, profile, device.info()), problem.empty() ? "passed" : "failed");
    verdicts.push_back({check.program.name, problem});
    if (problem.empty()) continue;
    for (const std::string& suspect : check.suspects) {
      if (const auto safer = without(profile, suspect)) {
        profile = *safer;
        verdicts.back().dropped = suspect;
        break;
      }
    }
    break;
  }
  return verdicts;
}

/// `device` is opened if need be, and closed after a failure, since its queue may be broken.
SelfTest run_checks(const backend::DeviceInfo& info, const DeviceOptions& options,
                    Coverage coverage, std::unique_ptr<Device>& device) {
  DiskCache cache(options.cache_folder);
  SelfTest test{.profile = info.profile};
  while (true) {
    std::vector<Check> checks = basic_checks();
    if (coverage == Coverage::All) {
      for (const Variant& variant : usual_variants(test.profile))
        checks.push_back(check_for(variant, test.profile));
    } else {
      std::erase_if(checks, [&](const Check& check) {
        return cache.get(key_of(check, test.profile, info)) == "passed";
      });
    }
    if (checks.empty()) return test;
    if (!device) device = std::make_unique<Device>(info, options);
    // Nothing is in the cache, then, and all that the program needs will have to be built.
    if (test.verdicts.empty() && checks.size() == basic_checks().size())
      device->library().builders().start_workers();
    test.verdicts = concat(test.verdicts, judge(checks, test.profile, *device, cache));
    if (test.verdicts.back().problem.empty()) return test;
    device.reset();
    if (test.verdicts.back().dropped.empty()) return test;
  }
}

}  // namespace

void heed(const Verdict& verdict, const std::string& device_name) {
  if (verdict.problem.empty()) return;
  if (verdict.dropped.empty()) {
    fail(Fault::Driver,
         "{} failed the self-test '{}': {}. Try another driver: `anygpu doctor` says more.",
         device_name, verdict.check, verdict.problem);
  }
  say(
      text("warning: {} failed the self-test '{}', so it runs without {}. Please report what "
           "`anygpu doctor` prints.",
           device_name, verdict.check, verdict.dropped));
}

SelfTest self_test(const backend::DeviceInfo& info, const std::filesystem::path& cache_folder,
                   Coverage coverage) {
  std::unique_ptr<Device> device;
  return run_checks(info, {cache_folder}, coverage, device);
}

DeviceProfile trusted_profile(const SelfTest& test) {
  for (const Verdict& verdict : test.verdicts) heed(verdict, test.profile.name);
  return test.profile;
}

std::unique_ptr<Device> open_tested(backend::DeviceInfo info, const DeviceOptions& options) {
  std::unique_ptr<Device> device;
  const SelfTest test = run_checks(info, options, Coverage::Basics, device);
  if (device && test.profile.avoided == info.profile.avoided) {
    device->allocator().release_spares();
    device->allocator().reset_peak();
    return device;
  }
  device.reset();
  info.profile = trusted_profile(test);
  return std::make_unique<Device>(info, options);
}

VariantTester::VariantTester(Device& device, const std::filesystem::path& cache_folder)
    : device_(device), cache_(cache_folder), profile_(device.profile()) {}

DeviceProfile VariantTester::profile() const {
  const std::scoped_lock lock(mutex_);
  return profile_;
}

bool VariantTester::approves(const std::vector<Variant>& variants,
                             const DeviceProfile& compiled_for,
                             const std::function<void()>& build_plan) {
  std::unique_lock lock(mutex_);
  if (compiled_for.avoided != profile_.avoided) return false;
  const std::vector<Variant> untested =
      filtered(variants, [&](const Variant& variant) { return !passed_.contains(variant.name()); });
  if (untested.empty()) return true;
  DeviceProfile tested = profile_;
  lock.unlock();
  std::vector<Check> checks;
  std::set<std::string> names;
  for (const Variant& variant : untested) {
    if (!names.insert(variant.name()).second) continue;
    Check check = check_for(variant, tested);
    if (cache_.get(key_of(check, tested, device_.info())) != "passed")
      checks.push_back(std::move(check));
  }
  const std::vector<Verdict> verdicts = judge(checks, tested, device_, cache_, build_plan);
  lock.lock();
  if (compiled_for.avoided != profile_.avoided) return false;
  if (verdicts.empty() || verdicts.back().problem.empty()) {
    passed_.merge(names);
    return true;
  }
  heed(verdicts.back(), profile_.name);
  profile_ = tested;
  passed_.clear();
  return false;
}

}  // namespace anygpu

#include "runtime/self_test.hpp"

#include <cmath>

#include "base/error.hpp"
#include "base/log.hpp"
#include "ir/interpreter.hpp"
#include "runtime/executable.hpp"
#include "runtime/known_answers.hpp"
#include "runtime/stats.hpp"

namespace anygpu {
namespace {

std::vector<Tensor> inputs_for(const Check& check) {
  // Other numbers each time, so that what an earlier check left in memory cannot pass.
  static std::atomic<int> count = 0;
  const Graph& graph = check.program.graph;
  return mapped(graph.types(graph.parameters()), [&](const Type& type) {
    const double phase = ++count;
    return Tensor::from(type, mapped(sequence(type.elements()), [&](int64_t i) {
                          const double x = std::sin(phase + static_cast<double>(i * i % 1009));
                          return check.tolerance == 0 ? std::round(3 * x) : x;
                        }));
  });
}

std::vector<Tensor> results_on(Device& device, const Check& check, const DeviceProfile& profile,
                               const std::vector<Tensor>& inputs) {
  const Uncounted uncounted;
  const Executable executable(device, check.program, check.strategy, Purpose::SelfTest, profile);
  const auto buffers =
      mapped(inputs, [&](const Tensor& input) { return device.upload(input.type, input.bytes); });
  const Outcome outcome =
      executable.run(mapped(buffers, [](const Buffer& one) { return Argument{&one}; }));
  return mapped(outcome.results, [&](const Buffer& result) { return device.download(result); });
}

/// Empty if the device gives the interpreter's answer.
std::string problem_with(const Check& check, const DeviceProfile& profile, Device& device) try {
  const std::vector<Tensor> inputs = inputs_for(check);
  const std::vector<Tensor> actual = results_on(device, check, profile, inputs);
  const std::vector<Tensor> expected = interpret(check.program.graph, inputs);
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

/// If the check fails, the profile loses the first of its suspects that it can do without.
Verdict judge(const Check& check, DeviceProfile& profile, Device& device, DiskCache& cache,
              const std::string& key) {
  Verdict verdict{check.program.name, problem_with(check, profile, device)};
  cache.put(key, verdict.problem.empty() ? "passed" : "failed");
  if (verdict.problem.empty()) return verdict;
  for (const std::string& suspect : check.suspects) {
    if (const auto safer = without(profile, suspect)) {
      profile = *safer;
      verdict.dropped = suspect;
      break;
    }
  }
  return verdict;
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
  DiskCache cache(cache_folder);
  SelfTest test{.profile = info.profile};
  std::optional<Device> device;
  std::set<std::string> passed;
  const auto passes = [&](const Check& check) {
    const std::string key = key_of(check, test.profile, info);
    if (passed.contains(key) || (coverage == Coverage::Basics && cache.get(key) == "passed"))
      return true;
    if (!device) device.emplace(info, DeviceOptions{cache_folder});
    test.verdicts.push_back(judge(check, test.profile, *device, cache, key));
    if (test.verdicts.back().problem.empty()) return passed.insert(key).second;
    device.reset();  // Its queue may be broken.
    return false;
  };
  const auto all_pass = [&] {
    std::vector<Check> checks = basic_checks();
    if (coverage == Coverage::All) {
      for (const Variant& variant : usual_variants(test.profile))
        checks.push_back(check_for(variant, test.profile));
    }
    return std::ranges::all_of(checks, passes);
  };
  while (!all_pass() && !test.verdicts.back().dropped.empty()) {
  }
  return test;
}

DeviceProfile trusted_profile(const SelfTest& test) {
  for (const Verdict& verdict : test.verdicts) heed(verdict, test.profile.name);
  return test.profile;
}

VariantTester::VariantTester(Device& device, const std::filesystem::path& cache_folder)
    : device_(device), cache_(cache_folder), profile_(device.profile()) {}

DeviceProfile VariantTester::profile() const {
  const std::scoped_lock lock(mutex_);
  return profile_;
}

bool VariantTester::approves(const std::vector<Variant>& variants,
                             const DeviceProfile& compiled_for) {
  const std::scoped_lock lock(mutex_);
  if (compiled_for.avoided != profile_.avoided) return false;
  return std::ranges::all_of(variants, [&](const Variant& variant) { return passes(variant); });
}

bool VariantTester::passes(const Variant& variant) {
  if (passed_.contains(variant.name())) return true;
  const Check check = check_for(variant, profile_);
  if (const std::string key = key_of(check, profile_, device_.info());
      cache_.get(key) != "passed") {
    const Verdict verdict = judge(check, profile_, device_, cache_, key);
    heed(verdict, profile_.name);
    if (!verdict.problem.empty()) {
      passed_.clear();
      return false;
    }
  }
  passed_.insert(variant.name());
  return true;
}

}  // namespace anygpu

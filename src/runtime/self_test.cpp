#include "runtime/self_test.hpp"

#include <cmath>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "ir/build.hpp"
#include "ir/interpreter.hpp"
#include "ir/movement.hpp"
#include "runtime/executable.hpp"
#include "runtime/stats.hpp"
#include "schedule/sweep_tiles.hpp"

namespace anygpu {
namespace {

constexpr const char* kVectors = "vectors";
constexpr const char* kLocalMemory = "local memory";

struct Check {
  Program program;
  std::vector<std::string> suspects;  ///< What to do without if it fails, in turn.
  CompileOptions options{.specialization = Specialization::Always};
};

Check make_check(std::string name, std::vector<std::string> suspects, const Shape& shape,
                 const std::function<Values(Graph&, Value)>& results) {
  Check check{{std::move(name)}, std::move(suspects)};
  Graph& graph = check.program.graph;
  graph.results = results(graph, graph.add_parameter({DType::F32, shape}));
  return check;
}

/// For each variant, the tile that a large product would take.
std::vector<Check> product_checks(const DeviceProfile& device) {
  std::vector<Check> checks;
  std::set<std::string> seen;
  for (const TileChoice& large : ranked_choices({1, 4096, 4096, 4096}, Splitting::Done, device)) {
    const std::string variant = large.tile.variant();
    if (!seen.insert(variant).second) continue;
    checks.push_back(
        make_check("product in " + variant, {variant}, {70, 40}, [](Graph& g, Value a) {
          const Value b = g.add_parameter({DType::F32, {40, 68}});
          return Values{contract(g, a, b, {{0, 1}, {1, 2}, {0, 2}}, DType::F32)};
        }));
    checks.back().options.choose_tile = [large](const ProductSize& size, Splitting /*how*/) {
      return TileChoice{large.tile, size.k};
    };
  }
  return checks;
}

Values softmax_sweep(Graph& g, Value x) {
  Graph region;
  const Value score = region.add_parameter({DType::F32, {}});
  region.results = {splat_like(region, score, 1), score};
  const auto block = [&](int64_t at) {
    return splat(g, Scalar::of_integer(DType::S32, at), {1, 2});
  };
  const Type row{DType::F32, part(g.shape(x), 0, 2)};
  const Value other = g.add_parameter(g.type(x));
  return g.add(Sweep{.is_softmax = true}, {block(0), block(2), x, other, other},
               {g.type(x), row, row}, {region});
}

std::vector<Check> checks_for(const DeviceProfile& device) {
  std::vector<Check> checks{
      make_check("map", {kVectors}, {64, 100},
                 [](Graph& g, Value x) {
                   const Value turned = transpose(g, apply(g, Fn::Tanh, {x}), {1, 0});
                   return Values{turned, convert(g, apply(g, Fn::Exp, {x}), DType::F16)};
                 }),
      make_check("reduce", {kVectors, kLocalMemory}, {24, 1000},
                 [](Graph& g, Value x) { return Values{sum(g, x, {0}), sum(g, x, {1})}; }),
      make_check("rows", {kVectors, kLocalMemory}, {24, 200}, [](Graph& g, Value x) {
        return Values{apply(g, Fn::Sub, {x, broadcast(g, sum(g, x, {1}), g.shape(x), {0})})};
      })};
  if (!device.avoids(kWinograd)) {
    checks.push_back(make_check("transform", {kWinograd}, {3, 3, 100}, [](Graph& g, Value x) {
      const Type result{DType::F32, {2, 2, 100}};
      return Values{
          g.add(Transform{{{1, 1, 0}, {0.5, -1, 2}}, {axes_of(result.shape)}}, {x}, result)};
    }));
  }
  if (sweep_tile({.depths = {16}, .widths = {16}}, device))
    checks.push_back(make_check("sweep", {kFusedAttention}, {1, 72, 16}, softmax_sweep));
  return concat(std::move(checks), product_checks(device));
}

/// Empty if the device gives the interpreter's answer.
std::string problem_with(const Check& check, Device& device) try {
  const Graph& graph = check.program.graph;
  // Other numbers each time, so that what an earlier check left in memory cannot pass.
  const auto phase = static_cast<double>(stats().kernels_launched % 1000);
  const auto inputs = each(graph.types(graph.parameters()), [&](const Type& type) {
    return Tensor::from(type, each(sequence(type.elements()), [&](int64_t i) {
                          return std::sin(phase + static_cast<double>(i * i % 1009));
                        }));
  });
  const auto buffers =
      each(inputs, [&](const Tensor& input) { return device.upload(input.type, input.bytes); });
  const Executable executable(device, check.program, check.options, Purpose::Measuring);
  const Outcome outcome =
      executable.run(each(buffers, [](const Buffer& buffer) { return Argument{&buffer}; }));
  const std::vector<Tensor> expected = interpret(graph, inputs);
  for (size_t result = 0; result < expected.size(); ++result) {
    const Tensor actual = device.download(outcome.results[result]);
    // A float16 may be rounded the other way.
    const double tolerance = actual.type.dtype == DType::F16 ? 2e-3 : 1e-4;
    for (int64_t i = 0; i < actual.type.elements(); ++i) {
      const double right = expected[result].at(i).real();
      if (std::abs(actual.at(i).real() - right) <= tolerance * (1 + std::abs(right))) continue;
      return text("it gave {} instead of {}", show(actual.at(i)), show(expected[result].at(i)));
    }
  }
  return "";
} catch (const Error& error) {
  if (error.fault() != Fault::Driver) throw;
  return error.what();
}

/// Returns what it took away; empty if nothing is left to take.
std::string retreat(DeviceProfile& profile, const Check& check) {
  for (const std::string& suspect : check.suspects) {
    if (profile.avoids(suspect)) continue;
    profile.avoided.push_back(suspect);
    if (suspect == kVectors) profile.vector_width = 1;
    if (suspect == kLocalMemory) profile.local_bytes = 0;
    return candidate_tiles(profile).empty() ? "" : suspect;
  }
  return "";
}

}  // namespace

SelfTest self_test(const opencl::DeviceInfo& info, const std::filesystem::path& cache_folder,
                   Recheck recheck) {
  DiskCache cache(cache_folder);
  opencl::DeviceInfo tried = info;
  std::optional<Device> device;
  std::set<std::string> passed;
  SelfTest test;
  const auto passes = [&](const Check& check) {
    const Plan plan = compile(check.program, tried.profile, check.options);
    const std::string key = text("self-test\n{}{}", info.identity(),
                                 join(plan.kernels, " ", [](const auto& one) { return one.name; }));
    if (passed.contains(key) || (recheck == Recheck::NewOnes && cache.get(key) == "passed"))
      return true;
    if (!device) device.emplace(tried, DeviceOptions{cache_folder});
    Verdict& verdict =
        test.verdicts.emplace_back(Verdict{check.program.name, problem_with(check, *device)});
    cache.put(key, verdict.problem.empty() ? "passed" : "failed");
    if (verdict.problem.empty()) return passed.insert(key).second;
    device.reset();
    verdict.dropped = retreat(tried.profile, check);
    test.is_usable = !verdict.dropped.empty();
    return false;
  };
  while (test.is_usable && !std::ranges::all_of(checks_for(tried.profile), passes)) {
  }
  test.profile = tried.profile;
  return test;
}

DeviceProfile trusted_profile(const SelfTest& test) {
  if (!test.is_usable) {
    fail(Fault::Driver,
         "{} failed the self-test '{}': {}. Try another driver: `anygpu doctor` says more.",
         test.profile.name, test.verdicts.back().check, test.verdicts.back().problem);
  }
  for (const Verdict& verdict : test.verdicts) {
    if (verdict.problem.empty()) continue;
    say(
        text("warning: {} failed the self-test '{}', so it runs without {}. Please report what "
             "`anygpu doctor` prints.",
             test.profile.name, verdict.check, verdict.dropped));
  }
  return test.profile;
}

}  // namespace anygpu

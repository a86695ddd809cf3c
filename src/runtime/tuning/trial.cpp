#include "runtime/tuning/trial.hpp"

#include <chrono>

#include "base/hash.hpp"
#include "ops/build.hpp"
#include "ops/movement.hpp"

namespace anygpu {
namespace {

Outcome run_on(const Executable& executable, const std::vector<Buffer>& inputs) {
  return executable.run(mapped(inputs, [](const Buffer& input) { return Argument{&input}; }));
}

/// Values from -2 to 2, with a prime period that fits no tile.
Buffer whole_numbers(Device& device, const Type& type, uint64_t seed) {
  if (type.bytes() > device.profile().memory_bytes / 2)
    fail(Fault::OutOfMemory, "there is no room for another {}", show(type));
  constexpr int64_t period = 10007;
  const Tensor pattern =
      Tensor::from({type.dtype, {period}}, mapped(sequence(period), [&](int64_t i) {
                     return static_cast<double>(mix(mix(seed, i), 0) % 5) - 2;
                   }));
  std::string bytes;
  while (std::ssize(bytes) < type.bytes()) bytes += pattern.bytes;
  return device.upload(type, std::span(bytes).first(type.bytes()));
}

}  // namespace

double time_runs(const std::function<Outcome()>& run) {
  const auto round = [&](int64_t runs) {
    const auto start = std::chrono::steady_clock::now();
    EventPtr done;
    for (int64_t i = 0; i < runs; ++i) done = run().done;
    done->wait();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
           static_cast<double>(runs);
  };
  round(1);
  const auto runs = static_cast<int64_t>(std::clamp(3e-3 / round(1), 1.0, 100.0));
  return std::min({round(runs), round(runs), round(runs)});
}

std::optional<double> Trial::measure(const TileChoice& choice) {
  const std::vector<Type> types = program_.graph.types(program_.graph.parameters());
  for (const Type& type : sublist(types, inputs_.size()))
    inputs_.push_back(whole_numbers(device_, type, seed_++));
  // With new numbers each time, nothing that earlier runs left in memory can pass for the result.
  Buffer& smallest = *std::ranges::min_element(
      inputs_, {}, [](const Buffer& input) { return input.type.bytes(); });
  smallest = whole_numbers(device_, smallest.type, seed_++);

  const TileChooser fixed = [choice](const ProductSize& /*size*/, Splitting /*splitting*/) {
    return choice;
  };
  const Strategy strategy{.specialization = Specialization::Always, .choose_tile = fixed};
  const auto executable =
      std::make_shared<Executable>(device_, program_, strategy, Purpose::Measuring);
  const Buffer result = run_on(*executable, inputs_).results[0];
  if (reference_ && !are_equal(result, run_on(*reference_, inputs_).results[0]))
    return std::nullopt;
  if (!reference_) reference_ = executable;
  return time_runs([&] { return run_on(*executable, inputs_); });
}

bool Trial::are_equal(const Buffer& result, const Buffer& expected) {
  Program count{"tuning"};
  Graph& graph = count.graph;
  const auto flat = [&] {
    return reshape(graph, graph.add_parameter(result.type), {result.type.elements()});
  };
  const Value differs = apply(graph, Fn::Ne, {flat(), flat()});
  graph.results = {sum(graph, convert(graph, differs, DType::S32), {0})};
  const Executable executable(device_, count, {.specialization = Specialization::Never},
                              Purpose::Measuring);
  return device_.download(run_on(executable, {result, expected}).results[0]).at(0).bits == 0;
}

}  // namespace anygpu

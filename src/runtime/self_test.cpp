#include "runtime/self_test.hpp"

#include <cmath>

#include "base/error.hpp"
#include "ir/build.hpp"
#include "ir/interpreter.hpp"
#include "runtime/executable.hpp"

namespace anygpu {

void self_test(Device& device) {
  Program program{"self_test"};
  Graph& graph = program.graph;
  const Value a = graph.add_parameter({DType::F32, {70, 52}});
  const Value b = graph.add_parameter({DType::F32, {52, 44}});
  const Value both = contract(graph, a, b, {{0, 1}, {1, 2}, {0, 2}}, DType::F32);
  graph.results = {both, sum(graph, both, {0}), sum(graph, both, {1}), apply(graph, Fn::Tanh, {a})};

  const auto inputs = each(graph.types(graph.parameters()), [](const Type& type) {
    return Tensor::from(type, each(sequence(type.elements()), [](int64_t i) {
                          return std::sin(static_cast<double>(i * i % 1009));
                        }));
  });
  const auto buffers =
      each(inputs, [&](const Tensor& input) { return device.upload(input.type, input.bytes); });
  const Executable executable(device, program, {.specialization = Specialization::Always});
  const Outcome outcome =
      executable.run(each(buffers, [](const Buffer& buffer) { return Argument{&buffer}; }));
  const std::vector<Tensor> expected = interpret(graph, inputs);
  for (size_t result = 0; result < expected.size(); ++result) {
    const Tensor actual = device.download(outcome.results[result]);
    for (int64_t i = 0; i < actual.type.elements(); ++i) {
      if (std::abs(actual.at(i).real() - expected[result].at(i).real()) <= 1e-3) continue;
      fail(Fault::Driver, "{} failed the self-test: {} gave {} instead of {}",
           device.profile().name, name(graph.producer(graph.results[result]).op),
           show(actual.at(i)), show(expected[result].at(i)));
    }
  }
}

}  // namespace anygpu

#include "python/custom_bridge.hpp"

#include "base/error.hpp"
#include "frontends/custom/custom.hpp"
#include "runtime/device_choice.hpp"
#include "runtime/program_cache.hpp"

namespace anygpu::bridge {
namespace {

Type type_of(const ArrayType& array) {
  for (int number = 0; number <= static_cast<int>(DType::C64); ++number) {
    const auto dtype = static_cast<DType>(number);
    if (name(dtype) == array.first) return {dtype, as_shape(array.second)};
  }
  fail(Fault::Unsupported, "a custom op cannot take arrays of {}", array.first);
}

}  // namespace

std::vector<ArrayType> custom_results(const std::string& op, const std::vector<ArrayType>& types) {
  const auto graph = custom::graph_of(op, mapped(types, type_of));
  return mapped(graph->types(graph->results),
                [](const Type& type) { return ArrayType(name(type.dtype), as_ints(type.shape)); });
}

void run_custom(const std::string& op, const std::vector<ArrayType>& types,
                const std::vector<std::span<const char>>& inputs,
                const std::vector<std::span<char>>& results) {
  Device& device = shared_device();
  const auto program =
      device.programs().get({"custom_op", *custom::graph_of(op, mapped(types, type_of))});
  const std::vector<Buffer> buffers = mapped(sequence(std::ssize(types)), [&](int64_t i) {
    return device.upload(type_of(types[i]), inputs.at(i), Allocator::Fit::Loose);
  });
  program->count_use();
  const Outcome outcome =
      program->run(mapped(buffers, [](const Buffer& buffer) { return Argument{&buffer}; }));
  for (size_t i = 0; i < results.size(); ++i) {
    if (const EventPtr done = device.download(outcome.results.at(i), results[i])) done->wait();
  }
}

}  // namespace anygpu::bridge

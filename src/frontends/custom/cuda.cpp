#include "frontends/custom/cuda.hpp"

#include <sstream>

#include "base/error.hpp"

namespace anygpu::cuda {

Values write(Graph& graph, std::string_view code, std::string_view parameters) {
  std::istringstream line{std::string(parameters)};
  line.imbue(std::locale::classic());
  UserKernel kernel{.code = std::string(code), .grid = Ints(3), .block = Ints(3)};
  size_t written = 0;
  line >> kernel.name;
  for (int64_t& size : kernel.grid) line >> size;
  for (int64_t& size : kernel.block) line >> size;
  line >> kernel.shared_bytes >> written;
  require(!line.fail() && product(kernel.block) > 0, "a kernel's launch is incomplete");
  for (int64_t operand = 0, offset = 0; line >> operand >> offset;) {
    kernel.operands.push_back(operand);
    kernel.offsets.push_back(offset);
  }
  const Values inputs = graph.parameters();
  return graph.add(std::move(kernel), inputs, graph.types(sublist(inputs, 0, written)), {});
}

}  // namespace anygpu::cuda

#include "kernel/generate.hpp"

#include "backend/opencl/printer.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "kernel/kernel_verifier.hpp"
#include "kernel/templates.hpp"

namespace anygpu {
namespace {

/// A layer's name is the user's text: only characters that cannot end a comment are kept.
std::string comment(const std::string& origin) {
  std::string kept = origin.substr(0, 200);
  for (char& letter : kept) {
    const bool is_plain = (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
                          (letter >= '0' && letter <= '9') ||
                          std::string_view(" ()./:-").find(letter) != std::string_view::npos;
    if (!is_plain) letter = '_';
  }
  return text("// {}\n", kept);
}

}  // namespace

GeneratedKernel generate(const Kernel& kernel, const std::function<int(Value)>& slot_of) {
  Builder builder(kernel, slot_of);
  std::visit([&](const auto& work) { emit_kernel(builder, work); }, kernel.work);
  GeneratedKernel generated{.groups = builder.groups()};
  const KernelCode& code = generated.code = builder.take_code();
  for (const Memory& memory : code.memories) {
    if (memory.local_elements > 0) continue;
    generated.buffers.push_back(
        {builder.slots()[generated.buffers.size()], bytes_of(memory.dtype)});
  }
  for (size_t i = 0; i < code.arguments.size(); ++i)
    generated.scalars.push_back({code.arguments[i], kernel.arguments[i].value.bits});
  return generated;
}

KernelSource print_kernel(const KernelCode& code, const std::string& name, const Origin& origin) {
  verify(code);
  KernelSource source{.text = print_opencl(code, name), .items = code.items, .origin = origin};
  source.name = text("{}_{}", name, digest(opencl_prelude() + source.text).substr(0, 20));
  source.text.replace(source.text.find(name + "("), name.size(), source.name);
  std::vector<int> pools;
  for (const Memory& memory : code.memories) {
    if (memory.local_elements > 0) continue;
    source.argument_bytes += memory.pool < 0 ? 12 : 4;
    if (memory.pool >= 0) add_once(pools, memory.pool);
  }
  source.argument_bytes += 8 * std::ssize(pools);
  for (const DType dtype : code.arguments)
    source.argument_bytes = round_up(source.argument_bytes, bytes_of(dtype)) + bytes_of(dtype);
  return source;
}

std::string program_text(const std::vector<KernelSource>& kernels) {
  std::string program = opencl_prelude();
  for (const KernelSource& kernel : kernels) {
    program += '\n';
    if (kernel.origin) program += comment(*kernel.origin);
    program += kernel.text;
  }
  return program;
}

}  // namespace anygpu

#include "codegen/generate.hpp"

#include "base/hash.hpp"
#include "base/text.hpp"
#include "codegen/opencl_printer.hpp"
#include "codegen/templates.hpp"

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
  const KernelCode& code = builder.code();

  GeneratedKernel generated{.groups = builder.groups()};
  KernelSource& source = generated.source;
  source.text = print_opencl(code, kernel.name);
  source.name = text("{}_{}", kernel.name, digest(opencl_prelude() + source.text).substr(0, 20));
  source.text.replace(source.text.find(kernel.name + "("), kernel.name.size(), source.name);
  source.items = code.items;
  source.origin = kernel.origin;
  for (const Memory& memory : code.memories) {
    if (memory.local_elements > 0) continue;
    generated.buffers.push_back(
        {builder.slots()[generated.buffers.size()], bytes_of(memory.dtype)});
    source.argument_bytes += 12;
  }
  for (size_t i = 0; i < code.arguments.size(); ++i) {
    const int64_t bytes = bytes_of(code.arguments[i]);
    generated.scalars.push_back({code.arguments[i], kernel.arguments[i].value.bits});
    source.argument_bytes = round_up(source.argument_bytes, bytes) + bytes;
  }
  return generated;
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

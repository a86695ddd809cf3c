#include "kernel/generate.hpp"

#include "base/archive.hpp"
#include "base/hash.hpp"
#include "kernel/kernel_verifier.hpp"
#include "kernel/templates.hpp"

namespace anygpu {

NamedKernel name_kernel(std::string name, KernelCode code, Origin origin) {
  verify(code);
  std::string identity = digest(name + archived(code));
  return {std::move(name), std::make_shared<KernelCode>(std::move(code)), std::move(identity),
          std::move(origin)};
}

GeneratedKernel generate(const Kernel& kernel, const std::function<int(Value)>& slot_of) {
  Builder builder(kernel, slot_of);
  std::visit([&](const auto& work) { emit_kernel(builder, work); }, kernel.work);
  KernelCode code = builder.take_code();
  // Weights that are rounded to 16 bits show no error of a driver's own exponential.
  if (const auto* attention = std::get_if<AttentionWork>(&kernel.work);
      attention != nullptr && attention->products[0].tile.terms_per_word() == 2) {
    for (Instruction& one : code.instructions) {
      if (one.code == Code::Apply && one.fn == Fn::Exp && one.type.dtype == DType::F32)
        one.number = 1;
    }
  }
  return {std::move(code), builder.groups(), builder.slots(),
          mapped(kernel.arguments, std::mem_fn(&RuntimeArgument::bits))};
}

std::vector<KernelParameter> parameters_of(const KernelCode& code) {
  using enum KernelParameter::Kind;
  std::vector<KernelParameter> pointers;
  std::vector<KernelParameter> others;
  std::vector<int> pools;
  for (int i = 0; i < std::ssize(code.memories); ++i) {
    const Memory& memory = code.memories[i];
    if (memory.local_elements > 0) continue;
    const auto parameter = [&](KernelParameter::Kind kind, int64_t bytes) {
      return KernelParameter{kind, static_cast<int>(others.size()), bytes,
                             i,    bytes_of(memory.dtype),          memory.written};
    };
    if (memory.pool < 0 || !contains(pools, memory.pool))
      pointers.push_back(parameter(Pointer, kPointerBytes));
    pools.push_back(memory.pool);
    others.push_back(parameter(Offset, kOffsetBytes));
  }
  for (int i = 0; i < std::ssize(code.arguments); ++i)
    others.push_back({Scalar, i, bytes_of(code.arguments[i])});
  return concat(pointers, others);
}

int64_t argument_bytes(const KernelCode& code) {
  int64_t total = 0;
  for (const KernelParameter& parameter : parameters_of(code))
    total = round_up(total, parameter.bytes) + parameter.bytes;
  return total;
}

}  // namespace anygpu

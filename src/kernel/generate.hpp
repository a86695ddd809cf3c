#pragma once

#include "kernel/kernel_ir.hpp"
#include "schedule/kernel.hpp"

namespace anygpu {

/// A kernel as a plan holds it, in no driver's language.
struct NamedKernel {
  std::string name;  ///< After its ops: "contract_add_max".
  std::shared_ptr<const KernelCode> code;
  std::string digest;  ///< Of both.
  Origin origin;       ///< Of one of its uses.
};

/// Verifies the code first.
NamedKernel name_kernel(std::string name, KernelCode code, Origin origin);

struct GeneratedKernel {
  KernelCode code;
  Size groups;
  std::vector<int> buffers;  ///< The slot of each global memory.
  Shape scalars;             ///< The bits of each.
};

GeneratedKernel generate(const Kernel& kernel, const std::function<int(Value)>& slot_of);

/// One of the values that a launch hands to a kernel.
struct KernelParameter {
  enum class Kind : uint8_t { Pointer, Offset, Scalar };
  Kind kind = Kind::Scalar;
  int number = 0;  ///< Among the global memories, or among the scalars.
  int64_t bytes = 0;
  // Of a pointer or an offset.
  int memory = 0;  ///< Among all of the code's memories.
  int64_t element_bytes = 1;
  bool is_written = false;
};

/// A pointer for each global memory or pool of them, then an offset in elements for each global
/// memory, then the scalars. Printers, limits and launches all follow this list.
std::vector<KernelParameter> parameters_of(const KernelCode& code);

/// The room that they take together.
int64_t argument_bytes(const KernelCode& code);

}  // namespace anygpu

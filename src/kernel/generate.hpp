#pragma once

#include "kernel/kernel_ir.hpp"
#include "schedule/kernel.hpp"

namespace anygpu {

/// A kernel in OpenCL C. The name ends in a digest of the text, so equal kernels have one name.
struct KernelSource {
  std::string name;
  std::string text;
  int64_t items = 1;
  int64_t argument_bytes = 0;
  Origin origin;  ///< Of one of its uses.
};

struct BufferArgument {
  int slot = 0;
  int64_t element_bytes = 1;
  bool has_pointer = true;  ///< Else it is in the pool of an earlier one.
};

struct GeneratedKernel {
  KernelCode code;
  int64_t groups = 0;
  std::vector<BufferArgument> buffers;
  std::vector<Scalar> scalars;
};

GeneratedKernel generate(const Kernel& kernel, const std::function<int(Value)>& slot_of);

KernelSource print_kernel(const KernelCode& code, const std::string& name, const Origin& origin);

/// The kernels as one program, each under a comment that says where it came from.
std::string program_text(const std::vector<KernelSource>& kernels);

}  // namespace anygpu

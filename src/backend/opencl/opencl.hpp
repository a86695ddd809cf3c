#pragma once

#include "backend/backend.hpp"

namespace anygpu::opencl {

/// For OpenCL 1.2. Kernels are printed in OpenCL C 1.1.
class OpenCL : public backend::Backend {
 public:
  std::string_view name() const override { return "OpenCL"; }
  std::vector<backend::DeviceInfo> devices() const override;
  std::unique_ptr<backend::Context> open(const backend::DeviceInfo& device) const override;
  backend::Source print(const NamedKernel& kernel) const override;
  std::string program_text(const std::vector<backend::Source>& kernels) const override;
};

}  // namespace anygpu::opencl

#pragma once

#include "backend/backend.hpp"

namespace anygpu::vulkan {

/// For Vulkan 1.2 with buffer device addresses. Kernels are printed in SPIR-V 1.5.
class Vulkan : public backend::Backend {
 public:
  std::string_view name() const override { return "Vulkan"; }
  std::vector<backend::DeviceInfo> devices() const override;
  std::unique_ptr<backend::Context> open(const backend::DeviceInfo& device) const override;
  backend::Source print(const NamedKernel& kernel) const override;
  /// Each kernel is a module of its own, here in hexadecimal words, which `spirv-dis` reads.
  std::string program_text(const std::vector<backend::Source>& kernels) const override;
};

}  // namespace anygpu::vulkan

// Tensors on the device, as ONNX Runtime sees them. It wants addresses that it may add to, so it
// gets a range of the host's, which nobody touches. A table says which buffer stands for each.
#pragma once

#include "frontends/models/provider/calls.hpp"
#include "runtime/device.hpp"

namespace anygpu::provider {

/// In the place of a PCI vendor's number, which has 16 bits.
constexpr uint32_t kVendor = 0xA2960;

const abi::MemoryInfo* device_memory();
abi::Allocator* allocator();
abi::DataTransferImpl* data_transfer();

/// Each works on a tensor in either memory. A download is complete once its event is.
Buffer read_tensor(const abi::Value* tensor);
EventPtr write_tensor(abi::Value* tensor, const Buffer& contents);

}  // namespace anygpu::provider

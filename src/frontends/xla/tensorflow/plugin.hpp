// TensorFlow's device OCL: a NextPluggableDevice on our PJRT client. For Linux.
#pragma once

#include <string>

namespace anygpu::tensorflow {

/// The loaded libraries, and the name of xla::GetCApiClient, which changes with each version.
struct Host {
  std::string library;
  std::string framework;
  std::string client_maker;
  std::string own_library;  ///< Exports the three functions below.
};

/// Registers nothing and fails, if TensorFlow lacks a function that we need.
void register_device(const Host& host);

/// Whether TensorFlow finds the device when this thread lists or makes devices. At first it does
/// not. Returns the setting before.
bool offer_device(bool is_offered);

// What TensorFlow then calls: TFNPD_InitPlugin and TF_InitKernel.
const void* describe_device(void* parameters);
void register_kernels();

}  // namespace anygpu::tensorflow

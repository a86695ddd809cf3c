#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "python/recorder_bridge.hpp"

// A storage of the device has an address that is never read, and by which its cell is found. The
// cell lives as long as the storage. The caller must hold the GIL.

/// DLPack's DLManagedTensor.
struct ExchangedTensor {
  uintptr_t data = 0;
  int32_t device_type = 12;  ///< An extension's, which PyTorch takes for PrivateUse1.
  int32_t device_index = 0;
  int32_t rank = 0;
  uint8_t type_code = 0;
  uint8_t bits = 0;
  uint16_t lanes = 1;
  const int64_t* sizes = nullptr;
  const int64_t* strides = nullptr;
  uint64_t byte_offset = 0;
  void* owner = nullptr;
  void (*deleter)(ExchangedTensor*) = nullptr;
};

/// A new tensor that is all of its storage.
struct Blank {
  uint8_t type_code;
  uint8_t bits;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
};

/// Null if no storage of ours begins there.
anygpu::lazy::Cell* cell_at(uintptr_t address);

/// Gives the cell an address. PyTorch must make a tensor of the result while the blank lives.
ExchangedTensor* exchange(const Blank& blank, anygpu::lazy::Cell cell);
/// The same, as a Python object.
nanobind::object make_tensor(const Blank& blank, anygpu::lazy::Cell cell);

/// All bytes of the storage. Other threads run while it waits.
void download_cell(uintptr_t address, char* target);
/// That of a read outside of Python, which can raise it. The thread's next read from there does.
inline thread_local std::exception_ptr unraised_error;

void bind_torch_storages(nanobind::module_& module);

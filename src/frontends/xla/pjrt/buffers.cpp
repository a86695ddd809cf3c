#include <cstring>
#include <map>

#include "base/error.hpp"
#include "frontends/xla/pjrt/residents.hpp"

namespace anygpu::pjrt {
namespace {

/// PJRT's numbers for the types of elements.
const std::map<int, DType>& element_types() {
  using enum DType;
  // clang-format off
  static const std::map<int, DType> table{
      {1, Pred}, {2, S8}, {3, S16}, {4, S32}, {5, S64}, {6, U8}, {7, U16}, {8, U32}, {9, U64},
      {10, F16}, {11, F32}, {12, F64}, {13, BF16}, {14, C64}, {16, F8E5M2}, {17, F8E4M3FN},
      {18, F8E4M3B11FNUZ}, {19, F8E5M2FNUZ}, {20, F8E4M3FNUZ}, {21, S4}, {22, U4}, {24, S2},
      {25, U2}, {26, F8E4M3}, {27, F8E3M4}, {28, F8E8M0FNU}, {29, F4E2M1FN}};
  // clang-format on
  return table;
}

Type type_of(int code, const Shape& shape) {
  constexpr int complex128 = 15;
  constexpr int token = 23;
  if (code == token) return {DType::Pred, {0}};
  if (code == complex128) fail(Fault::Unsupported, "complex128 is not supported: use complex64");
  if (!element_types().contains(code))
    fail(Fault::Unsupported, "PJRT's element type {} is not supported", code);
  check_shape(shape);
  return {element_types().at(code), shape};
}

/// Memory that is shared is never overwritten, so a copy on the same device can share it.
Buffer* copy_to(DeviceHandle* place, const Buffer& buffer) {
  if (place == buffer.place) return new Buffer{place, buffer.alive()};
  const Tensor tensor = buffer.place->device().download(buffer.alive());
  return upload_to(place, tensor.type, tensor.bytes);
}

Ints to_ints(const abi::List<int64_t>& list) { return {list.items, list.items + list.count}; }

Ints row_major(int64_t rank) {
  Ints order = sequence(rank);
  std::ranges::reverse(order);
  return order;
}

void require_row_major(const abi::Layout* layout, const Type& type) {
  if (layout != nullptr &&
      (layout->type != 0 || to_ints(layout->minor_to_major) != row_major(type.rank()))) {
    fail(Fault::Unsupported, "only row-major layouts are supported");
  }
}

/// Copies strided host data into row-major order, in the longest runs that there are.
void pack(const char* from, char*& to, const Shape& shape, const Ints& strides, size_t dim,
          size_t run) {
  if (dim == shape.size()) {
    std::memcpy(to, from, run);
    to += run;
    return;
  }
  for (int64_t i = 0; i < shape[dim]; ++i)
    pack(from + i * strides[dim], to, shape, strides, dim + 1, run);
}

void upload(abi::Client_BufferFromHostBuffer& call) {
  abi::Upload& asked = call.answer;
  const Type type = type_of(asked.type, as_shape(to_ints(asked.dims)));
  require_row_major(asked.device_layout, type);
  const Ints strides = to_ints(asked.byte_strides);
  Shape outer = strides.empty() || type.elements() == 0 ? Shape() : type.shape;
  int64_t run = bytes_of(type.dtype);
  for (; !outer.empty() && (outer.back() == 1 || strides.at(outer.size() - 1) == run);
       outer.pop_back()) {
    run *= outer.back();
  }
  std::string packed(outer.empty() ? Size(0) : type.bytes(), '\0');
  if (char* to = packed.data(); !outer.empty()) pack(asked.data, to, outer, strides, 0, run);

  DeviceHandle* place = asked.memory != nullptr ? asked.memory->place : asked.device;
  Device& device = place->device();
  const std::span bytes(outer.empty() ? asked.data : packed.data(), type.bytes());
  asked.buffer = upload_to(place, type, bytes);
  asked.done_with_host_buffer = new Event{&device};
}

void download(abi::Buffer_ToHostBuffer& call) {
  abi::Download& asked = call.answer;
  const anygpu::Buffer buffer = call.subject->alive();
  const size_t size = buffer.type.bytes();
  Device& device = call.subject->place->device();
  if (asked.dst == nullptr) {
    asked.dst_size = size;
    asked.event = size == 0 ? new Event{&device} : nullptr;
    return;
  }
  require_row_major(asked.host_layout, buffer.type);
  require(asked.dst_size >= size, "the host's buffer is too small for {}", show(buffer.type));
  asked.event = new Event{&device, device.download(buffer, {asked.dst, size})};
}

}  // namespace

int element_code(DType dtype) {
  return std::ranges::find(element_types(), dtype, [](const auto& entry) { return entry.second; })
      ->first;
}

anygpu::Buffer Buffer::alive() const {
  anygpu::Buffer now = current();
  require(now.has_contents(), "the buffer has been deleted or donated");
  return now;
}

void serve_buffers(abi::Api& api) {
  serve<abi::Client_BufferFromHostBuffer>(api, [](auto& call) { upload(call); });
  serve<abi::Buffer_ToHostBuffer>(api, [](auto& call) { download(call); });
  serve_destructors<abi::Buffer_Destroy>(api);
  const auto dimensions = [](Buffer& buffer) { return as_list(buffer.dimensions); };
  answer<abi::Buffer_Dimensions>(api, dimensions);
  answer<abi::Buffer_UnpaddedDimensions>(api, dimensions);
  answer<abi::Buffer_DynamicDimensionIndices>(
      api, [](Buffer& /*buffer*/) { return abi::List<size_t>{}; });
  answer<abi::Buffer_ElementType>(
      api, [](Buffer& buffer) { return element_code(buffer.contents.type.dtype); });
  answer<abi::Buffer_OnDeviceSizeInBytes>(
      api, [](Buffer& buffer) { return buffer.contents.type.bytes(); });
  answer<abi::Buffer_Device>(api, [](Buffer& buffer) { return buffer.place; });
  answer<abi::Buffer_Memory>(api, [](Buffer& buffer) { return &buffer.place->memory; });
  answer<abi::Buffer_IsOnCpu>(api, [](Buffer& /*buffer*/) { return false; });
  answer<abi::Buffer_IsDeleted>(api,
                                [](Buffer& buffer) { return !buffer.current().has_contents(); });
  serve<abi::Buffer_Delete>(api, [](abi::Buffer_Delete& call) { call.subject->replace({}); });
  answer<abi::Buffer_GetMemoryLayout>(api, [](Buffer& buffer) {
    if (buffer.minor_to_major.empty())
      buffer.minor_to_major = row_major(buffer.contents.type.rank());
    return abi::Layout{.header = {sizeof(abi::Layout)},
                       .minor_to_major = as_list(buffer.minor_to_major)};
  });
  answer<abi::Buffer_ReadyEvent>(api, [](Buffer& buffer) {
    return new Event{&buffer.place->device(), buffer.current().ready};
  });
  // Tells buffers apart, but is no address.
  answer<abi::Buffer_UnsafePointer>(api, [](Buffer& buffer) {
    const anygpu::Buffer now = buffer.alive();
    return now.memory ? reinterpret_cast<uintptr_t>(now.memory.get())
                      : reinterpret_cast<uintptr_t>(now.on_host.get());
  });
  serve<abi::Buffer_CopyToDevice>(api, [](abi::Buffer_CopyToDevice& call) {
    call.answer.dst_buffer =
        copy_to(static_cast<DeviceHandle*>(call.answer.destination), *call.subject);
  });
  serve<abi::Buffer_CopyToMemory>(api, [](abi::Buffer_CopyToMemory& call) {
    call.answer.dst_buffer =
        copy_to(static_cast<Memory*>(call.answer.destination)->place, *call.subject);
  });
}

}  // namespace anygpu::pjrt

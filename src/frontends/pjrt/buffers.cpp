#include <cstring>

#include "base/error.hpp"
#include "frontends/pjrt/objects.hpp"

namespace anygpu::pjrt {
namespace {

/// PJRT's element types, from 1 on.
constexpr std::array kElementTypes{DType::Pred, DType::S8,  DType::S16, DType::S32, DType::S64,
                                   DType::U8,   DType::U16, DType::U32, DType::U64, DType::F16,
                                   DType::F32,  DType::F64, DType::BF16};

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
  if (asked.type < 1 || asked.type > std::ssize(kElementTypes)) {
    fail(Fault::Unsupported,
         "complex numbers, and types narrower than a byte or float16, are not supported");
  }
  const Type type{kElementTypes.at(asked.type - 1), to_ints(asked.dims)};
  check_shape(type.shape);
  require_row_major(asked.device_layout, type);
  const Ints strides = to_ints(asked.byte_strides);
  Shape outer = strides.empty() || type.elements() == 0 ? Shape() : type.shape;
  int64_t run = bytes_of(type.dtype);
  for (; !outer.empty() && (outer.back() == 1 || strides.at(outer.size() - 1) == run);
       outer.pop_back()) {
    run *= outer.back();
  }
  std::string packed(outer.empty() ? 0 : type.bytes(), '\0');
  if (char* to = packed.data(); !outer.empty()) pack(asked.data, to, outer, strides, 0, run);

  Device& device = call.subject->device;
  const std::span bytes(outer.empty() ? asked.data : packed.data(), type.bytes());
  asked.buffer = new Buffer{call.subject, device.upload(type, bytes)};
  asked.done_with_host_buffer = new Event{&device};
}

void download(abi::Buffer_ToHostBuffer& call) {
  abi::Download& asked = call.answer;
  const anygpu::Buffer& buffer = call.subject->alive();
  const size_t size = buffer.type.bytes();
  Device& device = call.subject->client->device;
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

int element_code(DType dtype) { return position_of(kElementTypes, dtype) + 1; }

const anygpu::Buffer& Buffer::alive() const {
  require(contents.memory != nullptr, "the buffer has been deleted or donated");
  return contents;
}

void serve_buffers(abi::Api& api) {
  serve<abi::Client_BufferFromHostBuffer>(api, [](auto& call) { upload(call); });
  serve<abi::Buffer_ToHostBuffer>(api, [](auto& call) { download(call); });
  serve_destructors<abi::Buffer_Destroy>(api);
  const auto dimensions = [](Buffer& buffer) { return as_list(buffer.contents.type.shape); };
  answer<abi::Buffer_Dimensions>(api, dimensions);
  answer<abi::Buffer_UnpaddedDimensions>(api, dimensions);
  answer<abi::Buffer_DynamicDimensionIndices>(
      api, [](Buffer& /*buffer*/) { return abi::List<size_t>{}; });
  answer<abi::Buffer_ElementType>(
      api, [](Buffer& buffer) { return element_code(buffer.contents.type.dtype); });
  answer<abi::Buffer_OnDeviceSizeInBytes>(
      api, [](Buffer& buffer) { return buffer.contents.type.bytes(); });
  answer<abi::Buffer_Device>(api, [](Buffer& buffer) { return buffer.client; });
  answer<abi::Buffer_Memory>(api, [](Buffer& buffer) { return &buffer.client->memory; });
  answer<abi::Buffer_IsOnCpu>(api, [](Buffer& /*buffer*/) { return false; });
  answer<abi::Buffer_IsDeleted>(api,
                                [](Buffer& buffer) { return buffer.contents.memory == nullptr; });
  serve<abi::Buffer_Delete>(
      api, [](abi::Buffer_Delete& call) { call.subject->contents.memory.reset(); });
  answer<abi::Buffer_GetMemoryLayout>(api, [](Buffer& buffer) {
    if (buffer.minor_to_major.empty())
      buffer.minor_to_major = row_major(buffer.contents.type.rank());
    return abi::Layout{.header = {sizeof(abi::Layout)},
                       .minor_to_major = as_list(buffer.minor_to_major)};
  });
  answer<abi::Buffer_ReadyEvent>(
      api, [](Buffer& buffer) { return new Event{&buffer.client->device, buffer.contents.ready}; });
  // Tells buffers apart, but is no address.
  answer<abi::Buffer_UnsafePointer>(api, [](Buffer& buffer) {
    return reinterpret_cast<uintptr_t>(buffer.alive().memory->get());
  });
  // Memory that is shared is never overwritten, so a copy can share it.
  const auto copy = [](auto& call) {
    call.answer.dst_buffer = new Buffer{call.subject->client, call.subject->alive()};
  };
  serve<abi::Buffer_CopyToDevice>(api, copy);
  serve<abi::Buffer_CopyToMemory>(api, copy);
}

}  // namespace anygpu::pjrt

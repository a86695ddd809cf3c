#include "frontends/models/provider/memory.hpp"

#include <mutex>

#include "runtime/device_choice.hpp"

namespace anygpu::provider {
namespace {

constexpr std::align_val_t kAlignment{256};

class Addresses {
 public:
  void* reserve(size_t bytes) noexcept {
    void* start = ::operator new(bytes, kAlignment, std::nothrow);
    const std::scoped_lock lock(mutex_);
    if (start != nullptr) lengths_[number(start)] = bytes;
    return start;
  }

  void release(void* start) noexcept {
    if (start == nullptr) return;
    const std::scoped_lock lock(mutex_);
    forget(number(start), lengths_.extract(number(start)).mapped());
    ::operator delete(start, kAlignment);
  }

  void assign(std::span<const char> place, const Buffer& contents) {
    const std::scoped_lock lock(mutex_);
    require_ours(place);
    forget(number(place.data()), place.size());
    buffers_[number(place.data())] = contents;
  }

  /// Nothing if it was never written.
  std::optional<Buffer> find(std::span<const char> place) {
    const std::scoped_lock lock(mutex_);
    require_ours(place);
    const auto next = buffers_.lower_bound(number(place.data()) + place.size());
    if (next == buffers_.begin()) return std::nullopt;
    const auto& [start, buffer] = *std::prev(next);
    if (start + buffer.type.bytes().hint() <= number(place.data())) return std::nullopt;
    if (start != number(place.data()) || buffer.type.bytes() < std::ssize(place))
      fail(Fault::Unsupported,
           "a tensor on the device cannot be read in other parts than it was written in");
    return buffer;
  }

 private:
  static uintptr_t number(const void* address) { return reinterpret_cast<uintptr_t>(address); }

  void require_ours(std::span<const char> place) const {
    const auto next = lengths_.upper_bound(number(place.data()));
    require(next != lengths_.begin() && number(place.data()) + place.size() <=
                                            std::prev(next)->first + std::prev(next)->second,
            "a tensor's address is not in memory that anygpu's provider allocated");
  }

  /// Also one that begins earlier and reaches into the range.
  void forget(uintptr_t start, size_t bytes) {
    auto first = buffers_.lower_bound(start);
    if (first != buffers_.begin() &&
        std::prev(first)->first + std::prev(first)->second.type.bytes().hint() > start)
      --first;
    buffers_.erase(first, buffers_.lower_bound(start + bytes));
  }

  std::mutex mutex_;
  std::map<uintptr_t, size_t> lengths_;
  std::map<uintptr_t, Buffer> buffers_;
};

/// Never destroyed: ONNX Runtime may free tensors while the process exits.
Addresses& addresses() {
  static auto* const all = new Addresses;
  return *all;
}

bool is_host(const abi::MemoryDevice* memory) {
  return abi::MemoryDevice_GetDeviceType(memory) == abi::DeviceKind::Cpu;
}
bool is_ours(const abi::MemoryDevice* memory) {
  return !is_host(memory) && abi::MemoryDevice_GetVendorId(memory) == kVendor;
}

bool can_copy(const abi::DataTransferImpl* /*self*/, const abi::MemoryDevice* from,
              const abi::MemoryDevice* to) {
  return is_ours(from) ? is_ours(to) || is_host(to) : is_host(from) && is_ours(to);
}

abi::Status* copy_tensors(abi::DataTransferImpl* /*self*/, const abi::Value** from, abi::Value** to,
                          void* /*streams*/, size_t count) {
  std::vector<EventPtr> downloads;
  abi::Status* status = guarded([&] {
    for (size_t i = 0; i < count; ++i)
      downloads.push_back(write_tensor(to[i], read_tensor(from[i])));
  });
  // Even after a failure, since they write to the caller's memory.
  for (const EventPtr& done : downloads) {
    abi::Status* late = done ? guarded([&] { done->wait(); }) : nullptr;
    if (status == nullptr) std::swap(status, late);
    if (late != nullptr) abi::ReleaseStatus(late);
  }
  return status;
}

}  // namespace

const abi::MemoryInfo* device_memory() {
  static const abi::MemoryInfo* const info = [] {
    abi::MemoryInfo* made = nullptr;
    check(abi::CreateMemoryInfo_V2("anygpu", abi::DeviceKind::Gpu, kVendor, 0, 0, 0, 0, &made));
    return made;
  }();
  return info;
}

abi::Allocator* allocator() {
  const auto reserve = [](abi::Allocator*, size_t bytes) { return addresses().reserve(bytes); };
  static abi::Allocator one{.Alloc = reserve,
                            .Free = [](abi::Allocator*, void* at) { addresses().release(at); },
                            .Info = [](const abi::Allocator*) { return device_memory(); },
                            .Reserve = reserve};
  return &one;
}

abi::DataTransferImpl* data_transfer() {
  static abi::DataTransferImpl one{
      .Release = [](abi::DataTransferImpl*) {}, .CanCopy = can_copy, .CopyTensors = copy_tensors};
  return &one;
}

Buffer read_tensor(const abi::Value* tensor) {
  const Type type = type_of(tensor);
  const std::span<const char> place = bytes_in(tensor);
  require(type.bytes() == std::ssize(place), "{} cannot be copied to the device", show(type));
  if (place.empty() || is_host(abi::Value_GetMemoryDevice(tensor)))
    return shared_device().upload(type, place, Allocator::Fit::Loose);
  std::optional<Buffer> found = addresses().find(place);
  if (!found) return shared_device().upload(type, std::string(place.size(), '\0'));
  found->type = type;
  return *found;
}

EventPtr write_tensor(abi::Value* tensor, const Buffer& contents) {
  const std::span<char> place = room_in(tensor);
  require(contents.type.bytes() == std::ssize(place), "{} does not fit a tensor of {} bytes",
          show(contents.type), place.size());
  if (place.empty()) return nullptr;
  if (is_host(abi::Value_GetMemoryDevice(tensor)))
    return contents.device->download(contents, place);
  addresses().assign(place, contents);
  return nullptr;
}

}  // namespace anygpu::provider

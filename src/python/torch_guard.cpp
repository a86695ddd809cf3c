#include "python/torch_guard.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <list>
#include <map>
#include <new>

#include "python/recorder_bridge.hpp"
#include "python/recorder_signals.hpp"

namespace {

// These are laid out as c10::Device and c10::Stream are.
struct Device {
  int8_t type = 20;  ///< PrivateUse1.
  int8_t index = 0;
};
struct Stream {
  Device device;
  int64_t id = 0;
};

/// Any error of the work is left for the next read.
void wait_for_the_device() {
  {
    const nanobind::gil_scoped_acquire lock;
    if (!unless_interrupted(anygpu::bridge::flush)) return;
  }
  anygpu::bridge::finish();
}

using Clock = std::chrono::steady_clock;

/// A function as the method of an object whose members it ignores. PyTorch may come from another
/// compiler than this module, so the calling convention is spelled out.
template <auto kFunction>
struct Method;
template <class Result, class... Arguments, Result (*kFunction)(Arguments...)>
struct Method<kFunction> {
  static Result call(const void* /*object*/, Arguments... arguments) {
    return kFunction(arguments...);
  }
  /// Microsoft's methods return every structure through a pointer that follows the object's.
  static Result* call_with_room(const void* /*object*/, Result* room, Arguments... arguments) {
    return new (room) Result(kFunction(arguments...));
  }
  static void* address() {
#ifdef _WIN32
    if constexpr (std::is_class_v<Result>) return reinterpret_cast<void*>(call_with_room);
#endif
    return reinterpret_cast<void*>(call);
  }
};

/// By PyTorch's names.
using Methods = std::map<std::string_view, void*>;

template <auto kFunction>
void* method() {
  return Method<kFunction>::address();
}

int8_t device_type() { return Device().type; }
template <class Result, class... Ignored>
Result the_only(Ignored... /*ignored*/) {
  return {};
}

/// Autograd starts a thread for each device, and from then on refuses to work in a forked child.
/// A program that keeps to the CPU is spared that.
int8_t device_count() { return anygpu::bridge::is_recorder_started() ? 1 : 0; }

/// An event is the host's time at which the device was through.
using Event = Clock::time_point;

void record(Event** event, const Stream& /*stream*/, int8_t /*device*/, uint8_t flags) {
  constexpr uint8_t is_timed = 1;
  if ((flags & is_timed) == 0) return;
  wait_for_the_device();
  delete *event;
  *event = new Event(Clock::now());
}
void destroy_event(const Event* event, int8_t /*device*/) { delete event; }
double milliseconds(const Event* start, const Event* end, int8_t /*device*/) {
  return std::chrono::duration<double, std::milli>(*end - *start).count();
}
void synchronize_event(const Event* event) {
  if (event == nullptr) wait_for_the_device();
}

/// One device with one stream.
Methods guard_methods() {
  return {{"type", method<device_type>()},
          {"exchangeDevice", method<the_only<Device, Device>>()},
          {"getDevice", method<the_only<Device>>()},
          {"getStream", method<the_only<Stream, Device>>()},
          {"getDefaultStream", method<the_only<Stream, Device>>()},
          {"getStreamFromGlobalPool", method<the_only<Stream, Device, bool>>()},
          {"getNewStream", method<the_only<Stream, Device, int>>()},
          {"exchangeStream", method<the_only<Stream, Stream>>()},
          {"deviceCount", method<device_count>()},
          {"record", method<record>()},
          {"destroyEvent", method<destroy_event>()},
          {"elapsedTime", method<milliseconds>()},
          {"synchronizeEvent", method<synchronize_event>()},
          {"synchronizeStream", method<wait_for_the_device>()}};
}

using Deleter = void (*)(void*);

/// Laid out as c10::DataPtr is, with the std::unique_ptr of the system's own C++ library.
struct Allocation {
  void* data;
#ifdef __MACH__
  void* owned;
  Deleter deleter;
#else
  Deleter deleter;
  void* owned;
#endif
  Device device{.type = 0, .index = -1};
};

// Pinned memory is the host's ordinary memory, since our uploads pin their own. A mark before each
// block tells it from other memory. That takes no lock, which a fork could leave held.
constexpr size_t kOffset = 64;
constexpr std::align_val_t kAlignment{2 * kOffset};

volatile uintptr_t* mark_of(void* data) { return static_cast<uintptr_t*>(data) - 1; }

void release_pinned(void* data) noexcept {
  *mark_of(data) = 0;
  operator delete(static_cast<std::byte*>(data) - kOffset, kAlignment);
}
Deleter pinned_deleter() { return release_pinned; }

Allocation allocate_pinned(size_t bytes) {
  Allocation made{};
  made.data = static_cast<std::byte*>(operator new(kOffset + bytes, kAlignment)) + kOffset;
  made.owned = made.data;
  made.deleter = release_pinned;
  *mark_of(made.data) = ~std::bit_cast<uintptr_t>(made.data);
  return made;
}

/// At that offset the mark is in the same page as the data, so it can be read.
bool is_pinned(void* data) {
  const auto address = std::bit_cast<uintptr_t>(data);
  return address % static_cast<size_t>(kAlignment) == kOffset && *mark_of(data) == ~address;
}

/// A c10::Allocator, which is no more than the address of its methods.
void* const* pinned_allocator = nullptr;

void* address_of_allocator() { return static_cast<void*>(&pinned_allocator); }

void* const* table_of(const void* object) { return *static_cast<void* const* const*>(object); }

/// Gives PyTorch's object our methods, and leaves it the others.
void replace_methods(uintptr_t address, const std::vector<std::string>& names,
                     const Methods& ours) {
  // Before the methods, a table says what type its object has.
  constexpr size_t header = 2;
  constexpr size_t most_methods = 64;
  static auto& tables = *new std::list<std::array<void*, header + most_methods>>;
  auto& table = tables.emplace_back();
  void* const object = std::bit_cast<void*>(address);
  std::copy_n(table_of(object) - header, table.size(), table.begin());
  for (size_t i = 0; i < names.size(); ++i) {
    if (const auto found = ours.find(names[i]); found != ours.end())
      table.at(header + i) = found->second;
  }
  *static_cast<void***>(object) = &table[header];
}

}  // namespace

void make_guard_native(uintptr_t guard, const std::vector<std::string>& methods) {
  replace_methods(guard, methods, guard_methods());
}

void give_pinned_allocator(uintptr_t hooks, const std::vector<std::string>& hooks_methods,
                           uintptr_t cpu_allocator,
                           const std::vector<std::string>& allocator_methods) {
  pinned_allocator = table_of(std::bit_cast<void*>(cpu_allocator));
  replace_methods(
      std::bit_cast<uintptr_t>(&pinned_allocator), allocator_methods,
      {{"allocate", method<allocate_pinned>()}, {"raw_deleter", method<pinned_deleter>()}});
  replace_methods(hooks, hooks_methods,
                  {{"getPinnedMemoryAllocator", method<address_of_allocator>()},
                   {"isPinnedPtr", method<is_pinned>()}});
}

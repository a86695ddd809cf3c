#pragma once

// What PJRT's handles point to, and how a C++ function becomes one of its slots.

#include <cstring>
#include <deque>
#include <map>

#include "frontends/xla/pjrt/abi.hpp"
#include "runtime/program_cache.hpp"

namespace anygpu::pjrt {

struct Failure {
  const abi::ErrorTable* table;
  abi::ErrorCode code;
  std::string message;
};

/// Null for no exception.
Failure* to_failure(const std::exception_ptr& exception) noexcept;

struct Memory {
  const abi::MemoryTable* table;
  DeviceHandle* place;
  std::map<const void*, std::unique_ptr<void, void (*)(void*)>> user_data;
};

/// One of shared_devices(), as PJRT sees it.
struct DeviceHandle {
  explicit DeviceHandle(int number);
  /// Opens it, if this is its first use.
  Device& device() const;

  int number;
  Memory memory;
  std::string short_name;
  std::string long_name;
  // Lists of one, for the calls that want lists.
  DeviceHandle* self = this;
  Memory* memories = &memory;
};

struct Client {
  Client();
  DeviceHandle& place(int64_t number) const;

  std::deque<DeviceHandle> owned;
  std::vector<DeviceHandle*> places;
  std::vector<Memory*> memories;
};

struct Event {
  Device* device;
  EventPtr event;  ///< Null if there is nothing to wait for.
};

struct Buffer {
  Buffer(DeviceHandle* where, anygpu::Buffer given);
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  DeviceHandle* place;
  /// Has none once it is deleted or donated. Any thread may move them to the host, unless the
  /// buffer is InUse. The type stays.
  anygpu::Buffer contents;
  int users = 0;
  int64_t last_use = 0;
  Ints minor_to_major;
  Ints dimensions = as_ints(contents.type.shape);

  anygpu::Buffer current() const;
  /// Likewise, and fails if it has no contents.
  anygpu::Buffer alive() const;
  /// With the other's memory, which may be none.
  void replace(const anygpu::Buffer& other);
};

int element_code(DType dtype);

template <class Container>
auto as_list(const Container& items) {
  return abi::List<typename Container::value_type>{items.data(), items.size()};
}

/// Puts a function without captures into its slot. No exception gets past it.
template <class Arguments, class Function>
void serve(abi::Api& api, Function /*function*/) {
  std::get<Arguments::kSlot>(api.slots) = [](void* arguments) -> Failure* {
    try {
      Function()(*static_cast<Arguments*>(arguments));
      return nullptr;
    } catch (...) {
      return to_failure(std::current_exception());
    }
  };
}

/// The same for a call that asks about its subject: the function returns the answer.
template <class Arguments, class Function>
void answer(abi::Api& api, Function /*function*/) {
  serve<Arguments>(api, [](Arguments& call) { call.answer = Function()(*call.subject); });
}

/// The same for an answer that has grown between versions: an older caller has fewer fields.
template <class Arguments, class Function>
void answer_what_fits(abi::Api& api, Function /*function*/) {
  serve<Arguments>(api, [](Arguments& call) {
    const decltype(call.answer) whole = Function()(*call.subject);
    const size_t room = call.header.struct_size - offsetof(Arguments, answer);
    std::memcpy(&call.answer, &whole, std::min(room, sizeof whole));
  });
}

template <class... Calls>
void serve_destructors(abi::Api& api) {
  (serve<Calls>(api, [](Calls& call) { delete call.subject; }), ...);
}

void serve_client(abi::Api& api);
void serve_buffers(abi::Api& api);
void serve_executables(abi::Api& api);

}  // namespace anygpu::pjrt

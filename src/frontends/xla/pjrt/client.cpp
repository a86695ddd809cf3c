#include "base/error.hpp"
#include "frontends/xla/pjrt/objects.hpp"
#include "runtime/device_choice.hpp"

namespace anygpu::pjrt {
namespace {

constexpr abi::MemoryTable kMemoryTable{
    sizeof(abi::MemoryTable), nullptr, sizeof(void*),
    [](Memory* memory, const void* key) -> void* {
      const auto found = memory->user_data.find(key);
      return found == memory->user_data.end() ? nullptr : found->second.get();
    },
    [](Memory* memory, const void* key, void* data, void (*destroy)(void*)) {
      void (*const keep)(void*) = [](void* /*data*/) {};
      memory->user_data.insert_or_assign(
          key, std::unique_ptr<void, void (*)(void*)>(data, destroy != nullptr ? destroy : keep));
    }};

abi::Text words(std::string_view literal) { return as_list(literal); }

template <class... Calls, class Function>
void answer_all(abi::Api& api, Function function) {
  (answer<Calls>(api, function), ...);
}

void serve_device(abi::Api& api) {
  answer_all<abi::DeviceDescription_Id, abi::Device_LocalHardwareId>(
      api, [](DeviceHandle& place) { return place.number; });
  answer<abi::Device_GetDescription>(api, [](DeviceHandle& place) { return &place; });
  answer<abi::Device_IsAddressable>(api, [](DeviceHandle& /*place*/) { return true; });
  answer<abi::Device_DefaultMemory>(api, [](DeviceHandle& place) { return &place.memory; });
  answer<abi::DeviceDescription_Kind>(api, [](DeviceHandle& place) {
    return as_list(shared_devices()[place.number].profile.name);
  });
  answer<abi::DeviceDescription_DebugString>(
      api, [](DeviceHandle& place) { return as_list(place.short_name); });
  answer<abi::DeviceDescription_ToString>(
      api, [](DeviceHandle& place) { return as_list(place.long_name); });
  answer<abi::DeviceDescription_Attributes>(
      api, [](DeviceHandle& /*place*/) { return abi::Attributes{}; });
  answer<abi::Device_GetAttributes>(api, [](DeviceHandle& /*place*/) {
    return abi::Lent<abi::List<abi::NamedValue>>{.deleter = [](void* /*owner*/) {}};
  });
  answer_what_fits<abi::Device_MemoryStats>(api, [](DeviceHandle& place) {
    const Device& device = place.device();
    const Allocator& allocator = device.allocator();
    return abi::MemoryStats{.bytes_in_use = allocator.bytes_in_use(),
                            .peak = {allocator.peak_bytes(), true},
                            .limit = {device.profile().memory_bytes, true},
                            .pool = {allocator.bytes_held(), true}};
  });
  serve<abi::Device_ClearMemoryStats>(api, [](abi::Device_ClearMemoryStats& call) {
    call.subject->device().allocator().reset_peak();
  });
  // We track nothing, which a null event says.
  serve<abi::Device_CreateAsyncTrackingEvent>(api, [](auto& call) { call.answer.event = nullptr; });
  serve<abi::AsyncTrackingEvent_Destroy>(api, [](auto& /*call*/) {});
}

void serve_memory(abi::Api& api) {
  answer<abi::Client_AddressableMemories>(api,
                                          [](Client& client) { return as_list(client.memories); });
  answer<abi::Device_AddressableMemories>(
      api, [](DeviceHandle& place) { return abi::List<Memory*>{&place.memories, 1}; });
  answer<abi::Memory_Id>(api, [](Memory& memory) { return memory.place->number; });
  answer_all<abi::Memory_Kind, abi::Memory_DebugString, abi::Memory_ToString>(
      api, [](Memory& /*memory*/) { return words("device"); });
  answer<abi::Memory_AddressableByDevices>(
      api, [](Memory& memory) { return abi::List<DeviceHandle*>{&memory.place->self, 1}; });
}

}  // namespace

DeviceHandle::DeviceHandle(int number)
    : number(number),
      memory{&kMemoryTable, this},
      short_name(text("ocl:{}", number)),
      long_name(text("OclDevice(id={})", number)) {}

Device& DeviceHandle::device() const { return shared_device(number); }

Client::Client() {
  for (int number = 0; number < std::ssize(shared_devices()); ++number) {
    places.push_back(&owned.emplace_back(number));
    memories.push_back(places.back()->memories);
  }
}

void serve_client(abi::Api& api) {
  serve<abi::Client_Create>(api, [](abi::Client_Create& call) { call.answer.client = new Client; });
  serve_destructors<abi::Client_Destroy>(api);
  answer<abi::Client_PlatformName>(api, [](Client& /*client*/) { return words("ocl"); });
  answer<abi::Client_PlatformVersion>(
      api, [](Client& /*client*/) { return as_list(shared_devices()[0].driver); });
  answer_all<abi::Client_ProcessIndex, abi::DeviceDescription_ProcessIndex, abi::Memory_Kind_Id>(
      api, [](auto& /*subject*/) { return 0; });
  answer_all<abi::Client_Devices, abi::Client_AddressableDevices>(
      api, [](Client& client) { return as_list(client.places); });
  const auto look_up = [](auto& call) {
    call.answer.found = &call.subject->place(call.answer.number);
  };
  serve<abi::Client_LookupDevice>(api, look_up);
  serve<abi::Client_LookupAddressableDevice>(api, look_up);
  serve<abi::Client_DefaultDeviceAssignment>(api, [](abi::Client_DefaultDeviceAssignment& call) {
    const abi::Assignment& asked = call.answer;
    require(
        asked.num_replicas == 1 && asked.num_partitions == 1 && asked.default_assignment_size > 0,
        "a program runs on one device");
    *asked.default_assignment = 0;
  });
  // No program of ours spans processes.
  serve<abi::Client_UpdateGlobalProcessInfo>(api, [](auto& /*call*/) {});
  serve_device(api);
  serve_memory(api);
}

DeviceHandle& Client::place(int64_t number) const {
  require(number >= 0 && number < std::ssize(places), "there is no device {}", number);
  return *places[number];
}

}  // namespace anygpu::pjrt

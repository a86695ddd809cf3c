#include "base/error.hpp"
#include "frontends/pjrt/objects.hpp"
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
  answer<abi::Device_GetDescription>(api, [](Client& client) { return &client; });
  answer<abi::Device_IsAddressable>(api, [](Client& /*client*/) { return true; });
  answer<abi::Device_DefaultMemory>(api, [](Client& client) { return &client.memory; });
  answer<abi::DeviceDescription_Kind>(
      api, [](Client& client) { return as_list(client.device.profile().name); });
  answer<abi::DeviceDescription_DebugString>(api,
                                             [](Client& /*client*/) { return words("ocl:0"); });
  answer<abi::DeviceDescription_ToString>(
      api, [](Client& /*client*/) { return words("OclDevice(id=0)"); });
  answer<abi::DeviceDescription_Attributes>(api,
                                            [](Client& /*client*/) { return abi::Attributes{}; });
  answer<abi::Device_GetAttributes>(api, [](Client& /*client*/) {
    return abi::Lent<abi::List<abi::NamedValue>>{.deleter = [](void* /*owner*/) {}};
  });
  answer<abi::Device_MemoryStats>(api, [](Client& client) {
    const Allocator& allocator = client.device.allocator();
    return abi::MemoryStats{.bytes_in_use = allocator.bytes_in_use(),
                            .peak = {allocator.peak_bytes(), true},
                            .limit = {client.device.profile().memory_bytes, true}};
  });
}

void serve_memory(abi::Api& api) {
  answer_all<abi::Client_AddressableMemories, abi::Device_AddressableMemories>(
      api, [](Client& client) { return abi::List<Memory*>{&client.memories, 1}; });
  answer_all<abi::Memory_Kind, abi::Memory_DebugString, abi::Memory_ToString>(
      api, [](Memory& /*memory*/) { return words("device"); });
  answer<abi::Memory_AddressableByDevices>(
      api, [](Memory& memory) { return abi::List<Client*>{&memory.client->self, 1}; });
}

}  // namespace

Client::Client(Device& opened) : device(opened), memory{&kMemoryTable, this} {}

void serve_client(abi::Api& api) {
  serve<abi::Client_Create>(
      api, [](abi::Client_Create& call) { call.answer.client = new Client(shared_device()); });
  serve_destructors<abi::Client_Destroy>(api);
  answer<abi::Client_PlatformName>(api, [](Client& /*client*/) { return words("ocl"); });
  answer<abi::Client_PlatformVersion>(
      api, [](Client& client) { return as_list(client.device.info().driver); });
  answer_all<abi::Client_ProcessIndex, abi::DeviceDescription_Id,
             abi::DeviceDescription_ProcessIndex, abi::Device_LocalHardwareId, abi::Memory_Id,
             abi::Memory_Kind_Id>(api, [](auto& /*subject*/) { return 0; });
  answer_all<abi::Client_Devices, abi::Client_AddressableDevices>(
      api, [](Client& client) { return abi::List<Client*>{&client.self, 1}; });
  const auto look_up = [](auto& call) {
    require(call.answer.number == 0, "there is no device {}", call.answer.number);
    call.answer.found = call.subject;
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
  serve_device(api);
  serve_memory(api);
}

}  // namespace anygpu::pjrt

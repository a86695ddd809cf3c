#pragma once

// The part of PJRT's binary interface that we implement, in our own words: no light package ships
// its header. A test holds these layouts against the header in TensorFlow's package. Each call
// takes one struct; where we stop early, the caller's later fields are ones that we do not touch.

#include <array>
#include <cstddef>
#include <cstdint>

namespace anygpu::pjrt {

// What the handles point to is our business.
struct Buffer;
struct Client;
struct DeviceHandle;
struct Event;
struct Executable;
struct Failure;
struct Memory;

namespace abi {

constexpr int kMajorVersion = 0;
constexpr int kMinorVersion = 115;
constexpr size_t kSlotCount = 138;

struct Header {
  size_t struct_size;
  void* extension_start;
};

template <class Item>
struct List {
  const Item* items;
  size_t count;
};
using Text = List<char>;

// clang-format off
enum class ErrorCode : int { InvalidArgument = 3, ResourceExhausted = 8, Unimplemented = 12, Internal = 13 };
enum class ValueKind : int { IntegerList = 2, Float = 3 };

struct NamedValue { Header header; Text name; ValueKind type; List<int64_t> value; };
struct NamedFloat { Header header; Text name; ValueKind type; alignas(8) float value; size_t value_size; };
struct Program { Header header; Text code; Text format; };
struct Layout { Header header; Header inner; List<int64_t> minor_to_major; const int64_t* tile_dims; const size_t* tile_dim_sizes; size_t num_tiles; int type; };
struct ExecuteOptions { Header header; void* send_callbacks; void* recv_callbacks; size_t num_send_ops; size_t num_recv_ops; int launch_id; List<int64_t> non_donatable_input_indices; };
struct LogicalIds { int replica; int partition; };

/// Errors and memories begin with a pointer to one of these.
struct ErrorTable {
  size_t struct_size; size_t instance_size; void* extension_start;
  void (*destroy)(Failure*);
  void (*message)(const Failure*, const char**, size_t*);
  ErrorCode (*get_code)(const Failure*);
  void (*for_each_payload)(const Failure*, void*, void*);
};
struct MemoryTable {
  size_t struct_size; void* extension_start; size_t instance_struct_size;
  void* (*get_user_data)(Memory*, const void*);
  void (*set_user_data)(Memory*, const void*, void*, void (*)(void*));
};

struct Api {
  Header header;
  Header version_header;
  int major_version;
  int minor_version;
  std::array<Failure* (*)(void*), kSlotCount> slots;
};

/// The arguments of the function in slot `Slot`: a header, what it is about, and the rest.
template <int Slot, class Subject>
struct Act { static constexpr int kSlot = Slot; Header header; Subject subject; };
template <int Slot, class Subject, class Rest>
struct Ask { static constexpr int kSlot = Slot; Header header; Subject subject; Rest answer; };

/// Also serves as the handle of the device's description.
using Device = DeviceHandle;

struct Callback { void (*callback)(Failure*, void*); void* user_arg; };
struct Creation { size_t num_options; void* kv_get_callback; void* kv_get_user_arg; void* kv_put_callback; void* kv_put_user_arg; Client* client; };
struct Lookup { int number; Device* found; };
struct Compilation { const Program* program; Text compile_options; Executable* executable; };
struct Assignment { int num_replicas; int num_partitions; size_t default_assignment_size; int* default_assignment; };
struct Upload { const char* data; int type; List<int64_t> dims; List<int64_t> byte_strides; int host_buffer_semantics; Device* device; Memory* memory; Layout* device_layout; Event* done_with_host_buffer; Buffer* buffer; };
struct Download { Layout* host_layout; char* dst; size_t dst_size; Event* event; };
struct Attributes { size_t num_attributes; const NamedValue* attributes; };
struct Statistic { int64_t value; bool is_set; };
struct MemoryStats { int64_t bytes_in_use; Statistic peak; Statistic allocations; Statistic largest; Statistic limit; Statistic reserved; Statistic peak_reserved; Statistic reservable; Statistic largest_free; Statistic pool; Statistic peak_pool; Statistic peak_allocated; };
struct Properties { size_t num_properties; const NamedFloat* properties; };
struct Footprint { int64_t generated_code_size_in_bytes; int64_t argument_size_in_bytes; int64_t output_size_in_bytes; int64_t alias_size_in_bytes; int64_t temp_size_in_bytes; int64_t host_code; int64_t host_arguments; int64_t host_outputs; int64_t host_aliases; int64_t host_temporaries; int64_t peak_memory_in_bytes; int64_t total_size_in_bytes; };
struct Tracking { Text description; void* event; };
struct Kinds { size_t count; const char* const* memory_kinds; const size_t* memory_kind_sizes; };
struct Dimensions { size_t num_outputs; const int64_t* dims; const size_t* dim_sizes; };
struct Execution { ExecuteOptions* options; Buffer* const* const* argument_lists; size_t num_devices; size_t num_args; Buffer** const* output_lists; Event** device_complete_events; };
struct Move { void* destination; Buffer* dst_buffer; };
/// Data with an owner, which the caller hands to the deleter when it is done.
template <class Data>
struct Lent { Data data; void* owner; void (*deleter)(void*); };

using Error_Destroy = Act<0, Failure*>;
using Error_Message = Ask<1, const Failure*, Text>;
using Error_GetCode = Ask<2, const Failure*, ErrorCode>;
using Error_ForEachPayload = Act<132, const Failure*>;
struct Plugin_Initialize { static constexpr int kSlot = 3; Header header; };
using Plugin_Attributes = Act<4, List<NamedValue>>;

using Event_Destroy = Act<5, Event*>;
using Event_IsReady = Ask<6, Event*, bool>;
using Event_Error = Act<7, Event*>;
using Event_Await = Act<8, Event*>;
using Event_OnReady = Ask<9, Event*, Callback>;

using Client_Create = Ask<10, const NamedValue*, Creation>;
using Client_Destroy = Act<11, Client*>;
using Client_PlatformName = Ask<12, Client*, Text>;
using Client_ProcessIndex = Ask<13, Client*, int>;
using Client_PlatformVersion = Ask<14, Client*, Text>;
using Client_Devices = Ask<15, Client*, List<Device*>>;
using Client_AddressableDevices = Ask<16, Client*, List<Device*>>;
using Client_LookupDevice = Ask<17, Client*, Lookup>;
using Client_LookupAddressableDevice = Ask<18, Client*, Lookup>;
using Client_AddressableMemories = Ask<19, Client*, List<Memory*>>;
using Client_Compile = Ask<20, Client*, Compilation>;
using Client_DefaultDeviceAssignment = Ask<21, Client*, Assignment>;
using Client_BufferFromHostBuffer = Ask<22, Client*, Upload>;
using Client_UpdateGlobalProcessInfo = Act<113, Client*>;

using DeviceDescription_Id = Ask<23, Device*, int>;
using DeviceDescription_ProcessIndex = Ask<24, Device*, int>;
using DeviceDescription_Attributes = Ask<25, Device*, Attributes>;
using DeviceDescription_Kind = Ask<26, Device*, Text>;
using DeviceDescription_DebugString = Ask<27, Device*, Text>;
using DeviceDescription_ToString = Ask<28, Device*, Text>;
using Device_GetDescription = Ask<29, Device*, Device*>;
using Device_IsAddressable = Ask<30, Device*, bool>;
using Device_LocalHardwareId = Ask<31, Device*, int>;
using Device_AddressableMemories = Ask<32, Device*, List<Memory*>>;
using Device_DefaultMemory = Ask<33, Device*, Memory*>;
using Device_MemoryStats = Ask<34, Device*, MemoryStats>;
using Device_ClearMemoryStats = Act<135, Device*>;
using Device_CreateAsyncTrackingEvent = Ask<122, Device*, Tracking>;
using AsyncTrackingEvent_Destroy = Act<123, void*>;
using Device_GetAttributes = Ask<128, Device*, Lent<List<NamedValue>>>;

using Memory_Id = Ask<35, Memory*, int>;
using Memory_Kind = Ask<36, Memory*, Text>;
using Memory_DebugString = Ask<37, Memory*, Text>;
using Memory_ToString = Ask<38, Memory*, Text>;
using Memory_AddressableByDevices = Ask<39, Memory*, List<Device*>>;
using Memory_Kind_Id = Ask<97, Memory*, int>;

using Executable_Destroy = Act<40, Executable*>;
using Executable_Name = Ask<41, Executable*, Text>;
using Executable_NumReplicas = Ask<42, Executable*, size_t>;
using Executable_NumPartitions = Ask<43, Executable*, size_t>;
using Executable_NumOutputs = Ask<44, Executable*, size_t>;
using Executable_SizeOfGeneratedCodeInBytes = Ask<45, Executable*, int64_t>;
using Executable_GetCostAnalysis = Ask<46, Executable*, Properties>;
using Executable_OutputMemoryKinds = Ask<47, Executable*, Kinds>;
using Executable_OutputElementTypes = Ask<90, Executable*, List<int>>;
using Executable_OutputDimensions = Ask<91, Executable*, Dimensions>;
using Executable_Fingerprint = Ask<94, Executable*, Text>;
using Executable_GetCompiledMemoryStats = Ask<96, Executable*, Footprint>;
using Executable_ParameterMemoryKinds = Ask<134, Executable*, Kinds>;
using LoadedExecutable_Destroy = Act<50, Executable*>;
using LoadedExecutable_GetExecutable = Ask<51, Executable*, Executable*>;
using LoadedExecutable_AddressableDevices = Ask<52, Executable*, List<Device*>>;
using LoadedExecutable_Delete = Act<53, Executable*>;
using LoadedExecutable_IsDeleted = Ask<54, Executable*, bool>;
using LoadedExecutable_Execute = Ask<55, Executable*, Execution>;
using LoadedExecutable_GetDeviceAssignment = Ask<117, Executable*, Lent<Text>>;
using LoadedExecutable_AddressableDeviceLogicalIds = Ask<130, Executable*, List<LogicalIds>>;

using Buffer_Destroy = Act<58, Buffer*>;
using Buffer_ElementType = Ask<59, Buffer*, int>;
using Buffer_Dimensions = Ask<60, Buffer*, List<int64_t>>;
using Buffer_UnpaddedDimensions = Ask<61, Buffer*, List<int64_t>>;
using Buffer_DynamicDimensionIndices = Ask<62, Buffer*, List<size_t>>;
using Buffer_GetMemoryLayout = Ask<63, Buffer*, Layout>;
using Buffer_OnDeviceSizeInBytes = Ask<64, Buffer*, size_t>;
using Buffer_Device = Ask<65, Buffer*, Device*>;
using Buffer_Memory = Ask<66, Buffer*, Memory*>;
using Buffer_Delete = Act<67, Buffer*>;
using Buffer_IsDeleted = Ask<68, Buffer*, bool>;
using Buffer_CopyToDevice = Ask<69, Buffer*, Move>;
using Buffer_ToHostBuffer = Ask<70, Buffer*, Download>;
using Buffer_IsOnCpu = Ask<71, Buffer*, bool>;
using Buffer_ReadyEvent = Ask<72, Buffer*, Event*>;
using Buffer_UnsafePointer = Ask<73, Buffer*, uintptr_t>;
using Buffer_CopyToMemory = Ask<92, Buffer*, Move>;
// clang-format on

}  // namespace abi
}  // namespace anygpu::pjrt

#pragma once

// The part of ONNX Runtime's binary interface that a plug-in provider needs, in our own words: no
// light package ships its headers. A test holds the slots and layouts against them.

#include <cstddef>
#include <cstdint>

namespace anygpu::provider::abi {

/// Of ONNX Runtime 1.23, the first with plug-ins. Later ones only add slots and fields.
constexpr uint32_t kVersion = 23;

struct Attribute;
struct Claims;
struct Context;
struct EpDevice;
struct Graph;
struct Hardware;
struct MemoryDevice;
struct MemoryInfo;
struct Node;
struct Status;
struct TensorInfo;
struct TypeInfo;
struct Value;
struct ValueInfo;

// clang-format off
enum class ErrorCode : int { InvalidArgument = 2, RuntimeException = 6, NotImplemented = 9 };
enum class AttributeKind : int { None, Int, Ints, Float, Floats, String, Strings, Graph, Tensor };
enum class ValueKind : int { Unknown, Tensor };
enum class DeviceKind : int { Cpu = 0, Gpu = 1 };

using Slot = void (*)();
struct ApiBase { const Slot* (*GetApi)(uint32_t version); const char* (*GetVersionString)(); };

/// The two tables of functions. The second is for providers alone.
struct Tables { const Slot* general = nullptr; const Slot* providers = nullptr; };
inline Tables tables;

template <const Slot* Tables::*Table, size_t Number, class Signature> struct Function;
template <const Slot* Tables::*Table, size_t Number, class Result, class... Parameters>
struct Function<Table, Number, Result(Parameters...)> {
  static constexpr size_t kSlot = Number;
  Result operator()(Parameters... arguments) const {
    return reinterpret_cast<Result (*)(Parameters...)>((tables.*Table)[Number])(arguments...);
  }
};
template <size_t Number, class Signature> using General = Function<&Tables::general, Number, Signature>;
template <size_t Number, class Signature> using ForProviders = Function<&Tables::providers, Number, Signature>;
/// Gives one fact about an object.
template <size_t Number, class Object, class Fact> using Getter = General<Number, Status*(const Object*, Fact*)>;
/// Fills in a list, whose length another function gives.
template <size_t Number, class Object, class Item> using Lister = General<Number, Status*(const Object*, Item*, size_t)>;

struct FusionOptions { uint32_t ort_version_supported = kVersion; bool drop_constant_initializers = true; };

// NOLINTBEGIN(readability-identifier-naming): these are ONNX Runtime's names.
struct Allocator {
  uint32_t version = kVersion;
  void* (*Alloc)(Allocator*, size_t bytes);
  void (*Free)(Allocator*, void* address);
  const MemoryInfo* (*Info)(const Allocator*);
  void* (*Reserve)(Allocator*, size_t bytes);
  Slot GetStats, AllocOnStream;
};
struct DataTransferImpl {
  uint32_t ort_version_supported = kVersion;
  void (*Release)(DataTransferImpl*);
  bool (*CanCopy)(const DataTransferImpl*, const MemoryDevice* from, const MemoryDevice* to);
  Status* (*CopyTensors)(DataTransferImpl*, const Value** from, Value** to, void* streams, size_t count);
};
struct NodeComputeInfo {
  uint32_t ort_version_supported = kVersion;
  Status* (*CreateState)(NodeComputeInfo*, void* context, void** state);
  Status* (*Compute)(NodeComputeInfo*, void* state, Context*);
  void (*ReleaseState)(NodeComputeInfo*, void* state);
};
struct Ep {
  uint32_t ort_version_supported = kVersion;
  const char* (*GetName)(const Ep*);
  Status* (*GetCapability)(Ep*, const Graph*, Claims*);
  Status* (*Compile)(Ep*, const Graph**, const Node** fused, size_t count, NodeComputeInfo** made, Node** contexts);
  void (*ReleaseNodeComputeInfos)(Ep*, NodeComputeInfo**, size_t count);
  Slot GetPreferredDataLayout, ShouldConvertDataLayoutForOp, SetDynamicOptions, OnRunStart, OnRunEnd;
  Slot CreateAllocator, CreateSyncStreamForDevice, GetCompiledModelCompatibilityInfo;
};
struct EpFactory {
  uint32_t ort_version_supported = kVersion;
  const char* (*GetName)(const EpFactory*);
  const char* (*GetVendor)(const EpFactory*);
  Status* (*GetSupportedDevices)(EpFactory*, const Hardware* const*, size_t count, EpDevice** made, size_t room, size_t* count_made);
  Status* (*CreateEp)(EpFactory*, const Hardware* const*, const void* metadata, size_t count, const void* options, const void* logger, Ep** made);
  void (*ReleaseEp)(EpFactory*, Ep*);
  uint32_t (*GetVendorId)(const EpFactory*);
  const char* (*GetVersion)(const EpFactory*);
  Slot ValidateCompiledModelCompatibilityInfo;
  Status* (*CreateAllocator)(EpFactory*, const MemoryInfo*, const void* options, Allocator** made);
  void (*ReleaseAllocator)(EpFactory*, Allocator*);
  Status* (*CreateDataTransfer)(EpFactory*, DataTransferImpl** made);
  bool (*IsStreamAware)(const EpFactory*);
  Slot CreateSyncStreamForDevice;
};

constexpr General<0, Status*(ErrorCode, const char*)> CreateStatus;
constexpr General<2, const char*(const Status*)> GetErrorMessage;
constexpr General<51, Status*(Value*, void**)> GetTensorMutableData;
constexpr Getter<55, TypeInfo, const TensorInfo*> CastTypeInfoToTensorInfo;
constexpr Getter<56, TypeInfo, ValueKind> GetOnnxTypeFromTypeInfo;
constexpr Getter<60, TensorInfo, int> GetTensorElementType;
constexpr Getter<61, TensorInfo, size_t> GetDimensionsCount;
constexpr Lister<62, TensorInfo, int64_t> GetDimensions;
constexpr Getter<65, Value, TensorInfo*> GetTensorTypeAndShape;
constexpr General<90, Status*(const Context*, size_t, const Value**)> KernelContext_GetInput;
constexpr General<91, Status*(Context*, size_t, const int64_t* sizes, size_t rank, Value**)> KernelContext_GetOutput;
constexpr General<93, void(Status*)> ReleaseStatus;
constexpr General<96, void(Value*)> ReleaseValue;
constexpr General<99, void(TensorInfo*)> ReleaseTensorTypeAndShapeInfo;
constexpr General<272, Status*(const Attribute*, AttributeKind, void*, size_t room, size_t* bytes)> ReadOpAttr;
constexpr Getter<289, ValueInfo, const char*> GetValueInfoName;
constexpr Getter<290, ValueInfo, const TypeInfo*> GetValueInfoTypeInfo;
constexpr General<307, DeviceKind(const Hardware*)> HardwareDevice_Type;
constexpr General<317, const Slot*()> GetEpApi;
constexpr Getter<318, Value, size_t> GetTensorSizeInBytes;
constexpr General<320, Status*(const char*, DeviceKind, uint32_t vendor, int32_t device, int memory_kind, size_t alignment, int allocator_kind, MemoryInfo**)> CreateMemoryInfo_V2;
constexpr Getter<326, ValueInfo, const Value*> ValueInfo_GetInitializerValue;
constexpr Getter<331, ValueInfo, bool> ValueInfo_IsConstantInitializer;
constexpr Getter<332, ValueInfo, bool> ValueInfo_IsFromOuterScope;
constexpr Getter<336, Graph, size_t> Graph_GetNumOperatorSets;
constexpr General<337, Status*(const Graph*, const char** domains, int64_t* versions, size_t)> Graph_GetOperatorSets;
constexpr Getter<338, Graph, size_t> Graph_GetNumInputs;
constexpr Lister<339, Graph, const ValueInfo*> Graph_GetInputs;
constexpr Getter<340, Graph, size_t> Graph_GetNumOutputs;
constexpr Lister<341, Graph, const ValueInfo*> Graph_GetOutputs;
constexpr Getter<342, Graph, size_t> Graph_GetNumInitializers;
constexpr Lister<343, Graph, const ValueInfo*> Graph_GetInitializers;
constexpr Getter<344, Graph, size_t> Graph_GetNumNodes;
constexpr Lister<345, Graph, const Node*> Graph_GetNodes;
constexpr Getter<346, Graph, const Node*> Graph_GetParentNode;
constexpr Getter<349, Node, const char*> Node_GetName;
constexpr Getter<350, Node, const char*> Node_GetOperatorType;
constexpr Getter<351, Node, const char*> Node_GetDomain;
constexpr Getter<353, Node, size_t> Node_GetNumInputs;
constexpr Lister<354, Node, const ValueInfo*> Node_GetInputs;
constexpr Getter<355, Node, size_t> Node_GetNumOutputs;
constexpr Lister<356, Node, const ValueInfo*> Node_GetOutputs;
constexpr Getter<357, Node, size_t> Node_GetNumImplicitInputs;
constexpr Lister<358, Node, const ValueInfo*> Node_GetImplicitInputs;
constexpr Getter<359, Node, size_t> Node_GetNumAttributes;
constexpr Lister<360, Node, const Attribute*> Node_GetAttributes;
constexpr Getter<362, Attribute, Value*> OpAttr_GetTensorAttributeAsOrtValue;
constexpr Getter<363, Attribute, AttributeKind> OpAttr_GetType;
constexpr Getter<364, Attribute, const char*> OpAttr_GetName;
constexpr Getter<365, Node, size_t> Node_GetNumSubgraphs;
constexpr General<366, Status*(const Node*, const Graph**, size_t, const char** names)> Node_GetSubgraphs;
constexpr Getter<367, Node, const Graph*> Node_GetGraph;
constexpr Getter<368, Node, const char*> Node_GetEpName;
constexpr Getter<378, Value, const void*> GetTensorData;

constexpr ForProviders<0, Status*(EpFactory*, const Hardware*, const void* metadata, const void* options, EpDevice**)> CreateEpDevice;
constexpr ForProviders<2, Status*(Claims*, const Node* const*, size_t, const FusionOptions*)> EpGraphSupportInfo_AddNodesToFuse;
constexpr ForProviders<5, Status*(EpDevice*, const MemoryInfo*)> EpDevice_AddAllocatorInfo;
constexpr ForProviders<7, const MemoryDevice*(const Value*)> Value_GetMemoryDevice;
constexpr ForProviders<9, DeviceKind(const MemoryDevice*)> MemoryDevice_GetDeviceType;
constexpr ForProviders<11, uint32_t(const MemoryDevice*)> MemoryDevice_GetVendorId;
// NOLINTEND(readability-identifier-naming)
// clang-format on

}  // namespace anygpu::provider::abi

// PyPI's wheels lack TF_CreateAndSetPjRtCApiClient, so the two C++ functions behind it are called
// by their symbols. The types here have the layouts of theirs under the Itanium ABI.
#include "frontends/xla/tensorflow/plugin.hpp"

#include <cstring>
#include <utility>

#include "base/system.hpp"
#include "frontends/xla/pjrt/objects.hpp"

namespace anygpu::tensorflow {
namespace {

constexpr const char* kDevice = "OCL";

thread_local bool device_is_offered = false;

/// Words that are passed and returned through memory, as a type with a destructor is: a Status, a
/// StatusOr of a pointer, or a smart pointer.
struct Opaque {
  ~Opaque() { words[0] = 0; }  // NOLINT(modernize-use-equals-default): it must not be trivial.
  bool is_ok() const { return words[0] <= 1; }

  std::array<uintptr_t, 2> words{};
};

struct Functions {
  Opaque (*register_plugin)(void* library);
  Opaque (*make_client)(std::string_view type, const void* options, Opaque store);
  Opaque (*set_client)(const std::string& type, Opaque client);
  void* (*new_status)();
  void (*delete_status)(void*);
  void (*set_status)(void* status, int code, const char* message);
  void* (*new_builder)(const char* op, const char* device, void* create,
                       void (*compute)(void*, void*), void* destroy);
  void (*constrain)(void* builder, const char* attribute, int type, void* status);
  void (*on_host)(void* builder, const char* argument);
  void (*prioritize)(void* builder, int32_t priority);
  void (*register_builder)(const char* name, void* builder, void* status);
  void (*get_input)(void* context, int number, void** tensor, void* status);
  void (*set_output)(void* context, int number, const void* tensor, void* status);
  void (*delete_tensor)(void*);
  bool has_first_map_layout;
} tf;

/// Up to six items lie in the list itself.
template <class Item>
struct List {
  void own_a_copy() {
    if (size <= 6) return;
    const Item* shared = heap;
    heap = new Item[size];
    std::copy_n(shared, size, heap);
  }

  union {
    Item* heap;
    std::array<Item, 6> inside;
  };
  int64_t size;
};

/// The start of XLA_Shape. The rest is a layout, which differs between versions.
struct Shape {
  int element;
  List<int64_t> sizes;
  List<bool> are_dynamic;
  void* tuple;
  int tuple_size;
  bool has_layout;
};

void keep_shape(const Shape* given, int /*type*/, bool /*is_fast*/, int /*preference*/, Shape* made,
                void* /*status*/) {
  constexpr size_t layout_at = sizeof(Shape);
  // With the order of the dimensions, six tiles and their count, and 40 bytes of numbers.
  constexpr size_t layout_bytes = sizeof(List<int64_t>) + sizeof(List<List<int64_t>>) + 40;
  const size_t more = tf.has_first_map_layout ? 3 * sizeof(List<int>) : 0;
  std::memcpy(made, given, layout_at + layout_bytes + more);
  made->sizes.own_a_copy();
  made->are_dynamic.own_a_copy();
  if (made->has_layout) reinterpret_cast<List<int64_t>*>(made + 1)->own_a_copy();
}

void start_client(void* status) {
  // An empty hash map of options. Before 2024 it points at a marker of its end.
  static constexpr std::array<int8_t, 32> end_marker{-1};
  const std::array<const void*, 8> options{tf.has_first_map_layout ? end_marker.data() : nullptr};
  static const bool is_started = [&] {
    const Opaque client = tf.make_client(kDevice, &options, {});
    return client.is_ok() && tf.set_client(kDevice, {{client.words[1]}}).is_ok();
  }();
  if (!is_started)
    tf.set_status(status, static_cast<int>(pjrt::abi::ErrorCode::Internal),
                  "anygpu: TensorFlow refused our client");
}

pjrt::Buffer* share(const pjrt::Buffer* buffer, void* /*client*/, void* /*status*/) {
  return new pjrt::Buffer(buffer->place, buffer->current());
}

void pass_through(void* /*kernel*/, void* context) {
  void* status = tf.new_status();
  void* tensor = nullptr;
  tf.get_input(context, 0, &tensor, status);
  tf.set_output(context, 0, tensor, status);
  tf.delete_tensor(tensor);
  tf.delete_status(status);
}

}  // namespace

void register_device(const Host& host) {
  const std::array libraries{load_library(host.library), load_library(host.framework)};
  const auto find = [&]<class Function>(Function*& function, const char* symbol) {
    for (void* library : libraries) {
      if (library != nullptr && function == nullptr)
        function = reinterpret_cast<Function*>(find_symbol(library, symbol));
    }
    if (function == nullptr) fail(Fault::Unsupported, "it lacks the function {}", symbol);
  };
  find(tf.register_plugin, "_ZN10tensorflow29RegisterPluggableDevicePluginEPv");
  find(tf.make_client, host.client_maker.c_str());
  find(tf.set_client,
       "_ZN10tensorflow38SetPjRtClientInTFGlobalResourceManagerERKN3tsl10DeviceTypeESt10unique_"
       "ptrIN3xla10PjRtClientESt14default_deleteIS6_EE");
  find(tf.new_status, "TF_NewStatus");
  find(tf.delete_status, "TF_DeleteStatus");
  find(tf.set_status, "TF_SetStatus");
  find(tf.new_builder, "TF_NewKernelBuilder");
  find(tf.constrain, "TF_KernelBuilder_TypeConstraint");
  find(tf.on_host, "TF_KernelBuilder_HostMemory");
  find(tf.prioritize, "TF_KernelBuilder_Priority");
  find(tf.register_builder, "TF_RegisterKernelBuilder");
  find(tf.get_input, "TF_GetInput");
  find(tf.set_output, "TF_SetOutput");
  find(tf.delete_tensor, "TF_DeleteTensor");
  tf.has_first_map_layout = host.client_maker.find("lts_2023") != std::string::npos;
  require(tf.register_plugin(load_library(host.own_library)).is_ok(), "it refused our plug-in");
}

bool offer_device(bool is_offered) { return std::exchange(device_is_offered, is_offered); }

const void* describe_device(void* parameters) {
  struct Parameters {
    size_t size;
    void* extension;
    const char* type;
    const char* compiler;
    int32_t priority;
    bool is_pluggable;
    bool compiles_on_demand;
  };
  struct Api {
    size_t size = sizeof(Api);
    std::array<void*, 17> unused{};
    decltype(&share) copy = share;
    decltype(&keep_shape) shape = keep_shape;
    int32_t (*count)(void*) = [](void* /*status*/) { return device_is_offered ? 1 : 0; };
    decltype(&start_client) start = start_client;
  };
  static const Api api;
  auto& given = *static_cast<Parameters*>(parameters);
  // Above the priority of TensorFlow's own GPUs. With its GPU compiler, tensorflow-cpu aborts.
  given = {given.size, nullptr, kDevice, "XLA_CPU_JIT", 300, true, true};
  return &api;
}

/// TensorFlow keeps an int32 that is made from Python on the host, and so must this op.
void register_kernels() {
  constexpr int int32 = 3;
  void* status = tf.new_status();
  for (const bool is_int32 : {false, true}) {
    void* builder = tf.new_builder("_EagerConst", kDevice, nullptr, pass_through, nullptr);
    tf.prioritize(builder, is_int32 ? 2 : 1);
    if (is_int32) {
      tf.constrain(builder, "T", int32, status);
      for (const char* argument : {"input", "output"}) tf.on_host(builder, argument);
    }
    tf.register_builder("anygpu", builder, status);
  }
  tf.delete_status(status);
}

}  // namespace anygpu::tensorflow

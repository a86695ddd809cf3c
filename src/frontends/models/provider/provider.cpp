#include "frontends/models/provider/provider.hpp"

#include "base/log.hpp"
#include "frontends/models/onnx/import.hpp"
#include "frontends/models/provider/claims.hpp"
#include "frontends/models/provider/graphs.hpp"
#include "frontends/models/provider/memory.hpp"
#include "frontends/models/session/session.hpp"
#include "runtime/device_choice.hpp"

namespace anygpu::provider {
namespace {

constexpr const char* kName = "AnyGPUExecutionProvider";

/// A group of nodes, as a session of ours.
class FusedNode : public abi::NodeComputeInfo {
 public:
  FusedNode(const abi::Graph* graph, const abi::Node* fused)
      : NodeComputeInfo{.CreateState = [](auto*, void*, void**) -> abi::Status* { return nullptr; },
                        .Compute = compute,
                        .ReleaseState = [](auto*, void*) {}},
        session_(shared_device(), onnx::import_model(read_graph(graph, fused), "model")) {
    const std::vector<std::string> given = mapped(inputs_of(fused), name_of);
    places_ = mapped(session_.model().inputs, [&](const onnx::Port& port) -> size_t {
      return position_of(given, port.name);
    });
  }

 private:
  static abi::Status* compute(NodeComputeInfo* self, void* /*state*/, abi::Context* context) {
    return guarded([&] { static_cast<FusedNode*>(self)->run(context); });
  }

  void run(abi::Context* context) {
    const std::vector<Buffer> results = session_.run(mapped(places_, [&](size_t place) {
      const abi::Value* input = nullptr;
      check(abi::KernelContext_GetInput(context, place, &input));
      require(input != nullptr, "an input is missing");
      return read_tensor(input);
    }));
    for (size_t i = 0; i < results.size(); ++i) {
      const Ints sizes = as_ints(results[i].type.shape);
      abi::Value* output = nullptr;
      check(abi::KernelContext_GetOutput(context, i, sizes.data(), sizes.size(), &output));
      if (const EventPtr done = write_tensor(output, results[i])) done->wait();
    }
  }

  inference::Session session_;
  std::vector<size_t> places_;  ///< Of the session's inputs, among the node's.
};

/// One for each of ONNX Runtime's sessions.
class Provider : public abi::Ep {
 public:
  Provider()
      : Ep{.GetName = [](const Ep*) { return kName; },
           .GetCapability = claim,
           .Compile = compile,
           .ReleaseNodeComputeInfos = [](Ep*, abi::NodeComputeInfo**, size_t) {}} {}

 private:
  static abi::Status* claim(Ep* self, const abi::Graph* graph, abi::Claims* claims) {
    return guarded([&] {
      Division division = divide(graph);
      const abi::FusionOptions options;
      for (const auto& group : division.groups)
        check(abi::EpGraphSupportInfo_AddNodesToFuse(claims, group.data(), group.size(), &options));
      std::erase_if(division.left, [&](const std::string& type) {
        return !static_cast<Provider*>(self)->named_.insert(type).second;
      });
      if (!division.left.empty())
        say(text("these ops are left to ONNX Runtime: {}", join(division.left, ", ")));
    });
  }

  static abi::Status* compile(Ep* self, const abi::Graph** graphs, const abi::Node** fused,
                              size_t count, abi::NodeComputeInfo** made, abi::Node** /*contexts*/) {
    return guarded([&] {
      for (size_t i = 0; i < count; ++i)
        made[i] = &static_cast<Provider*>(self)->nodes_.emplace_back(graphs[i], fused[i]);
    });
  }

  std::deque<FusedNode> nodes_;
  std::set<std::string> named_;
};

/// ONNX Runtime may not know the card, so we hang on its CPU.
abi::Status* offer_device(abi::EpFactory* factory, const abi::Hardware* const* hardware,
                          size_t count, abi::EpDevice** made, size_t room, size_t* count_made) {
  *count_made = 0;
  return guarded([&] {
    shared_devices();  // Fails if there is none.
    for (const abi::Hardware* one : std::span(hardware, count)) {
      if (room == 0 || abi::HardwareDevice_Type(one) != abi::DeviceKind::Cpu) continue;
      check(abi::CreateEpDevice(factory, one, nullptr, nullptr, made));
      check(abi::EpDevice_AddAllocatorInfo(*made, device_memory()));
      *count_made = 1;
      return;
    }
  });
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is a constant.
constinit abi::EpFactory factory{
    .GetName = [](const abi::EpFactory*) { return kName; },
    .GetVendor = [](const abi::EpFactory*) { return "anygpu"; },
    .GetSupportedDevices = offer_device,
    .CreateEp =
        [](abi::EpFactory*, const abi::Hardware* const*, const void*, size_t, const void*,
           const void*, abi::Ep** made) {
          return guarded([&] {
            shared_device();
            *made = new Provider;
          });
        },
    .ReleaseEp = [](abi::EpFactory*, abi::Ep* ep) { delete static_cast<Provider*>(ep); },
    .GetVendorId = [](const abi::EpFactory*) { return kVendor; },
    .GetVersion = [](const abi::EpFactory*) { return "1.0.0"; },
    .CreateAllocator = [](abi::EpFactory*, const abi::MemoryInfo*, const void*,
                          abi::Allocator** made) { return guarded([&] { *made = allocator(); }); },
    .ReleaseAllocator = [](abi::EpFactory*, abi::Allocator*) {},
    .CreateDataTransfer =
        [](abi::EpFactory*, abi::DataTransferImpl** made) {
          return guarded([&] { *made = data_transfer(); });
        },
    .IsStreamAware = [](const abi::EpFactory*) { return false; }};

}  // namespace

abi::Status* create_factory(const abi::ApiBase& base, abi::EpFactory*& made) noexcept {
  abi::tables.general = base.GetApi(abi::kVersion);
  if (abi::tables.general == nullptr) {
    abi::tables.general = base.GetApi(1);
    return abi::CreateStatus(abi::ErrorCode::NotImplemented,
                             "anygpu needs ONNX Runtime 1.23 or later");
  }
  abi::tables.providers = abi::GetEpApi();
  made = &factory;
  return nullptr;
}

}  // namespace anygpu::provider

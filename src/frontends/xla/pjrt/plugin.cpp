#include "frontends/xla/pjrt/plugin.hpp"

#include "base/error.hpp"
#include "frontends/xla/pjrt/objects.hpp"
#include "frontends/xla/stablehlo/attributes.hpp"

namespace anygpu::pjrt {
namespace {

constexpr abi::ErrorTable kErrorTable{
    sizeof(abi::ErrorTable),
    sizeof(void*),
    nullptr,
    [](Failure* failure) { delete failure; },
    [](const Failure* failure, const char** start, size_t* size) {
      *start = failure->message.data();
      *size = failure->message.size();
    },
    [](const Failure* failure) { return failure->code; },
    [](const Failure* /*failure*/, void* /*visit*/, void* /*state*/) {}};

abi::ErrorCode code_of(Fault fault) {
  switch (fault) {
    case Fault::InvalidInput: return abi::ErrorCode::InvalidArgument;
    case Fault::Unsupported: return abi::ErrorCode::Unimplemented;
    case Fault::OutOfMemory: return abi::ErrorCode::ResourceExhausted;
    default: return abi::ErrorCode::Internal;
  }
}

Failure* make_failure(abi::ErrorCode code, std::string_view message) {
  return new Failure{&kErrorTable, code, text("anygpu: {}", message)};
}

/// XLA aborts on the failure of a function that it takes to be infallible. Those must be served,
/// unless their subject is one that we never make, such as a topology.
template <size_t... Slots>
void refuse_all(abi::Api& api, std::index_sequence<Slots...> /*slots*/) {
  api.slots = {[](void* /*arguments*/) {
    return make_failure(abi::ErrorCode::Unimplemented,
                        text("PJRT function number {} is not implemented", Slots));
  }...};
}

void serve_errors(abi::Api& api) {
  serve_destructors<abi::Error_Destroy>(api);
  answer<abi::Error_Message>(api, [](const Failure& failure) { return as_list(failure.message); });
  answer<abi::Error_GetCode>(api, [](const Failure& failure) { return failure.code; });
  serve<abi::Error_ForEachPayload>(api, [](auto& /*call*/) {});
}

void serve_events(abi::Api& api) {
  serve_destructors<abi::Event_Destroy>(api);
  answer<abi::Event_IsReady>(api, [](const Event& it) { return !it.event || it.event->is_done(); });
  const auto wait = [](auto& call) {
    if (call.subject->event) call.subject->event->wait();
  };
  serve<abi::Event_Error>(api, wait);
  serve<abi::Event_Await>(api, wait);
  serve<abi::Event_OnReady>(api, [](abi::Event_OnReady& call) {
    // The callback may destroy the event.
    const Event it = *call.subject;
    it.device->waiter().when_done(it.event, [to = call.answer](const std::exception_ptr& error) {
      to.callback(to_failure(error), to.user_arg);
    });
  });
}

abi::Api make_api() {
  abi::Api api{{sizeof(abi::Api)},
               {sizeof(abi::Header) + 2 * sizeof(int)},
               abi::kMajorVersion,
               abi::kMinorVersion};
  refuse_all(api, std::make_index_sequence<abi::kSlotCount>());
  serve<abi::Plugin_Initialize>(api, [](auto& /*call*/) {});
  serve<abi::Plugin_Attributes>(api, [](abi::Plugin_Attributes& call) {
    static const abi::NamedValue version{{sizeof(abi::NamedValue)},
                                         as_list(std::string_view("stablehlo_current_version")),
                                         abi::ValueKind::IntegerList,
                                         as_list(stablehlo::kStableHloVersion)};
    call.subject = {&version, 1};
  });
  serve_errors(api);
  serve_events(api);
  serve_client(api);
  serve_buffers(api);
  serve_executables(api);
  return api;
}

}  // namespace

Failure* to_failure(const std::exception_ptr& exception) noexcept {
  if (!exception) return nullptr;
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    return make_failure(code_of(error.fault()), error.what());
  } catch (const std::bad_alloc&) {
    return make_failure(abi::ErrorCode::ResourceExhausted, "out of host memory");
  } catch (const std::exception& error) {
    return make_failure(abi::ErrorCode::Internal, error.what());
  }
}

const void* api_table() {
  static const abi::Api api = make_api();
  return &api;
}

}  // namespace anygpu::pjrt

#include "frontends/models/provider/calls.hpp"

namespace anygpu::provider {

void check(abi::Status* status) {
  if (status == nullptr) return;
  const std::string message = abi::GetErrorMessage(status);
  abi::ReleaseStatus(status);
  fail(Fault::InvalidInput, "{}", message);
}

abi::Status* guarded(const std::function<void()>& work) noexcept {
  using enum abi::ErrorCode;
  try {
    work();
    return nullptr;
  } catch (const Error& error) {
    if (error.fault() == Fault::InvalidInput)
      return abi::CreateStatus(InvalidArgument, error.what());
    return abi::CreateStatus(
        error.fault() == Fault::Unsupported ? NotImplemented : RuntimeException, error.what());
  } catch (const std::exception& error) {
    return abi::CreateStatus(RuntimeException, error.what());
  }
}

Type type_of(const abi::Value* tensor) {
  const std::unique_ptr<abi::TensorInfo, decltype(abi::ReleaseTensorTypeAndShapeInfo)> owned(
      get(abi::GetTensorTypeAndShape, tensor));
  const abi::TensorInfo* info = owned.get();
  const int code = get(abi::GetTensorElementType, info);
  const std::optional<DType> dtype = onnx::dtype_of(code);
  if (!dtype) fail(Fault::Unsupported, "the element type {} is not supported", code);
  Type type{*dtype, as_shape(list(abi::GetDimensionsCount, abi::GetDimensions, info))};
  require(type.rank() <= kLargestRank, "a tensor has at most {} dimensions", kLargestRank);
  return type;
}

std::span<const char> bytes_in(const abi::Value* tensor) {
  return {static_cast<const char*>(get(abi::GetTensorData, tensor)),
          get(abi::GetTensorSizeInBytes, tensor)};
}

std::span<char> room_in(abi::Value* tensor) {
  void* data = nullptr;
  check(abi::GetTensorMutableData(tensor, &data));
  return {static_cast<char*>(data), bytes_in(tensor).size()};
}

}  // namespace anygpu::provider

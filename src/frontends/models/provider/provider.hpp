#pragma once

#include "frontends/models/provider/abi.hpp"

namespace anygpu::provider {

/// ONNX Runtime's way into the plug-in. The factory lasts as long as the process.
abi::Status* create_factory(const abi::ApiBase& base, abi::EpFactory*& made) noexcept;

}  // namespace anygpu::provider

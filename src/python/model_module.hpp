#pragma once

#include <nanobind/nanobind.h>

/// Adds the classes behind anygpu.onnx.InferenceSession.
void bind_models(nanobind::module_& module);

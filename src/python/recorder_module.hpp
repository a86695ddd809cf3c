#pragma once

#include <nanobind/nanobind.h>

/// Adds the functions of python/recorder_bridge.hpp. Python's lock keeps other threads out of them.
void bind_lazy(nanobind::module_& module);

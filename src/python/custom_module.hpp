#pragma once

#include <nanobind/nanobind.h>

/// Adds the functions for users' own ops.
void bind_custom_ops(nanobind::module_& module);

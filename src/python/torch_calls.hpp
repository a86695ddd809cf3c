#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "python/recorder_bridge.hpp"

/// A recipe as Python holds it.
struct RecipeHandle {
  std::shared_ptr<anygpu::lazy::Recipe> steps;
};

inline std::optional<RecipeHandle> wrapped(std::shared_ptr<anygpu::lazy::Recipe> recipe) {
  return recipe ? std::optional(RecipeHandle{std::move(recipe)}) : std::nullopt;
}

/// Adds what a Python kernel needs to find and record a call. It sees tensors only through their
/// Python attributes, so it serves every version of PyTorch on every system.
void bind_torch_calls(nanobind::module_& module);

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

/// Adds what every recorded op passes through, and Python would be too slow for: reading a call's
/// signature, and making its results. It sees tensors only through their Python attributes and
/// DLPack, so one build serves every version of PyTorch.
void bind_torch_calls(nanobind::module_& module);

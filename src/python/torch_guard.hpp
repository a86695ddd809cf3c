#pragma once

#include <cstdint>
#include <string>
#include <vector>

/// Gives PyTorch's device guard at that address our methods. The one that it makes for Python calls
/// Python even from destructors, where an interrupt or a pending error aborts the process.
///
/// `methods` names the first virtual methods of c10::impl::DeviceGuardImplInterface, in the order
/// of the PyTorch that is loaded. So one build serves every version, and links to none.
void make_guard_native(uintptr_t guard, const std::vector<std::string>& methods);

/// Gives PyTorch's hooks of the device an allocator of pinned memory, made from the CPU's. The
/// lists name the methods of at::AcceleratorHooksInterface and of c10::Allocator, as above.
void give_pinned_allocator(uintptr_t hooks, const std::vector<std::string>& hooks_methods,
                           uintptr_t cpu_allocator,
                           const std::vector<std::string>& allocator_methods);

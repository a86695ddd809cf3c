#pragma once

#include <nanobind/nanobind.h>

/// Adds the short cut: a call whose signature is known goes from PyTorch's dispatcher to the tape
/// with no Python in between. All other calls go on to the op's Python kernel.
///
/// It links to no PyTorch. Python finds the functions that it calls, and makes a test call that
/// shows whether values are laid out as expected. If either fails, there is no short cut.
void bind_torch_short_cut(nanobind::module_& module);

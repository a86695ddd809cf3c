#pragma once

namespace anygpu::pjrt {

/// The plugin's table of functions, a `PJRT_Api`.
const void* api_table();

}  // namespace anygpu::pjrt

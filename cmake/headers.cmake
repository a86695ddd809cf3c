# Our dependencies are headers only, so the library links to nothing but the system's runtime.
# Each is taken from the system, and downloaded where the system lacks it.
include(FetchContent)

add_library(anygpu_headers INTERFACE)
target_compile_definitions(anygpu_headers INTERFACE FMT_HEADER_ONLY)

function(use_headers name header repository tag folder)
  find_path(${name}_INCLUDE_DIR ${header})
  set(directory ${${name}_INCLUDE_DIR})
  if(NOT directory)
    FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON
                         SOURCE_SUBDIR headers-only)
    FetchContent_MakeAvailable(${name})
    set(directory ${${name}_SOURCE_DIR}/${folder})
  endif()
  target_include_directories(anygpu_headers SYSTEM INTERFACE ${directory})
endfunction()

use_headers(fmt fmt/format.h https://github.com/fmtlib/fmt.git 9.1.0 include)
use_headers(xxhash xxhash.h https://github.com/Cyan4973/xxHash.git v0.8.1 .)
use_headers(opencl CL/cl.h https://github.com/KhronosGroup/OpenCL-Headers.git v2023.02.06 .)
use_headers(vulkan vulkan/vulkan_core.h https://github.com/KhronosGroup/Vulkan-Headers.git sdk-1.3.239.0 include)
use_headers(spirv spirv/unified1/spirv.hpp https://github.com/KhronosGroup/SPIRV-Headers.git sdk-1.3.239.0 include)
use_headers(volk volk.c https://github.com/zeux/volk.git sdk-1.3.239.0 .)

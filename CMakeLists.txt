cmake_minimum_required(VERSION 3.24)
include(cmake/compiler.cmake)
project(anygpu VERSION 0.1.0 LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND NOT ANYGPU_SANITIZE)
  set(CMAKE_BUILD_TYPE Release)
endif()

option(ANYGPU_TESTS "Build the C++ tests and benchmarks" OFF)

set(ANYGPU_SANITIZE "" CACHE STRING "For clang: thread, or address, which adds UBSan and the fuzzers")
set(ANYGPU_MODULE_SUFFIX "" CACHE STRING "The end of the Python module's file name, for another system")
set(ANYGPU_GTEST_SOURCE "" CACHE PATH "GoogleTest's sources, where no build of it is installed")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CROSSCOMPILING)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

if(ANYGPU_SANITIZE)
  set(sanitizers ${ANYGPU_SANITIZE})
  if(ANYGPU_SANITIZE STREQUAL address)
    set(sanitizers address,undefined,fuzzer-no-link)
  endif()
  add_compile_options(-fsanitize=${sanitizers} -fno-sanitize-recover=all -O1 -gline-tables-only)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${sanitizers})
endif()

if(MSVC)  # Else a std::mutex crashes with the older msvcp140.dll that other wheels load.
  add_compile_definitions(_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR)
endif()

if(CMAKE_SYSTEM_NAME STREQUAL Linux)  # Else anygpu-builder holds the templates, which it never calls.
  add_compile_options(-ffunction-sections -fdata-sections)
  add_link_options(LINKER:--gc-sections)
endif()

include(cmake/headers.cmake)
find_package(Threads REQUIRED)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/(builder|c_api|python)/[^/]*$")
file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS src/*)
set(source_digest ${PROJECT_BINARY_DIR}/source_digest.cpp)
add_custom_command(OUTPUT ${source_digest} DEPENDS ${all_sources} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${source_digest} -DFOLDER=${PROJECT_SOURCE_DIR}/src
    -DCOMPILER=${CMAKE_CXX_COMPILER_ID}${CMAKE_CXX_COMPILER_VERSION}${CMAKE_SYSTEM_PROCESSOR}
    -P ${PROJECT_SOURCE_DIR}/cmake/source_digest.cmake)
add_library(anygpu_core STATIC ${core_sources} ${source_digest})
target_include_directories(anygpu_core PUBLIC src)
target_link_libraries(anygpu_core PUBLIC anygpu_headers Threads::Threads ${CMAKE_DL_LIBS})
if(CMAKE_CROSSCOMPILING)
  target_precompile_headers(anygpu_core PRIVATE cmake/precompiled.hpp)
endif()
if(MSVC)
  target_compile_options(anygpu_core PUBLIC /utf-8 /bigobj /Zc:preprocessor)
  target_compile_definitions(anygpu_core PUBLIC NOMINMAX)
else()
  target_compile_options(anygpu_core PUBLIC -Wall -Wextra -Wno-missing-field-initializers)
endif()

# The one library that holds the runtime. The Python module is thin glue on top of it.
add_library(anygpu SHARED src/c_api/c_api.cpp src/python/bridge.cpp src/python/custom_bridge.cpp
  src/python/recorder_bridge.cpp)
target_include_directories(anygpu PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(anygpu PRIVATE anygpu_core)
target_compile_definitions(anygpu PRIVATE ANYGPU_BUILDING_LIBRARY)
if(WIN32)
  set_target_properties(anygpu PROPERTIES PREFIX "")
endif()
# ONNX Runtime may unload its plug-in, whose devices and threads last until the process ends.
target_link_options(anygpu PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>)

# Builds kernels on other cores. The library looks for it in its own folder.
add_executable(anygpu-builder src/builder/main.cpp)
target_link_libraries(anygpu-builder PRIVATE anygpu_core)
add_dependencies(anygpu anygpu-builder)

if(SKBUILD)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
  find_package(nanobind CONFIG REQUIRED)
  file(GLOB torch_sources CONFIGURE_DEPENDS src/python/torch_*.cpp)
  nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS src/python/module.cpp
    src/python/custom_module.cpp src/python/model_module.cpp src/python/recorder_module.cpp
    ${torch_sources})
  target_include_directories(_core PRIVATE src)
  target_link_libraries(_core PRIVATE anygpu)
  set_target_properties(_core PROPERTIES INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
  if(ANYGPU_MODULE_SUFFIX)
    set_target_properties(_core PROPERTIES SUFFIX ${ANYGPU_MODULE_SUFFIX})
  endif()
  install(TARGETS anygpu anygpu-builder _core LIBRARY DESTINATION anygpu RUNTIME DESTINATION anygpu)
  install(FILES python/anygpu.pth DESTINATION .)
  if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    add_library(anygpu_tensorflow MODULE src/python/tensorflow_loader.cpp)
    target_include_directories(anygpu_tensorflow SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
    target_compile_definitions(anygpu_tensorflow PRIVATE Py_LIMITED_API=0x030B0000)
    install(TARGETS anygpu_tensorflow LIBRARY DESTINATION tensorflow-plugins)
  endif()
else()
  include(cmake/install.cmake)
endif()

if(ANYGPU_TESTS)
  enable_testing()
  if(ANYGPU_GTEST_SOURCE)
    add_subdirectory(${ANYGPU_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL)
  else()
    find_package(GTest REQUIRED)
  endif()
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(anygpu_tests ${test_sources})
  target_include_directories(anygpu_tests PRIVATE tests/cpp)
  target_link_libraries(anygpu_tests PRIVATE anygpu_core GTest::gmock GTest::gtest_main)
  add_dependencies(anygpu_tests anygpu-builder)
  include(GoogleTest)
  gtest_discover_tests(anygpu_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST)

  if(ANYGPU_SANITIZE STREQUAL address)
    foreach(name bytecode cache darknet hlo onnx protobuf settings tile)
      add_executable(fuzz_${name} tests/fuzz/${name}.cpp)
      target_link_libraries(fuzz_${name} PRIVATE anygpu_core)
      target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    endforeach()
  endif()

  if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    add_library(faulty_driver MODULE tests/driver/faulty_driver.cpp)
    target_link_libraries(faulty_driver PRIVATE anygpu_headers ${CMAKE_DL_LIBS})
  endif()

  add_executable(infer EXCLUDE_FROM_ALL examples/cpp/infer.cpp)  # For clang-tidy.
  target_link_libraries(infer PRIVATE anygpu)

  foreach(name build_spirv sweep_tiles tuner_recovery)
    add_executable(${name} benchmarks/${name}.cpp)
    target_link_libraries(${name} PRIVATE anygpu_core)
  endforeach()
endif()

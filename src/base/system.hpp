#pragma once

// All that differs between operating systems. No other file calls POSIX or Win32.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace anygpu {

/// The variable's value, in UTF-8 on Windows too; nothing if it is unset or empty.
std::optional<std::string> environment(const char* name);
/// Null unsets it.
void set_environment(const char* name, const char* value);

/// Null if the library cannot be loaded. It stays loaded until the process ends.
void* load_library(const std::string& name);
void* find_symbol(void* library, const char* name);

/// The names under which this system keeps its OpenCL loader.
std::vector<std::string> opencl_loader_names();
/// Where GPU drivers lie that the loader may not have been told of.
std::vector<std::string> opencl_driver_names();

/// The user's folders for what can be rebuilt and for settings.
std::filesystem::path user_cache_folder();
std::filesystem::path user_config_folder();

int64_t host_memory_bytes();

int process_id();
/// How many forks lie between the process that first called this and the present one.
int fork_count();

}  // namespace anygpu

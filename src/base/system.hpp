#pragma once

// All that differs between operating systems. No other file calls POSIX or Win32.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace anygpu {

/// The variable's value; nothing if it is unset or empty.
std::optional<std::string> environment(const char* name);

/// Null if the library cannot be loaded. It stays loaded until the process ends.
void* load_library(const std::string& name);
void* find_symbol(void* library, const char* name);

/// The names under which this system keeps its OpenCL loader.
std::vector<std::string> opencl_library_names();

/// The user's folders for what can be rebuilt and for settings.
std::filesystem::path user_cache_folder();
std::filesystem::path user_config_folder();

int process_id();

}  // namespace anygpu

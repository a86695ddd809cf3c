#pragma once

// All that differs between operating systems. No other file calls POSIX or Win32.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace anygpu {

/// The variable's value, in UTF-8 on Windows too; nothing if it is unset or empty.
std::optional<std::string> environment(const char* name);
/// Null unsets it.
void set_environment(const char* name, const char* value);

/// Null if the library cannot be loaded. It stays loaded until the process ends.
void* load_library(const std::string& name);
void* find_symbol(void* library, const char* name);

/// TensorFlow before 2.22 shows its own LLVM to all libraries. A driver would bind to that in place
/// of its own, and crash. load_library() then puts a library's own symbols first.
bool libraries_clash();

/// The user's folders for what can be rebuilt and for settings.
std::filesystem::path user_cache_folder();
std::filesystem::path user_config_folder();

int64_t host_memory_bytes();
/// Both heed the limits of a container.
int64_t free_host_memory_bytes();
int64_t usable_cores();

bool errors_go_to_terminal();

/// Has exit() call the one handler, maybe twice. If the main thread asked for it, that is before
/// any static object is destroyed; else, before those that exist now. Not on Windows, which ends
/// all other threads first.
void call_first_at_exit(void (*handler)());

int process_id();
/// How many forks lie between the process that first called this and the present one.
int fork_count();

}  // namespace anygpu

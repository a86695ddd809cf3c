#include "base/system.hpp"

#include <atomic>
#include <cstdlib>

#include "base/files.hpp"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>
#endif

namespace anygpu {
namespace {

std::filesystem::path folder_in(const char* variable) {
  const auto value = environment(variable);
  return value ? path_of(*value) : std::filesystem::temp_directory_path();
}

}  // namespace

#ifdef _WIN32

// Paths convert between UTF-8 and the system's UTF-16.
std::optional<std::string> environment(const char* name) {
  const std::filesystem::path wide = path_of(name);
  std::wstring value(GetEnvironmentVariableW(wide.c_str(), nullptr, 0), L'\0');
  value.resize(
      GetEnvironmentVariableW(wide.c_str(), value.data(), static_cast<DWORD>(value.size())));
  if (value.empty()) return std::nullopt;
  return show_path(value);
}
void set_environment(const char* name, const char* value) {
  SetEnvironmentVariableW(path_of(name).c_str(),
                          value == nullptr ? nullptr : path_of(value).c_str());
}
void* load_library(const std::string& name) {
  return LoadLibraryExA(name.c_str(), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}
void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}
bool libraries_clash() { return false; }
std::filesystem::path user_cache_folder() { return folder_in("LOCALAPPDATA"); }
std::filesystem::path user_config_folder() { return folder_in("APPDATA"); }
int64_t host_memory_bytes() {
  MEMORYSTATUSEX status{sizeof status};
  GlobalMemoryStatusEx(&status);
  return static_cast<int64_t>(status.ullTotalPhys);
}
int process_id() { return static_cast<int>(GetCurrentProcessId()); }
int fork_count() { return 0; }

#else

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}
void set_environment(const char* name, const char* value) {
  value == nullptr ? unsetenv(name) : setenv(name, value, 1);
}
#ifdef __GLIBC__
bool libraries_clash() {
  constexpr const char* symbol = "_ZN4llvm2cl6Option11addArgumentEv";
  return dlsym(RTLD_DEFAULT, symbol) != nullptr &&
         dlvsym(RTLD_DEFAULT, symbol, "tensorflow") == nullptr;
}
void* load_library(const std::string& name) {
  return dlopen(name.c_str(),
                libraries_clash() ? RTLD_LAZY | RTLD_DEEPBIND : RTLD_NOW | RTLD_LOCAL);
}
#else
bool libraries_clash() { return false; }
void* load_library(const std::string& name) { return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL); }
#endif
void* find_symbol(void* library, const char* name) { return dlsym(library, name); }
std::filesystem::path user_cache_folder() {
  return environment("XDG_CACHE_HOME") ? folder_in("XDG_CACHE_HOME") : folder_in("HOME") / ".cache";
}
std::filesystem::path user_config_folder() {
  return environment("XDG_CONFIG_HOME") ? folder_in("XDG_CONFIG_HOME")
                                        : folder_in("HOME") / ".config";
}
int64_t host_memory_bytes() { return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE); }
int process_id() { return getpid(); }
int fork_count() {
  static std::atomic<int> forks = 0;
  [[maybe_unused]] static const int counting = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

#endif

}  // namespace anygpu

#include "base/system.hpp"

#include <cstdlib>

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <unistd.h>
#endif

namespace anygpu {
namespace {

std::filesystem::path folder_in(const char* variable) {
  const auto value = environment(variable);
  return value ? std::filesystem::path(*value) : std::filesystem::temp_directory_path();
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

#ifdef _WIN32

void* load_library(const std::string& name) { return LoadLibraryA(name.c_str()); }
void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}
std::vector<std::string> opencl_library_names() { return {"OpenCL.dll"}; }
std::filesystem::path user_cache_folder() { return folder_in("LOCALAPPDATA"); }
std::filesystem::path user_config_folder() { return folder_in("APPDATA"); }
int process_id() { return static_cast<int>(GetCurrentProcessId()); }

#else

void* load_library(const std::string& name) { return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL); }
void* find_symbol(void* library, const char* name) { return dlsym(library, name); }
std::vector<std::string> opencl_library_names() {
  return {"libOpenCL.so.1", "libOpenCL.so", "/System/Library/Frameworks/OpenCL.framework/OpenCL"};
}
std::filesystem::path user_cache_folder() {
  return environment("XDG_CACHE_HOME") ? folder_in("XDG_CACHE_HOME") : folder_in("HOME") / ".cache";
}
std::filesystem::path user_config_folder() {
  return environment("XDG_CONFIG_HOME") ? folder_in("XDG_CONFIG_HOME")
                                        : folder_in("HOME") / ".config";
}
int process_id() { return getpid(); }

#endif

}  // namespace anygpu

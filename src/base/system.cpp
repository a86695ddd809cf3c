#include "base/system.hpp"

#include <atomic>
#include <cstdlib>
#include <fstream>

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
std::vector<std::string> opencl_loader_names() { return {"OpenCL.dll"}; }
std::vector<std::string> opencl_driver_names() { return {"amdocl64.dll"}; }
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
namespace {

/// TensorFlow before 2.22 shows its own LLVM to all libraries. PoCL and Mesa would bind to that in
/// place of theirs, and crash, unless they are loaded so that their own symbols come first.
int scope_of_libraries() {
  constexpr const char* symbol = "_ZN4llvm2cl6Option11addArgumentEv";
  const bool clashes = dlsym(RTLD_DEFAULT, symbol) != nullptr &&
                       dlvsym(RTLD_DEFAULT, symbol, "tensorflow") == nullptr;
  return clashes ? RTLD_DEEPBIND : RTLD_LOCAL;
}

/// The loader would not load them so.
void load_registered_drivers() {
  std::error_code problem;
  const std::filesystem::path vendors =
      environment("OCL_ICD_VENDORS").value_or("/etc/OpenCL/vendors");
  const auto load = [](const std::filesystem::path& file) {
    if (std::string name; file.extension() == ".icd" && std::ifstream(file) >> name)
      dlopen(name.c_str(), RTLD_LAZY | RTLD_DEEPBIND);
  };
  load(vendors);
  for (const auto& entry : std::filesystem::directory_iterator(vendors, problem))
    load(entry.path());
}

}  // namespace

void* load_library(const std::string& name) {
  const int scope = scope_of_libraries();
  if (scope == RTLD_DEEPBIND && name.starts_with("libOpenCL.")) load_registered_drivers();
  return dlopen(name.c_str(), RTLD_NOW | scope);
}
#else
void* load_library(const std::string& name) { return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL); }
#endif
void* find_symbol(void* library, const char* name) { return dlsym(library, name); }
std::vector<std::string> opencl_loader_names() {
  return {"libOpenCL.so.1", "libOpenCL.so", "/System/Library/Frameworks/OpenCL.framework/OpenCL"};
}
std::vector<std::string> opencl_driver_names() {
  return {"libnvidia-opencl.so.1",
          "libRusticlOpenCL.so.1",
          "libamdocl64.so",
          "/opt/rocm/lib/libamdocl64.so",
          "/opt/amdgpu-pro/lib/x86_64-linux-gnu/libamdocl-orca64.so",
          "/usr/lib/x86_64-linux-gnu/intel-opencl/libigdrcl.so",
          "/usr/lib64/intel-opencl/libigdrcl.so",
          "/usr/lib/intel-opencl/libigdrcl.so"};
}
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

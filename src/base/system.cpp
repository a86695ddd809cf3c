#include "base/system.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "base/child.hpp"
#include "base/files.hpp"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#endif
#ifdef __MACH__
#include <crt_externs.h>
#elif !defined(_WIN32)
#include <sys/syscall.h>
#endif

namespace anygpu {
namespace {

std::filesystem::path folder_in(const char* variable) {
  const auto value = environment(variable);
  return value ? path_of(*value) : std::filesystem::temp_directory_path();
}

/// Its address shows which file this code was loaded from.
constexpr char kMarker = 0;

}  // namespace

bool Channel::send(std::string_view message) const {
  const uint64_t size = message.size();
  return write({reinterpret_cast<const char*>(&size), sizeof size}) && write(message);
}

std::optional<std::string> Channel::receive() const {
  uint64_t size = 0;
  if (!read(reinterpret_cast<char*>(&size), sizeof size) || size >= 1U << 30U) return std::nullopt;
  std::string message(size, '\0');
  if (!read(message.data(), size)) return std::nullopt;
  return message;
}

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
void call_first_at_exit(void (* /*handler*/)()) {}
int64_t free_host_memory_bytes() {
  MEMORYSTATUSEX status{sizeof status};
  GlobalMemoryStatusEx(&status);
  return static_cast<int64_t>(status.ullAvailPhys);
}
int64_t usable_cores() {
  DWORD_PTR ours = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &ours, &all);
  return ours != 0 ? std::popcount(ours) : std::max(std::thread::hardware_concurrency(), 1U);
}
bool errors_go_to_terminal() {
  DWORD mode = 0;
  return GetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), &mode) != 0;
}

namespace {

HANDLE handle(intptr_t number) { return reinterpret_cast<HANDLE>(number); }
intptr_t number(HANDLE handle) { return reinterpret_cast<intptr_t>(handle); }

/// With a pipe for its input and one for its output, and no other handle of ours.
HANDLE create_process(const std::filesystem::path& program, std::array<HANDLE, 2> pipes) {
  SIZE_T size = 0;
  InitializeProcThreadAttributeList(nullptr, 1, 0, &size);
  std::vector<char> room(size);
  STARTUPINFOEXW startup{};
  startup.StartupInfo.cb = sizeof startup;
  startup.StartupInfo.dwFlags = STARTF_USESTDHANDLES | STARTF_FORCEOFFFEEDBACK;
  startup.StartupInfo.hStdInput = pipes[0];
  startup.StartupInfo.hStdOutput = pipes[1];
  startup.lpAttributeList = reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(room.data());
  if (!InitializeProcThreadAttributeList(startup.lpAttributeList, 1, 0, &size)) return nullptr;
  for (HANDLE pipe : pipes) SetHandleInformation(pipe, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
  PROCESS_INFORMATION process{};
  if (UpdateProcThreadAttribute(startup.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST,
                                pipes.data(), sizeof pipes, nullptr, nullptr) &&
      CreateProcessW(program.c_str(), nullptr, nullptr, nullptr, TRUE,
                     EXTENDED_STARTUPINFO_PRESENT | DETACHED_PROCESS, nullptr, nullptr,
                     &startup.StartupInfo, &process)) {
    CloseHandle(process.hThread);
  }
  DeleteProcThreadAttributeList(startup.lpAttributeList);
  return process.hProcess;
}

}  // namespace

Channel::Channel(intptr_t input, intptr_t output, std::optional<std::chrono::milliseconds> patience)
    : input_(input), output_(output), patience_(patience) {}
Channel::~Channel() {
  CloseHandle(handle(input_));
  CloseHandle(handle(output_));
}
bool Channel::write(std::string_view bytes) const {
  for (DWORD done = 0; !bytes.empty(); bytes.remove_prefix(done)) {
    if (!WriteFile(handle(output_), bytes.data(), static_cast<DWORD>(bytes.size()), &done, nullptr))
      return false;
  }
  return true;
}
bool Channel::read(char* bytes, size_t count) const {
  const auto start = std::chrono::steady_clock::now();
  for (DWORD done = 0; count > 0; bytes += done, count -= done) {
    // These pipes have no time limit of their own.
    for (DWORD there = 0; patience_; Sleep(1)) {
      if (!PeekNamedPipe(handle(input_), nullptr, 0, nullptr, &there, nullptr)) return false;
      if (there > 0) break;
      if (std::chrono::steady_clock::now() - start > *patience_) return false;
    }
    if (!ReadFile(handle(input_), bytes, static_cast<DWORD>(count), &done, nullptr)) return false;
  }
  return true;
}

std::unique_ptr<Child> Child::start(const std::filesystem::path& program,
                                    std::chrono::milliseconds patience) {
  constexpr DWORD room = 1 << 20;
  std::array<HANDLE, 2> ours{};
  std::array<HANDLE, 2> theirs{};
  const bool has_pipes = CreatePipe(&theirs[0], &ours[1], nullptr, room) &&
                         CreatePipe(&ours[0], &theirs[1], nullptr, room);
  auto channel = std::make_unique<Channel>(number(ours[0]), number(ours[1]), patience);
  HANDLE process = has_pipes ? create_process(program, theirs) : nullptr;
  for (HANDLE pipe : theirs) CloseHandle(pipe);
  if (process == nullptr) return nullptr;
  return std::make_unique<Child>(number(process), std::move(channel));
}
void Child::kill() const { TerminateProcess(handle(process_), 1); }
Child::~Child() {
  kill();
  WaitForSingleObject(handle(process_), INFINITE);
  CloseHandle(handle(process_));
}

std::unique_ptr<Channel> channel_to_parent() {
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
  const auto own_copy = [](DWORD which) {
    HANDLE copy = nullptr;
    DuplicateHandle(GetCurrentProcess(), GetStdHandle(which), GetCurrentProcess(), &copy, 0, FALSE,
                    DUPLICATE_SAME_ACCESS);
    return number(copy);
  };
  auto channel = std::make_unique<Channel>(own_copy(STD_INPUT_HANDLE), own_copy(STD_OUTPUT_HANDLE),
                                           std::nullopt);
  // What a driver prints must not get into the channel.
  FILE* nowhere = nullptr;
  freopen_s(&nowhere, "NUL", "w", stdout);
  SetStdHandle(STD_OUTPUT_HANDLE, nullptr);
  return channel;
}
void wait_for_end_of_parent(int parent_id) {
  WaitForSingleObject(OpenProcess(SYNCHRONIZE, FALSE, parent_id), INFINITE);
}

bool take_seat(int64_t seats) {
  std::wstring path(32768, L'\0');
  GetModuleFileNameW(nullptr, path.data(), static_cast<DWORD>(path.size()));
  HANDLE file = CreateFileW(path.c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE,
                            nullptr, OPEN_EXISTING, 0, nullptr);
  for (DWORD seat = 0; seat < seats; ++seat) {
    // Far past the end, since a locked byte cannot be read.
    if (LockFile(file, seat, 1, 1, 0) || GetLastError() != ERROR_LOCK_VIOLATION) return true;
  }
  return false;
}

std::filesystem::path program_beside_library(const std::string& name) {
  HMODULE library = nullptr;
  GetModuleHandleExW(
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
      reinterpret_cast<LPCWSTR>(&kMarker), &library);
  std::wstring path(32768, L'\0');
  path.resize(GetModuleFileNameW(library, path.data(), static_cast<DWORD>(path.size())));
  return std::filesystem::path(path).replace_filename(name + ".exe");
}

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
bool errors_go_to_terminal() { return isatty(STDERR_FILENO) != 0; }

void call_first_at_exit(void (*handler)()) {
  [[maybe_unused]] static const int once = std::atexit(handler);
#ifdef __MACH__
  if (pthread_main_np() == 0) return;
#else
  if (syscall(SYS_gettid) != getpid()) return;  // NOLINT(cppcoreguidelines-pro-type-vararg)
#endif
  // exit() begins with its own thread's objects.
  const auto call = [](void (*function)()) { function(); };
  thread_local const std::unique_ptr<void(), decltype(call)> at_end_of_thread(handler);
}

namespace {

/// The number at that position among a file's words; 0 if there is none, as where it says "max".
int64_t number_in(const std::filesystem::path& path, int position = 0) {
  std::ifstream file(path);
  std::string word;
  while (position-- >= 0) {
    if (!(file >> word)) return 0;
  }
  return std::max<int64_t>(std::strtoll(word.c_str(), nullptr, 10), 0);
}

/// The folders of this process's control group, and of those above it.
std::vector<std::filesystem::path> control_groups() {
  std::vector<std::filesystem::path> folders{"/sys/fs/cgroup"};
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with("0::/")) continue;
    for (const auto& part : std::filesystem::path(line.substr(4)))
      folders.push_back(folders.back() / part);
  }
  return folders;
}

/// Taken as the library is loaded: its path may be relative, and the program may change folders.
const std::filesystem::path kLibraryFile = [] {  // NOLINT(bugprone-throwing-static-initialization)
  Dl_info library{};
  std::error_code ignored;
  if (dladdr(&kMarker, &library) == 0) return std::filesystem::path();
  return std::filesystem::canonical(library.dli_fname, ignored);
}();

/// Repeats a transfer until all is through.
bool transfer(size_t count, const auto& some_from) {
  for (size_t done = 0; done < count;) {
    const ssize_t moved = some_from(done);
    if (moved == 0 || (moved < 0 && errno != EINTR)) return false;
    done += std::max<ssize_t>(moved, 0);
  }
  return true;
}

}  // namespace

int64_t free_host_memory_bytes() {
  // The third line of that file is what is available, in KiB.
  int64_t bytes = number_in("/proc/meminfo", 7) << 10;
  if (bytes == 0) bytes = host_memory_bytes() / 2;
  const auto heed = [&](int64_t limit, int64_t used) {
    if (limit > 0) bytes = std::clamp<int64_t>(limit - used, 0, bytes);
  };
  // The second word of the statistics leaves out cached files, which give way.
  for (const std::filesystem::path& group : control_groups())
    heed(number_in(group / "memory.max"), number_in(group / "memory.stat", 1));
  heed(number_in("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
       number_in("/sys/fs/cgroup/memory/memory.stat", 3));
  return bytes;
}

int64_t usable_cores() {
  int64_t cores = std::thread::hardware_concurrency();
#ifdef __linux__
  if (cpu_set_t set{}; sched_getaffinity(getpid(), sizeof set, &set) == 0) cores = CPU_COUNT(&set);
#endif
  const auto heed = [&](int64_t quota, int64_t period) {
    if (quota > 0 && period > 0) cores = std::min(cores, quota / period);
  };
  for (const std::filesystem::path& group : control_groups())
    heed(number_in(group / "cpu.max"), number_in(group / "cpu.max", 1));
  heed(number_in("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"),
       number_in("/sys/fs/cgroup/cpu/cpu.cfs_period_us"));
  return std::max<int64_t>(cores, 1);
}

// One socket serves both ways. Unlike a pipe, it can be written to without the risk of a SIGPIPE.
Channel::Channel(intptr_t input, intptr_t output, std::optional<std::chrono::milliseconds> patience)
    : input_(input), output_(output), patience_(patience) {
  if (!patience_) return;
  const timeval limit{patience_->count() / 1000,
                      static_cast<suseconds_t>(patience_->count() % 1000 * 1000)};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(static_cast<int>(input_), SOL_SOCKET, option, &limit, sizeof limit);
}
Channel::~Channel() { close(static_cast<int>(input_)); }
bool Channel::write(std::string_view bytes) const {
  return transfer(bytes.size(), [&](size_t done) {
    return ::send(static_cast<int>(output_), &bytes[done], bytes.size() - done, MSG_NOSIGNAL);
  });
}
bool Channel::read(char* bytes, size_t count) const {
  return transfer(count, [&](size_t done) {
    return recv(static_cast<int>(input_), bytes + done, count - done, 0);
  });
}

std::unique_ptr<Child> Child::start(const std::filesystem::path& program,
                                    std::chrono::milliseconds patience) {
  std::array<int, 2> ends{};
#ifdef __MACH__
  char** const variables = *_NSGetEnviron();
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) return nullptr;
  for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
#else
  char** const variables = environ;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return nullptr;
#endif
  auto channel = std::make_unique<Channel>(ends[0], ends[0], patience);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
  for (const int output : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&files, output, "/dev/null", O_WRONLY, 0);
  posix_spawnattr_t manner;
  posix_spawnattr_init(&manner);
  posix_spawnattr_setflags(&manner, POSIX_SPAWN_SETPGROUP);
  std::string name = program.string();
  const std::array<char*, 2> arguments{name.data(), nullptr};
  pid_t id = 0;
  const int status = posix_spawn(&id, name.c_str(), &files, &manner, arguments.data(), variables);
  posix_spawnattr_destroy(&manner);
  posix_spawn_file_actions_destroy(&files);
  close(ends[1]);
  return status == 0 ? std::make_unique<Child>(id, std::move(channel)) : nullptr;
}
void Child::kill() const {
  // If the host program has waited for it, its number may be another's by now.
  if (siginfo_t state{}; waitid(P_PID, process_, &state, WEXITED | WNOHANG | WNOWAIT) == 0)
    ::kill(-static_cast<pid_t>(process_), SIGKILL);
  shutdown(static_cast<int>(channel_->input_), SHUT_RDWR);
}
Child::~Child() {
  kill();
  while (waitpid(static_cast<pid_t>(process_), nullptr, 0) < 0 && errno == EINTR) {
  }
}

std::unique_ptr<Channel> channel_to_parent() {
  std::vector<int> inherited;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/dev/fd", ignored))
    inherited.push_back(std::stoi(entry.path().filename()));
  for (const int file : inherited) {
    if (file > STDERR_FILENO) close(file);
  }
  const rlimit no_core_file{};
  setrlimit(RLIMIT_CORE, &no_core_file);
  return std::make_unique<Channel>(STDIN_FILENO, STDIN_FILENO, std::nullopt);
}
void wait_for_end_of_parent(int parent_id) {
  while (getppid() == parent_id) std::this_thread::sleep_for(std::chrono::milliseconds(200));
}

bool take_seat(int64_t seats) {
  // A process's lock ends as soon as a driver opens and closes the same file. A descriptor's lasts.
#ifdef __linux__
  constexpr int set = F_OFD_SETLK;
  constexpr int get = F_OFD_GETLK;
#else
  constexpr int set = F_SETLK;
  constexpr int get = F_GETLK;
#endif
  // NOLINTBEGIN(cppcoreguidelines-pro-type-vararg)
  const int file = open(kLibraryFile.c_str(), O_RDONLY | O_CLOEXEC);
  const auto lock = [&](int command, int type, int64_t seat) {
    struct flock range{};
    range.l_type = static_cast<int16_t>(type);
    range.l_start = seat;
    range.l_len = 1;
    return fcntl(file, command, &range) == 0 ? range.l_type : F_UNLCK;
  };
  // NOLINTEND(cppcoreguidelines-pro-type-vararg)
  // A file that we may only read takes only shared locks, so we ask whether anyone else has one.
  for (int64_t seat = 0; seat < seats; ++seat) {
    lock(set, F_RDLCK, seat);
    if (lock(get, F_WRLCK, seat) == F_UNLCK) return true;
    lock(set, F_UNLCK, seat);
  }
  return false;
}

std::filesystem::path program_beside_library(const std::string& name) {
  return kLibraryFile.empty() ? kLibraryFile : kLibraryFile.parent_path() / name;
}

#endif

}  // namespace anygpu

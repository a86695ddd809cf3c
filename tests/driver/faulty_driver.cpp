// An OpenCL driver that poses as a GPU, hands the work to a real driver, and fails on request. Each
// copy of the library takes its settings from files beside it, at every call: see test_faults.py.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>
#include <sstream>
#include <thread>

namespace {

constexpr size_t kLargeBuffer = 1 << 20;

std::filesystem::path file(const char* name) {
  Dl_info library{};
  dladdr(&kLargeBuffer, &library);
  return std::filesystem::path(library.dli_fname).replace_filename(name);
}

std::string setting(const char* name) {
  std::ostringstream contents;
  contents << std::ifstream(file(name)).rdbuf();
  return contents.str();
}

bool has_fault(const char* fault) { return setting("fault") == fault; }

void log(const char* line) { std::ofstream(file("log"), std::ios::app) << line << '\n'; }

/// Objects with something wrong about them.
class Marked {
 public:
  void set(const void* object, bool is_marked) {
    const std::scoped_lock lock(mutex_);
    objects_.erase(object);
    if (is_marked) objects_.insert(object);
  }
  bool has(const void* object) {
    const std::scoped_lock lock(mutex_);
    return objects_.contains(object);
  }

 private:
  std::mutex mutex_;
  std::set<const void*> objects_;
};

struct State {
  cl_icd_dispatch real{};
  cl_icd_dispatch ours{};
  cl_platform_id real_platform = nullptr;
  cl_device_id real_device = nullptr;
  // An object is the place of a pointer to its functions.
  const cl_icd_dispatch* platform = &ours;
  const cl_icd_dispatch* device = &ours;
  bool shows_device = true;
  /// Buffers without memory, kernels that were given one, queues that dropped a launch, and the
  /// events that tell of it.
  Marked broken;
};

State& state() {
  static auto* const one = new State;
  return *one;
}

/// Has later calls on one of the real driver's objects come here first.
template <class Object>
Object adopt(Object object) {
  if (object != nullptr) *reinterpret_cast<const cl_icd_dispatch**>(object) = &state().ours;
  state().broken.set(object, false);
  return object;
}

cl_int give(const void* value, size_t size, size_t room, void* to, size_t* size_to) {
  if (size_to != nullptr) *size_to = size;
  if (to != nullptr) std::memcpy(to, value, std::min(size, room));
  return CL_SUCCESS;
}

cl_int give(const std::string& words, auto... where) {
  return give(words.c_str(), words.size() + 1, where...);
}

template <class Number>
cl_int give_number(const char* name, auto... where) {
  const auto number = static_cast<Number>(std::stoull(setting(name)));
  return give(&number, sizeof number, where...);
}

void pose_as_a_gpu(cl_icd_dispatch& ours) {
  ours.clGetPlatformInfo = [](cl_platform_id, cl_platform_info what, auto... where) {
    if (what == CL_PLATFORM_NAME) return give(setting("platform"), where...);
    return state().real.clGetPlatformInfo(state().real_platform, what, where...);
  };
  ours.clGetDeviceIDs = [](cl_platform_id, cl_device_type, cl_uint, cl_device_id* to,
                           cl_uint* count) {
    if (has_fault("broken")) return CL_OUT_OF_HOST_MEMORY;
    if (has_fault("empty") || !state().shows_device) return CL_DEVICE_NOT_FOUND;
    if (to != nullptr) *to = reinterpret_cast<cl_device_id>(&state().device);
    if (count != nullptr) *count = 1;
    return CL_SUCCESS;
  };
  ours.clGetDeviceInfo = [](cl_device_id, cl_device_info what, auto... where) {
    switch (what) {
      case CL_DEVICE_NAME: return give(setting("name"), where...);
      case CL_DEVICE_VENDOR: return give(setting("vendor"), where...);
      case CL_DRIVER_VERSION: return give(setting("version"), where...);
      case CL_DEVICE_TYPE: return give_number<cl_device_type>("type", where...);
      case CL_DEVICE_MAX_COMPUTE_UNITS: return give_number<cl_uint>("units", where...);
      case CL_DEVICE_MAX_CLOCK_FREQUENCY: return give_number<cl_uint>("megahertz", where...);
      case CL_DEVICE_HOST_UNIFIED_MEMORY: return give_number<cl_bool>("integrated", where...);
      case CL_DEVICE_GLOBAL_MEM_SIZE: return give_number<cl_ulong>("memory", where...);
      case CL_DEVICE_MAX_MEM_ALLOC_SIZE: return give_number<cl_ulong>("allocation", where...);
      case CL_DEVICE_SINGLE_FP_CONFIG:
        if (const cl_device_fp_config least = CL_FP_ROUND_TO_NEAREST | CL_FP_INF_NAN;
            has_fault("promises little"))
          return give(&least, sizeof least, where...);
        [[fallthrough]];
      default: return state().real.clGetDeviceInfo(state().real_device, what, where...);
    }
  };
  ours.clCreateContext = [](const cl_context_properties*, cl_uint, const cl_device_id*,
                            auto... rest) {
    return adopt(state().real.clCreateContext(nullptr, 1, &state().real_device, rest...));
  };
  ours.clCreateCommandQueue = [](cl_context context, cl_device_id, auto... rest) {
    return adopt(state().real.clCreateCommandQueue(context, state().real_device, rest...));
  };
}

/// Replaces text, in those kernels that hold the setting `only_in`. Each begins after a blank line.
std::string with_replacements(const std::string& source) {
  const std::string from = setting("replace");
  const std::string to = setting("by");
  if (from.empty()) return source;
  std::string changed;
  for (size_t start = 0; start < source.size();) {
    const size_t end = source.find("\n\n", start + 1);
    std::string kernel = source.substr(start, end - start);
    const bool is_meant = kernel.find(setting("only_in")) != std::string::npos;
    for (size_t at = 0; is_meant && (at = kernel.find(from, at)) != std::string::npos;
         at += to.size())
      kernel.replace(at, from.size(), to);
    changed += kernel;
    start = end;
  }
  return changed;
}

/// The loosest arithmetic that OpenCL allows. A float32 quotient or square root is moved by the
/// setting `loose`, in units in the last place. Kernels write `a / b` with spaces, and bracket each
/// operand that is no name, number or call.
std::string with_loose_arithmetic(std::string source) {
  const std::string steps = setting("loose");
  if (steps.empty()) return source;
  const auto operand_end = [&](size_t at, int way) {
    for (int depth = 0;; at += way) {
      const char letter = source[at];
      if (letter == '(' || letter == ')') depth += (letter == '(') == (way > 0) ? 1 : -1;
      const bool is_exponent = (letter == '-' || letter == '+') && source[at - 1] == 'e';
      if (depth < 0 || (depth == 0 && !is_exponent && std::strchr(" ,;-", letter) != nullptr))
        return at;
    }
  };
  for (size_t at = 0; (at = source.find(" / ", at)) != std::string::npos; at += 9) {
    source.insert(operand_end(at + 3, 1), ")");
    source.insert(operand_end(at - 1, -1) + 1, "loose(");
  }
  for (size_t at = 0; (at = source.find("sqrt(", at)) != std::string::npos; at += 11) {
    if (source[at - 1] == 'r' || source[at - 1] == '_') continue;
    source.insert(operand_end(at, 1), ")");
    source.insert(at, "loose(");
  }
  std::string prelude;
  for (const std::string lanes : {"", "2", "4", "8", "16"}) {
    const auto define = [&](const char* type, const std::string& result) {
      prelude +=
          fmt::format("{0}{1} __attribute__((overloadable)) loose({0}{1} x) {{ return {2}; }}\n",
                      type, lanes, result);
    };
    for (const char* exact : {"int", "uint", "long", "ulong", "double"}) define(exact, "x");
    define("float", fmt::format("isnormal(x) ? as_float{0}(as_int{0}(x) + {1}) : x", lanes, steps));
  }
  return prelude + source;
}

void tamper_with_programs(cl_icd_dispatch& ours) {
  ours.clCreateProgramWithSource = [](cl_context context, cl_uint, const char** sources,
                                      const size_t*, cl_int* status) {
    log("build");
    if (has_fault("slow")) std::this_thread::sleep_for(std::chrono::milliseconds(1100));
    const std::string source = with_loose_arithmetic(with_replacements(sources[0]));
    const char* start = source.c_str();
    return adopt(state().real.clCreateProgramWithSource(context, 1, &start, nullptr, status));
  };
  ours.clCreateProgramWithBinary = [](cl_context context, cl_uint, const cl_device_id*,
                                      auto... rest) {
    log("load");
    return adopt(state().real.clCreateProgramWithBinary(context, 1, &state().real_device, rest...));
  };
  ours.clBuildProgram = [](cl_program program, cl_uint, const cl_device_id*, auto... rest) {
    return state().real.clBuildProgram(program, 1, &state().real_device, rest...);
  };
  ours.clGetProgramBuildInfo = [](cl_program program, cl_device_id, auto... rest) {
    return state().real.clGetProgramBuildInfo(program, state().real_device, rest...);
  };
  ours.clCreateKernel = [](auto... given) { return adopt(state().real.clCreateKernel(given...)); };
  ours.clGetKernelWorkGroupInfo = [](cl_kernel kernel, cl_device_id, auto... rest) {
    return state().real.clGetKernelWorkGroupInfo(kernel, state().real_device, rest...);
  };
}

cl_int refusal(const void* used) {
  if (has_fault("lost")) return CL_OUT_OF_RESOURCES;
  return state().broken.has(used) ? CL_MEM_OBJECT_ALLOCATION_FAILURE : CL_SUCCESS;
}

void tamper_with_memory(cl_icd_dispatch& ours) {
  ours.clCreateBuffer = [](cl_context context, cl_mem_flags flags, size_t size, void* host,
                           cl_int* status) -> cl_mem {
    const bool is_large = size >= kLargeBuffer && (flags & CL_MEM_ALLOC_HOST_PTR) == 0;
    if (is_large && has_fault("no memory at creation")) {
      *status = CL_MEM_OBJECT_ALLOCATION_FAILURE;
      return nullptr;
    }
    cl_mem memory = state().real.clCreateBuffer(context, flags, size, host, status);
    state().broken.set(memory, is_large && has_fault("no memory at enqueue"));
    return memory;
  };
  ours.clSetKernelArg = [](cl_kernel kernel, cl_uint number, size_t size, const void* value) {
    if (number == 0) state().broken.set(kernel, false);
    if (size == sizeof(cl_mem) && state().broken.has(*static_cast<const cl_mem*>(value)))
      state().broken.set(kernel, true);
    return state().real.clSetKernelArg(kernel, number, size, value);
  };
  ours.clEnqueueCopyBuffer = [](cl_command_queue queue, cl_mem from, cl_mem to, auto... rest) {
    return refusal(to) != 0 ? refusal(to)
                            : state().real.clEnqueueCopyBuffer(queue, from, to, rest...);
  };
  ours.clEnqueueWriteBuffer = [](cl_command_queue queue, cl_mem to, auto... rest) {
    return refusal(to) != 0 ? refusal(to) : state().real.clEnqueueWriteBuffer(queue, to, rest...);
  };
  ours.clEnqueueReadBuffer = [](cl_command_queue queue, cl_mem from, auto... rest) {
    return refusal(from) != 0 ? refusal(from)
                              : state().real.clEnqueueReadBuffer(queue, from, rest...);
  };
}

/// A dropped launch shows only in the status of the next marker. Later reads succeed.
void tamper_with_launches(cl_icd_dispatch& ours) {
  ours.clEnqueueNDRangeKernel = [](cl_command_queue queue, cl_kernel kernel, auto... rest) {
    log("launch");
    if (refusal(kernel) != 0) return refusal(kernel);
    if (!has_fault("dropped launch"))
      return state().real.clEnqueueNDRangeKernel(queue, kernel, rest...);
    state().broken.set(queue, true);
    return CL_SUCCESS;
  };
  ours.clFlush = [](cl_command_queue queue) {
    log("flush");
    return state().real.clFlush(queue);
  };
  ours.clEnqueueMarkerWithWaitList = [](cl_command_queue queue, cl_uint count,
                                        const cl_event* after, cl_event* event) {
    const cl_int status = state().real.clEnqueueMarkerWithWaitList(queue, count, after, event);
    state().broken.set(adopt(*event), state().broken.has(queue));
    state().broken.set(queue, false);
    return status;
  };
  ours.clGetEventInfo = [](cl_event event, cl_event_info what, auto... where) {
    const cl_int failed = CL_OUT_OF_RESOURCES;
    if (what == CL_EVENT_COMMAND_EXECUTION_STATUS && state().broken.has(event))
      return give(&failed, sizeof failed, where...);
    return state().real.clGetEventInfo(event, what, where...);
  };
}

void open_real_driver() {
  State& it = state();
  void* library = dlopen(setting("real").c_str(), RTLD_NOW);
  const auto find =
      reinterpret_cast<void* (*)(const char*)>(dlsym(library, "clGetExtensionFunctionAddress"));
  reinterpret_cast<decltype(&clGetPlatformIDs)>(find("clIcdGetPlatformIDsKHR"))(
      1, &it.real_platform, nullptr);
  it.ours = it.real = **reinterpret_cast<const cl_icd_dispatch**>(it.real_platform);
  it.real.clGetDeviceIDs(it.real_platform, CL_DEVICE_TYPE_ALL, 1, &it.real_device, nullptr);
  const char* enabled = std::getenv("RUSTICL_ENABLE");
  const std::string word = setting("hidden_unless").empty() ? "radeonsi" : setting("hidden_unless");
  it.shows_device =
      !has_fault("hidden") || (enabled != nullptr && std::strstr(enabled, word.c_str()) != nullptr);
  pose_as_a_gpu(it.ours);
  tamper_with_programs(it.ours);
  tamper_with_memory(it.ours);
  tamper_with_launches(it.ours);
}

cl_int list_platforms(cl_uint /*room*/, cl_platform_id* to, cl_uint* count) {
  if (state().real_platform == nullptr) open_real_driver();
  if (to != nullptr) *to = reinterpret_cast<cl_platform_id>(&state().platform);
  if (count != nullptr) *count = 1;
  return CL_SUCCESS;
}

cl_int describe_platform(cl_platform_id platform, cl_platform_info what, size_t room, void* to,
                         size_t* size) {
  return state().ours.clGetPlatformInfo(platform, what, room, to, size);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the loader asks for this name.
extern "C" __attribute__((visibility("default"))) void* clGetExtensionFunctionAddress(
    const char* func_name) {
  if (std::strcmp(func_name, "clIcdGetPlatformIDsKHR") == 0)
    return reinterpret_cast<void*>(&list_platforms);
  if (std::strcmp(func_name, "clGetPlatformInfo") == 0)
    return reinterpret_cast<void*>(&describe_platform);
  return nullptr;
}

#include "opencl/discovery.hpp"

#include <array>

#include "base/error.hpp"
#include "base/numbers.hpp"
#include "base/system.hpp"
#include "opencl/api.hpp"

namespace anygpu::opencl {
namespace {

constexpr cl_device_info kBoardNameAmd = 0x4038;
constexpr cl_device_info kComputeCapabilityNvidia = 0x4000;

template <class Number>
int64_t number(cl_device_id device, cl_device_info what) {
  Number value = 0;
  api().GetDeviceInfo(device, what, sizeof value, &value, nullptr);
  return static_cast<int64_t>(value);
}

/// Empty if the driver does not know the query.
template <class Query, class Object>
std::string words(Query query, Object object, cl_uint what) {
  size_t size = 0;
  if (query(object, what, 0, nullptr, &size) != CL_SUCCESS) return "";
  std::string value(size, '\0');
  query(object, what, size, value.data(), nullptr);
  return std::string(trim(value));
}

/// OpenCL counts compute units but does not say how wide they are.
int64_t lanes_per_unit(const std::string& vendor) {
  const auto has = [&](const char* word) {
    return lower_case(vendor).find(word) != std::string::npos;
  };
  if (has("nvidia") || has("apple")) return 128;
  if (has("intel")) return 8;
  return has("arm") ? 16 : 64;
}

DeviceInfo describe(cl_platform_id platform, cl_device_id device) {
  const auto device_words = [&](cl_uint what) { return words(api().GetDeviceInfo, device, what); };
  const auto type = static_cast<cl_device_type>(number<cl_device_type>(device, CL_DEVICE_TYPE));
  const std::string extensions = device_words(CL_DEVICE_EXTENSIONS);
  DeviceInfo info{.id = device};
  DeviceProfile& profile = info.profile;
  if (extensions.find("cl_amd_device_attribute_query") != std::string::npos) {
    profile.name = device_words(kBoardNameAmd);
  }
  if (profile.name.empty()) profile.name = device_words(CL_DEVICE_NAME);
  info.platform = words(api().GetPlatformInfo, platform, CL_PLATFORM_NAME);
  info.driver = text("{}, {}", device_words(CL_DRIVER_VERSION), device_words(CL_DEVICE_VERSION));
  info.is_gpu = (type & CL_DEVICE_TYPE_GPU) != 0;
  info.is_integrated = number<cl_bool>(device, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0;
  if ((number<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG) &
       CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0) {
    info.build_options = "-cl-fp32-correctly-rounded-divide-sqrt";
  }

  std::array<size_t, 16> item_limits{};
  api().GetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof item_limits, item_limits.data(),
                      nullptr);
  profile.is_cpu = !info.is_gpu && (type & CL_DEVICE_TYPE_CPU) != 0;
  profile.compute_units =
      std::max<int64_t>(number<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS), 1);
  profile.max_group_size =
      std::clamp<int64_t>(number<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE), 1,
                          std::max<int64_t>(static_cast<int64_t>(item_limits[0]), 1));
  const bool has_local = number<cl_uint>(device, CL_DEVICE_LOCAL_MEM_TYPE) == CL_LOCAL;
  // Some drivers keep a little for themselves.
  profile.local_bytes = has_local ? number<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE) - 256 : 0;
  profile.max_argument_bytes = number<size_t>(device, CL_DEVICE_MAX_PARAMETER_SIZE);
  profile.max_allocation_bytes = number<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  profile.memory_bytes = number<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE);
  const int64_t megahertz = number<cl_uint>(device, CL_DEVICE_MAX_CLOCK_FREQUENCY);
  profile.cycles_per_second = 1e6 * static_cast<double>(megahertz < 100 ? 1000 : megahertz);
  profile.has_float64 = extensions.find("cl_khr_fp64") != std::string::npos;
  if (profile.is_cpu) {
    const int64_t native = number<cl_uint>(device, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT);
    profile.vector_width = std::clamp<int64_t>(power_below(native), 4, 16);
    profile.lanes_per_unit = profile.vector_width;
    profile.bytes_per_second = 30e9;
    profile.seconds_per_launch = 20e-6;
  } else {
    profile.lanes_per_unit = lanes_per_unit(device_words(CL_DEVICE_VENDOR));
    if (extensions.find("cl_nv_") != std::string::npos) {
      profile.unrolled_terms = 32;
      profile.has_matrix_units = number<cl_uint>(device, kComputeCapabilityNvidia) >= 8 &&
                                 environment("ANYGPU_PORTABLE").value_or("0") == "0";
      profile.local_bytes_per_unit = 4 * profile.local_bytes;
    }
    // From an RX 570 to an H100, cards move about a byte for ten multiply-adds.
    profile.bytes_per_second = profile.operations_per_second() / 10;
  }
  return info;
}

}  // namespace

std::vector<DeviceInfo> discover_devices() {
  constexpr cl_uint most = 64;
  std::array<cl_platform_id, most> platforms{};
  cl_uint platform_count = 0;
  if (api().GetPlatformIDs(most, platforms.data(), &platform_count) != CL_SUCCESS) return {};
  std::vector<DeviceInfo> found;
  for (cl_uint p = 0; p < std::min(platform_count, most); ++p) {
    std::array<cl_device_id, most> devices{};
    cl_uint count = 0;
    if (api().GetDeviceIDs(platforms.at(p), CL_DEVICE_TYPE_ALL, most, devices.data(), &count) !=
        CL_SUCCESS) {
      continue;
    }
    for (cl_uint d = 0; d < std::min(count, most); ++d) {
      if (number<cl_bool>(devices.at(d), CL_DEVICE_AVAILABLE) != 0) {
        found.push_back(describe(platforms.at(p), devices.at(d)));
      }
    }
  }
  return found;
}

}  // namespace anygpu::opencl

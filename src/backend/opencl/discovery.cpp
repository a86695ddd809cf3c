#include <array>
#include <map>

#include "backend/opencl/api.hpp"
#include "backend/opencl/opencl.hpp"
#include "base/error.hpp"
#include "base/numbers.hpp"
#include "base/system.hpp"
#include "target/cooperative_units.hpp"
#include "target/families.hpp"
#include "target/matrix_units.hpp"

namespace anygpu::opencl {
namespace {

using backend::DeviceInfo;

constexpr cl_device_info kBoardNameAmd = 0x4038;
constexpr cl_device_info kWavefrontAmd = 0x4043;
constexpr cl_device_info kSubgroupSizesIntel = 0x4108;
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

/// Mesa's old driver, and layers over other interfaces, come last. Rusticl comes after a vendor's
/// own driver, which has more features.
double preference_for(const std::string& platform) {
  static const std::map<std::string, double> lower{
      {"rusticl", 0.9}, {"Clover", 0.3}, {"clvk", 0.3}, {"OpenCLOn12", 0.3}};
  return lower.contains(platform) ? lower.at(platform) : 1;
}

backend::Building building_for(const DeviceInfo& info) {
  // A second process would start the simulator's log anew.
  if (info.platform == "Oclgrind") return backend::Building::Alone;
  return info.platform == "rusticl" && info.is_thread_safe ? backend::Building::InThreads
                                                           : backend::Building::InProcesses;
}

/// AMD's is that of RDNA3, which only its own driver offers.
std::optional<int> cooperative_unit_of(cl_device_id device, const std::string& extensions) {
  if (mentions(extensions, {"cl_amd_device_attribute_query"}) &&
      number<cl_uint>(device, kWavefrontAmd) == 32 &&
      words(api().GetDeviceInfo, device, CL_DEVICE_NAME).starts_with("gfx11"))
    return kAmdWmma;
  if (!mentions(extensions, {"cl_intel_subgroup_matrix_multiply_accumulate"})) return std::nullopt;
  // It works on the smallest subgroup.
  std::array<size_t, 8> sizes{};
  api().GetDeviceInfo(device, kSubgroupSizesIntel, sizeof sizes, sizes.data(), nullptr);
  return contains(sizes, size_t{8}) ? kIntelXmx8 : kIntelXmx16;
}

DeviceInfo describe(cl_platform_id platform, cl_device_id device) {
  const auto device_words = [&](cl_uint what) { return words(api().GetDeviceInfo, device, what); };
  const auto type = static_cast<cl_device_type>(number<cl_device_type>(device, CL_DEVICE_TYPE));
  const std::string extensions = device_words(CL_DEVICE_EXTENSIONS);
  DeviceInfo info{.id = device};
  // Windows has a renderer in software that calls itself a GPU.
  info.is_gpu =
      (type & CL_DEVICE_TYPE_GPU) != 0 && !mentions(device_words(CL_DEVICE_NAME), {"basic render"});
  const Family family =
      info.is_gpu ? family_of(device_words(CL_DEVICE_VENDOR) + device_words(CL_DEVICE_NAME))
                  : Family::Unknown;
  DeviceProfile& profile = info.profile;
  if (info.is_gpu) profile = family_profile(family);
  if (extensions.find("cl_amd_device_attribute_query") != std::string::npos) {
    profile.name = device_words(kBoardNameAmd);
  }
  if (profile.name.empty()) profile.name = device_words(CL_DEVICE_NAME);
  info.platform = words(api().GetPlatformInfo, platform, CL_PLATFORM_NAME);
  info.preference = preference_for(info.platform);
  info.driver = text("{}, {}", device_words(CL_DRIVER_VERSION), device_words(CL_DEVICE_VERSION));
  // OpenCL 1.2 demands it of all, but old drivers are not trusted with it.
  info.is_thread_safe = !mentions(device_words(CL_DEVICE_VERSION), {"opencl 1."});
  info.building = building_for(info);
  // Mesa takes an APU for a card, and the firmware's carve-out for its memory.
  const bool is_amds_apu =
      (family == Family::Gcn || family == Family::Rdna) && is_apu(device_words(CL_DEVICE_NAME));
  info.is_integrated = is_amds_apu || number<cl_bool>(device, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0;
  // Apple's driver gives times in ticks of the system's clock, which is 24 MHz on Apple silicon.
  if (family == Family::Apple && info.platform == "Apple") info.nanoseconds_per_tick = 125.0 / 3;
  if ((number<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG) &
       CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0) {
    info.build_options = "-cl-fp32-correctly-rounded-divide-sqrt";
    profile.divides_exactly = true;
  }

  std::array<size_t, 16> item_limits{};
  api().GetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof item_limits, item_limits.data(),
                      nullptr);
  profile.is_cpu = !info.is_gpu && (type & CL_DEVICE_TYPE_CPU) != 0;
  profile.compute_units = info.reported_units =
      std::max<int64_t>(number<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS), 1);
  // AMD's driver counts RDNA's units in pairs, and Intel's counts their parts.
  if (family == Family::Rdna && number<cl_uint>(device, kWavefrontAmd) == 32)
    profile.compute_units *= 2;
  if (family == Family::Intel && info.platform != "rusticl")
    profile.compute_units = ceil_div(profile.compute_units, 8);
  profile.max_group_size =
      std::clamp<int64_t>(number<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE), 1,
                          std::max<int64_t>(static_cast<int64_t>(item_limits[0]), 1));
  // Rusticl calls the local memory of every device global.
  const bool has_local = family == Family::Unknown
                             ? number<cl_uint>(device, CL_DEVICE_LOCAL_MEM_TYPE) == CL_LOCAL
                             : profile.local_bytes_per_unit > 0;
  // Some drivers keep a little for themselves.
  profile.local_bytes = has_local ? number<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE) - 256 : 0;
  profile.max_argument_bytes = number<size_t>(device, CL_DEVICE_MAX_PARAMETER_SIZE);
  profile.max_allocation_bytes = number<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  profile.memory_bytes = number<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE);
  // Linux lets an APU use half of the host's memory.
  if (is_amds_apu && (info.platform == "rusticl" || info.platform == "Clover"))
    profile.memory_bytes = std::max(profile.memory_bytes, host_memory_bytes() / 2);
  const int64_t megahertz = number<cl_uint>(device, CL_DEVICE_MAX_CLOCK_FREQUENCY);
  // Apple's driver tells the clock of the moment, at which a Radeon may be idling.
  const int64_t least_believed = info.platform == "Apple" ? 700 : 100;
  profile.cycles_per_second =
      1e6 * static_cast<double>(megahertz < least_believed ? 1000 : megahertz);
  profile.has_float64 = extensions.find("cl_khr_fp64") != std::string::npos;
  if (profile.is_cpu) {
    const int64_t native = number<cl_uint>(device, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT);
    profile.vector_width = std::clamp<int64_t>(power_below(native), 4, 16);
    profile.lanes_per_unit = profile.vector_width;
    profile.bytes_per_second = 30e9;
    profile.seconds_per_launch = 20e-6;
  } else {
    profile.unrolls_everything = profile.rounds_halves_badly = info.platform == "rusticl";
    const bool is_portable = environment("ANYGPU_PORTABLE").value_or("0") != "0";
    if (!is_portable && mentions(extensions, {"cl_nv_"}) &&
        number<cl_uint>(device, kComputeCapabilityNvidia) >= 8) {
      profile.matrix_unit = kNvidiaMma;
      profile.subgroup_size = profile.wavefront;
      profile.adds_floats_atomically = true;
    }
    if (const auto unit = cooperative_unit_of(device, extensions); unit && !is_portable)
      profile.matrix_unit = unit;
    profile.has_packed_halves = !is_portable && mentions(extensions, {"cl_khr_fp16"}) &&
                                multiplies_pairs(family, device_words(CL_DEVICE_NAME));
    profile.has_dot_products =
        !is_portable && mentions(extensions, {"cl_amd_device_attribute_query"}) &&
        mentions(device_words(CL_DEVICE_NAME), {"gfx906", "gfx103", "gfx11", "gfx12"});
    // Most of it is room for the stacks of all the items that the card can run at once.
    info.context_bytes = (128 + 3 * profile.compute_units) << 20;
    // From an RX 570 to an H100, cards move about a byte for ten multiply-adds.
    profile.bytes_per_second = profile.operations_per_second() / 10;
  }
  return info;
}

}  // namespace

std::vector<DeviceInfo> OpenCL::devices() const {
  constexpr cl_uint most = 64;
  const std::vector<cl_platform_id>& platforms = drivers().platforms;
  std::vector<DeviceInfo> found;
  for (size_t p = 0; p < platforms.size(); ++p) {
    std::array<cl_device_id, most> devices{};
    cl_uint count = 0;
    if (api().GetDeviceIDs(platforms.at(p), CL_DEVICE_TYPE_ALL, most, devices.data(), &count) !=
        CL_SUCCESS) {
      continue;
    }
    for (cl_uint d = 0; d < std::min(count, most); ++d) {
      if (number<cl_bool>(devices.at(d), CL_DEVICE_AVAILABLE) == 0) continue;
      found.push_back(describe(platforms.at(p), devices.at(d)));
      found.back().backend = this;
      found.back().is_registered = p < drivers().registered;
    }
  }
  return found;
}

}  // namespace anygpu::opencl

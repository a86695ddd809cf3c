#include "runtime/device_choice.hpp"

#include "support.hpp"

namespace anygpu {
namespace {

std::vector<backend::DeviceInfo> machine() {
  return {
      {.profile = {.name = "Ryzen 9", .is_cpu = true, .compute_units = 128}, .platform = "PoCL"},
      {.profile = {.name = "Radeon Vega 11", .compute_units = 11},
       .is_gpu = true,
       .is_integrated = true},
      {.profile = {.name = "Radeon RX 580", .compute_units = 36}, .is_gpu = true},
      {.profile = {.name = "Radeon RX 550", .compute_units = 8}, .is_gpu = true}};
}

TEST(DeviceChoice, TakesTheBestGpuByDefault) {
  for (const char* request : {"", "gpu", " GPU ", "radeon"})
    EXPECT_EQ(choose_device(machine(), request), 2);
}

TEST(DeviceChoice, TakesAnIndexAKindOrPartOfAName) {
  EXPECT_EQ(choose_device(machine(), "1"), 1);
  EXPECT_EQ(choose_device(machine(), "cpu"), 0);
  EXPECT_EQ(choose_device(machine(), "550"), 3);
  EXPECT_EQ(choose_device(machine(), "vega"), 1);
  EXPECT_EQ(choose_device(machine(), "Ryzen 9 (PoCL)"), 0);
}

TEST(DeviceChoice, ListsTheOtherMatchesOrJustTheIndicesGiven) {
  EXPECT_THAT(choose_devices(machine(), ""), testing::ElementsAre(2, 1, 3));
  EXPECT_THAT(choose_devices(machine(), "3, 0,3"), testing::ElementsAre(3, 0));
  EXPECT_THAT([] { choose_devices(machine(), "1,7"); }, fails_with("matches '7'"));
}

TEST(DeviceChoice, TakesALaterBackEndOnlyWhereNoEarlierDeviceMatches) {
  std::vector<backend::DeviceInfo> devices = machine();
  for (backend::DeviceInfo& device : devices) device.backend = backend::all()[0];
  for (backend::DeviceInfo again : machine()) {
    again.backend = backend::all()[1];
    again.platform = "Vulkan, radv";
    again.profile.compute_units *= 2;
    devices.push_back(again);
  }
  for (const char* request : {"", "gpu", "cpu", "1", "550", "3,0", "Ryzen 9 (PoCL)"})
    EXPECT_EQ(choose_devices(devices, request), choose_devices(machine(), request)) << request;
  EXPECT_THAT(choose_devices(devices, "vulkan"), testing::ElementsAre(6, 4, 5, 7));
  EXPECT_EQ(choose_device(devices, "7"), 7);
  devices.erase(devices.begin() + 1, devices.begin() + 4);
  EXPECT_THAT(choose_devices(devices, ""), testing::ElementsAre(3, 2, 4));
}

TEST(DeviceChoice, NeverSettlesForSomethingElse) {
  EXPECT_THAT([] { choose_device(sublist(machine(), 0, 1), ""); },
              fails_with("no OpenCL or Vulkan GPU was found"));
  EXPECT_THAT([] { choose_device(machine(), "9"); }, fails_with("3: Radeon RX 550"));
  EXPECT_THAT([] { choose_device({}, "gpu"); },
              fails_with("install your GPU's OpenCL or Vulkan driver"));
}

}  // namespace
}  // namespace anygpu

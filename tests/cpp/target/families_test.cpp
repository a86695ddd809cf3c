#include "target/families.hpp"

#include <gtest/gtest.h>

namespace anygpu {
namespace {

std::string under_mesa(const std::string& chip) {
  return "AMD Radeon Graphics (radeonsi, " + chip + ", LLVM 19.1.7, DRM 3.61)";
}

TEST(Families, KnowApusByTheirChips) {
  for (const char* chip : {"vangogh", "rembrandt", "raphael_mendocino", "phoenix", "strix1",
                           "strix_halo", "krackan1", "gfx1103_r1"}) {
    EXPECT_EQ(family_of(under_mesa(chip)), Family::Rdna) << chip;
    EXPECT_TRUE(is_apu(under_mesa(chip))) << chip;
  }
  EXPECT_EQ(family_of(under_mesa("renoir")), Family::Gcn);
  EXPECT_TRUE(is_apu(under_mesa("renoir")));
  for (const char* chip : {"polaris10", "vega10", "navi23", "gfx1201"})
    EXPECT_FALSE(is_apu(under_mesa(chip))) << chip;
}

TEST(Families, ApplesDriverNamesARadeonAsItIsSold) {
  const auto family = [](const std::string& model) {
    return family_of("AMDAMD Radeon " + model + " Compute Engine");
  };
  for (const char* model : {"Pro 5500M", "Pro 5700 XT", "Pro W6800X", "RX 6600 XT"})
    EXPECT_EQ(family(model), Family::Rdna) << model;
  for (const char* model :
       {"Pro 560", "Pro 580X", "Pro Vega 56", "HD 7970", "Pro WX 7100", "RX 580"})
    EXPECT_EQ(family(model), Family::Gcn) << model;
}

}  // namespace
}  // namespace anygpu

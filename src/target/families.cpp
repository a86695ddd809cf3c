#include "target/families.hpp"

#include <array>

#include "base/error.hpp"
#include "base/lists.hpp"
#include "target/cooperative_units.hpp"

namespace anygpu {
namespace {

struct Unit {
  int64_t lanes, wavefront, registers_per_item, registers, local_kib;
};

constexpr std::array kUnits{
    Unit{64, 64, 256, 65536, 64},    // GCN
    Unit{64, 32, 256, 65536, 64},    // RDNA
    Unit{128, 32, 255, 65536, 192},  // NVIDIA
    Unit{64, 8, 128, 57344, 64},     // Intel
    Unit{128, 32, 128, 53248, 60},   // Apple
    Unit{24, 16, 64, 24576, 0},      // Mali, whose local memory is plain RAM
    Unit{64, 64, 128, 65536, 64},    // unknown
};

struct Card {
  std::string_view key, name;
  Family family;
  int64_t units, megahertz, gigabytes_per_second, memory_mib, allocation_mib, group, local_kib;
  bool has_float64;
};

// The RX cards are as under Mesa's rusticl, which hides float64, and the Pro cards as under Apple's
// driver, which has no float16. Groups of 256 and 32 KiB of local memory are the least that any of
// a card's drivers allows.
constexpr std::array kCards{
    Card{"r9-280x", "Radeon R9 280X", Family::Gcn, 32, 1000, 288, 3072, 2048, 256, 32, true},
    Card{"kaveri", "Radeon R7 (Kaveri)", Family::Gcn, 8, 720, 34, 1024, 256, 256, 32, true},
    Card{"rx550", "Radeon RX 550", Family::Gcn, 8, 1183, 112, 2048, 512, 256, 32, false},
    Card{"rx570", "Radeon RX 570", Family::Gcn, 32, 1244, 224, 4096, 2048, 256, 32, false},
    Card{"rx580", "Radeon RX 580", Family::Gcn, 36, 1340, 256, 8192, 2048, 256, 32, false},
    Card{"vega56", "Radeon RX Vega 56", Family::Gcn, 56, 1471, 410, 8192, 2048, 256, 32, false},
    Card{"rx6600", "Radeon RX 6600", Family::Rdna, 28, 2491, 224, 8192, 2048, 256, 64, false},
    Card{"rx7600", "Radeon RX 7600", Family::Rdna, 32, 2655, 288, 8192, 2048, 256, 64, false},
    Card{"pro560", "Radeon Pro 560", Family::Gcn, 16, 907, 81, 4096, 1024, 256, 32, true},
    Card{"pro5500m", "Radeon Pro 5500M", Family::Rdna, 24, 1300, 192, 4080, 1020, 256, 32, true},
    Card{"uhd630", "Intel UHD Graphics 630", Family::Intel, 3, 1150, 38, 4096, 2048, 256, 64, true},
    Card{"m1", "Apple M1", Family::Apple, 8, 1278, 68, 5461, 1024, 256, 32, false},
    Card{"mali-g76", "Mali-G76", Family::Mali, 10, 720, 30, 4096, 1024, 384, 0, false},
};

// Mesa names a chip by its code name, and AMD's own drivers by its instruction set.
constexpr std::initializer_list<const char*> kGcnApus{"kaveri", "kabini", "mullins", "carrizo",
                                                      "stoney", "raven",  "renoir",  "gfx902",
                                                      "gfx909", "gfx90c"};
constexpr std::initializer_list<const char*> kRdnaApus{
    "vangogh", "rembrandt", "raphael_mendocino", "phoenix", "strix1",  "strix_halo", "krackan",
    "gfx1013", "gfx1033",   "gfx1035",           "gfx1036", "gfx1103", "gfx115"};

/// Apple's driver tells only the name on the box. RDNA's have four digits, from 5000 on.
bool is_sold_as_rdna(std::string_view device_name) {
  const std::string name = lower_case(device_name);
  return std::ranges::any_of(
      std::array<std::string_view, 3>{"radeon rx ", "radeon pro ", "radeon pro w"},
      [&](std::string_view line) {
        const size_t start = name.find(line);
        if (start == std::string::npos) return false;
        const std::string model = name.substr(start + line.size(), 4);
        return model.size() == 4 && model >= "5000" &&
               model.find_first_not_of("0123456789") == std::string::npos;
      });
}

}  // namespace

bool mentions(std::string_view words, std::initializer_list<const char*> parts) {
  const std::string lowered = lower_case(words);
  return std::ranges::any_of(
      parts, [&](const char* part) { return lowered.find(part) != std::string::npos; });
}

Family family_of(std::string_view vendor_and_name) {
  const auto has = [&](std::initializer_list<const char*> parts) {
    return mentions(vendor_and_name, parts);
  };
  if (has({"nvidia"})) return Family::Nvidia;
  if (has({"amd", "advanced micro", "radeon"})) {
    const bool is_rdna =
        has({"navi", "gfx1"}) || has(kRdnaApus) || is_sold_as_rdna(vendor_and_name);
    return is_rdna ? Family::Rdna : Family::Gcn;
  }
  if (has({"intel"})) return Family::Intel;
  if (has({"apple"})) return Family::Apple;
  return has({"mali"}) ? Family::Mali : Family::Unknown;
}

bool is_apu(std::string_view device_name) {
  return mentions(device_name, kGcnApus) || mentions(device_name, kRdnaApus);
}

DeviceProfile family_profile(Family family) {
  const Unit& unit = kUnits.at(static_cast<size_t>(family));
  return {.lanes_per_unit = unit.lanes,
          .wavefront = unit.wavefront,
          .registers_per_item = unit.registers_per_item,
          .registers_per_unit = unit.registers,
          .local_bytes_per_unit = unit.local_kib * 1024,
          .unrolled_terms = family == Family::Nvidia ? 32 : 4};
}

bool multiplies_pairs(Family family, std::string_view device_name) {
  // The "Vega M" of some Intel laptops is a Polaris.
  const bool is_vega = mentions(device_name, {"vega", "gfx9", "raven", "renoir", "radeon vii"}) &&
                       !mentions(device_name, {"vega m", "vegam"});
  return family == Family::Rdna || (family == Family::Gcn && is_vega);
}

std::vector<std::string> known_cards() {
  return mapped(kCards, [](const Card& card) { return std::string(card.key); });
}

DeviceProfile known_profile(std::string_view card) {
  const size_t position = position_of(known_cards(), lower_case(trim(card)));
  require(position < kCards.size(), "there is no device profile '{}'; known: {}", card,
          join(known_cards(), ", "));
  const Card& sheet = kCards.at(position);
  DeviceProfile profile = family_profile(sheet.family);
  profile.name = sheet.name;
  profile.compute_units = sheet.units;
  profile.max_group_size = sheet.group;
  profile.local_bytes = sheet.local_kib * 1024;
  profile.max_allocation_bytes = sheet.allocation_mib << 20;
  profile.memory_bytes = sheet.memory_mib << 20;
  profile.cycles_per_second = 1e6 * static_cast<double>(sheet.megahertz);
  profile.bytes_per_second = 1e9 * static_cast<double>(sheet.gigabytes_per_second);
  profile.has_float64 = sheet.has_float64;
  profile.has_packed_halves =
      multiplies_pairs(sheet.family, sheet.name) && !sheet.key.starts_with("pro");
  profile.has_dot_products = sheet.key == "rx6600" || sheet.key == "rx7600";
  if (sheet.key == "rx7600") profile.matrix_unit = kAmdWmma;
  return profile;
}

}  // namespace anygpu

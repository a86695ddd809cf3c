#include "base/text.hpp"

#include <array>

namespace anygpu {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string lower_case(std::string_view original) {
  std::string lowered(original);
  for (char& letter : lowered) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lowered;
}

std::string_view trim(std::string_view original) {
  constexpr std::string_view blank(" \t\r\n\0", 5);
  const size_t first = original.find_first_not_of(blank);
  if (first == std::string_view::npos) return {};
  return original.substr(first, original.find_last_not_of(blank) - first + 1);
}

std::string show_bytes(int64_t bytes) {
  constexpr std::array units{"bytes", "KiB", "MiB", "GiB", "TiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < units.size(); ++unit) amount /= 1024;
  return text("{:.{}f} {}", amount, unit > 0 && amount < 10 ? 1 : 0, units[unit]);
}

}  // namespace anygpu

#include "base/text.hpp"

#include <array>
#include <cmath>
#include <sstream>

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

std::optional<int64_t> read_bytes(std::string_view amount) {
  const std::string word = lower_case(trim(amount));
  const size_t end = std::min(word.find_first_not_of("0123456789."), word.size());
  std::istringstream digits(word.substr(0, end));
  digits.imbue(std::locale::classic());
  double bytes = 0;
  if (!(digits >> bytes) || !digits.eof()) return std::nullopt;
  std::string_view unit = trim(std::string_view(word).substr(end));
  if (const size_t power = std::string_view("kmgt").find(unit.empty() ? ' ' : unit[0]); power < 4) {
    bytes = std::ldexp(bytes, 10 * static_cast<int>(power + 1));
    unit.remove_prefix(unit.substr(1).starts_with('i') ? 2 : 1);
  }
  if ((!unit.empty() && unit != "b") || bytes >= 0x1p62) return std::nullopt;
  return static_cast<int64_t>(bytes);
}

std::string show_bytes(int64_t bytes) {
  constexpr std::array units{"bytes", "KiB", "MiB", "GiB", "TiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < units.size(); ++unit) amount /= 1024;
  return text("{:.{}f} {}", amount, unit > 0 && amount < 10 ? 1 : 0, units[unit]);
}

}  // namespace anygpu

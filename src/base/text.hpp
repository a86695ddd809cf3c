#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace anygpu {

/// Out of line, so that fmt's formatting machinery is compiled once.
std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string text(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_arguments(pattern, fmt::make_format_args(arguments...));
}

template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, Show show) {
  std::string joined;
  bool first = true;
  for (const auto& item : items) {
    if (!first) joined += separator;
    joined += show(item);
    first = false;
  }
  return joined;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return text("{}", item); });
}

std::string lower_case(std::string_view original);
std::string_view trim(std::string_view original);

/// "784 MiB", "4.6 GiB".
std::string show_bytes(int64_t bytes);
/// Reads "900M", "1.5 GiB", "2gb" or a plain count. All units are powers of 1,024.
std::optional<int64_t> read_bytes(std::string_view amount);

}  // namespace anygpu

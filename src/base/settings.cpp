#include "base/settings.hpp"

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/system.hpp"

namespace anygpu {
namespace {

constexpr std::string_view kVersion = "1";

/// What stands between quotes, or else before a comment.
std::string_view unquote(std::string_view value) {
  const bool opens = value.starts_with('"') || value.starts_with('\'');
  if (const size_t close = opens ? value.rfind(value.front()) : 0; close > 0)
    return value.substr(1, close - 1);
  return trim(value.substr(0, std::min(value.find(" #"), value.find(" ;"))));
}

}  // namespace

std::filesystem::path settings_path() { return user_config_folder() / "anygpu" / "settings.ini"; }

Settings load_settings(const std::filesystem::path& path) {
  Settings settings;
  for (const auto& [where, whole] : read_lines(path)) {
    const std::string_view line = whole;
    const size_t equals = line.find('=');
    require(equals != std::string_view::npos, "{}: expected 'name = value'", where);
    const std::string name = lower_case(trim(line.substr(0, equals)));
    const std::string_view value = unquote(trim(line.substr(equals + 1)));
    if (name == "version") {
      require(value == kVersion, "{}: format version '{}' is unknown; upgrade anygpu", where,
              value);
    } else {
      require(name == "device", "{}: there is no setting '{}'", where, name);
      settings.device = value;
    }
  }
  return settings;
}

void save_settings(const std::filesystem::path& path, const Settings& settings) {
  require(settings.device.find_first_of("\r\n") == std::string::npos,
          "a device's name cannot hold a line break");
  require(replace_file(path, text("version = {}\ndevice = \"{}\"\n", kVersion, settings.device)),
          "cannot write {}", show_path(path));
}

}  // namespace anygpu

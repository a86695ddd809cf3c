// What people type: the settings, and the memory limit.

#include "base/settings.hpp"

#include "fuzz.hpp"

void anygpu::read_outside_bytes(std::string_view bytes) {
  ensure(read_bytes(bytes).value_or(0) >= 0, "a size is not negative");
  const std::filesystem::path path = scratch_folder() / "settings.ini";
  replace_file(path, bytes);
  const Settings settings = load_settings(path);
  save_settings(path, settings);
  ensure(load_settings(path).device == settings.device, "settings are read as they were saved");
}

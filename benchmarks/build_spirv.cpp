// Has the chosen device's driver build SPIR-V files, for scripts/check-amd. What the driver prints
// about each follows a line with the file's name.

#include <iostream>

#include "base/files.hpp"
#include "runtime/device_choice.hpp"

int main(int count, char** arguments) try {
  using namespace anygpu;
  const backend::DeviceInfo& info = shared_devices()[0];
  const std::unique_ptr<backend::Context> context = info.backend->open(info);
  for (const char* path : std::span(arguments, count).subspan(1)) {
    std::cerr << "\nbuilding " << path << '\n';
    context->build({{path, read_file(path).value()}});
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// A Darknet .cfg, a zero byte and the weights, through the whole compiler.

#include "frontends/models/darknet/import.hpp"
#include "fuzz.hpp"
#include "models.hpp"

void anygpu::read_outside_bytes(std::string_view bytes) {
  const std::string_view config = bytes.substr(0, bytes.find('\0'));
  const std::filesystem::path path = scratch_folder() / "net.cfg";
  replace_file(path, config);
  compile_model(darknet::import_model(read_lines(path),
                                      bytes.substr(std::min(config.size() + 1, bytes.size())),
                                      [](const std::filesystem::path& /*name*/) {
                                        return std::vector<Line>{{"", "a -1"}, {"", "b 0"}};
                                      }));
}

#include "runtime/tuning/tuning_results.hpp"

#include <array>
#include <sstream>

#include "base/error.hpp"
#include "base/files.hpp"

namespace anygpu {
namespace {

constexpr std::string_view kHeading = "anygpu tuning, version 1";
constexpr std::string_view kColumns =
    "# b m n k operands, rows columns item_rows item_columns depth inner, part, device";
constexpr std::array<std::string_view, 6> kOperands{"f32",  "f16",       "bf16",
                                                    "tf32", "loose-f16", "i8"};

}  // namespace

std::filesystem::path tuning_path(const std::filesystem::path& cache_folder) {
  return cache_folder / "tuning.txt";
}

TuningResults load_tuning(const std::filesystem::path& path) {
  TuningResults results;
  bool has_heading = false;
  for (const auto& [where, line] : read_lines(path)) {
    if (!has_heading) {
      require(line == kHeading, "{}: expected '{}'; a later version needs a later anygpu", where,
              kHeading);
      has_heading = true;
      continue;
    }
    std::istringstream fields(line);
    ProductSize size;
    TileChoice choice;
    Tile& tile = choice.tile;
    std::string operands;
    std::string device;
    unsigned inner = 0;
    fields >> size.b >> size.m >> size.n >> size.k >> operands >> tile.rows >> tile.columns >>
        tile.item_rows >> tile.item_columns >> tile.depth >> inner >> choice.part_length >> std::ws;
    require(std::getline(fields, device) && choice.part_length > 0 &&
                inner <= static_cast<unsigned>(Inner::Dots) && contains(kOperands, operands),
            "{}: expected {}", where, kColumns.substr(2));
    size.operands = static_cast<Operands>(position_of(kOperands, operands));
    tile.inner = static_cast<Inner>(inner);
    results[{device, size}] = choice;
  }
  return results;
}

void add_tuning(const std::filesystem::path& path, TuningResults results) {
  results.merge(load_tuning(path));
  std::string contents = text("{}\n{}\n", kHeading, kColumns);
  for (const auto& [key, choice] : results) {
    const auto& [device, size] = key;
    const Tile& tile = choice.tile;
    contents += text("{} {} {} {} {}  {} {} {} {} {} {:d}  {}  {}\n", size.b, size.m, size.n,
                     size.k, kOperands.at(static_cast<size_t>(size.operands)), tile.rows,
                     tile.columns, tile.item_rows, tile.item_columns, tile.depth,
                     static_cast<int>(tile.inner), choice.part_length, device);
  }
  require(replace_file(path, contents), "cannot write {}", show_path(path));
}

}  // namespace anygpu

// Times the contraction template's candidates on real layers, to check the cost model against.
// Prints one CSV row a candidate. Usage: sweep_tiles [SHARD SHARDS [build]]; with `build`, kernels
// are only built, so that several processes can fill the cache before one takes the times.

#include <iostream>

#include "base/text.hpp"
#include "layers.hpp"
#include "runtime/device_choice.hpp"
#include "runtime/executable.hpp"

namespace anygpu {
namespace {

/// The least of a few runs' kernel times, in microseconds.
double measure(Device& device, const Executable& executable, const std::vector<Buffer>& inputs) {
  double least = 1e30;
  for (int round = 0; round < 3; ++round) {
    executable.run(mapped(inputs, [](const Buffer& input) { return Argument{&input}; }));
    double total = 0;
    for (const TimedLaunch& launch : device.take_timed_launches()) {
      const auto [start, end] = launch.event->times();
      total += static_cast<double>(end - start) / 1000;
    }
    least = std::min(least, total);
  }
  return least;
}

/// The cost model's first candidates, with at most two lengths of part for a tile.
std::vector<TileChoice> contenders(const ProductSize& size, const DeviceProfile& profile) {
  std::vector<TileChoice> found;
  for (const TileChoice& choice : ranked_choices(size, Splitting::Allowed, profile)) {
    if (std::ranges::count(found, choice.tile, &TileChoice::tile) < 2) found.push_back(choice);
  }
  return sublist(found, 0, 40);
}

void sweep(int shard, int shards, bool only_build) {
  const auto devices = backend::discover_devices();
  Device device(devices[choose_device(devices, requested_device())]);
  device.take_times(true);
  std::cerr << "on " << device.profile().name << '\n';
  const std::vector<Layer> layers = real_layers();
  int turn = 0;
  // With matrix units, all layers come once more, in float16.
  for (size_t number = 0; number < layers.size() * (device.profile().matrix_unit ? 2 : 1);
       ++number) {
    const DType dtype = number < layers.size() ? DType::F32 : DType::F16;
    const Program program{"layer", layer_graph(layers[number % layers.size()], dtype)};
    ProductSize size;
    compile(program, device.profile(),
            {.allow_winograd = false,
             .choose_tile = [&](const ProductSize& asked, Splitting splitting) {
               if (splitting == Splitting::Allowed) size = asked;
               return choose_tile(asked, splitting, device.profile());
             }});
    std::vector<Buffer> inputs;
    for (const Type& type :
         program.graph.types(only_build ? Values() : program.graph.parameters())) {
      inputs.push_back(device.upload(type, std::string(type.bytes(), 0x3C)));
    }
    for (const TileChoice& choice : contenders(size, device.profile())) {
      if (turn++ % shards != shard) continue;
      const Executable executable(device, program,
                                  {.allow_winograd = false,
                                   .specialization = Specialization::Always,
                                   .choose_tile = [&](auto&&...) { return choice; }});
      if (only_build) continue;
      const Tile& tile = choice.tile;
      std::cout << text("{},{},{},{},{},{},{},{},{},{},{:.1f},{:.1f},{}\n", number, size.m, size.n,
                        size.k, tile.rows, tile.columns, tile.item_rows, tile.item_columns,
                        tile.depth, choice.part_length,
                        1e6 * estimate_seconds(size, choice, device.profile()),
                        measure(device, executable, inputs), size.b)
                << std::flush;
    }
  }
}

}  // namespace
}  // namespace anygpu

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  std::cout << "layer,m,n,k,rows,columns,item_rows,item_columns,depth,part,estimate_us,us,batch\n";
  anygpu::sweep(words.size() > 1 ? std::stoi(words[0]) : 0,
                words.size() > 1 ? std::stoi(words[1]) : 1, words.size() > 2);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

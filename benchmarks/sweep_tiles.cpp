// Times the contraction template's candidates on real layers, to check the cost model against.
// Prints one CSV row a candidate. Usage: sweep_tiles [SHARD SHARDS [build]]; with `build`, kernels
// are only built, so that several processes can fill the cache before one takes the times.

#include <iostream>

#include "base/text.hpp"
#include "ops/build.hpp"
#include "runtime/device_choice.hpp"
#include "runtime/executable.hpp"

namespace anygpu {
namespace {

/// No taps stands for the 36 products of a Winograd layer.
struct Layer {
  int64_t batch, side, channels, features, taps;
  bool filter_gradient = false;
};

Graph layer_graph(const Layer& layer, DType dtype) {
  Graph g;
  const auto tensor = [&](const Shape& shape) { return g.add_parameter({dtype, shape}); };
  if (layer.taps == 0) {
    const Value tiles = tensor({36, layer.batch, layer.channels});
    const Value taps = tensor({36, layer.channels, layer.features});
    g.results = {contract(g, tiles, taps, {{0, 1, 2}, {0, 2, 3}, {0, 1, 3}}, dtype)};
    return g;
  }
  const Value x = tensor({layer.batch, layer.side, layer.side, layer.channels});
  const Window window{layer.filter_gradient ? layer.side : layer.taps, 1, layer.taps / 2,
                      layer.taps / 2};
  const Convolution forward{{0, 3, 1, 2}, {3, 2, 0, 1}, {0, 3, 1, 2}, {window, window}};
  const Convolution backward{{3, 0, 1, 2}, {3, 0, 1, 2}, {2, 3, 0, 1}, {window, window}};
  const Value other = layer.filter_gradient
                          ? tensor({layer.batch, layer.side, layer.side, layer.features})
                          : tensor({layer.taps, layer.taps, layer.channels, layer.features});
  g.results = {convolve(g, x, other, layer.filter_gradient ? backward : forward, dtype)};
  return g;
}

/// The least of a few runs' kernel times, in microseconds.
double measure(Device& device, const Executable& executable, const std::vector<Buffer>& inputs) {
  double least = 1e30;
  for (int round = 0; round < 3; ++round) {
    executable.run(each(inputs, [](const Buffer& input) { return Argument{&input}; }));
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
  return part(found, 0, 40);
}

void sweep(int shard, int shards, bool only_build) {
  const auto devices = backend::discover_devices();
  Device device(devices[choose_device(devices, requested_device())]);
  device.take_times(true);
  std::cerr << "on " << device.profile().name << '\n';
  const std::vector<Layer> layers{
      {1, 64, 4096, 4096, 1},       {8, 224, 64, 64, 3},           {8, 56, 256, 256, 3},
      {8, 28, 512, 512, 3},         {8, 14, 512, 512, 3},          {8, 224, 3, 64, 3},
      {8, 1, 25088, 4096, 1},       {16, 112, 32, 64, 1},          {16, 14, 512, 512, 1},
      {16, 7, 1024, 1024, 1},       {64, 56, 64, 256, 1},          {32, 12, 32, 32, 5},
      {16, 112, 32, 64, 1, true},   {16, 14, 512, 512, 1, true},   {64, 28, 128, 128, 3, true},
      {32, 12, 32, 32, 5, true},    {1568, 1, 256, 256, 0},        {392, 1, 512, 512, 0},
      {128, 1, 512, 512, 0},        {25088, 1, 64, 64, 0},         {4096, 1, 768, 768, 1},
      {64, 1, 256, 1024, 1},        {4096, 1, 768, 3072, 1},       {4096, 1, 3072, 768, 1},
      {4096, 1, 768, 768, 1, true}, {4096, 1, 768, 3072, 1, true}, {64, 14, 256, 256, 3},
      {64, 7, 512, 512, 3},         {64, 14, 1024, 256, 1},        {64, 14, 256, 256, 3, true}};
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

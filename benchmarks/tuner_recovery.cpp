// Gives the cost model wrong figures for the device, and shows how much of the loss the tuner wins
// back. Prints one CSV row a layer and mistake. Usage: tuner_recovery [SHARD SHARDS]

#include <chrono>
#include <iostream>

#include "base/text.hpp"
#include "layers.hpp"
#include "runtime/device_choice.hpp"
#include "runtime/tuning/search.hpp"
#include "runtime/tuning/trial.hpp"

namespace anygpu {
namespace {

std::map<std::string, DeviceProfile> mistakes_about(const DeviceProfile& real) {
  std::map<std::string, DeviceProfile> wrong;
  (wrong["few units"] = real).compute_units = ceil_div(real.compute_units, 16);
  (wrong["many units"] = real).compute_units *= 16;
  (wrong["slow memory"] = real).bytes_per_second /= 20;
  (wrong["few registers"] = real).registers_per_unit /= 8;
  return wrong;
}

void measure(size_t shard, size_t shards) {
  const auto devices = backend::discover_devices();
  Device device(devices[choose_device(devices, requested_device())]);
  std::cerr << "on " << device.profile().name << '\n';
  const std::vector<Layer> layers = real_layers();
  for (size_t number = shard; number < layers.size(); number += shards) {
    const Plan plan = compile({"layer", layer_graph(layers[number], DType::F32)}, device.profile(),
                              {.allow_winograd = false});
    const ProductSize& size = plan.products.begin()->first;
    Trial trial(device, plan.products.begin()->second.graph);
    const auto microseconds = [&](const TileChoice& choice) {
      return 1e6 * trial.measure(choice).value();
    };
    for (const auto& [mistake, wrong] : mistakes_about(device.profile())) {
      int trials = 0;
      const auto start = std::chrono::steady_clock::now();
      const TileChoice tuned = search_tiles(size, wrong, [&](const TileChoice& choice) {
        ++trials;
        return trial.measure(choice);
      });
      const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
      std::cout << text("{},{},{:.1f},{:.1f},{:.1f},{},{:.1f}\n", number, mistake,
                        microseconds(choose_tile(size, Splitting::Allowed, device.profile())),
                        microseconds(choose_tile(size, Splitting::Allowed, wrong)),
                        microseconds(tuned), trials, spent.count())
                << std::flush;
    }
  }
}

}  // namespace
}  // namespace anygpu

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  std::cout << "layer,mistake,right_us,wrong_us,tuned_us,trials,tuning_s\n";
  anygpu::measure(words.size() > 1 ? std::stoul(words[0]) : 0,
                  words.size() > 1 ? std::stoul(words[1]) : 1);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

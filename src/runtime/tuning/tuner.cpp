#include "runtime/tuning/tuner.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "runtime/stats.hpp"
#include "runtime/tuning/search.hpp"
#include "runtime/tuning/trial.hpp"

namespace anygpu {
namespace {

/// What we expect tuning a product to take, so that the share is earned before it is spent.
constexpr double kSecondsPerProduct = 4;

}  // namespace

Tuning requested_tuning() {
  const std::string word = lower_case(trim(environment("ANYGPU_TUNE").value_or("auto")));
  constexpr std::array<std::string_view, 4> words{"off", "keep", "auto", "now"};
  require(contains(words, word), "ANYGPU_TUNE is one of {}; not '{}'", join(words, ", "), word);
  return static_cast<Tuning>(position_of(words, word));
}

Tuner::Tuner(Device& device, Tuning mode, std::filesystem::path file)
    : device_(device), mode_(mode), file_(std::move(file)) {
  if (mode == Tuning::Off) return;
  try {
    remember(load_tuning(file_));
  } catch (const Error& error) {
    say(text("tuning results are not used: {}", error.what()));
  }
}

void Tuner::remember(const TuningResults& results) {
  const std::scoped_lock lock(mutex_);
  TunedTiles more = *tiles_;
  for (const auto& [key, choice] : results) {
    const auto& [name, size] = key;
    if (name == device_.profile().name &&
        contains(candidate_tiles(device_.profile(), size.operands), choice.tile))
      more.whole[size] = more.parts[split_size(size, choice.part_length)] = choice;
  }
  tiles_ = std::make_shared<TunedTiles>(std::move(more));
}

std::shared_ptr<const TunedTiles> Tuner::tiles() const {
  const std::scoped_lock lock(mutex_);
  return tiles_;
}

double Tuner::estimate(const Products& products) const {
  const DeviceProfile profile = device_.trusted_profile();
  const Strategy strategy{.tuned = tiles()};
  double seconds = 0;
  for (const auto& [size, product] : products) {
    seconds +=
        static_cast<double>(product.count) *
        estimate_seconds(size, strategy.tile_for(size, Splitting::Allowed, profile), profile);
  }
  return seconds;
}

Tuner::Products Tuner::worth_tuning(Products products) const {
  if (mode_ == Tuning::Off || mode_ == Tuning::Keep) return {};
  const double least =
      std::max(0.005 * estimate(products), 2 * device_.profile().seconds_per_launch);
  std::erase_if(products, [&](const auto& entry) { return estimate({entry}) < least; });
  std::erase_if(products, [&](const auto& entry) { return tiles()->whole.contains(entry.first); });
  return products;
}

bool Tuner::earn(double seconds) {
  const std::scoped_lock lock(mutex_);
  earned_ += kShareOfRunTime * seconds;
  return spent_ + kSecondsPerProduct <= std::min(earned_, kBudgetSeconds);
}

bool Tuner::is_spent() const {
  const std::scoped_lock lock(mutex_);
  return mode_ == Tuning::Automatic && spent_ + kSecondsPerProduct > kBudgetSeconds;
}

void Tuner::tune(const ProductSize& size, const Graph& product) {
  const auto start = std::chrono::steady_clock::now();
  try {
    Trial trial(device_, product);
    const TileChoice best =
        search_tiles(size, device_.trusted_profile(), [&](const TileChoice& choice) {
          const std::optional<double> seconds = trial.measure(choice);
          if (!seconds)
            say(text("a tile gave a wrong result on {}, and is not used", device_.profile().name));
          return seconds;
        });
    const TuningResults found{{{device_.profile().name, size}, best}};
    remember(found);
    add_tuning(file_, found);
  } catch (const Error& error) {
    if (debugging("tuning")) say(text("tuning failed: {}", error.what()));
  }
  const double seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  stats().tuning_milliseconds += static_cast<int64_t>(1000 * seconds);
  const std::scoped_lock lock(mutex_);
  spent_ += seconds;
}

}  // namespace anygpu

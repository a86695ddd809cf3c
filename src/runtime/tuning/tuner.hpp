#pragma once

#include <chrono>
#include <mutex>

#include "compiler/strategy.hpp"
#include "runtime/tuning/tuning_results.hpp"

namespace anygpu {

class Device;

enum class Tuning : uint8_t {
  Off,        ///< The cost model alone: the same choices, and so the same bits, on every run.
  Keep,       ///< Results that are there are used, and nothing more is tuned.
  Automatic,  ///< Hot products are tuned between runs, in a small share of the time.
  Now,        ///< They are tuned before a program first runs.
};

/// From ANYGPU_TUNE.
Tuning requested_tuning();

/// Replaces the cost model's tiles by ones that were timed on this device, and keeps them.
class Tuner {
 public:
  using Products = std::map<ProductSize, IsolatedProduct>;
  static constexpr double kShareOfRunTime = 0.05;
  static constexpr double kBudgetSeconds = 120;

  Tuner(Device& device, Tuning mode, std::filesystem::path file);

  Tuning mode() const { return mode_; }
  /// All that have been found so far.
  std::shared_ptr<const TunedTiles> tiles() const;

  /// The cost model's time for all of a program's products.
  double estimate(const Products& products) const;
  /// Those that matter to the program and are not tuned yet.
  Products worth_tuning(Products products) const;

  /// Counts a program's run towards the tuner's share, and says whether it may tune a product now.
  bool earn(double seconds);
  /// Whether the budget of a process is used up.
  bool is_spent() const;
  /// A product that cannot be tuned, for want of memory for instance, keeps the cost model's tile.
  void tune(const ProductSize& size, const Graph& product);

 private:
  void remember(const TuningResults& results);

  Device& device_;
  Tuning mode_;
  std::filesystem::path file_;
  mutable std::mutex mutex_;
  std::shared_ptr<const TunedTiles> tiles_ = std::make_shared<TunedTiles>();
  double earned_ = 0;
  double spent_ = 0;
};

}  // namespace anygpu

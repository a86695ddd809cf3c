#include "schedule/line_layout.hpp"

#include "schedule/duration.hpp"
#include "schedule/parameters.hpp"

namespace anygpu {
namespace {

/// Of one item's run in a scan, which is written out.
constexpr int64_t kMostCost = 800;
/// Lines side by side are not read in pieces narrower than this.
constexpr int64_t kFewestAcross = 4;
/// For each lane of a compute unit, so many items keep the memory busy.
constexpr int64_t kItemsPerLane = 4;

class Chooser {
 public:
  Chooser(LineWork& work, bool generic, const DeviceProfile& device)
      : work_(work), generic_(generic), device_(device) {}

  void operator()(const Scan& op) {
    const int64_t length = op.block > 0 ? op.block : hint(work_.length);
    const int64_t lines = hint(work_.outer * work_.inner) * ceil_div(hint(work_.length), length);
    int64_t cost = 1;
    for (const Body* body : {&work_.element, &work_.combine, &work_.combine, &work_.finish})
      cost += body->cost() + emulated_cost(*body, device_) / 8;
    work_.run = std::clamp<int64_t>(power_below(kMostCost / cost), 2,
                                    generic_ ? 8 : std::clamp<int64_t>(power_above(length), 2, 8));

    int64_t sharing = std::min(power_above(ceil_div(length, work_.run)), most_in_scan());
    if (generic_)
      sharing = sharing < 4 ? 1 : std::min<int64_t>(sharing < 64 ? 16 : 256, most_in_scan());
    if (work_.across) {
      const int64_t wanted = kItemsPerLane * device_.compute_units * device_.lanes_per_unit;
      const int64_t most = most_in_scan() / std::min(kFewestAcross, power_above(hint(work_.inner)));
      sharing = std::min({sharing, power_above(generic_ ? 16 : ceil_div(wanted, lines)),
                          std::max<int64_t>(most, 1)});
    }
    if (sharing == 1)
      work_.items = device_.is_cpu ? 1 : std::min<int64_t>(largest_group_, 64);
    else
      work_.items = std::max(sharing, std::min<int64_t>(work_.across ? 256 : 64, most_in_scan()));
    work_.lines = work_.items / sharing;
    if (generic_ || (work_.across && sharing > 1)) return;
    const Size extent = (work_.across ? work_.inner : work_.length).constant();
    work_.lanes =
        choose_lanes({&work_.element, &work_.finish}, work_.across ? 2 : 1, extent, false, device_);
    if (!work_.across) work_.lanes = std::min(work_.lanes, work_.run);
    if (work_.across && !device_.is_cpu) work_.lanes = 1;
  }

  void operator()(const DigitOrder& /*op*/) { work_.items = most_items_; }

  void operator()(const Fourier& op) {
    const int64_t length = product(op.radices);
    const int64_t lines = hint(work_.outer * work_.inner);
    const int64_t radix = std::ranges::max(op.radices);
    // A point takes eight bytes, and some are padding.
    const int64_t room =
        std::clamp<int64_t>(device_.local_bytes / 9, Fourier::kLongest, 2 * Fourier::kLongest);
    int64_t wanted = power_below(most_items_ * radix / length);
    if (!generic_) wanted = std::min(wanted, power_above(ceil_div(lines, device_.compute_units)));
    if (work_.across) wanted = std::max(wanted, 2 * kFewestAcross);
    work_.lines = std::min(wanted, power_below(room / length));
    work_.items = std::min(most_items_, power_above(work_.lines * length / radix));
  }

 private:
  static int64_t hint(const Index& size) { return size.constant().hint(); }

  /// For each item, local memory holds three totals, a run, and some padding.
  int64_t most_in_scan() const {
    const int64_t bytes = 8 * std::ssize(work_.start.results);
    return std::min(most_items_, power_below(device_.local_bytes / (12 * bytes)));
  }

  LineWork& work_;
  bool generic_;
  const DeviceProfile& device_;
  int64_t largest_group_ = power_below(std::min<int64_t>(device_.max_group_size, 256));
  /// That may meet in local memory.
  int64_t most_items_ = device_.is_cpu || device_.avoids(kSharedLines) ? 1 : largest_group_;
};

}  // namespace

void choose_layout(LineWork& work, bool generic, const DeviceProfile& device) {
  work.across = work.inner.constant().hint() > 1;
  std::visit(Chooser(work, generic, device), work.op);
}

}  // namespace anygpu

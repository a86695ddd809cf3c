#include "schedule/recompute.hpp"

#include "base/interrupt.hpp"
#include "ir/contraction.hpp"
#include "schedule/attention_tiles.hpp"
#include "schedule/launches.hpp"
#include "schedule/tracer.hpp"

namespace anygpu {
namespace {

constexpr int kMostLaunchesForOneTensor = 16;
/// In a row, without a lower peak.
constexpr int kMostIdleRounds = 48;
/// A tensor under such a part of another is kept for the other's sake, and not made again too.
constexpr int64_t kNegligible = 8;
/// A guess at how much faster products are on matrix units.
constexpr double kMatrixUnitGain = 8;

struct Recomputing {
  int64_t target = 0;  ///< It stops once the temporaries take no more.
  double share = 0;    ///< Of the program's estimated time, that it may add.
  bool only_maps = false;
};
constexpr Recomputing kUnnoticed{int64_t{256} << 20, 0.02, true};
constexpr double kBearableShare = 3;

/// The launches that make a tensor again.
struct Remaking {
  Value value = 0;
  int before = 0;  ///< Their position in the order.
  Ints launches;
  int64_t saved = 0;  ///< At the peak.
  double seconds = 0;
  Values provided;  ///< What they make, or keep alive longer.

  double worth() const { return static_cast<double>(saved) / seconds; }
};

class Recomputer {
 public:
  Recomputer(const Graph& graph, const std::vector<bool>& stored, Launches& launches,
             const DeviceProfile& device, Recomputing how)
      : graph_(graph), stored_(stored), launches_(launches), device_(device), how_(how) {
    for (int64_t number = 0; number < std::ssize(launches.all); ++number) {
      seconds_.push_back(estimate(launches.all[number], 0));
      for (const Value write : launches.all[number].writes) writer_[write] = number;
    }
  }

  Ints improve(Ints order) {
    double allowance = how_.share * std::reduce(seconds_.begin(), seconds_.end());
    const size_t longest = 4 * order.size();
    Ints best;
    int64_t lowest = INT64_MAX;
    for (int idle = 0; order.size() <= longest && idle < kMostIdleRounds; ++idle) {
      stop_if_interrupted();
      const std::vector<Launches::Stay> stays = launches_.stays(order);
      const Peak peak = Launches::peak(stays);
      if (peak.bytes < lowest) {
        lowest = peak.bytes;
        best = order;
        idle = 0;
      }
      if (peak.bytes <= how_.target) break;
      std::vector<Remaking> chosen = choose(candidates_at(peak, stays, order), peak, allowance);
      if (chosen.empty()) break;
      std::ranges::stable_sort(chosen, std::greater<>(), &Remaking::before);
      for (const Remaking& one : chosen)
        order.insert(order.begin() + one.before, one.launches.begin(), one.launches.end());
    }
    return best;
  }

 private:
  double estimate(const Launches::One& launch, double operations) const {
    double bytes = 0;
    for (const Value value : concat(launch.reads, launch.writes))
      bytes += static_cast<double>(graph_.bytes(value).hint());
    const double gain = device_.matrix_unit ? kMatrixUnitGain : 1;
    for (const int leader : launch.bundle.groups[0].leaders) {
      const Node& node = graph_.nodes()[leader];
      if (const auto* op = node.as<Contraction>()) {
        operations += static_cast<double>(graph_.elements(node.results[0]).hint()) *
                      static_cast<double>(matrix_form(graph_, *op, node.operands).k.size().hint()) /
                      gain;
      }
      if (node.is<FlashAttention>())
        operations += size_of_attention(graph_, node).flops() / 2 / gain;
      if (node.is<Reduce>())
        operations += static_cast<double>(graph_.elements(node.operands[0]).hint());
    }
    return device_.seconds_per_launch +
           std::max(bytes / device_.bytes_per_second, operations / device_.operations_per_second());
  }

  /// Those that save the most for their time and have nothing to do with each other, until the
  /// peak may well lie elsewhere. Their time is taken from the allowance.
  std::vector<Remaking> choose(std::vector<Remaking> candidates, Peak peak,
                               double& allowance) const {
    std::ranges::stable_sort(candidates, std::greater<>(), &Remaking::worth);
    int64_t wanted = std::min(peak.bytes - how_.target, peak.bytes / 32);
    std::vector<Remaking> chosen;
    for (Remaking& one : candidates) {
      const auto meets = [&](const Remaking& other) {
        return contains(one.provided, other.value) || contains(other.provided, one.value);
      };
      if (wanted <= 0) break;
      if (one.seconds > allowance || std::ranges::any_of(chosen, meets)) continue;
      wanted -= one.saved;
      allowance -= one.seconds;
      chosen.push_back(std::move(one));
    }
    return chosen;
  }

  std::vector<Remaking> candidates_at(Peak peak, const std::vector<Launches::Stay>& stays,
                                      const Ints& order) {
    is_alive_.assign(stored_.size(), false);
    first_run_.assign(launches_.all.size(), INT64_MAX);
    for (int64_t now = std::ssize(order); now-- > 0;) first_run_[order[now]] = now;
    const auto spans = [&](const Launches::Stay& stay) {
      return stay.lifetime.first <= peak.step && stay.lifetime.last >= peak.step;
    };
    for (const Launches::Stay& stay : stays) {
      if (spans(stay)) is_alive_[stay.value] = true;
    }
    std::vector<Remaking> candidates;
    for (const Launches::Stay& stay : stays) {
      const auto next = std::ranges::lower_bound(stay.reads, peak.step);
      if (!spans(stay) || stay.lifetime.first == peak.step || next == stay.reads.end() ||
          *next == peak.step || stay.lifetime.bytes < peak.bytes / 4096)
        continue;
      Remaking one{stay.value, static_cast<int>(*next), {}, stay.lifetime.bytes};
      tries_ = 0;
      if (make_again(stay.value, stay.lifetime.bytes, one)) candidates.push_back(std::move(one));
    }
    return candidates;
  }

  /// False if it cannot be done. `bytes` are those of the tensor that all this is for.
  bool make_again(Value value, int64_t bytes, Remaking& remaking) {
    if (++tries_ > kMostLaunchesForOneTensor) return false;
    const auto is_at_hand = [&](Value read) {
      return is_alive_[read] || launches_.bytes[read] <= bytes / kNegligible ||
             contains(remaking.provided, read);
    };
    int64_t launch = map_for(value);
    if (launch < 0 || !std::ranges::all_of(launches_.all[launch].reads, is_at_hand)) {
      if (!how_.only_maps && may_run_again(writer_[value])) launch = writer_[value];
    }
    if (launch < 0) return false;
    for (const Value read : Values(launches_.all[launch].reads)) {
      if (contains(remaking.provided, read)) continue;
      if (!is_at_hand(read)) {
        if (Remaking longer = remaking; make_again(read, bytes, longer)) {
          remaking = std::move(longer);
          continue;
        }
      }
      const int64_t overwriter = launches_.overwriter[read];
      if (overwriter >= 0 && first_run_[overwriter] < remaking.before) return false;
      if (!is_alive_[read]) remaking.saved -= launches_.bytes[read];
      if (4 * remaking.saved < bytes) return false;
      remaking.provided.push_back(read);
    }
    remaking.launches.push_back(launch);
    remaking.provided = concat(remaking.provided, launches_.all[launch].writes);
    remaking.seconds += seconds_[launch];
    return true;
  }

  bool may_run_again(int64_t launch) const {
    return std::ranges::none_of(launches_.all[launch].writes, [&](Value write) {
      const Node& node = graph_.producer(write);
      return launches_.bytes[write] == 0 || node.is_control() || node.is<Scatter>();
    });
  }

  /// A launch that makes the value alone from tensors that other launches write, or -1.
  int64_t map_for(Value value) {
    const auto [entry, is_new] = maps_.try_emplace(value, -1);
    if (!is_new || !is_pointwise(graph_.producer(value))) return entry->second;
    Group group{.followers = {value}, .elements = graph_.elements(value), .writes = {value}};
    Tracer tracer(graph_, stored_);
    tracer.compute(value, unflatten(Index::axis(0, group.elements), graph_.shape(value)));
    for (const Step& step : tracer.body.steps) {
      if (step.kind != Step::Kind::Load) continue;
      if (writer_[step.number] < 0 && !graph_.producer(step.number).is<Parameter, Constant>())
        return -1;
      add_once(group.reads, step.number);
    }
    group.scattered_reads = group.reads;
    entry->second = launches_.add({{group}});
    seconds_.push_back(estimate(launches_.all.back(),
                                static_cast<double>(tracer.body.cost() * group.elements.hint())));
    return entry->second;
  }

  const Graph& graph_;
  const std::vector<bool>& stored_;
  Launches& launches_;
  const DeviceProfile& device_;
  Recomputing how_;
  Ints writer_ = Ints(stored_.size(), -1);
  int tries_ = 0;  ///< For the present tensor.
  std::map<Value, int64_t> maps_;
  std::vector<double> seconds_;  ///< By launch.
  Ints first_run_;               ///< Likewise.
  std::vector<bool> is_alive_;   ///< By value, at the peak.
};

}  // namespace

std::vector<Bundle> recompute(const Graph& graph, const std::vector<bool>& stored,
                              std::vector<Bundle> bundles, const Aliases& aliases,
                              const DeviceProfile& device, int64_t budget) {
  const Recomputing how = budget > 0 ? Recomputing{budget, kBearableShare} : kUnnoticed;
  Launches launches(graph, std::move(bundles), aliases);
  Ints order = sequence(std::ssize(launches.all));
  if (Launches::peak(launches.stays(order)).bytes > how.target)
    order = Recomputer(graph, stored, launches, device, how).improve(std::move(order));
  return mapped(order, [&](int64_t number) { return launches.all[number].bundle; });
}

}  // namespace anygpu

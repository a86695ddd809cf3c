#include "schedule/arenas.hpp"

#include <map>

#include "base/lists.hpp"

namespace anygpu {
namespace {

/// Enough for the widest vector and for a whole memory transaction.
constexpr int64_t kAlignment = 256;
/// Less is not worth another pointer for a kernel, and neither is less than such a part of the
/// peak.
constexpr int64_t kLeastLent = 4096;
constexpr int64_t kLeastPartLent = 4096;

struct Tenant {
  int64_t begin;
  int64_t end;
  Lifetime lifetime;
};

/// The lowest offset at which the newcomer meets no tenant. Tenants are in order of offset.
int64_t first_gap(const std::vector<Tenant>& tenants, const Lifetime& newcomer) {
  int64_t offset = 0;
  for (const Tenant& tenant : tenants) {
    if (tenant.lifetime.last < newcomer.first || tenant.lifetime.first > newcomer.last) continue;
    if (offset + newcomer.bytes <= tenant.begin) break;
    offset = std::max(offset, round_up(tenant.end, kAlignment));
  }
  return offset;
}

/// Puts temporaries that are alive at the peak into lenders, each into the first that outlasts it.
std::map<int64_t, Packing::Location> lend(const std::vector<Lifetime>& temporaries,
                                          const Ints& largest_first,
                                          const std::vector<Lifetime>& lenders) {
  const Peak peak = peak_of(temporaries);
  const int64_t least = std::max(kLeastLent, peak.bytes / kLeastPartLent);
  Ints earliest_first = filtered(sequence(std::ssize(lenders)), [&](int64_t number) {
    return lenders[number].first > peak.step && lenders[number].bytes >= least;
  });
  std::ranges::stable_sort(earliest_first, {}, [&](int64_t n) { return lenders[n].first; });
  Ints used(lenders.size(), 0);
  std::map<int64_t, Packing::Location> lent;
  for (const int64_t number : largest_first) {
    const Lifetime& guest = temporaries[number];
    if (guest.bytes < least) break;
    if (guest.first > peak.step || guest.last < peak.step) continue;
    const auto host = std::ranges::find_if(earliest_first, [&](int64_t n) {
      return guest.last < lenders[n].first && used[n] + guest.bytes <= lenders[n].bytes;
    });
    if (host == earliest_first.end()) continue;
    lent[number] = {static_cast<int>(*host), used[*host]};
    used[*host] = round_up(used[*host] + guest.bytes, kAlignment);
  }
  return lent;
}

}  // namespace

Peak peak_of(const std::vector<Lifetime>& tensors) {
  Ints changes;
  for (const Lifetime& tensor : tensors) {
    changes.resize(std::max<size_t>(changes.size(), tensor.last + 2));
    changes[tensor.first] += tensor.bytes;
    changes[tensor.last + 1] -= tensor.bytes;
  }
  Peak peak;
  int64_t alive = 0;
  for (int step = 0; step < std::ssize(changes); ++step) {
    alive += changes[step];
    if (alive > peak.bytes) peak = {alive, step};
  }
  return peak;
}

Packing pack_into_arenas(const std::vector<Lifetime>& temporaries, int64_t arena_limit,
                         const std::vector<Lifetime>& lenders) {
  Ints largest_first = sequence(std::ssize(temporaries));
  std::ranges::stable_sort(largest_first, std::greater<>(),
                           [&](int64_t number) { return temporaries[number].bytes; });
  Packing packing{std::vector<Packing::Location>(temporaries.size()), {}};
  std::vector<std::vector<Tenant>> arenas;
  const auto lent = lend(temporaries, largest_first, lenders);
  for (const int64_t number : largest_first) {
    if (lent.contains(number)) continue;
    const Lifetime& lifetime = temporaries[number];
    for (int arena = 0;; ++arena) {
      if (arena == std::ssize(arenas)) {
        arenas.emplace_back();
        packing.arena_bytes.push_back(lifetime.bytes);
      }
      std::vector<Tenant>& tenants = arenas[arena];
      int64_t& size = packing.arena_bytes[arena];
      const int64_t offset = first_gap(tenants, lifetime);
      const int64_t end = offset + lifetime.bytes;
      if (offset > arena_limit || end > std::max(size, arena_limit)) continue;
      tenants.insert(std::ranges::upper_bound(tenants, offset, {}, &Tenant::begin),
                     {offset, end, lifetime});
      size = std::max(size, end);
      packing.locations[number] = {arena, offset};
      break;
    }
  }
  for (const auto& [number, place] : lent)
    packing.locations[number] = {static_cast<int>(arenas.size()) + place.arena, place.offset};
  return packing;
}

}  // namespace anygpu

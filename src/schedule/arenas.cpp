#include "schedule/arenas.hpp"

namespace anygpu {
namespace {

/// Enough for the widest vector and for a whole memory transaction.
constexpr int64_t kAlignment = 256;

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

}  // namespace

Packing pack_into_arenas(const std::vector<Lifetime>& temporaries, int64_t arena_limit) {
  Ints largest_first = sequence(std::ssize(temporaries));
  std::ranges::stable_sort(largest_first, std::greater<>(),
                           [&](int64_t number) { return temporaries[number].bytes; });
  Packing packing{std::vector<Packing::Location>(temporaries.size()), {}};
  std::vector<std::vector<Tenant>> arenas;
  for (const int64_t number : largest_first) {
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
  return packing;
}

}  // namespace anygpu

#pragma once

#include "base/numbers.hpp"

namespace anygpu {

/// A temporary tensor, needed from step `first` to step `last`.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct Peak {
  int64_t bytes = 0;
  int step = 0;  ///< The first at which so many are alive.
};

/// The most bytes that are alive at once.
Peak peak_of(const std::vector<Lifetime>& tensors);

struct Packing {
  struct Location {
    int arena = 0;
    int64_t offset = 0;
  };
  std::vector<Location> locations;
  Ints arena_bytes;
};

/// Lets temporaries that are never alive together share memory. No arena grows beyond
/// `arena_limit`, unless one tensor alone is larger. Each of the `lenders` has memory of its own,
/// and holds temporaries until its first step, as gradients hold activations. They are numbered
/// after the arenas.
Packing pack_into_arenas(const std::vector<Lifetime>& temporaries, int64_t arena_limit,
                         const std::vector<Lifetime>& lenders = {});

}  // namespace anygpu

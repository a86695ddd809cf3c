#include "runtime/stats.hpp"

namespace anygpu {
namespace {

Stats counts;
thread_local Stats* diverted = nullptr;

}  // namespace

Stats& stats() { return diverted != nullptr ? *diverted : counts; }

Uncounted::Uncounted() { diverted = &ignored_; }
Uncounted::~Uncounted() {
  diverted = nullptr;
  counts.tuning_kernels_built += ignored_.tuning_kernels_built;
}

}  // namespace anygpu

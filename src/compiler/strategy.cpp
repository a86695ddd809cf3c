#include "compiler/strategy.hpp"

#include "base/error.hpp"
#include "base/system.hpp"

namespace anygpu {

Strategy Strategy::for_less_memory() const {
  Strategy changed = *this;
  changed.favour = Favour::Memory;
  changed.allow_winograd = false;
  if (attention != Fusing::Never) changed.attention = Fusing::ToSaveMemory;
  return changed;
}

Strategy Strategy::for_dynamic_shapes() const {
  Strategy changed = *this;
  changed.specialization = Specialization::Never;
  changed.allow_winograd = false;
  changed.attention = Fusing::Never;
  return changed;
}

TileChoice Strategy::tile_for(const ProductSize& size, Splitting splitting,
                              const DeviceProfile& device) const {
  // The parts of a split sum take memory.
  if (splitting == Splitting::Allowed && favour == Favour::Memory)
    return {tile_for(size, Splitting::Done, device).tile, size.k};
  if (choose_tile) return choose_tile(size, splitting);
  if (specialization == Specialization::Never) return choose_common_tile(size, splitting, device);
  if (tuned) {
    const auto& known = splitting == Splitting::Allowed ? tuned->whole : tuned->parts;
    const auto found = known.find(size);
    if (found != known.end() &&
        contains(candidate_tiles(device, size.operands), found->second.tile))
      return found->second;
  }
  return anygpu::choose_tile(size, splitting, device);
}

Strategy requested_strategy() {
  const auto is_on = [](const char* variable) {
    const std::string word = lower_case(trim(environment(variable).value_or("on")));
    require(word == "on" || word == "off", "{} is on or off, not '{}'", variable, word);
    return word == "on";
  };
  Strategy strategy{is_on("ANYGPU_DEV_FOLD"), is_on("ANYGPU_WINOGRAD")};
  if (environment("ANYGPU_DEV_ATTENTION"))
    strategy.attention = is_on("ANYGPU_DEV_ATTENTION") ? Fusing::Always : Fusing::Never;
  return strategy;
}

}  // namespace anygpu

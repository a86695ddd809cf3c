#include "backend/vulkan/script.hpp"

#include "base/hash.hpp"

namespace anygpu::vulkan {
namespace {

bool conflict(const Access& a, const Access& b) {
  return a.span.chunk == b.span.chunk && (a.is_written || b.is_written) &&
         a.span.start < b.span.start + b.span.bytes && b.span.start < a.span.start + a.span.bytes;
}

Script::End end_of(const Span& span) {
  return {span.chunk->serial(), span.chunk->buffer(), static_cast<VkDeviceSize>(span.start)};
}

}  // namespace

bool ScriptWriter::has_room_for(const KernelLaunch& launch) const {
  return (script_.table.size() + launch.words.size()) * sizeof(uint32_t) <= Script::kTableBytes &&
         script_.timestamps + 2 <= Script::kMostTimestamps;
}

void ScriptWriter::keep(Resource& resource) {
  std::shared_ptr<Resource>& kept = resources_[resource.serial()];
  if (!kept) kept = resource.shared_from_this();
}

void ScriptWriter::order(std::span<const Access> accesses, bool stands_alone) {
  const auto depends = [&](const Access& access) {
    return std::ranges::any_of(since_barrier_,
                               [&](const Access& old) { return conflict(old, access); });
  };
  if (stands_alone || std::ranges::any_of(accesses, depends)) {
    script_.commands.emplace_back(Script::Barrier());
    since_barrier_.clear();
  }
  for (const Access& access : accesses) {
    since_barrier_.push_back(access);
    keep(*access.span.chunk);
  }
}

void ScriptWriter::stamp() {
  script_.commands.emplace_back(Script::Timestamp());
  ++script_.timestamps;
}

void ScriptWriter::launch(const KernelLaunch& launch) {
  order(launch.tensors, launch.is_timed);
  keep(*launch.pipeline);
  PushConstants constants{};
  if (needs_table(launch.words.size())) {
    const VkDeviceAddress address = table_ + script_.table.size() * sizeof(uint32_t);
    constants = {static_cast<uint32_t>(address), static_cast<uint32_t>(address >> 32)};
    script_.table.insert(script_.table.end(), launch.words.begin(), launch.words.end());
  } else {
    std::ranges::copy(launch.words, constants.begin());
  }
  script_.hash = std::accumulate(launch.words.begin(), launch.words.end(),
                                 mix(script_.hash, launch.pipeline->serial()), mix);
  if (launch.is_timed) stamp();
  for (int64_t done = 0; done < launch.grid.groups; done += most_groups_) {
    constants[kFirstGroupWord] = launch.grid.first_group + done;
    const uint32_t groups = std::min<int64_t>(launch.grid.groups - done, most_groups_);
    script_.commands.emplace_back(
        Script::Dispatch{launch.pipeline->serial(), launch.pipeline->get(), constants, groups});
  }
  if (launch.is_timed) stamp();
}

void ScriptWriter::copy(const Span& from, const Span& to) {
  if (from.bytes == 0) return;
  order(std::array{Access{from}, Access{to, true}});
  script_.has_copies = true;
  script_.hash = mix(mix(script_.hash, from.start), to.start);
  script_.commands.emplace_back(
      Script::Copy{end_of(from), end_of(to), static_cast<VkDeviceSize>(from.bytes)});
}

ScriptWriter::Finished ScriptWriter::take() {
  since_barrier_.clear();
  return {std::exchange(script_, {}), std::exchange(resources_, {})};
}

}  // namespace anygpu::vulkan

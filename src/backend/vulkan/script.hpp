#pragma once

#include <variant>

#include "backend/vulkan/arguments.hpp"
#include "backend/vulkan/memory.hpp"
#include "backend/vulkan/pipelines.hpp"

namespace anygpu::vulkan {

/// The commands of one submission, as a value. Equal scripts can share a command buffer.
struct Script {
  struct Dispatch {
    uint64_t pipeline_serial;
    VkPipeline pipeline;
    PushConstants constants;
    uint32_t groups;
    bool operator==(const Dispatch&) const = default;
  };
  struct End {
    uint64_t chunk_serial;
    VkBuffer buffer;
    VkDeviceSize offset;
    bool operator==(const End&) const = default;
  };
  struct Copy {
    End from;
    End to;
    VkDeviceSize bytes;
    bool operator==(const Copy&) const = default;
  };
  struct Barrier {
    bool operator==(const Barrier&) const = default;
  };
  struct Timestamp {
    bool operator==(const Timestamp&) const = default;
  };

  // The cheapest to compare come first.
  uint64_t hash = 0;
  uint32_t timestamps = 0;
  bool has_copies = false;
  std::vector<std::variant<Dispatch, Copy, Barrier, Timestamp>> commands;
  std::vector<uint32_t> table;  ///< The arguments that are too many to push.
  bool operator==(const Script&) const = default;

  /// The most that one command can put into the device's memory.
  static constexpr int64_t kTableBytes = 65536;
  static constexpr uint32_t kMostTimestamps = 256;
};

struct Access {
  Span span;
  bool is_written = false;
};

struct KernelLaunch {
  Pipeline* pipeline = nullptr;
  backend::Grid grid;
  std::vector<Access> tensors;
  std::vector<uint32_t> words;  ///< See arguments.hpp.
  bool is_timed = false;
};

/// Writes a script. A barrier comes only before a command that reads or overwrites what another has
/// written since the last barrier, or overwrites what another has read.
class ScriptWriter {
 public:
  /// `table` is where the script's table will lie.
  ScriptWriter(VkDeviceAddress table, uint32_t most_groups)
      : table_(table), most_groups_(most_groups) {}

  bool is_empty() const { return script_.commands.empty(); }
  bool has_room_for(const KernelLaunch& launch) const;
  void launch(const KernelLaunch& launch);
  void copy(const Span& from, const Span& to);

  struct Finished {
    Script script;
    std::map<uint64_t, std::shared_ptr<Resource>> resources;  ///< By serial.
  };
  /// Starts anew. The device must finish one script before it starts the next.
  Finished take();

 private:
  void order(std::span<const Access> accesses, bool stands_alone = false);
  void keep(Resource& resource);
  void stamp();

  VkDeviceAddress table_;
  uint32_t most_groups_;
  Script script_;
  std::map<uint64_t, std::shared_ptr<Resource>> resources_;
  std::vector<Access> since_barrier_;
};

}  // namespace anygpu::vulkan

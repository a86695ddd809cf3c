#pragma once

#include "runtime/program_cache.hpp"

namespace anygpu::inference {

/// What a model's plans compute from its weights alone, such as transformed filters. The plans of
/// all shapes share each such tensor. One that no run has used for a while is freed, since some
/// depend on the shape, as a slice of a table of positions does.
class PreparedWeights {
  struct Entry {
    Buffer buffer;  ///< Without memory while it is not computed.
    int64_t last_run = 0;
  };

 public:
  /// One plan's share.
  struct Handle {
    std::shared_ptr<const Graph> preparation;
    std::vector<std::shared_ptr<Entry>> entries;
  };

  PreparedWeights(Device& device, std::string name) : device_(device), name_(std::move(name)) {}

  /// The results of the preparation, which may be null, on those weights.
  std::vector<Argument> get(Handle& handle, const std::shared_ptr<const Graph>& preparation,
                            const std::vector<const Buffer*>& weights, bool is_dynamic);
  void start_run();

 private:
  std::shared_ptr<Entry> entry_for(const Graph& graph, Value result,
                                   const std::vector<const Buffer*>& weights);

  Device& device_;
  std::string name_;
  /// By the digest of the graph that makes the tensor, and the weights that it reads.
  std::map<std::pair<std::string, std::vector<const Buffer*>>, std::weak_ptr<Entry>> entries_;
  std::vector<std::shared_ptr<Entry>> computed_;
  int64_t run_ = 0;
  size_t next_cleanup_ = 0;  ///< At so many entries, those of plans that are gone are removed.
};

}  // namespace anygpu::inference

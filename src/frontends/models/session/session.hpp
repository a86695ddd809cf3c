#pragma once

#include <mutex>

#include "frontends/models/session/model.hpp"
#include "frontends/models/session/prepared_weights.hpp"

namespace anygpu::inference {

/// Runs a model on a device, and keeps a plan for each set of input shapes.
///
/// Where a shape or a branch depends on data, the model's graph is cut into stages. Each computes a
/// value that the host reads, and has a next stage for every such value that has been seen.
class Session {
 public:
  Session(Device& device, Model model);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  const Model& model() const { return model_; }
  Device& device() const { return device_; }
  /// Any thread may call it.
  std::vector<Buffer> run(const std::vector<Buffer>& inputs);

 private:
  struct Stage;
  using Held = std::map<Value, Buffer>;

  void check(const std::vector<Buffer>& inputs) const;
  std::unique_ptr<Stage> make_stage(const Trace& trace, const Held& held, const Values& wanted,
                                    const Values& live);
  /// Whether the stage is there and the cache still has its program, which is then held.
  bool take_up(const std::unique_ptr<Stage>& stage);
  void run_stage(Stage& stage, Held& held);

  Device& device_;
  Model model_;
  std::mutex mutex_;
  std::map<Weight, Buffer> weights_;
  PreparedWeights prepared_;
  std::map<std::vector<Shape>, std::unique_ptr<Stage>> first_stages_;
  int64_t stages_ = 0;
  int64_t runs_ = 0;
  std::shared_ptr<CachedProgram> running_;  ///< Of the stage that is next to run.
  uint64_t seed_;
  uint64_t family_ = seed_;
};

}  // namespace anygpu::inference

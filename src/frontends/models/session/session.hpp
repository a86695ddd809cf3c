#pragma once

#include <mutex>

#include "frontends/models/session/model.hpp"
#include "frontends/models/session/prepared_weights.hpp"

namespace anygpu::inference {

/// Runs a model on a device, and keeps a plan for each set of input shapes. From the second set on
/// it writes the model once with symbols for their sizes, and needs no trace for further ones.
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
  /// Gives the stage without its program, and that program.
  std::pair<std::shared_ptr<Stage>, Program> cut_stage(const Trace& trace, const Held& held,
                                                       const Values& wanted, const Values& live);
  std::shared_ptr<Stage> make_stage(const Trace& trace, const Held& held, const Values& wanted,
                                    const Values& live);
  /// The outputs, and the fault's code if there is one.
  Values write_model(Trace& trace, const std::vector<Type>& inputs) const;
  /// The one stage for these inputs, if a symbolic program serves them.
  std::shared_ptr<Stage> symbolic_stage(const Held& inputs);
  /// Whether the stage is there and the cache still has its program, which is then held.
  bool take_up(const std::shared_ptr<Stage>& stage);
  /// The smallest first, since streaming them needs the least room.
  std::vector<Buffer*> movable_weights();
  void run_stage(Stage& stage, Held& held);

  Device& device_;
  Model model_;
  std::mutex mutex_;
  std::map<Weight, Buffer> weights_;
  PreparedWeights prepared_;
  std::map<std::vector<Shape>, std::shared_ptr<Stage>> first_stages_;
  /// By the inputs' ranks, and their sizes of 0 and 1, which ops treat in ways of their own.
  std::map<Ints, ShapeFamily> families_;
  std::map<const Symbols*, std::shared_ptr<Stage>> symbolic_stages_;
  std::deque<std::shared_ptr<CachedProgram>> instances_;  ///< The latest.
  bool asks_ = false;  ///< Whether a size or a branch has depended on data.
  int64_t stages_ = 0;
  int64_t runs_ = 0;
  std::shared_ptr<CachedProgram> running_;  ///< Of the stage that is next to run.
  uint64_t seed_;
  uint64_t family_ = seed_;
};

}  // namespace anygpu::inference

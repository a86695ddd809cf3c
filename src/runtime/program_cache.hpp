#pragma once

#include "runtime/background.hpp"
#include "runtime/heat.hpp"
#include "runtime/shape_family.hpp"

namespace anygpu {

/// Removes a map's expired weak pointers, whenever it has doubled since the last time.
void erase_expired(auto& pointers, size_t& next_size) {
  if (pointers.size() < next_size) return;
  std::erase_if(pointers, [](const auto& entry) { return entry.second.expired(); });
  next_size = 2 * pointers.size() + 16;
}

/// Gives the results of a plan's preparation, which may be null, and keeps them for the next run.
using Preparer = std::function<std::vector<Argument>(const std::shared_ptr<const Graph>&)>;

/// A program with the executable that suits it now. It runs on the cost model's tiles at once, and
/// changes to a new executable when the tuner is through with its products, when memory is short,
/// or when its kernels are generic or symbolic and it has turned out hot.
class CachedProgram {
 public:
  /// A dynamic one gets kernels that take all their numbers as arguments.
  CachedProgram(Device& device, Program program, bool is_dynamic);
  CachedProgram(Device& device, Instance instance);

  /// The one that the next run takes.
  std::shared_ptr<const Executable> executable() const;

  bool is_dynamic() const { return is_dynamic_; }
  /// See Heat. Without a round, each use of a program of its form is one.
  void count_use(std::optional<int64_t> round = std::nullopt);

  ShapeFamily& family() const { return *family_; }
  std::unique_ptr<HeadStart> head_start() const;

  /// See run_plan(). Any thread may call it.
  Outcome run(const std::vector<Argument>& arguments, RunOptions options = {},
              const Preparer& prepare = nullptr);

 private:
  friend class ProgramCache;

  const Program& program();
  Strategy fastest() const;
  Strategy strategy() const;
  Allocator::Fit fit() const { return is_dynamic_ ? Allocator::Fit::Loose : Allocator::Fit::Exact; }
  void start();
  void plan_tuning();
  void specialize();
  void tune_one();
  /// Changes to an executable with fewer temporaries than `tried`, if there is one.
  bool use_less_memory(const Executable& tried, bool is_streaming);

  Device& device_;
  std::shared_ptr<ShapeFamily> family_;
  std::atomic<int64_t> last_use_ = 0;
  std::atomic<bool> is_dynamic_;

  mutable std::mutex mutex_;  ///< Guards all below.
  Program program_;
  std::optional<Instance> instance_;  ///< Stands for the program until that is needed.
  int64_t uses_of_stand_in_ = -1;     ///< Negative unless it runs on one.
  std::optional<Strategy> thrifty_;   ///< Since it was short of memory.
  int64_t tried_budget_ = INT64_MAX;  ///< The least so far.
  Heat heat_;
  std::shared_ptr<const Background::Result> specialized_;  ///< Under way, or failed.
  std::shared_ptr<const Executable> executable_;
  Tuner::Products untuned_;
  double seconds_per_run_ = 0;
};

/// A device's programs, for all front ends, by their form and its numbers. It keeps those that were
/// used last, up to a number of bytes. A front end that can find a program without writing its
/// graph keeps a weak pointer to it. Any thread may use it.
class ProgramCache {
 public:
  static constexpr int64_t kDefaultLimit = int64_t{256} << 20;
  /// Of the programs of one origin that no symbolic one serves, so many are specialised at once.
  static constexpr int64_t kFormsToSpecialize = 2;

  explicit ProgramCache(Device& device, int64_t limit_bytes = kDefaultLimit)
      : device_(device), limit_bytes_(limit_bytes) {}

  /// Counts a new form among those of one origin, such as a model, and says if they are many.
  bool has_many_forms(uint64_t origin);

  /// Null if it would take a compile.
  std::shared_ptr<CachedProgram> find(const Form& form);
  /// `is_one_of_many` is asked if the program must be compiled for its shape alone. If so, it is
  /// dynamic.
  using Question = std::function<bool()>;
  std::shared_ptr<CachedProgram> get(const Form& form, const ProgramWriter& write,
                                     const Question& is_one_of_many = nullptr);
  std::shared_ptr<CachedProgram> get(const Program& program,
                                     const Question& is_one_of_many = nullptr);
  /// For a framework that decides itself how long a program lives, and its constants with it.
  std::shared_ptr<CachedProgram> lend(const Program& program);

  Background& background() { return background_; }

  /// An estimate, of the programs that it keeps.
  int64_t bytes() const;

 private:
  struct Entry {
    std::weak_ptr<CachedProgram> program;
    std::shared_ptr<CachedProgram> kept;
    int64_t bytes = 0;
    bool expired() const { return program.expired(); }
  };

  struct Family {
    std::weak_ptr<ShapeFamily> shapes;  ///< It lives as long as one of its programs.
    std::deque<std::string> instances;  ///< Their keys, the oldest first.
    bool expired() const { return shapes.expired(); }
  };

  /// Without `write` it compiles nothing.
  std::shared_ptr<CachedProgram> obtain(const Form& form, const ProgramWriter& write,
                                        const Question& is_one_of_many, bool keeps);
  void let_go(Entry& entry);
  void evict();

  Device& device_;
  int64_t limit_bytes_;
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  std::map<std::string, Family> families_;  ///< By their forms' digests.
  std::map<uint64_t, int64_t> forms_;       ///< How many each origin has had.
  size_t next_family_cleanup_ = 0;
  int64_t bytes_ = 0;
  size_t next_cleanup_ = 0;  ///< At so many entries, those of programs that are gone are removed.
  Background background_;
};

}  // namespace anygpu

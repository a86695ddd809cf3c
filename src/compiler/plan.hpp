#pragma once

#include "kernel/generate.hpp"
#include "passes/passes.hpp"
#include "schedule/arenas.hpp"
#include "schedule/variants.hpp"

namespace anygpu {

/// Where a tensor lives while a plan runs.
struct Slot {
  /// A Number has no memory. It is an argument or a loop's counter, which kernels get by value.
  enum class Kind : uint8_t { Argument, Constant, Result, Temporary, Number };
  Kind kind = Kind::Temporary;
  int number = 0;  ///< Of the argument, constant or arena.
  int64_t offset = 0;
  Type type;
  Lifetime lifetime;
};

struct Cost {
  double flops = 0;
  Size bytes;
  double seconds = 0;  ///< A cautious estimate. It says in how many pieces the kernel is launched.
  Size points;         ///< See Kernel.
};

struct Launch {
  int kernel = 0;
  Size groups;
  std::vector<int> buffers;  ///< The slot of each of the kernel's global memories.
  Shape scalars;             ///< The bits of each.
  std::vector<int> numbers;  ///< Slots, passed after the scalars.
  std::vector<int> writes;   ///< The buffers that it writes. It only reads the others.
  Origin origin;
  Cost cost;
  bool may_be_cut = false;       ///< See Kernel.
  bool is_launch_bound = false;  ///< It is in a loop, and the host's time for its arguments counts.
};

struct Copy {
  int from = 0;
  int to = 0;
};

struct Command;
using Commands = std::vector<Command>;

/// Runs the body `trips` times, or else while the condition leaves true in slot `flag`.
struct Repeat {
  std::optional<Size> trips;
  Commands condition;
  int flag = 0;
  Commands body;
  /// After each trip, these slots of the state trade places with those that hold their next values.
  std::vector<Copy> swaps;
  int counter = -1;  ///< If not negative, the slot of a Number that counts the trips from 0.
};

/// Runs the branch that slot `selector` names, or the last.
struct Choose {
  int selector = 0;
  std::vector<Commands> branches;
};

/// Reads slots, calls a function on the host, and writes slots.
struct CallHost {
  int64_t function = 0;
  std::vector<int> operands;
  std::vector<int> results;
};

struct Command {
  std::variant<Launch, Copy, Repeat, Choose, CallHost> action;
};

/// A compiled program: a plain value, with no tie to a driver.
struct Plan {
  std::vector<NamedKernel> kernels;  ///< Each different one, once.
  std::vector<Variant> variants;     ///< That they use, likewise.
  Commands commands;
  std::vector<Slot> slots;  ///< The first are the arguments.
  std::vector<int> results;
  std::vector<bool> is_donated;  ///< For each argument: the plan may overwrite it.
  std::vector<std::shared_ptr<const Tensor>> constants;
  Ints arena_bytes;
  /// The slots of results, which serve as further arenas until they are written.
  Ints lenders;
  /// Of the fixed parameters, or null. Its results are the plan's last arguments.
  std::shared_ptr<const Graph> preparation;
  std::map<ProductSize, IsolatedProduct> products;  ///< For the tuner.

  int64_t temporary_bytes() const { return std::reduce(arena_bytes.begin(), arena_bytes.end()); }
  /// Of the results that are not written over arguments.
  int64_t result_bytes() const;
  /// The type of the largest tensor.
  Type largest() const;
};

std::string show(const Plan& plan);

}  // namespace anygpu

#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <span>
#include <unordered_map>

#include "python/torch_storages.hpp"

// Calls of ops are remembered by their signatures, so that each is worked out only once. The
// caller must hold the GIL.

/// One of the kernels that PyTorch calls.
struct Op {
  /// An argument whose number may change from call to call.
  struct Numeric {
    /// A value that is fixed. A default must be, since PyTorch hides it from Python.
    std::optional<anygpu::lazy::Number> usual;
  };

  static inline int64_t count = 0;

  int64_t id = ++count;
  /// By position. Empty until the op's first call.
  std::vector<std::optional<Numeric>> formals;
  bool has_forms = false;
};

/// What serves all calls of one signature.
struct Entry {
  static constexpr int kNone = -1;

  std::shared_ptr<anygpu::lazy::Recipe> recipe;
  std::vector<Blank> blanks;  ///< For the recipe's new cells.
  /// If the op returns only whole tensors: each one's number among those of the call and then the
  /// blanks, or kNone.
  std::optional<std::vector<int>> results;
};

/// What a recipe gets of a call's arguments, and as a key all else about them.
class Signature {
 public:
  struct Tensor {
    anygpu::lazy::Cell* cell;
    int64_t dtype;
    std::span<const int64_t> sizes;
    std::span<const int64_t> strides;
    int64_t offset;
  };
  /// Where one of the numbers comes from.
  struct Source {
    int position;         ///< Of an argument; or with a divisor, of a tensor whose offset it is.
    int64_t divisor = 0;  ///< Of all offsets that share the key.
    bool operator==(const Source&) const = default;
  };
  /// What calls share if their tensors have the same stand-ins.
  struct Pattern {
    std::vector<int64_t> key;
    std::vector<int64_t> sizes;  ///< 0, 1 and all sizes of the tensors, in order.
  };
  /// Each spells arguments in its own way, so they share no keys.
  enum class Reader { Python, Dispatcher };

  /// True inside a function that is being written down, and has no numbers to pass on.
  static thread_local bool fixes_numbers;

  void start(const Op& op, Reader reader);
  void add_word(int64_t word) { key_.push_back(word); }
  /// `position` is -1 in a list.
  void add_number(anygpu::lazy::Number number, int position);
  void add_tensor(const Tensor& tensor);

  /// An Entry, or null.
  nanobind::object find();
  void remember(nanobind::handle entry, bool depends_on_numbers);
  /// Whether a recipe gets the same from both.
  bool has_operands_of(const Signature& other) const;
  /// Of the last entry that was found.
  bool depends_on_numbers() const { return depends_on_numbers_; }

  /// Nothing if a tensor's elements overlap.
  std::optional<Pattern> pattern() const;

  /// Its offset holds only if it is not among the numbers.
  Tensor tensor(size_t number) const;
  int first_with_cell_of(size_t number) const;
  const Op& op() const { return *op_; }
  std::span<const int64_t> arguments() const { return std::span(key_).subspan(1); }
  const anygpu::bridge::Cells& cells() const { return cells_; }
  const std::vector<anygpu::lazy::Number>& numbers() const { return numbers_; }
  const std::vector<Source>& sources() const { return sources_; }

 private:
  std::vector<int64_t> key_with_numbers() const;

  const Op* op_ = nullptr;
  bool numbers_are_fixed_ = false;
  bool depends_on_numbers_ = false;
  std::vector<int64_t> key_;
  std::vector<size_t> starts_;  ///< Of each tensor's words in the key.
  anygpu::bridge::Cells cells_;
  std::vector<anygpu::lazy::Number> numbers_;
  std::vector<Source> sources_;
  std::unordered_map<const void*, int64_t> first_;  ///< Only of a call with many tensors.
};

/// A Form, or null.
nanobind::object find_form(const Signature::Pattern& pattern);
void remember_form(const Signature::Pattern& pattern, nanobind::handle form);

/// Makes a tensor's layout that of its stand-in: each size becomes its position in `all_sizes`, and
/// the strides keep their order and their gaps. False if elements overlap.
bool shrink(std::span<int64_t> sizes, std::span<int64_t> strides,
            std::span<const int64_t> all_sizes);

/// While the dispatcher has Python carry out a call that it could read: its signature.
extern thread_local Signature* missed_signature;

struct CallCounts {
  int64_t short_cuts = 0;    ///< Calls that were recorded without Python.
  int64_t python_calls = 0;  ///< Those whose signature Python read.
  int64_t from_forms = 0;    ///< Those that were new, and that Python did not work out.
  int64_t signatures = 0;    ///< In the table.
};
inline CallCounts call_counts;

#pragma once

#include <deque>

#include "ir/fit.hpp"
#include "runtime/executable.hpp"

namespace anygpu {

/// Writes a program of some form, with these for the form's numbers.
using ProgramWriter = std::function<Program(std::span<const Size>)>;

/// A program whose sizes are symbols, with its executable.
struct SymbolicProgram {
  SymbolicProgram(const std::vector<Ints>& examples, const std::vector<Role>& roles)
      : fit(examples, roles) {}

  Fit fit;
  Program program;
  std::optional<Executable> executable;
};

/// One of a symbolic program's shapes.
struct Instance {
  std::shared_ptr<const SymbolicProgram> symbolic;
  Binding binding;

  /// With plain sizes.
  Program program() const;
};

/// The programs of one form. From the shapes that it has met it makes a few symbolic programs,
/// which serve further ones without a compile. Any thread may use it.
class ShapeFamily {
 public:
  explicit ShapeFamily(Device& device, std::string digest = "")
      : device_(device), digest_(std::move(digest)) {}

  const std::string& digest() const { return digest_; }
  /// Guesses all numbers of a shape from the first ones, if those are enough.
  std::optional<Ints> complete(const Ints& first);
  std::optional<Instance> find(const Ints& numbers);
  /// Learns of a shape that it did not find, and compiles a symbolic program for it and its like.
  /// Nothing if it is the first, or if such programs have kept missing the next shape.
  std::optional<Instance> learn(const Form& form, const ProgramWriter& write);

  int64_t next_round() { return ++rounds_; }

 private:
  Device& device_;
  std::string digest_;
  std::atomic<int64_t> rounds_ = 0;
  std::mutex mutex_;  ///< Guards all below.
  std::vector<Ints> examples_;
  std::deque<std::shared_ptr<const SymbolicProgram>> programs_;  ///< The newest first.
  int64_t tries_ = 0;
};

}  // namespace anygpu

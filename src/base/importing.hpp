// What the importers of programs and models share. Their input is untrusted.
#pragma once

#include "base/error.hpp"

namespace anygpu {

constexpr int64_t kLargestRank = 32;
constexpr int kDeepestNesting = 64;
/// Calls that call each other twice over would otherwise grow without bound.
constexpr int64_t kMostOperations = 2'000'000;

/// An error that already says where it happened.
class LocatedError : public Error {
  using Error::Error;
};

/// Throws the error again with its location in front, unless an inner operation has added one.
[[noreturn]] inline void rethrow_located(const Error& error, const std::string& location) {
  const bool is_located = dynamic_cast<const LocatedError*>(&error) != nullptr;
  throw LocatedError(error.fault(), is_located ? error.what() : location + ": " + error.what());
}

}  // namespace anygpu

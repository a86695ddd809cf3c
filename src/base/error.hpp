#pragma once

#include <stdexcept>

#include "base/text.hpp"

namespace anygpu {

/// Whose fault a failure is. Front ends turn it into their framework's error class.
enum class Fault { InvalidInput, Unsupported, OutOfMemory, Driver, Interrupted, Internal };

class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

template <class... Args>
[[noreturn]] void fail(Fault fault, fmt::format_string<const Args&...> pattern,
                       const Args&... arguments) {
  throw Error(fault, text(pattern, arguments...));
}

/// Refuses bad input.
template <class... Args>
void require(bool holds, fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  if (!holds) fail(Fault::InvalidInput, pattern, arguments...);
}

/// Checks an invariant of our own.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) fail(Fault::Internal, "internal error, please report it: {}", invariant);
}

}  // namespace anygpu

#pragma once

#include "ir/index.hpp"

namespace anygpu {

/// Holds where none of its indices is negative. Bounds that ranges prove are dropped as they come.
class Guard {
 public:
  Guard& non_negative(const Index& index);
  Guard& below(const Index& index, const Index& limit) { return non_negative(limit - 1 - index); }
  Guard& within(const Index& index, Size extent) {
    return non_negative(index).below(index, extent);
  }
  Guard& also(const Guard& other);

  const std::vector<Index>& bounds() const { return bounds_; }
  bool always() const { return bounds_.empty(); }
  bool never() const { return !always() && bounds_.front() == -1; }
  bool holds(std::span<const int64_t> variables) const;

  /// The guard with `change` applied to each bound.
  Guard transform(const std::function<Index(const Index&)>& change) const;
  Guard substitute(const std::vector<Index>& values) const;

  auto operator<=>(const Guard&) const = default;

  static auto fields(auto& self) { return std::tie(self.bounds_); }

 private:
  std::vector<Index> bounds_;  ///< Sorted.
};

/// Sends the points of one tensor to the points of another. Its variables are the first tensor's
/// dimensions, followed by one for each entry of `dynamic`: an index that is read from a tensor at
/// run time and clamped into that range. Where the guard fails, a point is sent nowhere.
struct IndexMap {
  Coordinates coordinates;
  Guard guard;
  std::vector<Range> dynamic;

  bool operator==(const IndexMap&) const = default;
};

std::string show(const Guard& guard);
std::string show(const IndexMap& map);

}  // namespace anygpu

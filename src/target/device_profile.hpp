#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace anygpu {

/// What a tensor takes of a kernel's arguments.
constexpr int64_t kPointerBytes = 8;
constexpr int64_t kOffsetBytes = 4;

/// All that the compiler knows of a device. It is a plain value, so that we can compile for a card
/// that is not there, and tests can describe any card.
struct DeviceProfile {
  std::string name;
  /// A CPU runs a group's items one after another, so its kernels use wide vectors and no barriers.
  bool is_cpu = false;
  int64_t compute_units = 1;
  int64_t lanes_per_unit = 64;       ///< float32 multiply-adds that a unit starts in a cycle.
  int64_t wavefront = 64;            ///< Items that run in step.
  int64_t registers_per_item = 256;  ///< Of 32 bits. A kernel that wants more spills.
  int64_t registers_per_unit = 65536;
  int64_t vector_width = 4;  ///< The widest float32 load worth making.
  int64_t max_group_size = 256;
  int64_t local_bytes = int64_t{32} * 1024;  ///< 0 where local memory is no faster than global.
  int64_t local_bytes_per_unit = int64_t{64} * 1024;
  /// Terms of a product's inner loop that are written out. LLVM's AMD back end loads all their
  /// operands early, and with eight it takes 215 registers instead of 105.
  int64_t unrolled_terms = 4;
  /// Mesa ignores that, and writes out any loop whose trips it knows. On RDNA the result spills.
  bool unrolls_everything = false;
  /// The driver's rounding to float16 goes through scratch memory, or may not be to the nearest.
  bool rounds_halves_badly = false;
  int64_t max_argument_bytes = 1024;
  int64_t max_allocation_bytes = int64_t{1} << 30;
  int64_t memory_bytes = int64_t{4} << 30;
  double cycles_per_second = 1e9;
  double bytes_per_second = 200e9;  ///< An estimate: OpenCL does not report it.
  double seconds_per_launch = 5e-6;
  /// Longer work is cut up. Windows resets a GPU that spends two seconds on one submission.
  double seconds_per_submission = 0.25;
  /// The driver rounds float32 quotients and square roots correctly. Else kernels correct them.
  bool divides_exactly = false;
  bool has_float64 = false;             ///< Else it is computed in software.
  bool has_packed_halves = false;       ///< One instruction does two multiply-adds in float16.
  bool has_dot_products = false;        ///< One instruction sums four products of 8-bit integers.
  bool adds_floats_atomically = false;  ///< In global memory. Only users' kernels do.
  std::optional<int> matrix_unit;       ///< Its row in matrix_units().
  /// So many neighbouring items can hand each other values without memory. 1 if they cannot.
  int64_t subgroup_size = 1;

  std::vector<std::string> avoided;  ///< Variants of kernels that failed the self-test.

  bool avoids(std::string_view variant) const;
  double operations_per_second() const {
    return static_cast<double>(compute_units * lanes_per_unit) * cycles_per_second;
  }

  /// How many tensors one kernel may touch: each costs a pointer and an offset, and a quarter of
  /// the room is kept for sizes and scalars.
  int64_t max_kernel_buffers() const;
};

/// What `avoided` may hold, beside the variants of tiles.
constexpr const char* kHalfConversions = "the driver's conversions of float16";
constexpr const char* kSubgroups = "subgroup operations";
constexpr const char* kLocalLoops = "loops in one kernel";
constexpr const char* kSharedLines = "local memory in scans, sorts and FFTs";
constexpr const char* kWinograd = "Winograd's algorithm";
constexpr const char* kFusedAttention = "fused attention";

}  // namespace anygpu

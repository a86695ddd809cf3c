#pragma once

// The graph's primitives. All else is written in these by the functions of ops/build.hpp and its
// neighbours.

#include <variant>

#include "base/lists.hpp"
#include "ir/arithmetic.hpp"
#include "ir/index_map.hpp"

namespace anygpu {

struct Parameter {
  int number = 0;
  bool operator==(const Parameter&) const = default;
};

/// The same value everywhere.
struct Splat {
  Scalar value;
  bool operator==(const Splat&) const = default;
};

struct Constant {
  std::shared_ptr<const Tensor> tensor;
  bool operator==(const Constant& other) const { return *tensor == *other.tensor; }
};

/// Each element is a function of its coordinates.
struct Iota {
  Index value;
  bool operator==(const Iota&) const = default;
};

struct Elementwise {
  Fn fn = Fn::Add;
  bool operator==(const Elementwise&) const = default;
};

/// All data movement: reshape, transpose, broadcast, slice, pad, concatenate, window and gather.
/// Operands: source, fill, dynamic indices (s32); all but the source have the result's shape.
/// Each element is `source[map]`, or the fill's where the guard fails.
struct View {
  IndexMap map;
  bool operator==(const View&) const = default;
};

/// Its operand, in a buffer of its own: nothing is fused across it.
struct Materialize {
  bool operator==(const Materialize&) const = default;
};

/// Operands: n tensors of one shape, then n scalars to start from. The region takes n running
/// values and n new ones. Unless `ordered`, it must be associative and commutative, with the
/// start values as its identity.
struct Reduce {
  Ints dims;  ///< Ascending.
  bool ordered = false;
  bool operator==(const Reduce&) const = default;
};

// The next three work on tensors of [outer, length, inner], and give tensors of that shape. A
// *line* is the elements that differ only along the length.

/// The running totals of each line. Operands and region are those of a Reduce, but the region need
/// not be commutative.
struct Scan {
  int64_t block = 0;  ///< If not 0, the totals start anew at each multiple of it.
  bool operator==(const Scan&) const = default;
};

/// The positions (s32) of each line's elements (u32), in the stable order of their lowest bits.
struct DigitOrder {
  static constexpr int64_t kLength = 2048;
  static constexpr int kBits = 8;
  bool operator==(const DigitOrder&) const = default;
};

/// The discrete Fourier transform of each line. An element is the bits of a complex number, as u64.
/// The second operand holds the twiddle factors: for each stage but the last, which cuts lines of
/// n = radix * span points, exp(-2 pi i q m / n) as a matrix of [q from 1 to radix - 1, m < span].
struct Fourier {
  /// Such a line fits into the local memory of any card.
  static constexpr int64_t kLongest = 2048;
  Ints radices;  ///< Their product is the length. Each is odd or a power of two.
  bool operator==(const Fourier&) const = default;
};

/// How much exactness a product may give up, on a device where that makes it faster.
enum class Precision : uint8_t {
  Full,
  TensorFloat32,  ///< The factors may be rounded to ten bits of fraction.
  Float16,        ///< If the factors are float16, a few terms at a time may be summed in it.
};

/// A sum of products, written as in einsum: each dimension has a label, each label stands in at
/// least two places, and those that the result lacks are summed over in the order of `lhs`.
struct Contraction {
  Ints lhs;
  Ints rhs;
  Ints result;
  Precision precision = Precision::Full;
  /// Variable i is label i. Where this fails, one factor is zero, and the term does not count even
  /// if the other is infinite.
  Guard counted;
  bool operator==(const Contraction&) const = default;
};

/// How a window slides along one dimension.
struct Window {
  Size size = 1;
  int64_t stride = 1;
  Size pad_low = 0;
  Size pad_high = 0;
  int64_t input_dilation = 1;
  int64_t dilation = 1;

  Size positions(Size input_size) const;
  bool operator==(const Window&) const = default;
};

/// Stays whole until a pass that knows the device writes it as a contraction of views. Each layout
/// lists dimensions: batch (the filter's outputs), feature (its inputs), then the spatial ones.
struct Convolution {
  Ints input_layout;
  Ints filter_layout;
  Ints result_layout;
  std::vector<Window> windows;
  int64_t feature_groups = 1;
  int64_t batch_groups = 1;
  Precision precision = Precision::Full;
  /// The padding stands for no term at all, as in a transposed convolution, and not for zeros. An
  /// infinite weight then reaches only the results in which it meets the input.
  bool skips_padding = false;
  bool operator==(const Convolution&) const = default;
};

using Matrix = std::vector<std::vector<double>>;

/// Multiplies each small square in the first two dimensions of its operand by a constant matrix
/// from the left, and by its transpose from the right. `placement` sends the outcome into the
/// result, and reaches each element of that once.
///
/// Two more operands may define the outcome directly. Each has its shape and two more dimensions,
/// over which their products are summed. A square that is not all finite is computed that way.
struct Transform {
  Matrix matrix;
  IndexMap placement;

  /// The outcome's shape, before it is placed.
  Shape outcome(Shape operand) const;
  bool operator==(const Transform&) const = default;
};

/// Attention's kernel: sums of vectors, with a weight for each row and column that is never stored.
/// The region makes a weight for each sum, from that point's short products and `given` elements.
/// See FlashAttention::Parts for the operands. Results: the sums, each f32[batch, rows, width].
///
/// A softmax has one sum, and its region gives an exponent x after the weight. Each weight is
/// multiplied by exp(x - m), where m is the largest x of the row, or 0 if that is minus infinity.
/// Two more results, f32[batch, rows], are that largest x, and the sum of those exponentials.
struct FlashAttention {
  static constexpr int64_t kBlock = 64;

  template <class Item>
  struct Parts {
    /// s32[batch, blocks of rows]: each takes the blocks of columns from `first` up to `end`.
    Item first, end;
    std::vector<Item> rows;     ///< f32[batch, rows, depth], for each product.
    std::vector<Item> columns;  ///< f32[batch, columns, depth], likewise.
    std::vector<Item> vectors;  ///< f32[batch, columns, width], for each sum.
    std::vector<Item> given;    ///< [batch, rows, columns], of any type.
  };

  int products = 1;
  int sums = 1;
  bool is_softmax = false;
  bool starts_with_last_rows = false;  ///< Since those may take the most columns.
  double share = 1;  ///< A guess at how many of the blocks it takes, for estimates.
  Precision precision = Precision::Full;

  template <class Item>
  Parts<Item> parts(const std::vector<Item>& operands) const {
    const size_t vectors = 2 + 2 * products;
    return {operands.at(0),
            operands.at(1),
            sublist(operands, 2, 2 + products),
            sublist(operands, 2 + products, vectors),
            sublist(operands, vectors, vectors + sums),
            sublist(operands, vectors + sums)};
  }
  bool operator==(const FlashAttention&) const = default;
};

/// Operands: target, updates, dynamic indices (s32, shaped as the updates). Each update is combined
/// into `target[map]` by the region, which takes the old value and the update. Only updates that
/// differ along `serial_dims` alone may meet, and those are applied in order. Others may meet
/// if they overwrite with the same value.
struct Scatter {
  IndexMap map;
  Ints serial_dims;
  bool is_sorted = false;  ///< Updates that meet are neighbours.
  bool is_atomic = false;  ///< Any updates may meet. The region is the sum or the maximum of s32.
  bool operator==(const Scatter&) const = default;
};

/// Regions: the condition and the body, each over all operands. With `trips`, the condition is
/// known to hold exactly that often and is never run.
struct Loop {
  std::optional<Size> trips;
  bool operator==(const Loop&) const = default;
};

/// Runs the region that the first operand (s32) names, or the last if it names none, on the others.
struct Branch {
  bool operator==(const Branch&) const = default;
};

/// Hands its operands to a function of the user's on the host, and takes the results from it.
struct HostCall {
  int64_t function = 0;  ///< See runtime/host_calls.hpp.
  bool has_effect = false;
  bool operator==(const HostCall&) const = default;
};

/// A user's own kernel, run by a grid of blocks of threads. It changes its first operands into the
/// results, and only reads the others.
struct UserKernel {
  std::string name;
  std::string code;  ///< Of one thread. See kernel/thread_code.hpp.
  Ints grid;         ///< Three sizes, as in `block`.
  Ints block;
  int64_t shared_bytes = 0;  ///< Of the shared array whose size the code leaves open.
  Ints operands;             ///< That each of the code's parameters points into, or -1 for none.
  Ints offsets;              ///< In those, in bytes.
  bool operator==(const UserKernel&) const = default;
};

using Op = std::variant<Parameter, Splat, Constant, Iota, Elementwise, View, Materialize, Reduce,
                        Scan, DigitOrder, Fourier, Contraction, Convolution, Transform,
                        FlashAttention, Scatter, Loop, Branch, HostCall, UserKernel>;

std::string_view name(const Op& op);

}  // namespace anygpu

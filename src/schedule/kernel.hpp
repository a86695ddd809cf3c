#pragma once

#include "schedule/body.hpp"
#include "schedule/tiles.hpp"

namespace anygpu {

/// Runs a body at each of `count` positions (variable 0), `rounds` times in turn (variable 1).
struct MapSection {
  Body body;
  Index count;
  Index rounds = 1;
  int64_t lanes = 1;
  /// If not 0, the body transposes: positions this far apart read neighbouring elements.
  Index row_length;
  /// If not 0, positions this far apart are unpacked from the same bytes, and an item takes both.
  int64_t twins = 0;
};

/// Independent sections share one launch.
struct MapWork {
  std::vector<MapSection> sections;
  int64_t items = 1;
  int64_t turns = 1;  ///< The rounds are cut into so many parts, each with groups of its own.
};

/// The parameters of the reduction template.
struct ReductionLayout {
  int64_t lanes = 1;
  bool along_rows = false;  ///< Lanes and neighbouring items take neighbouring terms, not results.
  int64_t result_items = 1;
  int64_t term_items = 1;  ///< Items that share a result and meet in local memory.
  /// For each dimension of the results, how many an item computes, so as to load their common
  /// inputs once. Empty for one each.
  Ints block;
  /// The terms as nested loops, if one item takes them all; the last `unrolled` are written out.
  Ints loops;
  int64_t unrolled = 0;
  /// Neighbouring terms that an item takes one by one, from loads that they share.
  int64_t run = 1;
};

/// Variable 0 counts results and variable 1 terms.
struct ReduceWork {
  Body start;    ///< The first running values.
  Body element;  ///< The terms.
  Body combine;  ///< Inputs: the running values, then the terms.
  Body finish;   ///< Inputs: the final values. Stores.
  Shape result_shape;
  Shape term_shape;
  Index results;
  Index terms;
  ReductionLayout layout;
  bool is_ordered = false;  ///< One item must take all terms of a result.
};

using Stage = std::variant<ReduceWork, MapSection>;

/// Reductions of rows and maps over them, one after the other.
struct RowWork {
  std::vector<Stage> stages;
  Index rows;
  Index length;
  int64_t rows_per_group = 1;
  int64_t items_per_row = 1;
};

/// All trips of a loop. Each group keeps its part of the state in local memory, and a stage's
/// variable 0 counts the positions of that part.
struct LoopWork {
  /// Further variables of all bodies. The trip is 0 before the loop, and `trips` after it.
  static constexpr int kGroup = 4;
  static constexpr int kTrip = 5;
  static constexpr int64_t kMostTrips = kNarrowLimit / 2;
  static Index trip() { return Index::variable(kTrip, {0, kMostTrips}); }

  struct Array {
    DType dtype;
    int64_t elements;
  };

  std::vector<Array> arrays;
  std::vector<MapSection> before;
  std::vector<Stage> stages;
  std::vector<MapSection> after;
  Index groups;
  Size trips;  ///< The kernel's first argument, so that loops of all lengths are alike.
  int64_t items = 1;
  double seconds = 0;  ///< Expected of all groups together.
};

/// See Scan, DigitOrder and Fourier. The variables are the three dimensions.
struct LineWork {
  std::variant<Scan, DigitOrder, Fourier> op;
  Body start;    ///< A scan's first running values, or the twiddle factor that variable 0 counts.
  Body element;  ///< The operands' elements.
  Body combine;  ///< A scan's, as in ReduceWork.
  Body finish;   ///< Inputs: the results' elements. Stores.
  Index outer, length, inner;
  int64_t lines = 1;    ///< Of a group. Each block of a scan counts as a line.
  int64_t items = 1;    ///< Of a group.
  bool across = false;  ///< Neighbouring items and lanes take neighbouring lines.
  int64_t lanes = 1;
  int64_t run = 1;  ///< The neighbours in a line that an item of a scan takes at a time.
};

/// Variable 0 counts tiles, and variable 1 the elements of one, before or after.
struct TransformWork {
  Body element;
  Body finish;   ///< Input: the transformed element. Stores.
  Guard exists;  ///< Where that has a place in the result.
  Matrix matrix;
  Index tiles;
  Body factors;       ///< Of a term of the direct sum, which variables 2 and 3 count.
  Coordinates terms;  ///< Empty if there is no direct sum.
  int64_t lanes = 1;
  int64_t items = 1;
};

/// How one operand of a contraction is best fetched.
struct Fetch {
  bool along_k = false;
  int64_t lanes = 1;  ///< In staged words.
};

struct ProductWork {
  enum Variable : uint8_t { B, M, N, K };
  Body rows;     ///< Of B, M and K.
  Body columns;  ///< Of B, N and K.
  Body finish;   ///< Of B, M and N. Input: the sum. Stores.
  Index b, m, n, k;
  Ints k_loops;  ///< K as nested loops; empty if its size comes at run time.
  Operands operands = Operands::Float32;
  Tile tile;  ///< With two terms to a word, an operand's body may give its bits, as u16.
  Fetch row_fetch;
  Fetch column_fetch;
  int64_t finish_lanes = 1;
  bool is_pipelined = false;
  int64_t unrolled_terms = 1;
  bool hides_trips = false;  ///< Of the inner loop, from the driver's compiler.
  int matrix_unit = 0;       ///< If the tile is on one.
  Body counted;              ///< Of all four: whether a term counts. Empty if all do.
};

/// See FlashAttention. Variables are those of a product of the rows and the columns.
struct AttentionWork {
  FlashAttention op;
  std::vector<ProductWork> products;  ///< Each without a `finish`.
  std::vector<ProductWork> sums;      ///< Each without `rows`: those are the weights.
  Body span;        ///< Of B, and M in blocks: the first block of columns, and the end.
  Body weigh;       ///< Inputs: the products. Gives what the region does.
  Body statistics;  ///< Of B and M. Inputs: a softmax's further results. Stores.
  /// Neighbouring groups take the same rows of each batch, so that all long ones start early.
  bool goes_by_rows = false;
};

/// A size or a scalar that is passed at launch and not built in.
struct RuntimeArgument {
  DType dtype = DType::S64;
  Size bits;
  bool is_size = false;  ///< If so, it has the type of the kernel's indices.
};

/// What a kernel does itself, because its driver lacks it or does it badly.
struct Workarounds {
  bool keeps_to_registers = false;  ///< It takes the address of no variable.
  bool converts_halves = false;
  bool corrects_quotients = false;
  bool emulates_float64 = false;
  int64_t subgroup_size = 1;  ///< Items that lie further apart meet in local memory.
};

/// One launch: what to compute, and the parameters of the template that computes it.
struct Kernel {
  std::variant<MapWork, ReduceWork, RowWork, LoopWork, LineWork, TransformWork, ProductWork,
               AttentionWork>
      work;
  std::vector<RuntimeArgument> arguments;
  std::string name;
  Origin origin;
  bool wide_indices = false;
  Workarounds workarounds;
  double flops = 0;
  Size bytes;               ///< That it must move: of each tensor, no more than all of it.
  double seconds = 0;       ///< See cautious_seconds().
  Size points;              ///< Its flops and seconds are for the hint of this, and grow with it.
  bool may_be_cut = false;  ///< Its groups may be launched in several runs, one after the other.

  std::vector<Body*> bodies();
  std::vector<const Body*> bodies() const;
};

std::vector<Body*> bodies_of(Stage& stage);
std::vector<const Body*> bodies_of(const Stage& stage);

}  // namespace anygpu

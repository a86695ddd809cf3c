#pragma once

#include "ir/graph.hpp"

namespace anygpu {

/// Writes one trip into a graph of its own: from the counter (an s32 scalar) and the state to the
/// next state. Tensors at the end of the state that it leaves out stay as they are.
using Trip = std::function<Values(Graph&, Value counter, const Values& state)>;

/// Appends a loop whose counter runs from 0 to `trips - 1`, and returns the last state.
Values counted_loop(Graph& graph, Size trips, const Values& state, const Trip& trip);

/// Writes a region of a loop from the state.
using LoopRegion = std::function<Values(Graph&, const Values& state)>;

/// Appends a loop that runs while the condition gives true. The body may leave tensors out, too.
Values loop_while(Graph& graph, const Values& state, const LoopRegion& condition,
                  const LoopRegion& body);

/// Whether a loop's state with that number starts as an s32 zero, and grows by one in each trip.
bool is_counter(const Graph& graph, Value start, const Graph& body, size_t number);

/// As an operand and as a result.
int64_t count_uses(const Graph& graph, Value value);

/// Whether the trips write all of the state with that number, a row each, and never read it. What
/// it starts with then does not matter.
bool fills_by_rows(const Graph& body, size_t number, Value counter, Size trips);

/// Runs a region of scalars on tensors of one shape, element by element. Nothing if the region
/// has more than arithmetic in it.
std::optional<Values> apply_region(Graph& graph, const Graph& region, const Values& arguments);

}  // namespace anygpu

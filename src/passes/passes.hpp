#pragma once

// Graph to graph, a file a pass. compile() lists them in order.

#include <map>

#include "ir/graph.hpp"
#include "schedule/tiles.hpp"

namespace anygpu {

/// Gives complex numbers and narrow types the integer types that hold their bits. No later stage
/// knows of them.
Graph erase_encodings(Graph graph);

/// A branch makes the host wait for its selector. Where the regions are elementwise and take less
/// time than that, as the update behind loss scaling may, all run and their results are selected.
Graph flatten_branches(Graph graph, const DeviceProfile& device);

/// Removes what costs time and changes no result: constant work, identities, chains of views,
/// arithmetic after a broadcast that could come before it, empty tensors.
Graph simplify(Graph graph, bool fold_constants);

/// Libraries often unpack weights into the slices of a new tensor. Each such write becomes a choice
/// between the slice and what was there, which a product can make as it loads.
Graph select_unpacked_slices(Graph graph);

/// A scatter that adds 16-bit floats into a new tensor, as an embedding's gradient does, sums in
/// float32. One that updates a tensor stays as it is: it may touch few of its elements.
Graph widen_scatters(Graph graph);

/// A scatter applies the updates that may meet one after the other. Where they are many, they are
/// sorted by their targets instead, so that the time follows their number whatever the indices are.
/// Those that overwrite need only find the last of each target.
Graph sort_scatters(Graph graph, const DeviceProfile& device);

/// Finds the loops that count up to a constant, so that they run without reading their condition
/// back. What a loop never changes is read from before it, and dropped if it never reads it either.
/// If that is a broadcast, the loop gets its source.
Graph analyze_loops(Graph graph);

/// The host waits for the condition of a loop whose trips are not known. Where a trip takes less
/// time than that, several run between two looks, and those past the end change nothing.
Graph batch_trips(Graph graph, const DeviceProfile& device);

/// Takes products out of counted loops, where one large product can stand for one in each trip:
/// those of a sequence that is known beforehand, and those that are only summed up. A recurrent
/// layer is then left with the one product that depends on the trip before.
Graph hoist_products(Graph graph, const DeviceProfile& device);

/// A loop over layers that is trained keeps each trip's attention scores for the backward loop.
/// Both loops are written out, so that the gradients meet the scores' factors and can be fused.
Graph unroll_layers(Graph graph, const DeviceProfile& device);

enum class Fusing : uint8_t { Never, WhereFaster, ToSaveMemory, Always };
enum class Favour : uint8_t { Speed, Memory };

/// Writes attention and its gradients as sweeps, which store no scores, and leave out the blocks
/// that a mask hides. Each sweep makes the scores again.
Graph fuse_attention(Graph graph, const DeviceProfile& device, Fusing fusing);

/// Where the scores that are left would take too much of the device's memory, computes them for a
/// block of queries at a time, and again in the backward pass. Memory is then linear in the length.
Graph block_attention(Graph graph, const DeviceProfile& device, Favour favour);

/// Where convolutions have their channels first, as PyTorch's do, lays them and what follows from
/// them out with the channels last, which is the order that tiles and transforms read well.
Graph move_channels_last(Graph graph);

/// Takes what does not change along a gradient's sum out of it. In batch normalisation the rest no
/// longer depends on the backward pass, and is summed on the way by the forward one.
Graph factor_sums(Graph graph);

/// Writes 3x3 convolutions and their gradients with Winograd's algorithm, where the cost model
/// expects that to be faster: a quarter of the products, and more traffic.
Graph use_winograd(Graph graph, const DeviceProfile& device);

/// Writes each convolution as a contraction of two views. A dilated input, as in the gradient of
/// a strided convolution, is split into phases, so that its zeros are never multiplied.
Graph lower_convolutions(Graph graph, const DeviceProfile& device);

/// Tiles multiply floats, and on some devices signed bytes. So a product of small integers becomes
/// one of bytes, with the zero points' share taken off afterwards, or else one of floats, in parts
/// whose sums are exact.
Graph tile_integer_products(Graph graph, const DeviceProfile& device);

/// A contraction with nothing to reuse along one side (depthwise, matrix-vector) gains nothing from
/// tiles and becomes a sum of products. For a CPU, columns are copied to where vectors can load
/// them.
Graph lower_contractions(Graph graph, const DeviceProfile& device);

/// A reduction's schedule takes the last dimension for the one that is contiguous. Where a large
/// one reads through a transposition, its dimensions are put in the order of the memory.
Graph order_reductions(Graph graph, const DeviceProfile& device);

/// Moves the work that depends on the first `fixed` parameters alone, such as transforming filters,
/// into a graph of its own. Its results become further parameters.
Graph hoist_fixed_work(const Graph& graph, int fixed, Graph& preparation);

struct Slicing {
  int64_t largest = INT64_MAX;  ///< A stored tensor of more bytes is cut,
  int64_t piece = INT64_MAX;    ///< into pieces of at most so many.
};

/// Cuts large tensors into pieces that are stored apart, and the work that reads them likewise.
/// Parameters stay whole. So do the results, and the state of loops, which are filled piece by
/// piece. The sizes must be plain. For `aliases`, see Program.
Graph slice_tensors(Graph graph, const DeviceProfile& device, Slicing slicing,
                    const std::vector<int>& aliases);

/// A contraction with the views that it reads through, as a graph of its own.
struct IsolatedProduct {
  Graph graph;
  int64_t count = 0;  ///< How often a run computes one of its size.
};

/// One contraction of each size, for the tuner to time.
std::map<ProductSize, IsolatedProduct> isolate_products(const Graph& graph);

/// Cuts long sums with few results into parts that run side by side and a short sum of the parts.
/// That fills the device without atomics, so every run gives the same bits.
Graph split_sums(Graph graph, const DeviceProfile& device, const TileChooser& choose);

/// A tensor that is a result under another shape would be written twice, if views read it too. They
/// read the result instead.
Graph read_results(Graph graph);

}  // namespace anygpu

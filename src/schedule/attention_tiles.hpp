#pragma once

#include "schedule/kernel.hpp"

namespace anygpu {

struct AttentionSize {
  int64_t batch = 1, rows = 1, columns = 1;
  Ints depths;  ///< Of each product.
  Ints widths;  ///< Of each sum.
  Operands operands = Operands::Float32;
  double share = 1;  ///< See FlashAttention.

  double flops() const;
};

/// Operands count as 16-bit only if all are of one such type, the weights too.
AttentionSize size_of_attention(const Graph& graph, const Node& node);
AttentionSize size_of_attention(const AttentionWork& work);

/// The tile of a sweep's products; nothing if the device has no room for it.
std::optional<Tile> attention_tile(const AttentionSize& size, const DeviceProfile& device);

/// The tile of a sum, in which each item holds the same rows as in that of the products.
Tile tile_of_sums(const Tile& products, int64_t width);

double estimate_seconds(const AttentionSize& size, const Tile& tile, const DeviceProfile& device);

}  // namespace anygpu

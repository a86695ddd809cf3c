#include "schedule/attention_tiles.hpp"

#include "target/cooperative_units.hpp"

namespace anygpu {
namespace {

constexpr int64_t kBlock = FlashAttention::kBlock;
constexpr int64_t kWidthStep = 32;

int64_t total(const Ints& terms) { return std::accumulate(terms.begin(), terms.end(), int64_t{0}); }

Ints padded_widths(const AttentionSize& size) {
  return mapped(size.widths, [](int64_t width) { return round_up(width, kWidthStep); });
}

/// Two stages of either side, and a block of weights.
int64_t staged_bytes(const AttentionSize& size, const Tile& tile, const DeviceProfile& device) {
  const int64_t widest = std::max(std::ranges::max(padded_widths(size)), kBlock);
  const int64_t blocks = 2 + kBlock / (tile.depth * tile.terms_per_word());
  return 4 * (blocks * tile.stage_words(kBlock, tile.is_cooperative(device)) +
              2 * tile.stage_words(widest, tile.is_cooperative(device)));
}

int64_t sums_per_item(const AttentionSize& size, const Tile& tile) {
  return (std::ssize(size.depths) * kBlock + total(padded_widths(size))) * kBlock / tile.items();
}

}  // namespace

double AttentionSize::flops() const {
  return 2 * share * static_cast<double>(batch * rows * columns) *
         static_cast<double>(total(depths) + total(widths));
}

AttentionSize size_of_attention(const Graph& graph, const Node& node) {
  const auto& op = std::get<FlashAttention>(node.op);
  const auto in = op.parts(node.operands);
  const auto length = [&](Value value) { return graph.shape(value)[2].hint(); };
  const Ints rows = hints(graph.shape(in.rows[0]));
  AttentionSize size{rows[0], rows[1], graph.shape(in.columns[0])[1].hint(),
                     mapped(in.rows, length), mapped(in.vectors, length)};
  size.share = op.share;
  const Graph& region = node.regions[0];
  const auto types = concat(mapped(concat(concat(in.rows, in.columns), in.vectors),
                                   [&](Value value) { return source_type(graph, value); }),
                            mapped(sublist(region.results, 0, op.sums),
                                   [&](Value value) { return region.dtype(value); }));
  if (is_half(types[0]) && std::ranges::count(types, types[0]) == std::ssize(types)) {
    size.operands = types[0] == DType::F16 ? Operands::Float16 : Operands::BFloat16;
  } else if (op.precision == Precision::TensorFloat32) {
    size.operands = Operands::TensorFloat32;
  }
  return size;
}

AttentionSize size_of_attention(const AttentionWork& work) {
  const ProductWork& first = work.products[0];
  return {first.b.constant().hint(),
          first.m.constant().hint(),
          first.n.constant().hint(),
          mapped(work.products, [](const ProductWork& one) { return one.k.constant().hint(); }),
          mapped(work.sums, [](const ProductWork& one) { return one.n.constant().hint(); }),
          first.operands};
}

std::optional<Tile> attention_tile(const AttentionSize& size, const DeviceProfile& device) {
  if (device.is_cpu || device.avoids(kFusedAttention)) return std::nullopt;
  const Inner inner = inner_for(size.operands, device);
  // The best first, as measured on an H200.
  using Blocks = std::vector<std::pair<int64_t, int64_t>>;
  // A compiler that has no registers for a pipeline has none for larger blocks either.
  const bool is_thrifty = is_pipelined({kBlock, kBlock, 8, 8, 8}, device);
  const Blocks plain = is_thrifty ? Blocks{{8, 4}, {4, 4}} : Blocks{{4, 4}};
  Blocks on_units = size.widths.size() > 1 ? Blocks{{4, 8}, {2, 8}} : Blocks{{2, 16}, {2, 8}};
  // Operands take more registers on such a unit, and larger blocks spill.
  if (cooperative_unit(device.matrix_unit.value_or(0)))
    on_units = is_thrifty ? Blocks{{4, 8}, {2, 8}} : Blocks{{2, 8}};
  const int64_t most_sums = (device.registers_per_item + 1) * (inner == Inner::Plain ? 2 : 3) / 4;
  for (const auto& [rows, columns] : inner == Inner::Plain ? plain : on_units) {
    for (int64_t depth = inner == Inner::Units ? 32 : 16; depth >= 8; depth /= 2) {
      const Tile tile{kBlock, kBlock, rows, columns, depth, inner};
      const int64_t terms = depth * tile.terms_per_word();
      const bool is_mostly_used = round_up(size.depths[0], terms) - size.depths[0] < terms / 2;
      if ((is_mostly_used || depth == 8) && tile.items() <= device.max_group_size &&
          !device.avoids(tile.variant()) &&
          tile.has_room_for(staged_bytes(size, tile, device), device) &&
          sums_per_item(size, tile) <= most_sums) {
        return tile;
      }
    }
  }
  return std::nullopt;
}

Tile tile_of_sums(const Tile& products, int64_t width) {
  Tile tile = products;
  tile.columns = round_up(width, kWidthStep);
  tile.item_columns = tile.columns / (products.columns / products.item_columns);
  return tile;
}

double estimate_seconds(const AttentionSize& size, const Tile& tile, const DeviceProfile& device) {
  // A group does the work of one long product. Making a weight counts as so many of its terms.
  const int64_t weighing = tile.on_units() ? 128 : 32;
  const int64_t terms =
      ceil_div(size.columns, kBlock) * (total(size.depths) + total(padded_widths(size)) + weighing);
  const auto taken = static_cast<int64_t>(size.share * static_cast<double>(terms));
  return estimate_seconds({size.batch, size.rows, kBlock, taken, size.operands}, {tile, taken},
                          device);
}

}  // namespace anygpu

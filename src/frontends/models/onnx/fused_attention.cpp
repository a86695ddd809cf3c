// ONNX Runtime's own operations for attention. Masks follow its kernels for the CPU.
#include "frontends/models/onnx/call.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;

constexpr double kLowest = std::numeric_limits<float>::lowest();

/// Whether each key is seen, as the scores are laid out. A vector has each line's end, and may go
/// on with its start.
Expr seen_keys(const Expr& mask, const Expr& scores) {
  const Size batch = scores.size(0);
  if (mask.rank() == 2) return mask.reshaped({mask.size(0), 1, 1, mask.size(1)}) > 0;
  if (mask.rank() == 3) return unsqueezed(mask, 1) > 0;
  if (mask.rank() != 1 || (mask.size(0) != batch && mask.size(0) != 2 * batch))
    fail(Fault::Unsupported, "a mask of [{}] is not supported", join(mask.shape(), ","));
  const Expr key = scores.positions(3);
  const Expr is_early = key < along(mask.sliced(0, 0, batch), 0, 4);
  return mask.size(0) == batch ? is_early
                               : is_early & (key >= along(mask.sliced(0, batch, 2 * batch), 0, 4));
}

/// Of queries, keys and values with their heads apart. The mask and the bias are inputs' numbers.
Exprs attended(C call, const Exprs& parts, size_t mask, size_t bias) {
  Expr scores = scores_of(call, parts[0], parts[1]);
  if (call.has(bias)) scores = scores + call.of_rank(bias, 4).to(scores.dtype());
  if (call.has(mask))
    scores = scores + where(seen_keys(call.in(mask), scores), call.number(0, scores.dtype()),
                            call.real("mask_filter_value", -10000));
  if (call.flag("unidirectional")) {
    const Expr own = scores.positions(2);
    const Expr last = own + own.filled_with(scores.size(3) - scores.size(2));
    scores = where(scores.positions(3) <= last, scores, kLowest);
  }
  const Expr weights = softmax(scores, 3).to(parts[2].dtype());
  return {heads_together(weighted_values(weights, parts[2])), scores};
}

/// From the queries, keys and values side by side. The cache holds both, along its first dimension.
Data self_attention(C call, const Expr& all, size_t mask, size_t past, size_t bias) {
  const int64_t third = all.size(2) / 3;
  const Ints widths = call.integers_for("qkv_hidden_sizes", 3, third);
  Exprs parts;
  int64_t start = 0;
  for (const int64_t width : widths) {
    parts.push_back(heads_apart(all.sliced(2, start, start + width), call.positive("num_heads")));
    start += width;
  }
  for (int64_t i = 0; call.has(past) && i < 2; ++i) {
    const Expr before = squeezed(call.of_rank(past, 5).sliced(0, i, i + 1), 0);
    parts[i + 1] = joined({before, parts[i + 1]}, 2);
  }
  const Expr result = attended(call, parts, mask, bias)[0].to(all.dtype());
  if (!call.wants(1)) return {result};
  return {result, joined({unsqueezed(parts[1], 0), unsqueezed(parts[2], 0)}, 0)};
}

Data attention(C call) {
  const Expr all = matmul(call.of_rank(0, 3), call.of_rank(1, 2));
  return self_attention(call, call.narrow(call.has(2) ? all + along(call.wide(2), 2, 3) : all), 3,
                        4, 5);
}

Data quantized_attention(C call) {
  const auto given = [&](size_t input) { return call.has(input) ? call.inputs[input] : Datum(); };
  const Data all = call.as(
      "com.microsoft.MatMulIntegerToFloat",
      {call.of_rank(0, 3), call.of_rank(1, 2), given(3), given(4), given(6), given(7), given(2)});
  return self_attention(call, all.at(0).as_tensor(), 5, 8, call.inputs.size());
}

Data multi_head_attention(C call) {
  const int64_t heads = call.positive("num_heads");
  // Five dimensions are [batch, length, heads, part, width].
  const auto unpacked = [&](size_t input, int64_t part) {
    const Expr x = call.of_rank(input, 5);
    return x.sliced(3, part, part + 1).reshaped({x.size(0), x.size(1), x.size(2) * x.size(4)});
  };
  Exprs parts = [&]() -> Exprs {
    if (!call.has(1)) return {unpacked(0, 0), unpacked(0, 1), unpacked(0, 2)};
    if (!call.has(2)) return {call.of_rank(0, 3), unpacked(1, 0), unpacked(1, 1)};
    return {call.of_rank(0, 3), call.in(1), call.in(2)};
  }();
  Size start = 0;
  for (Expr& part : parts) {
    // Keys and values whose heads are apart have their bias already.
    const Size width = part.rank() == 4 ? part.size(1) * part.size(3) : part.size(2);
    if (call.has(3) && part.rank() == 3)
      part = call.narrow(part.to(DType::F32) +
                         along(call.wide(3).sliced(0, start, start + width), 2, 3));
    if (part.rank() != 4) part = heads_apart(part, heads);
    start += width;
  }
  for (size_t i = 1; call.has(6) && i < 3; ++i)
    parts[i] = joined({call.of_rank(5 + i, 4), parts[i]}, 2);
  const Exprs results = attended(call, parts, 4, 5);
  return {call.narrow(results[0]), parts[1], parts[2], call.narrow(results[1])};
}

/// At positions [batch, length]. The table of sines follows that of cosines.
Expr rotated_at(C call, const Expr& x, const Expr& positions, size_t cosines, bool is_interleaved) {
  const auto angles = [&](size_t input) {
    const Expr all = call.of_rank(input, 2);
    const int64_t asked = call.integer("rotary_embedding_dim", 0);
    return Addressing::by_slice(all.shape(), positions, 0, Negatives::Outside, call.index_check())
        .take(call.wide(input))
        .sliced(2, 0, asked == 0 ? all.size(1) : Size(asked / 2));
  };
  return call.narrow(
      rotated(x.to(DType::F32), angles(cosines), angles(cosines + 1), is_interleaved));
}

Data rotary_embedding(C call) {
  const bool is_apart = call.in().rank() == 4;
  const int64_t heads = is_apart || call.integer("num_heads", 0) > 0
                            ? call.integer("num_heads", 0)
                            : int64_t{call.of_rank(0, 3).size(2)} /
                                  std::max<int64_t>(2 * call.of_rank(2, 2).size(1), 1);
  require(is_apart || heads > 0, "its table is wider than its input");
  const Expr x = is_apart ? call.in() : heads_apart(call.of_rank(0, 3), heads);
  const Expr positions =
      call.in(1).rank() == 2
          ? call.in(1)
          : call.of_length(1, 1).reshaped({1, 1}) +
                call.number(0, DType::S32, {1, x.size(2)}).positions(1).to(DType::S64);
  const Expr y = rotated_at(call, x, positions, 2, call.flag("interleaved"));
  return {is_apart ? y : heads_together(y)};
}

/// Each line of the batch has a length of its own, in a cache that may be longer than all.
Data group_query_attention(C call) {
  const int64_t heads = call.positive("num_heads");
  const int64_t shared = call.positive("kv_num_heads");
  const Expr all = heads_apart(call.of_rank(0, 3), call.has(1) ? heads : heads + 2 * shared);
  const auto part = [&](size_t input, int64_t start) {
    return call.has(1) ? heads_apart(call.of_rank(input, 3), shared)
                       : all.sliced(1, start, start + shared);
  };
  Exprs parts{all.sliced(1, 0, heads), part(1, heads), part(2, heads + shared)};
  const Size length = all.size(2);
  const Size total = call.known_size(call.of_length(6, 1));
  const Size room = std::max(total, call.has(3) ? call.of_rank(3, 4).size(2) : Size(0));
  const Expr ends = along(call.of_length(5, all.size(0)), 0, 4) + 1;
  // In a first prompt, the shorter lines are padded on the right.
  const Expr starts = where(equal(ends.filled_with(total), ends.filled_with(length)), 0,
                            ends - ends.filled_with(length));
  call.refuse_where((starts < 0) | (ends < 1) | (ends > ends.filled_with(room)),
                    "a length is out of range");
  const Expr own = starts + all.positions(2);
  if (call.flag("do_rotary")) {
    const Expr positions = call.has(9) ? call.of_rank(9, 2) : own.reshaped({all.size(0), length});
    for (const size_t i : {0, 1})
      parts[i] = rotated_at(call, parts[i], positions, 7, call.flag("rotary_interleaved"));
  }
  const Expr place = call.number(0, DType::S32, {1, 1, room, 1}).positions(2);
  for (const size_t i : {1, 2}) {
    const Expr fresh =
        where(place - starts < place.filled_with(length), parts[i].taken(2, place - starts), 0);
    const Expr before = call.has(3) ? call.of_rank(2 + i, 4) : parts[i].sliced(2, 0, 0);
    parts[i] = where(place < starts, before.padded(2, 0, room - before.size(2)), fresh);
  }

  Expr scores = scores_of(call, parts[0], parts[1]);
  if (const double cap = call.real("softcap", 0); cap > 0)
    scores = apply(Fn::Tanh, {scores / cap}) * cap;
  if (call.has(10)) {
    const Expr bias = call.of_rank(10, 4).to(scores.dtype());
    scores = scores + bias.padded(3, 0, room - bias.size(3));
  }
  const Expr key = scores.positions(3);
  Expr is_seen = (key <= own) & (key < ends);
  if (const int64_t window = call.integer("local_window_size", -1); window >= 0)
    is_seen = is_seen & (own - key < static_cast<double>(window));
  scores = where(is_seen, scores, kLowest);
  Expr weights = softmax(scores, 3);
  if (call.has(11) || call.integer("smooth_softmax", 0) == 1) {
    // One more key, with no value, takes a share.
    const Expr sink = call.has(11) ? along(call.of_length(11, heads).to(DType::F32), 1, 4)
                                   : call.number(0, DType::F32);
    const Expr most = larger(scores.reduced(Fn::Max, {3}), sink);
    const Expr powers = apply(Fn::Exp, {scores - most});
    weights = powers / (powers.reduced(Fn::Add, {3}) + apply(Fn::Exp, {sink - most}));
  }
  return {call.narrow(heads_together(weighted_values(call.narrow(weights), parts[2]))), parts[1],
          parts[2]};
}

}  // namespace

Lowerings fused_attention_lowerings() {
  return {{"com.microsoft.Attention", attention},
          {"com.microsoft.GroupQueryAttention", group_query_attention},
          {"com.microsoft.MultiHeadAttention", multi_head_attention},
          {"com.microsoft.QAttention", quantized_attention},
          {"com.microsoft.RotaryEmbedding", rotary_embedding}};
}

}  // namespace anygpu::onnx

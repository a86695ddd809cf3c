#include "frontends/models/onnx/call.hpp"
#include "ops/indexing.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;

/// As [batch, heads, length, width]. With three dimensions, the heads lie side by side in the last.
Expr split_heads(C call, size_t input, const char* heads) {
  if (call.in(input).rank() != 3) {
    const int64_t count = call.of_rank(input, 4).size(1);
    require(contains(Ints{0, count}, call.integer(heads, 0)), "'{}' is not that of its input, {}",
            heads, count);
    return call.in(input);
  }
  return heads_apart(call.in(input), call.positive(heads));
}

Expr merge_heads(C call, const Expr& x) {
  return call.narrow(call.in().rank() == 4 ? x : heads_together(x));
}

/// Each head several times in a row.
Expr repeat_heads(const Expr& x, int64_t heads, int64_t dim = 1) {
  if (x.size(dim) == heads) return x;
  require(x.size(dim) > 0 && heads % x.size(dim) == 0, "{} heads cannot share {}", heads,
          x.size(dim));
  Shape shape = x.shape();
  shape[dim] = heads;
  Coordinates at = axes_of(shape);
  at[dim] = at[dim] / std::max<int64_t>(heads / x.size(dim), 1);
  return x.with(view(x.graph(), x.value(), shape, {at}));
}

Expr masked(C call, Expr scores) {
  const auto allow = [&](const Expr& is_seen) { scores = where(is_seen, scores, -INFINITY); };
  const Expr key = scores.positions(3);
  if (call.has(3)) {
    const Expr given = with_rank(call.in(3), 4);
    const Expr mask = given.padded(3, 0, std::max<int64_t>(scores.size(3) - given.size(3), 0));
    if (mask.dtype() != DType::Pred) scores = scores + mask.to(scores.dtype());
    allow(mask.dtype() == DType::Pred ? mask : key < static_cast<double>(given.size(3)));
  }
  Expr own = scores.positions(2) + (call.has(4) ? static_cast<double>(call.in(4).size(2)) : 0);
  if (call.has(6)) {
    const Expr lengths = along(call.in(6).to(DType::S32), 0, 4);
    own = own + lengths - static_cast<double>(scores.size(2));
    allow(key < lengths);
  }
  if (call.flag("is_causal")) allow(key <= own);
  if (const int64_t left = call.integer("left_window_size", -1); left >= 0)
    allow(own - key <= static_cast<double>(left));
  if (const int64_t right = call.integer("right_window_size", -1); right >= 0)
    allow(key - own <= static_cast<double>(right));
  return scores;
}

Data attention(C call) {
  const auto with_past = [&](size_t input, size_t past) {
    const Expr now = split_heads(call, input, "kv_num_heads");
    return call.has(past) ? joined({call.in(past), now}, 2) : now;
  };
  const Expr keys = with_past(1, 4);
  const Expr values = with_past(2, 5);
  Exprs stages{scores_of(call, split_heads(call, 0, "q_num_heads"), keys)};
  const double cap = call.real("softcap", 0);
  stages.push_back(cap > 0 ? apply(Fn::Tanh, {stages[0] / cap}) * cap : stages[0]);
  stages.push_back(masked(call, stages[1]));
  stages.push_back(masked_softmax(stages[2], 3));
  const int64_t shown = call.integer("qk_matmul_output_mode", 0);
  require(shown >= 0 && shown <= 3, "'qk_matmul_output_mode' is from 0 to 3, not {}", shown);
  // A cache may hold anything beyond its length.
  const Expr valid =
      call.has(6) ? where(values.positions(2) < along(call.in(6).to(DType::S32), 0, 4), values, 0)
                  : values;
  return {merge_heads(call, weighted_values(stages[3], valid)), keys, values,
          call.narrow(stages[shown])};
}

Data flex_attention(C call) {
  const auto changed = [&](const char* name, const Expr& x) {
    if (!call.has_attribute(name)) return x;
    return call.scope.enter(call.body(name), {x.to(call.dtype("softmax_precision", x.dtype()))})
        .at(0)
        .as_tensor()
        .to(x.dtype());
  };
  const Expr scores = changed("score_mod", scores_of(call, call.of_rank(0, 4), call.of_rank(1, 4)));
  return {
      call.narrow(weighted_values(changed("prob_mod", softmax(scores, 3)), call.of_rank(2, 4)))};
}

Data rotary_embedding(C call) {
  const Expr x = split_heads(call, 0, "num_heads").to(computed_as(call.in().dtype()));
  const int64_t asked = call.integer("rotary_embedding_dim", 0);
  const int64_t half = (asked == 0 ? int64_t{x.size(3)} : asked) / 2;
  const auto angles = [&](size_t input) {
    const Expr all = call.wide(input);
    const Expr own = call.has(3) ? Addressing::by_slice(all.shape(), call.in(3), 0,
                                                        Negatives::Outside, call.index_check())
                                       .take(all)
                                 : all;
    return own.sliced(2, 0, half);
  };
  return {merge_heads(call, rotated(x, angles(1), angles(2), call.flag("interleaved")))};
}

/// The state is [batch, heads, key's width, value's width], and takes one token in each trip.
Data linear_attention(C call) {
  const std::string rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const int64_t heads = call.integer("v_num_heads", 0) == 0 ? call.positive("kv_num_heads")
                                                            : call.positive("v_num_heads");
  const int64_t readers = std::max(heads, call.positive("q_num_heads"));
  const int64_t batch = call.of_rank(0, 3).size(0);
  const int64_t length = call.in().size(1);
  const auto split = [&](size_t input, int64_t count) {
    return call.of_rank(input, 3)
        .to(DType::F32)
        .reshaped({batch, length, count, call.in(input).size(2) / std::max<int64_t>(count, 1)});
  };
  const Expr query = repeat_heads(split(0, call.positive("q_num_heads")), readers, 2);
  const Expr values = split(2, heads);
  const Shape shape{batch, heads, query.size(3), values.size(3)};
  const bool is_gated = rule.starts_with("gated");
  const bool corrects = rule.ends_with("delta");
  const Exprs start{
      call.has(3) ? call.in(3).to(DType::F32) : call.number(0, DType::F32, shape),
      call.number(0, DType::F32, {batch, length, readers, shape[3]}),
      call.number(0, DType::F32, concat({batch, call.wants(2) ? length : 0}, sublist(shape, 1))),
      query,
      repeat_heads(split(1, call.positive("kv_num_heads")), heads, 2),
      values,
      is_gated ? split(4, heads) : query,
      corrects ? split(5, call.in(5).size(2)) : query};
  const Exprs end = repeat(length, start, [&](const Expr& token, const Exprs& all) {
    const auto now = [&](size_t i) { return squeezed(all[i].taken(1, token), 1); };
    const auto kept = [&](size_t i, const Expr& row) {
      Values at(row.rank() + 1, token.filled(0).value());
      at[1] = token.value();
      return all[i].elements() == 0
                 ? all[i]
                 : token.with(dynamic_update_slice(token.graph(), all[i].value(),
                                                   unsqueezed(row, 1).value(), at));
    };
    const Expr decayed = is_gated ? all[0] * apply(Fn::Exp, {unsqueezed(now(6), 3)}) : all[0];
    const Expr update =
        corrects ? now(7) * (now(5) - contracted(now(4), "bhk", decayed, "bhkv", "bhv")) : now(5);
    const Expr state = decayed + unsqueezed(now(4), 3) * unsqueezed(update, 2);
    return Exprs{state,
                 kept(1, contracted(now(3), "bhk", repeat_heads(state, readers), "bhkv", "bhv")),
                 kept(2, state)};
  });
  const double scale = call.real("scale", 0) == 0 ? 1 / std::sqrt(static_cast<double>(shape[2]))
                                                  : call.real("scale", 0);
  const DType dtype = call.in(call.has(3) ? 3 : 0).dtype();
  return {call.narrow((end[1] * scale).reshaped({batch, length, readers * shape[3]})),
          end[0].to(dtype), end[2].to(dtype)};
}

}  // namespace

Expr heads_apart(const Expr& x, int64_t heads) {
  return x.reshaped({x.size(0), x.size(1), heads, x.size(2) / heads}).transposed({0, 2, 1, 3});
}

Expr heads_together(const Expr& x) {
  return x.transposed({0, 2, 1, 3}).reshaped({x.size(0), x.size(2), x.size(1) * x.size(3)});
}

Expr scores_of(C call, const Expr& query, const Expr& keys) {
  const double usual = 1 / std::sqrt(static_cast<double>(query.size(3)));
  const bool is_usual = call.op.type.starts_with("com.") && call.real("scale", 0) == 0;
  return contracted(query, "bhqd", repeat_heads(keys, query.size(1)), "bhkd", "bhqk") *
         (is_usual ? usual : call.real("scale", usual));
}

Expr weighted_values(const Expr& probabilities, const Expr& values) {
  return contracted(probabilities, "bhqk",
                    repeat_heads(values, probabilities.size(1)).to(probabilities.dtype()), "bhkd",
                    "bhqd");
}

Expr rotated(const Expr& x, const Expr& cosines, const Expr& sines, bool is_interleaved) {
  const Size half = cosines.size(2);
  const int64_t side = is_interleaved ? 4 : 3;
  const Shape front = sublist(x.shape(), 0, 3);
  const Expr pairs =
      x.sliced(3, 0, 2 * half).reshaped(concat(front, side == 4 ? Shape{half, 2} : Shape{2, half}));
  const Expr a = pairs.sliced(side, 0, 1);
  const Expr b = pairs.sliced(side, 1, 2);
  const Expr cosine = unsqueezed(unsqueezed(cosines, 1), side);
  const Expr sine = unsqueezed(unsqueezed(sines, 1), side);
  const Expr turned = joined({a * cosine - b * sine, a * sine + b * cosine}, side)
                          .reshaped(concat(front, {2 * half}));
  return joined({turned, x.sliced(3, 2 * half, x.size(3))}, 3);
}

Lowerings attention_lowerings() {
  return {{"Attention", attention},
          {"ai.onnx.preview.FlexAttention", flex_attention},
          {"RotaryEmbedding", rotary_embedding},
          {"LinearAttention", linear_attention}};
}

}  // namespace anygpu::onnx

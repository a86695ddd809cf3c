// Making tensors, and moving their elements by fixed rules.
#include "frontends/models/onnx/call.hpp"
#include "ops/sizes.hpp"

namespace anygpu::onnx {
namespace {

using C = const Call&;

Data make_constant(C call) {
  require(call.attributes.size() == 1, "it needs one value");
  const auto& [name, value] = *call.attributes.begin();
  if (value.tensor) return {call.scope.weight(value.tensor)};
  const auto shape = [is_list = name.ends_with('s')](int64_t count) {
    require(is_list || count == 1, "it needs one value");
    return is_list ? Shape{count} : Shape{};
  };
  if (name.starts_with("value_int"))
    return {tensor_of(call.graph(), as_shape(value.integers),
                      {DType::S64, shape(std::ssize(value.integers))})};
  if (!name.starts_with("value_float")) fail(Fault::Unsupported, "'{}' is not supported", name);
  return {call.table({DType::F32, shape(std::ssize(value.reals))}, value.reals)};
}

Data constant_of_shape(C call) {
  const Weight value = call.has_attribute("value") ? call.attribute("value").tensor : nullptr;
  require(!value || value->type.elements() == 1, "its value must have one element");
  return {Expr(call.graph(),
               splat(call.graph(), value ? value->at(0) : Scalar(), call.known_sizes(0)))};
}

Data shape_of(C call) {
  const int64_t rank = call.in().rank();
  const auto end = [&](const char* name, int64_t otherwise) {
    const int64_t given = call.integer(name, otherwise);
    return std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  const Shape sizes = sublist(call.in().shape(), end("start", 0), end("end", rank));
  return {tensor_of(call.graph(), sizes, {DType::S64, {std::ssize(sizes)}})};
}

/// Its length alone is asked, so that one plan serves every start.
Data range(C call) {
  const Expr start = call.wide(0).reshaped({});
  const Expr step = call.wide(2).reshaped({});
  const Expr span = call.wide(1).reshaped({}) - start;
  const Expr steps = is_float(span.dtype()) ? apply(Fn::Ceil, {span / step})
                                            : (span + step - apply(Fn::Sign, {step})) / step;
  const Size count = call.known_size(where(equal(step, 0), -1, larger(steps, 0)).to(DType::S64));
  require(count >= 0, "its step is zero");
  return {call.narrow(start +
                      call.number(0, DType::S32, {count}).positions(0).to(start.dtype()) * step)};
}

Data reshape(C call) {
  Shape shape = call.sizes("shape", 1);
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    if (shape[dim] >= 0 && shape[dim] <= 0 && !call.flag("allowzero"))
      shape[dim] = call.in().size(dim);
  }
  return {reshaped(call.in(), shape)};
}

Data flatten(C call) {
  const Shape shape = call.in().shape();
  const int64_t dim = call.integer("axis", 1) == std::ssize(shape)
                          ? std::ssize(shape)
                          : call.axis(std::ssize(shape), 1);
  return {call.in().reshaped({product(sublist(shape, 0, dim)), product(sublist(shape, dim))})};
}

Data squeeze(C call) {
  const Expr x = call.in();
  const bool names_them = call.has(1) || call.has_attribute("axes");
  const Ints dims = names_them ? from_front(call.list("axes", 1), x.rank())
                               : filtered(sequence(x.rank()), [&](int64_t dim) {
                                   return x.size(dim) >= 1 && x.size(dim) <= 1;
                                 });
  require(pick(x.shape(), dims) == Shape(dims.size(), 1), "an axis that it drops is not of size 1");
  return {x.reshaped(pick(x.shape(), other_dims(x.rank(), dims)))};
}

Data unsqueeze(C call) {
  const Ints axes = call.list("axes", 1);
  Shape shape(call.in().rank() + axes.size(), 1);
  const Ints kept = other_dims(std::ssize(shape), from_front(axes, std::ssize(shape)));
  for (int64_t i = 0; i < std::ssize(kept); ++i) shape[kept[i]] = call.in().size(i);
  return {call.in().reshaped(shape)};
}

Data expand(C call) {
  Shape shape = call.known_sizes(1);
  const Expr x = with_rank(call.in(), std::ssize(shape));
  shape = concat(Shape(x.rank() - shape.size(), 1), shape);
  for (int64_t dim = 0; dim < x.rank(); ++dim)
    shape[dim] = shape[dim] == 1 ? x.size(dim) : shape[dim];
  return {x.spread(shape)};
}

/// A dimension of a new size, whose positions come from the old ones by a formula.
Expr remapped(const Expr& x, int64_t dim, Size size,
              const std::function<Index(const Index&)>& source) {
  Shape shape = x.shape();
  shape.at(dim) = size;
  check_shape(shape);
  if (x.elements() == 0 || size == 0) return x.with(splat(x.graph(), {x.dtype()}, shape));
  Coordinates at = axes_of(shape);
  at[dim] = source(at[dim]);
  return x.with(view(x.graph(), x.value(), shape, {at}));
}

Data tile(C call) {
  Expr x = call.in();
  const Shape times = call.known_sizes(1);
  require(std::ssize(times) == x.rank(), "it needs {} repeats, and has {}", x.rank(), times.size());
  for (int64_t dim = 0; dim < x.rank(); ++dim) {
    const Size size = x.size(dim);
    check_shape({size, times.at(dim)});
    x = remapped(x, dim, size * times[dim], [&](const Index& at) { return at % size; });
  }
  return {x};
}

Data slice(C call) {
  Expr x = call.in();
  const Shape starts = call.sizes("starts", 1);
  const Shape ends = call.sizes("ends", 2);
  const bool has_axes = call.has(3) || call.has_attribute("axes");
  const Ints dims =
      from_front(has_axes ? call.list("axes", 3) : sequence(std::ssize(starts)), x.rank());
  const Ints steps = call.has(4) ? call.known_integers(4) : Ints(starts.size(), 1);
  require(
      ends.size() == starts.size() && dims.size() == starts.size() && steps.size() == starts.size(),
      "its starts, ends, axes and steps differ in length");
  for (size_t i = 0; i < starts.size(); ++i) {
    const Size size = x.size(dims.at(i));
    const int64_t step = steps.at(i);
    require(step != 0, "a step is zero");
    const auto inside = [&](Size at, Size least) {
      return std::min(std::max(at < 0 ? at + size : at, least), step > 0 ? size : size - 1);
    };
    const Size first = inside(starts[i], 0);
    const Size span = step > 0 ? inside(ends.at(i), 0) - first : first - inside(ends.at(i), -1);
    x = remapped(x, dims[i], std::max<Size>(ceil_div(span, std::abs(step)), 0),
                 [&](const Index& at) { return at * step + first; });
  }
  return {x};
}

Data split(C call) {
  const Expr x = call.in();
  const int64_t dim = call.axis(x.rank(), 0);
  const auto count = std::ssize(call.op.outputs);
  Ints sizes = call.list("split", 1);
  require(sizes.empty() || std::ssize(sizes) == count, "it has {} outputs for the parts {}", count,
          join(sizes, ","));
  require(call.integer("num_outputs", count) == count, "it has {} outputs, and 'num_outputs' is {}",
          count, call.integer("num_outputs", count));
  if (call.opset() >= 18) {
    require(sizes.empty() == call.has_attribute("num_outputs"),
            "it needs either the input 'split' or 'num_outputs'");
  } else {
    require(!sizes.empty() || x.size(dim) % count == 0, "{} does not make {} equal parts",
            x.size(dim), count);
  }
  for (int64_t rest = x.size(dim); std::ssize(sizes) < count; rest -= sizes.back())
    sizes.push_back(std::min<int64_t>(rest, ceil_div(x.size(dim), count)));
  require(std::reduce(sizes.begin(), sizes.end()) == x.size(dim), "the parts {} do not make {}",
          join(sizes, ","), x.size(dim));
  int64_t start = 0;
  return mapped(sizes, [&](int64_t size) {
    start += size;
    return Datum(x.sliced(dim, start - size, start));
  });
}

Data concatenate(C call) {
  const Exprs parts = mapped(call.inputs, std::mem_fn(&Datum::as_tensor));
  const int64_t dim = call.axis(parts.at(0).rank(), 0);
  const Exprs full = filtered(parts, [&](const Expr& x) { return x.size(dim) > 0; });
  return {full.empty() ? parts[0] : joined(full, dim)};
}

Data padded(C call) {
  Expr x = call.in();
  const Shape edges = call.sizes("pads", 1);
  const Ints dims = call.has(3) ? from_front(call.known_integers(3), x.rank()) : sequence(x.rank());
  require(edges.size() == 2 * dims.size(), "it needs two pads for each axis");
  const std::string mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  call.require_choice_in_opsets("mode", "wrap", 19);
  std::vector<Padding> paddings(x.rank());
  for (size_t i = 0; i < dims.size(); ++i) paddings[dims[i]] = {edges[i], edges[dims.size() + i]};
  if (mode == "constant") {
    const Expr fill = call.has(2) && call.in(2).elements() > 0
                          ? call.in(2).reshaped({})
                          : call.number(call.real("value", 0), x.dtype());
    return {x.with(pad(call.graph(), x.value(), paddings, fill.value()))};
  }
  for (const int64_t dim : dims) {
    const auto [low, high, interior] = paddings[dim];
    x = x.padded(dim, std::min<int64_t>(low, 0), std::min<int64_t>(high, 0));
    if (low <= 0 && high <= 0) continue;
    require(x.size(dim) > 0, "an empty axis has no edge");
    const auto last = static_cast<double>(x.size(dim) - 1);
    const Expr at =
        x.padded(dim, std::max<int64_t>(low, 0), std::max<int64_t>(high, 0)).positions(dim) -
        static_cast<double>(std::max<int64_t>(low, 0));
    const Expr mirrored = last - magnitude(magnitude(at) % std::max(2 * last, 1.0) - last);
    const Expr repeated = mode == "wrap" ? floor_remainder(at, at.filled(last + 1)) : mirrored;
    x = x.taken(dim, mode == "edge" ? at : repeated);
  }
  return {x};
}

Data center_crop_pad(C call) {
  Expr x = call.in();
  const Ints sizes = call.known_integers(1);
  const Ints dims = from_front(call.integers("axes", sequence(x.rank())), x.rank());
  require(sizes.size() == dims.size(), "it needs one size for each axis");
  for (size_t i = 0; i < dims.size(); ++i) {
    const int64_t growth = sizes.at(i) - x.size(dims[i]);
    x = x.padded(dims[i], growth / 2, growth - growth / 2);
  }
  return {x};
}

Data depth_to_space(C call) {
  const Shape in = call.of_rank(0, 4).shape();
  const int64_t block = call.positive("blocksize");
  const int64_t depth = in[1] / block / block;
  const Expr spread = call.choice("mode", {"DCR", "CRD"}) == "DCR"
                          ? call.in()
                                .reshaped({in[0], block, block, depth, in[2], in[3]})
                                .transposed({0, 3, 4, 1, 5, 2})
                          : call.in()
                                .reshaped({in[0], depth, block, block, in[2], in[3]})
                                .transposed({0, 1, 4, 2, 5, 3});
  return {spread.reshaped({in[0], depth, in[2] * block, in[3] * block})};
}

Data space_to_depth(C call) {
  const Shape in = call.of_rank(0, 4).shape();
  const int64_t block = call.positive("blocksize");
  const Ints order = call.choice("mode", {"DCR", "CRD"}) == "DCR" ? Ints{0, 3, 5, 1, 2, 4}
                                                                  : Ints{0, 1, 3, 5, 2, 4};
  const Expr blocks = call.in()
                          .reshaped({in[0], in[1], in[2] / block, block, in[3] / block, block})
                          .transposed(order);
  return {blocks.reshaped({in[0], in[1] * block * block, in[2] / block, in[3] / block})};
}

/// How far above the main diagonal each element lies.
Expr diagonal_offsets(const Expr& x) {
  return x.positions(from_front(-1, x.rank())) - x.positions(from_front(-2, x.rank()));
}

Data trilu(C call) {
  const Expr offset = diagonal_offsets(call.in()).to(DType::S64);
  const Expr edge = call.has(1) ? call.in(1).reshaped({}) : call.number(0, DType::S64);
  return {where(call.flag("upper", true) ? offset >= edge : offset <= edge, call.in(),
                call.number(0, call.in().dtype()))};
}

}  // namespace

Lowerings movement_lowerings() {
  return {
      {"Constant", make_constant},
      {"ConstantOfShape", constant_of_shape},
      {"Shape", shape_of},
      {"Size",
       [](C c) { return Data{tensor_of(c.graph(), {c.in().elements()}, {DType::S64, {}})}; }},
      {"Range", range},
      {"EyeLike",
       [](C c) {
         return Data{
             equal(diagonal_offsets(c.of_rank(0, 2)), static_cast<double>(c.integer("k", 0)))
                 .to(c.dtype("dtype", c.in().dtype()))};
       }},
      {"Reshape", reshape},
      {"Flatten", flatten},
      {"Squeeze", squeeze},
      {"Unsqueeze", unsqueeze},
      {"Transpose",
       [](C c) {
         const Ints dims = sequence(c.in().rank());
         return Data{c.in().transposed(
             from_front(c.integers("perm", {dims.rbegin(), dims.rend()}), c.in().rank()))};
       }},
      {"Expand", expand},
      {"Tile", tile},
      {"Slice", slice},
      {"Split", split},
      {"Concat", concatenate},
      {"Pad", padded},
      {"CenterCropPad", center_crop_pad},
      {"DepthToSpace", depth_to_space},
      {"SpaceToDepth", space_to_depth},
      {"Trilu", trilu},
  };
}

}  // namespace anygpu::onnx

#include "frontends/models/darknet/import.hpp"

#include <set>

#include "frontends/models/darknet/options.hpp"
#include "ops/layers.hpp"
#include "ops/movement.hpp"

namespace anygpu::darknet {
namespace {

using inference::Trace;
using inference::Weight;
using E = const Expr&;

/// From the network's input and the results of all layers so far, in that order.
using Write = std::function<Expr(Trace&, const Exprs& earlier)>;

struct Layer {
  int64_t channels = 0;
  Write write;
  std::string where;
};

Expr per_channel(Trace& trace, const Weight& values) {
  return trace.weight(values).reshaped({1, values->type.elements(), 1, 1});
}

Expr numbers(E like, const Shape& shape, const std::vector<double>& values) {
  return like.with(constant(like.graph(), Tensor::from({DType::F32, shape}, values)));
}

class Importer {
 public:
  Importer(const std::vector<Section>& sections, std::string_view weights) : rest_(weights) {
    require(!sections.empty() && sections[0].kind == "net", "the first section must be [net]");
    const Section& net = sections[0];
    layers_.push_back({net.integer("channels", 3, 1)});
    model_.inputs = {{"images",
                      DType::F32,
                      {{{-1, "batch"}, {layers_[0].channels}, {-1, "height"}, {-1, "width"}}}}};

    for (const Section& section : sublist(sections, 1)) note_unsupported(section);
    if (!unsupported_.empty())
      fail(Fault::Unsupported, "it has what is not supported: {}", join(unsupported_, "; "));

    // The version, and then the count of images seen, which has 64 bits from version 0.2 on.
    const Tensor version{Type{DType::S32, {3}}, take(12)};
    take(version.at(0).integer() * 10 + version.at(1).integer() >= 2 ? 8 : 4);
    for (const Section& section : sublist(sections, 1)) {
      layers_.push_back((this->*kinds().at(section.kind))(section));
      layers_.back().where = section.where;
    }
    require(rest_.empty(), "the weights have {} more than the network takes",
            show_bytes(std::ssize(rest_)));
    if (outputs_.empty()) add_output("output", layers_.size() - 1, std::nullopt);
  }

  inference::Model model() && {
    model_.write = [layers = std::move(layers_), outputs = outputs_](Trace& trace,
                                                                     const Exprs& inputs) {
      Exprs results = inputs;
      for (const Layer& layer : sublist(layers, 1)) {
        trace.graph.origin = std::make_shared<std::string>(text("layer {}", results.size() - 1));
        try {
          results.push_back(layer.write(trace, results));
        } catch (const Error& error) {
          fail(error.fault(), "{}: {}", layer.where, error.what());
        }
      }
      return pick(results, outputs);
    };
    return std::move(model_);
  }

 private:
  using Activation = Expr (*)(E);
  using Kind = Layer (Importer::*)(const Section&);

  static const std::map<std::string, Activation>& activations() {
    static const std::map<std::string, Activation> table{
        {"linear", [](E x) { return x; }},
        {"leaky", [](E x) { return where(x < 0, x * 0.1, x); }},
        {"relu", [](E x) { return larger(x, 0); }},
        {"logistic", sigmoid},
        {"tanh", [](E x) { return apply(Fn::Tanh, {x}); }},
        {"swish", [](E x) { return x * sigmoid(x); }},
        {"mish", [](E x) { return x * apply(Fn::Tanh, {softplus(x)}); }}};
    return table;
  }

  static const std::map<std::string, Kind>& kinds() {
    static const std::map<std::string, Kind> table{{"convolutional", &Importer::convolution},
                                                   {"maxpool", &Importer::max_pool},
                                                   {"route", &Importer::route},
                                                   {"shortcut", &Importer::shortcut},
                                                   {"sam", &Importer::shortcut},
                                                   {"upsample", &Importer::upsample},
                                                   {"yolo", &Importer::yolo},
                                                   {"dropout", &Importer::unchanged}};
    return table;
  }

  void note_unsupported(const Section& section) {
    if (const std::string name = section.word("activation", "linear");
        !activations().contains(name))
      unsupported_.insert(text("activation={}", name));
    if (!kinds().contains(section.kind)) {
      unsupported_.insert(text("[{}]", section.kind));
      return;
    }
    for (const std::string& name : unhonoured_options(section))
      unsupported_.insert(text("the option '{}' of [{}]", name, section.kind));
  }

  std::string take(int64_t bytes) {
    require(bytes <= std::ssize(rest_), "the weights end before layer {} has its own",
            layers_.size() - 1);
    return std::string(std::exchange(rest_, rest_.substr(bytes)).substr(0, bytes));
  }

  Weight take_weight(const Shape& shape) {
    check_shape(shape);
    return std::make_shared<Tensor>(Tensor{Type{DType::F32, shape}, take(4 * product(shape))});
  }

  void add_output(const std::string& name, size_t layer,
                  std::optional<std::vector<inference::Dimension>> dims) {
    outputs_.push_back(layer);
    model_.outputs.push_back({name, DType::F32, std::move(dims)});
  }

  /// Positions in `layers_` of those that a setting names. A negative number counts back.
  Ints earlier_layers(const Section& section, const std::string& name) const {
    return mapped(section.integers(name), [&](int64_t given) {
      const int64_t at = given < 0 ? std::ssize(layers_) + given : given + 1;
      require(at > 0 && at < std::ssize(layers_), "{}: there is no earlier layer {}",
              section.settings.at(name).where, given);
      return at;
    });
  }

  static int64_t stride(const Section& section, const char* axis) {
    return section.integer(axis, section.integer("stride", 1, 1), 1);
  }

  Layer convolution(const Section& section) {
    const int64_t filters = section.integer("filters", 1, 1);
    const int64_t size = section.integer("size", 1, 1);
    const int64_t dilation = size == 1 ? 1 : section.integer("dilation", 1, 1);
    const int64_t edge =
        dilation * (section.integer("pad", 0) != 0 ? size / 2 : section.integer("padding", 0));
    const auto window = [&](const char* axis) {
      return Window{size, stride(section, axis), edge, edge, 1, dilation};
    };
    const PlainConvolution how{{window("stride_y"), window("stride_x")},
                               section.integer("groups", 1, 1)};
    require(layers_.back().channels % how.groups == 0 && filters % how.groups == 0,
            "{}: 'groups' must divide the channels and the filters", section.where);
    // The biases, and with normalisation the scales, means and variances.
    const auto vectors = mapped(sequence(section.integer("batch_normalize", 0) != 0 ? 4 : 1),
                                [&](int64_t /*i*/) { return take_weight({filters}); });
    const Weight filter = take_weight({filters, layers_.back().channels / how.groups, size, size});
    const Activation activate = activations().at(section.word("activation", "logistic"));
    return {filters, [=](Trace& trace, const Exprs& earlier) {
              const auto own = [&](size_t i) { return per_channel(trace, vectors[i]); };
              const Expr sums = how.forward(earlier.back(), trace.weight(filter));
              return activate(
                  (vectors.size() == 1 ? sums : (sums - own(2)) * (own(1) / root(own(3) + 1e-5))) +
                  own(0));
            }};
  }

  Layer max_pool(const Section& section) {
    const int64_t size = section.integer("size", section.integer("stride", 1, 1), 1);
    const int64_t edges = section.integer("padding", size - 1);
    const auto window = [&](const char* axis) {
      return Window{size, stride(section, axis), edges / 2, edges - edges / 2};
    };
    const std::vector<Window> windows{{}, {}, window("stride_y"), window("stride_x")};
    return {layers_.back().channels, [=](Trace& /*trace*/, const Exprs& earlier) {
              return pooled(earlier.back(), Fn::Max, windows);
            }};
  }

  Layer route(const Section& section) {
    const Ints sources = earlier_layers(section, "layers");
    const int64_t groups = section.integer("groups", 1, 1);
    const int64_t group = section.integer("group_id", 0);
    int64_t channels = 0;
    for (const int64_t source : sources) {
      require(group < groups && layers_[source].channels % groups == 0,
              "{}: 'groups' must divide the channels, and 'group_id' be less", section.where);
      channels += layers_[source].channels / groups;
    }
    require(channels <= INT32_MAX, "{}: there are too many channels", section.where);
    return {channels, [=](Trace& /*trace*/, const Exprs& earlier) {
              return joined(mapped(pick(earlier, sources),
                                   [&](E x) {
                                     return x.sliced(1, x.size(1) / groups * group,
                                                     x.size(1) / groups * (group + 1));
                                   }),
                            1);
            }};
  }

  Layer shortcut(const Section& section) {
    const Ints sources = earlier_layers(section, "from");
    const Activation activate = activations().at(section.word("activation", "linear"));
    const Fn fn = section.kind == "sam" ? Fn::Mul : Fn::Add;
    return {layers_.back().channels, [=](Trace& /*trace*/, const Exprs& earlier) {
              Expr total = earlier.back();
              // Channels that only this layer has stay as they are.
              for (E x : pick(earlier, sources)) {
                if (sublist(x.shape(), 2) != sublist(total.shape(), 2) ||
                    (fn == Fn::Mul && x.size(1) != total.size(1)))
                  fail(Fault::Unsupported, "'from' names a layer of another size");
                total = apply(fn, {total, x.padded(1, 0, total.size(1) - x.size(1))});
              }
              return activate(total);
            }};
  }

  Layer upsample(const Section& section) {
    const int64_t times = section.integer("stride", 2, 1);
    const double scale = section.real("scale", 1);
    return {layers_.back().channels, [=](Trace& trace, const Exprs& earlier) {
              E x = earlier.back();
              check_shape(concat(x.shape(), {times, times}));
              const Shape shape{x.size(0), x.size(1), x.size(2) * times, x.size(3) * times};
              const Coordinates at = axes_of(shape);
              return x.with(view(trace.graph, x.value(), shape,
                                 {{at[0], at[1], at[2] / times, at[3] / times}})) *
                     scale;
            }};
  }

  Layer unchanged(const Section& /*section*/) {
    return {layers_.back().channels,
            [](Trace& /*trace*/, const Exprs& earlier) { return earlier.back(); }};
  }

  Layer yolo(const Section& section) {
    const std::vector<double> all = section.reals("anchors");
    const int64_t total =
        std::min<int64_t>(section.integer("num", INT32_MAX, 1), std::ssize(all) / 2);
    std::vector<double> anchors;
    for (const int64_t number : section.has("mask") ? section.integers("mask") : sequence(total)) {
      require(number >= 0 && number < total, "{}: there is no anchor {}", section.where, number);
      anchors.insert(anchors.end(), {all[2 * number], all[2 * number + 1]});
    }
    const int64_t count = std::ssize(anchors) / 2;
    const int64_t width = 5 + section.integer("classes", 20, 1);
    require(count * width == layers_.back().channels,
            "{}: [yolo] needs {} filters before it, not {}", section.where, count * width,
            layers_.back().channels);
    const double stretch = section.real("scale_x_y", 1);
    const bool is_squashed = section.integer("new_coords", 0) != 0;
    add_output(text("yolo_{}", layers_.size() - 1), layers_.size(), {{{-1, "batch"}, {}, {width}}});
    return {0, [=](Trace& /*trace*/, const Exprs& earlier) {
              const Shape in = earlier.back().shape();
              const Expr raw = earlier.back()
                                   .transposed({0, 2, 3, 1})
                                   .reshaped({in[0], in.at(2), in.at(3), count, width});
              const Expr unit = is_squashed ? raw : sigmoid(raw);
              const auto across_and_down = [&](const Shape& image) {
                return numbers(raw, {1, 1, 1, 1, 2},
                               {static_cast<double>(image[3]), static_cast<double>(image[2])});
              };
              const Expr offset = unit.sliced(4, 0, 2) * stretch - (stretch - 1) / 2;
              const Expr cell =
                  where(equal(offset.positions(4), 0), raw.positions(2), raw.positions(1))
                      .to(DType::F32);
              const Expr sides = raw.sliced(4, 2, 4);
              const Expr size = (is_squashed ? 4 * sides * sides : apply(Fn::Exp, {sides})) *
                                numbers(raw, {1, 1, 1, count, 2}, anchors);
              const Expr object = unit.sliced(4, 4, 5);
              return joined({(cell + offset) / across_and_down(in),
                             size / across_and_down(earlier[0].shape()), object,
                             object * unit.sliced(4, 5, width)},
                            4)
                  .reshaped({in[0], in[2] * in[3] * count, width});
            }};
  }

  std::string_view rest_;
  std::vector<Layer> layers_;  ///< The first stands for the input.
  std::vector<size_t> outputs_;
  std::set<std::string> unsupported_;
  inference::Model model_{"darknet"};
};

}  // namespace

inference::Model import_model(const std::vector<Line>& config, std::string_view weights) {
  return Importer(read_sections(config), weights).model();
}

}  // namespace anygpu::darknet

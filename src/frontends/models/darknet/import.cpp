#include "frontends/models/darknet/import.hpp"

#include <set>

#include "frontends/models/darknet/boxes.hpp"
#include "frontends/models/darknet/layers.hpp"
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
  std::vector<Weight> weights;  ///< A convolution's vectors, and then its filter.
};

Expr per_channel(Trace& trace, const Weight& values) {
  return trace.weight(values).reshaped({1, values->type.elements(), 1, 1});
}

/// The scales, means and variances follow the biases, if there are any.
Expr normalised(Trace& trace, E sums, const std::vector<Weight>& vectors) {
  const auto own = [&](size_t i) { return per_channel(trace, vectors[i]); };
  return (vectors.size() == 1 ? sums : (sums - own(2)) * (own(1) / root(own(3) + 1e-5))) + own(0);
}

Expr sign_of(E x) { return where(x > 0, x.filled(1), -1); }

/// At the size of `like`. Of a larger picture every so many pixels count, and a smaller one is
/// spread out between zeros.
Expr resampled(E x, E like) {
  if (sublist(x.shape(), 2) == sublist(like.shape(), 2)) return x;
  const int64_t step = std::max<int64_t>(x.size(3).hint() / like.size(3).hint(), 1);
  const int64_t gap = std::max<int64_t>(like.size(3).hint() / x.size(3).hint(), 1);
  if (step * gap == 1) fail(Fault::Unsupported, "'from' names a layer of another size");
  const Shape shape = concat(sublist(x.shape(), 0, 2), sublist(like.shape(), 2));
  IndexMap map{axes_of(shape)};
  for (const size_t dim : {2, 3}) {
    map.coordinates[dim] = spread_element(map.coordinates[dim] * step, x.size(dim), gap, map.guard);
  }
  return x.with(view(x.graph(), x.value(), shape, map));
}

class Importer {
 public:
  Importer(const std::vector<Section>& sections, std::string_view weights,
           const Neighbours& neighbours)
      : rest_(weights), neighbours_(neighbours) {
    require(!sections.empty() && sections[0].kind == "net", "the first section must be [net]");
    const Section& net = sections[0];
    layers_.push_back({net.integer("channels", 3, 1)});
    model_.inputs = {{"images",
                      DType::F32,
                      {{{-1, "batch"}, {layers_[0].channels}, {-1, "height"}, {-1, "width"}}}}};
    model_.about = {{"producer_name", "darknet"}};
    for (const std::string side : {"height", "width"}) {
      usual_.emplace_back(net.integer(side, 0));
      if (usual_.back() > 0) model_.about["metadata." + side] = text("{}", usual_.back());
    }

    for (const Section& section : sublist(sections, 1)) note_unsupported(section);
    if (!unsupported_.empty())
      fail(Fault::Unsupported, "it has what is not supported: {}", join(unsupported_, "; "));

    // The version, and then the count of images seen, which has 64 bits from version 0.2 on.
    const Tensor version{Type{DType::S32, {3}}, take(12)};
    if (std::max(version.at(0).integer(), version.at(1).integer()) > 1000)
      fail(Fault::Unsupported, "the weights are of a version that stores matrices transposed");
    take(version.at(0).integer() * 10 + version.at(1).integer() >= 2 ? 8 : 4);
    for (const Section& section : sublist(sections, 1)) {
      layers_.push_back(plain_layers().contains(section.kind)
                            ? plain(section)
                            : (this->*kinds().at(section.kind))(section));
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
        {"relu6", [](E x) { return smaller(larger(x, 0), 6); }},
        {"ramp", [](E x) { return larger(x, 0) + x * 0.1; }},
        {"logistic", sigmoid},
        {"tanh", [](E x) { return apply(Fn::Tanh, {x}); }},
        {"swish", [](E x) { return x * sigmoid(x); }},
        {"mish", [](E x) { return x * apply(Fn::Tanh, {softplus(x)}); }}};
    return table;
  }

  static const std::map<std::string, Kind>& kinds() {
    static const std::map<std::string, Kind> table{
        {"connected", &Importer::connected}, {"convolutional", &Importer::convolution},
        {"gaussian_yolo", &Importer::boxes}, {"region", &Importer::boxes},
        {"route", &Importer::route},         {"sam", &Importer::gate},
        {"scale_channels", &Importer::gate}, {"shortcut", &Importer::shortcut},
        {"yolo", &Importer::boxes}};
    return table;
  }

  void note_unsupported(const Section& section) {
    if (const std::string name = section.word("activation", "linear");
        !activations().contains(name))
      unsupported_.insert(text("activation={}", name));
    if (!kinds().contains(section.kind) && !plain_layers().contains(section.kind)) {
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

  Layer plain(const Section& section) const {
    const PlainLayer layer = plain_layers().at(section.kind)(section, layers_.back().channels);
    return {layer.channels,
            [=](Trace& /*trace*/, const Exprs& earlier) { return layer.write(earlier.back()); }};
  }

  /// The elements that the last layer gives for one picture of the size that [net] names.
  int64_t usual_elements(const Section& section) {
    require(!contains(usual_, 0), "{}: [{}] needs 'width' and 'height' in [net]", section.where,
            section.kind);
    const Type picture{DType::F32, concat({1, layers_[0].channels}, usual_)};
    if (tried_.empty()) tried_.emplace_back(trial_.graph, trial_.graph.add_parameter(picture));
    while (tried_.size() < layers_.size())
      tried_.push_back(layers_[tried_.size()].write(trial_, tried_));
    return tried_.back().elements();
  }

  Layer connected(const Section& section) {
    const int64_t outputs = section.integer("output", 1, 1);
    const int64_t inputs = usual_elements(section);
    std::vector<Weight> vectors{take_weight({outputs})};
    const Weight matrix = take_weight({outputs, inputs});
    while (section.integer("batch_normalize", 0) != 0 && vectors.size() < 4)
      vectors.push_back(take_weight({outputs}));
    const Activation activate = activations().at(section.word("activation", "logistic"));
    return {
        outputs, [=](Trace& trace, const Exprs& earlier) {
          E x = earlier.back();
          require(product(sublist(x.shape(), 1)) == inputs,
                  "the picture must have the size that [net] names");
          const Expr sums =
              x.with(contract(trace.graph, x.reshaped({x.size(0), inputs}).value(),
                              trace.weight(matrix).value(), {{0, 2}, {1, 2}, {0, 1}}, DType::F32));
          return activate(normalised(trace, sums.reshaped({x.size(0), outputs, 1, 1}), vectors));
        }};
  }

  Layer convolution(const Section& section) {
    const int64_t filters = section.integer("filters", 1, 1);
    const int64_t size = section.integer("size", 1, 1);
    const int64_t dilation = size == 1 ? 1 : section.integer("dilation", 1, 1);
    const int64_t edge =
        dilation * (section.integer("pad", 0) != 0 ? size / 2 : section.integer("padding", 0));
    const auto window = [&](const char* axis) {
      return Window{size, stride_of(section, axis), edge, edge, 1, dilation};
    };
    const PlainConvolution how{{window("stride_y"), window("stride_x")},
                               section.integer("groups", 1, 1)};
    require(layers_.back().channels % how.groups == 0 && filters % how.groups == 0,
            "{}: 'groups' must divide the channels and the filters", section.where);
    const Shape shape{filters, layers_.back().channels / how.groups, size, size};
    const size_t vectors = section.integer("batch_normalize", 0) != 0 ? 4 : 1;
    std::vector<Weight> weights;
    if (section.has("share_index")) {
      weights = layers_[earlier_layers(section, "share_index")[0]].weights;
      require(weights.size() == vectors + 1 && weights.back()->type.shape == shape,
              "{}: 'share_index' names a layer with other weights", section.where);
    }
    while (weights.size() <= vectors)
      weights.push_back(take_weight(weights.size() < vectors ? Shape{filters} : shape));
    const Activation activate = activations().at(section.word("activation", "logistic"));
    const bool is_binary = section.integer("xnor", 0) != 0;
    const auto write = [=](Trace& trace, const Exprs& earlier) {
      const Expr filter = trace.weight(weights.back());
      const Expr sums = is_binary
                            ? how.forward(sign_of(earlier.back()),
                                          sign_of(filter) * mean_of(magnitude(filter), {1, 2, 3}))
                            : how.forward(earlier.back(), filter);
      return activate(normalised(trace, sums, sublist(weights, 0, vectors)));
    };
    return {.channels = filters, .write = write, .weights = weights};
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
    return {layers_.back().channels, [=](Trace& /*trace*/, const Exprs& earlier) {
              Expr total = earlier.back();
              // Channels that only this layer has stay as they are.
              for (E x : pick(earlier, sources))
                total = total + resampled(x, total).padded(1, 0, total.size(1) - x.size(1));
              return activate(total);
            }};
  }

  /// The last layer has a factor for each element of an earlier one, or for each channel.
  Layer gate(const Section& section) {
    const int64_t source = earlier_layers(section, "from")[0];
    const Activation activate = activations().at(section.word("activation", "linear"));
    require(layers_[source].channels == layers_.back().channels,
            "{}: 'from' names a layer with other channels", section.where);
    return {layers_.back().channels, [=](Trace& /*trace*/, const Exprs& earlier) {
              return activate(earlier[source] * earlier.back().spread(earlier[source].shape()));
            }};
  }

  Layer boxes(const Section& section) {
    std::optional<Tree> tree;
    if (section.has("tree"))
      tree.emplace(neighbours_(path_of(section.word("tree", "")).filename()));
    const Boxes layer(section, layers_.back().channels, std::move(tree));
    add_output(text("yolo_{}", layers_.size() - 1), layers_.size(),
               {{{-1, "batch"}, {}, {layer.width()}}});
    return {0, [=](Trace& /*trace*/, const Exprs& earlier) {
              return layer.write(earlier.back(), earlier[0].shape());
            }};
  }

  std::string_view rest_;
  const Neighbours& neighbours_;
  std::vector<Layer> layers_;  ///< The first stands for the input.
  std::vector<size_t> outputs_;
  std::set<std::string> unsupported_;
  Shape usual_;  ///< The height and width that [net] names, or 0.
  Trace trial_;
  Exprs tried_;
  inference::Model model_{"darknet"};
};

}  // namespace

inference::Model import_model(const std::vector<Line>& config, std::string_view weights,
                              const Neighbours& neighbours) {
  return Importer(read_sections(config), weights, neighbours).model();
}

}  // namespace anygpu::darknet

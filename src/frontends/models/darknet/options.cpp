#include "frontends/models/darknet/options.hpp"

#include <set>

namespace anygpu::darknet {
namespace {

using Names = std::set<std::string>;

struct Options {
  bool allows(const std::string& name, const std::string& value) const {
    return honoured.contains(name) || harmless.contains(name) ||
           (switches.contains(name) && (value == "0" || value == "none"));
  }

  Names honoured;
  Names harmless;  ///< For training, for scheduling, or for what is done with the boxes afterwards.
  Names switches;  ///< Must be off.
};

const Options& options_of(const std::string& kind) {
  // clang-format off
  static const std::map<std::string, Options> table{
      {"convolutional",
       {{"activation", "batch_normalize", "dilation", "filters", "groups", "pad", "padding",
         "share_index", "size", "stride", "stride_x", "stride_y", "xnor"},
        {"angle", "bin_output", "dot", "grad_centr", "stream", "wait_stream"},
        {"antialiasing", "assisted_excitation", "binary", "cbn", "coordconv",
         "flipped", "reverse", "rotate", "stretch", "stretch_sway", "sway"}}},
      {"maxpool",
       {{"padding", "size", "stride", "stride_x", "stride_y"},
        {"out_channels"},
        {"antialiasing", "maxpool_depth", "maxpool_zero_nonmax"}}},
      {"route", {{"group_id", "groups", "layers"}, Names{"stream", "wait_stream"}}},
      {"shortcut", {Names{"activation", "from"}, {}, Names{"weights_normalization", "weights_type"}}},
      {"sam", {Names{"activation", "from"}}},
      {"scale_channels", {Names{"activation", "from"}, {}, Names{"scale_wh"}}},
      {"connected", {{"activation", "batch_normalize", "output"}}},
      {"avgpool", {}},
      {"local_avgpool", {{"padding", "size", "stride", "stride_x", "stride_y"}}},
      {"reorg", {Names{"stride"}, {}, Names{"reverse"}}},
      {"crop",
       {{"crop_height", "crop_width", "noadjust"},
        {"angle", "exposure", "flip", "saturation", "shift"}}},
      {"softmax", {Names{"groups", "temperature"}, Names{"noloss"}, Names{"spatial"}}},
      {"cost", {{}, {"ratio", "scale", "type"}}},
      {"contrastive",
       {{}, {"classes", "cls_normalizer", "contrastive_neg_max", "max_delta", "steps",
             "temperature", "yolo_layer"}}},
      {"region",
       {{"anchors", "classes", "coords", "num", "softmax", "tree"},
        {"absolute", "bias_match", "class_scale", "coord_scale", "focal_loss", "jitter", "map",
         "max", "noobject_scale", "object_scale", "random", "rescore", "resize", "thresh"},
        {"classfix", "log", "sqrt"}}},
      {"upsample", {Names{"scale", "stride"}}},
      {"dropout", {{}, {"dropblock", "dropblock_size_abs", "dropblock_size_rel", "probability"}}},
      {"yolo",
       {{"anchors", "classes", "mask", "new_coords", "num", "scale_x_y"},
        {"beta1", "beta_nms", "cls_normalizer", "counters_per_class", "delta_normalizer", "dets_for_show",
         "dets_for_track", "embedding_layer", "focal_loss", "ignore_thresh", "iou_loss",
         "iou_normalizer", "iou_thresh", "iou_thresh_kind", "jitter", "label_smooth_eps", "max",
         "max_delta", "nms_kind", "nms_threshold", "obj_normalizer", "objectness_smooth", "random",
         "resize", "show_details", "sim_thresh", "thresh", "track_ciou_norm", "track_history_size",
         "truth_thresh", "uc_normalizer"}}}};
  // clang-format on
  if (kind == "gaussian_yolo") return table.at("yolo");
  return table.at(kind == "reorg3d" ? "reorg" : kind);
}

}  // namespace

std::vector<std::string> unhonoured_options(const Section& layer) {
  static const Options of_all{{},
                              {"burnin_update", "clip", "dont_update", "learning_rate",
                               "onlyforward", "stopbackward", "train_only_bn"},
                              Names{"dontload", "dontloadscales"}};
  std::vector<std::string> found;
  for (const auto& [name, value] : layer.settings) {
    if (!options_of(layer.kind).allows(name, value.text) && !of_all.allows(name, value.text))
      found.push_back(name);
  }
  return found;
}

}  // namespace anygpu::darknet

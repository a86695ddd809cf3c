#include "frontends/models/load.hpp"

#include <fstream>

#include "base/files.hpp"
#include "frontends/models/darknet/import.hpp"
#include "frontends/models/onnx/import.hpp"
#include "frontends/models/onnx/outline.hpp"
#include "frontends/xla/stablehlo/import.hpp"

namespace anygpu {
namespace {

namespace fs = std::filesystem;

/// As much as a protocol buffer may hold.
constexpr int64_t kLargestFile = int64_t{1} << 31;
constexpr int64_t kLargestConfig = 1 << 20;

int64_t checked_size(const fs::path& path, int64_t most) {
  std::error_code problem;
  require(fs::is_regular_file(path, problem), "there is no file {}", show_path(path));
  const auto size = static_cast<int64_t>(fs::file_size(path, problem));
  require(size <= most, "{} is larger than {}", show_path(path), show_bytes(most));
  require(size >= 0 && std::ifstream(path).good(), "{} cannot be read", show_path(path));
  return size;
}

std::string contents(const fs::path& path) {
  std::string bytes(checked_size(path, kLargestFile), '\0');
  require(std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes)).good(),
          "{} cannot be read", show_path(path));
  return bytes;
}

inference::Model from_program(Program program) {
  const auto ports = [&](const char* word, const Values& values) {
    return mapped(sequence(std::ssize(values)), [&](int64_t i) {
      const Type type = program.graph.type(values[i]);
      return inference::Port{
          text("{}{}", word, i), type.dtype,
          mapped(type.shape, [](int64_t size) { return inference::Dimension{size}; })};
    });
  };
  if (std::ranges::any_of(program.graph.nodes(), &Node::has_effect))
    fail(Fault::Unsupported, "calls to the host are not supported");
  inference::Model model{program.name, ports("input", program.graph.parameters()),
                         ports("output", program.graph.results)};
  model.write = [graph = std::move(program.graph)](inference::Trace& trace, const Exprs& inputs) {
    return exprs_of(trace.graph, inline_call(trace.graph, graph, values_of(inputs)));
  };
  return model;
}

}  // namespace

inference::Model load_model(std::string_view bytes, const fs::path& path) {
  const bool is_mlir = bytes.starts_with("ML\xEFR");
  try {
    require(std::ssize(bytes) <= kLargestFile, "it is larger than {}", show_bytes(kLargestFile));
    return is_mlir ? from_program(stablehlo::import_program(bytes))
                   : onnx::import_model(onnx::read(bytes, path),
                                        path.empty() ? "model" : show_path(path.stem()));
  } catch (const Error& error) {
    fail(error.fault(), "cannot load {} as {}: {}", path.empty() ? "the model" : show_path(path),
         is_mlir ? "StableHLO" : "ONNX", error.what());
  }
}

inference::Model load_model_file(const fs::path& path, const fs::path& weights) {
  const std::string extension = lower_case(show_path(path.extension()));
  if (extension != ".cfg" && extension != ".weights" && weights.empty()) {
    checked_size(path, kLargestFile);
    const std::optional<std::string> outline = onnx::outline_of(path);
    return outline ? load_model(*outline, path) : load_model(contents(path), path);
  }
  const fs::path config = extension == ".weights" ? fs::path(path).replace_extension(".cfg") : path;
  checked_size(config, kLargestConfig);
  const fs::path beside =
      extension == ".weights" ? path : fs::path(path).replace_extension(".weights");
  const std::string bytes = contents(weights.empty() ? beside : weights);
  try {
    return darknet::import_model(read_lines(config), bytes, [&](const fs::path& name) {
      checked_size(config.parent_path() / name, kLargestConfig);
      return read_lines(config.parent_path() / name);
    });
  } catch (const Error& error) {
    fail(error.fault(), "cannot load {} as Darknet: {}", show_path(config), error.what());
  }
}

}  // namespace anygpu

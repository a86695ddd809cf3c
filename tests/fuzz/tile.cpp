// Tile source and its second derivative, through the whole compiler.

#include "frontends/tile/tile.hpp"
#include "compiler/compile.hpp"
#include "frontends/tile/syntax.hpp"
#include "fuzz.hpp"
#include "target/families.hpp"

void anygpu::read_outside_bytes(std::string_view bytes) {
  // Every size is 5. An input without sizes is a matrix, or the number 2 if its name is a word.
  Graph graph;
  std::string parameters;
  for (const tile::Expression& input : tile::parse(bytes).inputs) {
    const bool has_sizes = input.kind == tile::Expression::Kind::Element;
    const bool is_number = !has_sizes && input.word.size() > 2;
    parameters += is_number ? "i2 " : "_ ";
    if (!is_number)
      graph.add_parameter({DType::F32, Shape(has_sizes ? input.operands.size() : 2, 5)});
  }
  Values results = tile::write(graph, bytes, parameters);
  graph.results = results;
  for (int order = 0; order < 2 && !graph.parameters().empty(); ++order) {
    parameters += text("d{} ", std::string(graph.parameters().size(), '1'));
    for (const Type& type : graph.types(results)) {
      if (is_float(type.dtype)) graph.add_parameter(type);
    }
    results = tile::write(graph, bytes, parameters);
    graph.results = concat(graph.results, results);
  }
  compile({"tile", graph}, known_profile("rx580"));
}

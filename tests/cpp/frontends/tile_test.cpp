// Random contractions against Tile's definition: a loop over all whole values of the indices.

#include "frontends/tile/tile.hpp"

#include "support.hpp"

namespace anygpu {
namespace {

constexpr int64_t kReach = 11;

/// (factors . indices + constant) / divisor, which must be whole, at least 0 and below the limit.
struct Row {
  Ints factors;
  int64_t constant = 0;
  int64_t divisor = 1;
  int64_t limit = 1;

  std::string written() const {
    std::string sum = text("{}", constant);
    for (size_t id = 0; id < factors.size(); ++id) {
      if (factors[id] != 0) sum += text(" + {} * {}", factors[id], "ijkl"[id]);
    }
    return text("({}) / {}", sum, divisor);
  }
};
using Rows = std::vector<Row>;

Shape shape_of(const Rows& rows) {
  return mapped(rows, [](const Row& row) { return Size(row.limit); });
}

std::optional<int64_t> position(const Rows& rows, const Ints& indices) {
  int64_t flat = 0;
  for (const Row& row : rows) {
    const int64_t sum =
        std::inner_product(row.factors.begin(), row.factors.end(), indices.begin(), row.constant);
    if (sum < 0 || sum % row.divisor != 0 || sum / row.divisor >= row.limit) return std::nullopt;
    flat = flat * row.limit + sum / row.divisor;
  }
  return flat;
}

struct Case {
  explicit Case(Random& random)
      : count(random.between(1, 4)),
        aggregate(random.choice<char>({'+', '+', '+', '*', '>', '<'})),
        combine(random.choice<char>({' ', '*', '*', '+'})) {
    const bool is_tame = random.one_in(2);
    const auto rows = [&](int64_t number) {
      return mapped(sequence(number), [&](int64_t) {
        Row row{Ints(count), 0, 1, random.between(1, 5)};
        row.factors[random.between(0, count - 1)] = 1;
        if (random.one_in(is_tame ? 3 : 2)) {
          row.factors[random.between(0, count - 1)] = random.between(is_tame ? 1 : -2, 2);
          row.constant = random.between(-2, is_tame ? 0 : 2);
        }
        if (!is_tame && random.one_in(6) && row.factors != Ints(count)) row.divisor = 2;
        return row;
      });
    };
    out = rows(random.between(0, 2));
    a = rows(random.between(1, 3));
    b = combine == ' ' ? Rows() : rows(random.between(1, 3));
    constraints = rows(random.between(0, 1));
    if (random.one_in(4)) slide_a_window(random);
  }

  /// Any of the three tensors is the image. Two more indices are in two or three of them.
  void slide_a_window(Random& random) {
    count = 4;
    aggregate = '+';
    combine = '*';
    const std::vector<Rows*> tensors = pick(std::vector{&out, &a, &b}, random.permutation(3));
    *tensors[0] = {
        {{random.between(1, 2), random.between(1, 2), 0, 0}, random.between(-2, 1), 1, 6}};
    *tensors[1] = {{{1, 0, 0, 0}, 0, 1, random.between(1, 4)}};
    *tensors[2] = {{{0, 1, 0, 0}, 0, 1, random.between(1, 3)}};
    const int64_t without_k = random.between(0, 3);
    const int64_t without_l = random.between(0, 3);
    for (int64_t i = 0; i < 3; ++i) {
      Rows& rows = *tensors[i];
      if (i != without_k) rows.push_back({{0, 0, 1, 0}, 0, 1, random.between(2, 3)});
      if (i != without_l) rows.push_back({{0, 0, 0, 1}, 0, 1, 2});
      if (rows.size() == 3 && random.one_in(2))
        rows = {rows[0], {{0, 0, 2, 1}, 0, 1, random.between(5, 6)}};
      rows = pick(rows, random.permutation(std::ssize(rows)));
    }
    constraints = {{{0, 0, 0, 1}, 0, 1, 2}};
  }

  std::string source() const {
    const auto indices = [](const Rows& rows) {
      return join(rows, ", ", std::mem_fn(&Row::written));
    };
    return text("function (A, B) -> (O) {{ O[{}: {}] = {}(A[{}]{}){}; }}", indices(out),
                join(shape_of(out), ", "), aggregate, indices(a),
                combine == ' ' ? "" : text(" {} B[{}]", combine, indices(b)),
                join(constraints, "",
                     [](const Row& row) { return text(", {} < {}", row.written(), row.limit); }));
  }

  /// The result, and the gradients of A and B. Nothing if the loop may have missed a term.
  std::optional<std::vector<Tensor>> by_definition(const std::vector<Tensor>& in) const {
    struct Term {
      int64_t at_a, at_b;
      double value;
    };
    std::vector<std::vector<Term>> terms(product(shape_of(out)));
    Ints used(count);
    for (const Row& row : concat(concat(out, a), concat(b, constraints))) {
      for (int64_t id = 0; id < count; ++id) used[id] |= row.factors[id];
    }
    Ints indices(count);
    const std::function<bool(int64_t)> visit = [&](int64_t id) {
      if (id < count) {
        const int64_t reach = used[id] != 0 ? kReach : 0;
        for (indices[id] = -reach; indices[id] <= reach; ++indices[id]) {
          if (!visit(id + 1)) return false;
        }
        return true;
      }
      const auto at_a = position(a, indices);
      if (!at_a) return true;
      const auto at_b = position(b, indices);
      const auto at = position(out, indices);
      if (!at || !at_b || !position(constraints, indices)) return true;
      const double x = in[0].at(*at_a).real();
      const double y = combine == ' ' ? 0 : in[1].at(*at_b).real();
      terms[*at].push_back({*at_a, *at_b, combine == '*' ? x * y : x + y});
      return std::ranges::all_of(indices, [](int64_t i) { return std::abs(i) < kReach - 3; });
    };
    if (!visit(0)) return std::nullopt;

    std::vector<double> results(terms.size());
    std::vector<double> of_a(in[0].type.elements());
    std::vector<double> of_b(in[1].type.elements());
    for (size_t at = 0; at < terms.size(); ++at) {
      const std::vector<double> values = mapped(terms[at], [](const Term& t) { return t.value; });
      if (values.empty()) continue;
      const auto product_without = [&](size_t skipped) {
        double total = 1;
        for (size_t i = 0; i < values.size(); ++i) total *= i == skipped ? 1 : values[i];
        return total;
      };
      double& result = results[at] = std::accumulate(values.begin(), values.end(), 0.0);
      if (aggregate == '*') result = product_without(values.size());
      if (aggregate == '>') result = std::ranges::max(values);
      if (aggregate == '<') result = std::ranges::min(values);
      for (size_t i = 0; i < values.size(); ++i) {
        double slope = aggregate == '*' ? product_without(i) : 1;
        if (aggregate == '>' || aggregate == '<')
          slope = values[i] == result ? 1.0 / std::ranges::count(values, result) : 0;
        slope *= in[2].at(at).real();
        const Term& term = terms[at][i];
        of_a[term.at_a] += slope * (combine == '*' ? in[1].at(term.at_b).real() : 1);
        if (combine != ' ')
          of_b[term.at_b] += slope * (combine == '*' ? in[0].at(term.at_a).real() : 1);
      }
    }
    return std::vector{Tensor::from(in[2].type, results), Tensor::from(in[0].type, of_a),
                       Tensor::from(in[1].type, of_b)};
  }

  /// Gives the same three.
  Graph graph(DType dtype) const {
    Graph made;
    for (const Rows& rows : {a, b, out}) made.add_parameter({dtype, shape_of(rows)});
    made.results =
        concat(tile::write(made, source(), "_ _"), tile::write(made, source(), "_ _ d11"));
    return made;
  }

  int64_t count;
  char aggregate, combine;
  Rows out, a, b, constraints;
};

/// Few values, so that there are ties and zeros.
std::vector<Tensor> small_arguments(const Graph& graph, Random& random) {
  return mapped(graph.types(graph.parameters()), [&](const Type& type) {
    return Tensor::from(type, mapped(sequence(type.elements()), [&](int64_t) {
                          return random.choice<double>({-1, -0.5, 0, 0.5, 1, 1, 1.25});
                        }));
  });
}

std::optional<Graph> unless_unbounded(const Case& one, DType dtype) try {
  return one.graph(dtype);
} catch (const Error& error) {
  EXPECT_THAT(error.what(), testing::HasSubstr("no bounds"));
  return std::nullopt;
}

TEST(Tile, RandomContractionsAndTheirGradientsMeetTheDefinition) {
  Random random(25);
  int compared = 0;
  int convolutions = 0;
  for (int round = 0; round < 600; ++round) {
    const Case one(random);
    SCOPED_TRACE(one.source());
    const std::optional<Graph> graph = unless_unbounded(one, DType::F64);
    if (!graph) continue;
    const std::vector<Tensor> arguments = small_arguments(*graph, random);
    const auto expected = one.by_definition(arguments);
    if (!expected) continue;
    const std::vector<Tensor> actual = interpret(*graph, arguments);
    for (size_t i = 0; i < actual.size(); ++i)
      ASSERT_TRUE(are_close(actual[i], (*expected)[i], 1e-10)) << "result " << i;
    ++compared;
    convolutions += std::ranges::any_of(graph->nodes(), &Node::is<Convolution>) ? 1 : 0;
  }
  EXPECT_GT(compared, 500);
  EXPECT_GT(convolutions, 80);
}

TEST(Tile, RandomContractionsRunAsInterpreted) {
  Random random(26);
  Graph all;
  std::vector<Tensor> arguments;
  while (all.results.size() < 3 * 10) {
    const std::optional<Graph> graph = unless_unbounded(Case(random), DType::F32);
    if (!graph) continue;
    const Values inputs = mapped(graph->types(graph->parameters()),
                                 [&](const Type& type) { return all.add_parameter(type); });
    all.results = concat(all.results, inline_call(all, *graph, inputs));
    arguments = concat(arguments, small_arguments(*graph, random));
  }
  expect_as_interpreted(Target::Rx580, all, {.arguments = arguments});
}

}  // namespace
}  // namespace anygpu

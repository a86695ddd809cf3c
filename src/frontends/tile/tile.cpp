#include "frontends/tile/tile.hpp"

#include <sstream>

#include "base/importing.hpp"
#include "frontends/tile/functions.hpp"
#include "frontends/tile/syntax.hpp"

namespace anygpu::tile {
namespace {

using Kind = Expression::Kind;
/// What stands for each Element within a contraction.
using Elements = std::map<const Expression*, Expr>;

/// The outermost parts of that kind.
std::vector<const Expression*> parts_of(const Expression& whole, Kind kind) {
  if (whole.kind == kind) return {&whole};
  std::vector<const Expression*> found;
  for (const Expression& one : whole.operands)
    found = concat(std::move(found), parts_of(one, kind));
  return found;
}

template <class Number>
Number read_number(std::string_view word) {
  std::istringstream digits{std::string(word)};
  digits.imbue(std::locale::classic());
  Number number{};
  require(digits >> number && digits.eof(), "this is no number, or too large a one");
  return number;
}

class Writer {
 public:
  Writer(Graph& graph, Differentiator& maker, std::string_view source)
      : graph_(graph), maker_(maker), source_(source) {}

  Exprs write(const Function& function, const Quantities& inputs) {
    require(inputs.size() == function.inputs.size(), "the Tile function takes {} inputs, not {}",
            function.inputs.size(), inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i)
      at(function.inputs[i], [&] { bind(function.inputs[i], inputs[i]); });
    for (const Statement& one : function.body) {
      at(one.target,
         [&] { define(one.target, one.aggregate != 0 ? contraction(one) : evaluate(one.value)); });
    }
    return mapped(function.outputs,
                  [&](const Expression& x) { return as_tensor(graph_, evaluate(x)); });
  }

 private:
  /// Does the work, and shows any error of it at that place.
  template <class Work>
  std::invoke_result_t<Work> at(const Expression& place, const Work& work) const try {
    return work();
  } catch (const LocatedError&) {
    throw;
  } catch (const Error& error) {
    if (error.fault() != Fault::InvalidInput) throw;
    refuse(source_, place.position, error.what());
  }

  void define(const Expression& name, const Quantity& value) {
    require(name.word[0] >= 'A' && name.word[0] <= 'Z' && name.kind != Kind::Call,
            "expected a name that begins with a capital letter");
    require(names_.emplace(name.word, value).second, "{} is defined already", name.word);
  }
  Quantity named(const Expression& name) const {
    require(names_.contains(name.word), "{} is not defined", name.word);
    return names_.at(name.word);
  }

  void bind(const Expression& input, const Quantity& value) {
    define(input, value);
    const Expr x = as_tensor(graph_, value);
    require(!is_encoded(x.dtype()), "Tile has no arithmetic on {}", name(x.dtype()));
    if (input.kind != Kind::Element) return;
    require(x.rank() == std::ssize(input.operands), "{} is {}, but has {} dimensions here",
            input.word, show(graph_.type(x.value())), input.operands.size());
    for (int64_t dim = 0; dim < x.rank(); ++dim) {
      const Expression& size = input.operands[dim];
      at(size, [&] {
        const bool is_new =
            size.kind == Kind::Index || (size.kind == Kind::Name && !names_.contains(size.word));
        if (is_new) define(size, Scalar::of_integer(DType::S64, x.size(dim)));
        require(whole(size) == x.size(dim), "this size is {}, but {} is {}", whole(size),
                input.word, show(graph_.type(x.value())));
      });
    }
  }

  Quantity evaluate(const Expression& x, const Elements* elements = nullptr) const {
    return at(x, [&]() -> Quantity {
      require(x.kind != Kind::Index, "{} is an index, and may stand only in brackets", x.word);
      if (x.kind == Kind::Number) {
        if (x.word.find_first_of(".eE") != std::string_view::npos)
          return Scalar::of(DType::F64, read_number<double>(x.word));
        return Scalar::of_integer(DType::S64, read_number<int64_t>(x.word));
      }
      if (x.kind == Kind::Call) {
        return call(graph_, maker_, x.word, mapped(x.operands, [&](const Expression& operand) {
                      return evaluate(operand, elements);
                    }));
      }
      if (x.kind == Kind::Element) {
        require(elements != nullptr, "only a contraction has indices, as in O[i: N] = +(I[i, j])");
        return elements->at(&x);
      }
      require(elements == nullptr || std::holds_alternative<Scalar>(named(x)),
              "within a contraction, {} needs indices", x.word);
      return named(x);
    });
  }
  int64_t whole(const Expression& x) const {
    return at(x, [&] { return as_whole(evaluate(x)); });
  }

  /// An affine index as a numerator and a positive denominator.
  std::pair<Index, int64_t> fraction(const Expression& x) {
    if (parts_of(x, Kind::Index).empty()) return {whole(x), 1};
    if (x.kind == Kind::Index) return {new_unknown(x.word), 1};
    return at(x, [&]() -> std::pair<Index, int64_t> {
      require(x.kind == Kind::Call && x.word.find_first_of("+-*/") == 0,
              "an index may only be added, and multiplied or divided by sizes and numbers");
      auto [a, below_a] =
          x.operands.size() == 1 ? std::pair(Index(), int64_t{1}) : fraction(x.operands[0]);
      const auto [b, below_b] = fraction(x.operands.back());
      if (x.word == "/") {
        require(b.is_constant() && b.constant() > 0,
                "an index may be divided only by a positive number");
        return {checked(a * below_b), checked(b * below_a).constant()};
      }
      require(x.word != "*" || a.is_constant() || b.is_constant(),
              "two indices cannot be multiplied");
      const Index sum = a * below_b + b * (x.word == "-" ? -below_a : below_a);
      return {checked(x.word == "*" ? a * b : sum), checked(below_a * below_b).constant()};
    });
  }
  Index new_unknown(std::string_view name) {
    const int id = add_once(unknowns_, std::string(name));
    require(id < kLargestRank, "a contraction may have at most {} indices", kLargestRank);
    return unknown(id);
  }

  /// A fraction counts only where it is whole, so it becomes a new unknown and a constraint.
  Access access(const Expressions& indices, const Shape& shape) {
    require(indices.size() == shape.size() && std::ssize(shape) <= kLargestRank,
            "there are {} indices for the sizes [{}], and at most {} may be", indices.size(),
            join(shape, ", "), kLargestRank);
    for (const Size size : shape) checked(size);
    return {mapped(indices,
                   [&](const Expression& index) {
                     const auto [numerator, denominator] = fraction(index);
                     if (denominator == 1) return numerator;
                     const Index quotient = new_unknown(std::to_string(unknowns_.size()));
                     divisions_.push_back({{checked(numerator - quotient * denominator)}, {1}});
                     return quotient;
                   }),
            shape};
  }

  Expr contraction(const Statement& statement) {
    unknowns_.clear();
    divisions_.clear();
    const Shape shape = mapped(statement.sizes, [&](const Expression& size) {
      at(size, [&] { require(whole(size) >= 0, "this size is {}", whole(size)); });
      return Size(whole(size));
    });
    check_shape(shape);
    const std::map<char, Fn> fns{
        {'+', Fn::Add}, {'=', Fn::Add}, {'*', Fn::Mul}, {'>', Fn::Max}, {'<', Fn::Min}};
    Aggregation op{fns.at(statement.aggregate), access(statement.target.operands, shape)};
    op.is_assignment = statement.aggregate == '=';
    const Expression& value = statement.value;
    const auto elements = parts_of(value, Kind::Element);
    require(std::ssize(elements) <= kLargestRank, "a contraction may read at most {} elements",
            kLargestRank);
    for (const Expression* element : elements) {
      at(*element, [&] {
        op.operands.push_back(as_tensor(graph_, named(*element)));
        op.reads.push_back(access(element->operands, op.operands.back().shape()));
      });
    }
    op.reads.push_back(access(statement.indices, mapped(statement.limits, [&](const Expression& x) {
                                return Size(std::max<int64_t>(whole(x), 0));
                              })));
    op.reads = concat(op.reads, divisions_);

    // Truth values are aggregated as numbers.
    const auto counted = [is_assignment = op.is_assignment](DType dtype) {
      return dtype == DType::Pred && !is_assignment ? DType::S32 : dtype;
    };
    const auto is_element = [](const Expression& x) { return x.kind == Kind::Element; };
    if (is_element(value) ||
        (value.word == "*" && std::ranges::all_of(value.operands, is_element))) {
      const DType dtype =
          counted(common_dtype(mapped(elements, [&](const Expression* x) { return named(*x); })));
      for (Expr& operand : op.operands) operand = operand.to(dtype);
    } else {
      op.formula = [this, &value, elements, counted](const Exprs& given) {
        Elements known;
        for (size_t i = 0; i < elements.size(); ++i) known.emplace(elements[i], given[i]);
        const Expr term = as_tensor(graph_, evaluate(value, &known));
        return term.to(counted(term.dtype()));
      };
    }
    const Expr result = maker_.aggregate(op);
    if (!statement.otherwise) return result;
    const Quantities choice{count_terms(graph_, op), result, evaluate(*statement.otherwise)};
    return as_tensor(graph_, call(graph_, maker_, "?", choice));
  }

  Graph& graph_;
  Differentiator& maker_;
  std::string_view source_;
  std::map<std::string_view, Quantity> names_;
  std::vector<std::string> unknowns_;  ///< These two are of the present contraction.
  std::vector<Access> divisions_;
};

}  // namespace

Values write(Graph& graph, std::string_view source, std::string_view parameters) {
  const Function function = parse(source);
  if (parameters == "?") return {};
  const Exprs given = exprs_of(graph, graph.parameters());
  size_t taken = 0;
  Quantities inputs;
  std::vector<std::string> masks;
  std::istringstream words{std::string(parameters)};
  for (std::string word; words >> word;) {
    const std::string rest = word.substr(1);
    if (word[0] == '_') inputs.emplace_back(given.at(taken++));
    if (word[0] == 'd') masks.push_back(rest);
    if (word[0] == 'i' || word[0] == 'f') {
      inputs.emplace_back(Scalar{word[0] == 'i' ? DType::S64 : DType::F64,
                                 static_cast<uint64_t>(read_number<int64_t>(rest))});
    }
  }
  Differentiator maker(graph, static_cast<int>(masks.size()));
  Writer writer(graph, maker, source);
  Exprs results = writer.write(function, inputs);
  for (const std::string& mask : masks) {
    results = filtered(results, [](const Expr& x) { return is_float(x.dtype()); });
    const Ints wanted =
        filtered(sequence(std::ssize(mask)), [&](int64_t i) { return mask[i] == '1'; });
    results = maker.gradients(results, sublist(given, mask.size()), pick(given, wanted));
  }
  return values_of(results);
}

}  // namespace anygpu::tile

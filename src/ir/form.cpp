#include "ir/form.hpp"

#include "base/archive.hpp"
#include "base/hash.hpp"
#include "ir/symbols.hpp"

namespace anygpu {
namespace {

using Change = std::function<Size(Size, Role)>;

/// The splat's value as an integer, and 16-bit floats as float32. Truth values are no numbers.
std::optional<Scalar> bits_of(Scalar value) {
  if (value.dtype == DType::Pred || is_encoded(value.dtype)) return std::nullopt;
  if (is_half(value.dtype)) value = Scalar::of(DType::F32, value.real());
  return Scalar{integer_type(bytes_of(value.dtype), true), value.bits};
}

/// The one order in which a graph's numbers are taken. It may write the graph anew.
class Walker {
 public:
  Walker(Change change, bool rebuilds) : change_(std::move(change)), rebuilds_(rebuilds) {}

  archive::Writer<> rest;  ///< All else.

  Graph walk(const Graph& graph) {
    Graph out;
    Values values;
    for (const Node& node : graph.nodes()) {
      std::vector<Type> types = graph.types(node.results);
      for (Type& type : types) visit(type);
      rest(node.operands);
      rest(node.origin);
      rest(node.op.index());
      Op op = node.op;
      std::visit([&](auto& kind) { visit(kind); }, op);
      const std::optional<Size> bits = std::exchange(bits_, std::nullopt);
      auto regions = mapped(node.regions, [&](const Graph& region) { return walk(region); });
      if (!rebuilds_) continue;
      out.origin = node.origin;
      if (node.is<Parameter>()) {
        values.push_back(out.add_parameter(types[0]));
      } else if (bits) {
        values.push_back(filled(out, *bits, types[0]));
      } else {
        const Values made =
            out.add(std::move(op), pick(values, node.operands), types, std::move(regions));
        values.insert(values.end(), made.begin(), made.end());
      }
    }
    rest(graph.results);
    if (rebuilds_) out.results = pick(values, graph.results);
    return out;
  }

  void visit(Type& type) {
    rest(type.dtype);
    rest(type.shape.size());
    for (Size& size : type.shape) size = change_(size, Role::Extent);
  }
  void visit(Range& range) {
    visit(range.low);
    visit(range.high);
  }
  void visit(Size& size) { size = change_(size, Role::Place); }
  void visit(Index& index) { index = changed(index); }
  void visit(Guard& guard) {
    rest(guard.bounds().size());
    if (rebuilds_) {
      guard = guard.transform([&](const Index& bound) { return changed(bound); });
    } else {
      for (const Index& bound : guard.bounds()) changed(bound);
    }
  }
  template <class Item>
  void visit(std::vector<Item>& items) {
    rest(items.size());
    for (Item& item : items) visit(item);
  }
  void visit(Splat& op) {
    const std::optional<Scalar> bits = bits_of(op.value);
    if (!bits) {
      rest(op);
      return;
    }
    const Size now = change_(bits->integer(), Role::Bits);
    if (!now.is_plain() || now != bits->integer()) bits_ = now;
  }
  void visit(std::string& words) { rest(words); }
  void visit(Constant& op) { rest(digest(op.tensor->bytes)); }
  template <class Value>
  void visit(Value& value) {
    if constexpr (std::is_class_v<Value>) {
      auto each = [&](auto& field) { visit(field); };
      archive::visit_fields(value, each);
    } else {
      rest(value);
    }
  }
  void visit(std::optional<Size>& size) {
    rest(size.has_value());
    if (size) visit(*size);
  }

 private:
  Index changed(const Index& index) {
    rest(index.terms().size());
    Index sum = change_(index.constant(), Role::Place);
    for (const auto& [atom, factor] : index.terms()) {
      rest(atom->kind);
      rest(atom->variable);
      const Size times = change_(factor, Role::Place);
      if (atom->kind == Atom::Kind::Variable) {
        Range range = atom->range;
        visit(range);
        if (rebuilds_) sum = sum + Index::variable(atom->variable, range) * times;
      } else {
        const Index left = changed(atom->left);
        const Index right = changed(atom->right);  // A divisor is 0 only in an empty tensor.
        if (rebuilds_) sum = sum + combine(atom->kind, left, right == 0 ? 1 : right) * times;
      }
    }
    return sum;
  }

  static Value filled(Graph& graph, Size bits, const Type& type) {
    const DType wide = is_half(type.dtype) ? DType::F32 : type.dtype;
    const DType whole = integer_type(bytes_of(wide), true);
    const Op op = bits.is_plain() ? Op(Splat{Scalar::of_integer(whole, bits)}) : Iota{bits};
    Value value = graph.add(op, {}, {whole, type.shape});
    if (wide != whole) value = graph.add(Elementwise{Fn::Bitcast}, {value}, {wide, type.shape});
    return wide == type.dtype ? value : graph.add(Elementwise{Fn::Convert}, {value}, type);
  }

  Change change_;
  bool rebuilds_;
  std::optional<Size> bits_;  ///< Of the splat that was visited last, if they change.
};

}  // namespace

Form form_of(const Graph& graph) {
  Form form;
  Walker walker(
      [&](Size size, Role role) {
        form.numbers.push_back(size);
        form.roles.push_back(role);
        return size;
      },
      false);
  walker.walk(graph);
  form.digest = digest(walker.rest.bytes);
  return form;
}

Graph with_numbers(const Graph& graph, std::span<const Size>& numbers) {
  const auto next = [&](Size /*size*/, Role /*role*/) {
    return std::exchange(numbers, numbers.subspan(1)).front();
  };
  return Walker(next, true).walk(graph);
}

Graph bound(const Graph& graph, const Binding& binding) {
  return Walker([&](Size size, Role /*role*/) { return binding(size); }, true).walk(graph);
}

bool is_plain(const Op& op) {
  bool is_so = true;
  Walker walker(
      [&](Size size, Role /*role*/) {
        is_so &= size.is_plain();
        return size;
      },
      false);
  if (std::holds_alternative<Constant>(op)) return true;
  Op copy = op;
  std::visit([&](auto& kind) { walker.visit(kind); }, copy);
  return is_so;
}

}  // namespace anygpu

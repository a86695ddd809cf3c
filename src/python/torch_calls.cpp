#include "python/torch_calls.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <utility>

#include "python/recorder_signals.hpp"
#include "python/torch_forms.hpp"

namespace nb = nanobind;
using anygpu::lazy::Cell;
using anygpu::lazy::Number;
using Words = std::vector<int64_t>;

namespace {

nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

/// They are never released, since tensors may outlive this module.
struct Torch {
  nb::handle tensor_type;
  nb::handle generator_type;
  nb::handle data_ptr = interned("data_ptr");
  nb::handle untyped_storage = interned("untyped_storage");
  nb::handle dtype = interned("dtype");
  nb::handle shape = interned("shape");
  nb::handle stride = interned("stride");
  nb::handle storage_offset = interned("storage_offset");
  nb::handle is_conj = interned("is_conj");
  nb::handle is_neg = interned("is_neg");
};

Torch& torch() {
  static Torch objects;
  return objects;
}

/// Unlike `isinstance`, it asks no metaclass.
bool is_of(nb::handle value, nb::handle type) {
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

int64_t identity_of(nb::handle object) { return std::bit_cast<intptr_t>(object.ptr()); }

/// Of its storage, or 0 if that has none.
uintptr_t address_of(nb::handle tensor) try {
  return nb::cast<uintptr_t>(tensor.attr(torch().untyped_storage)().attr(torch().data_ptr)());
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_RuntimeError)) throw;
  return 0;
}

/// A call as Python gets it.
class Call {
 public:
  /// `positions` has those of the options, and `settings` is what else a recipe may depend on.
  Call(const Op& op, const nb::tuple& arguments, const nb::dict& options, const nb::dict& positions,
       const nb::tuple& settings) {
    ++call_counts.python_calls;
    if (missed_signature != nullptr && &missed_signature->op() == &op)
      missed_ = std::move(*std::exchange(missed_signature, nullptr));
    signature_.start(op, Signature::Reader::Python);
    add(settings, -1);
    for (size_t i = 0; i < arguments.size(); ++i) add(arguments[i], static_cast<int>(i));
    for (const auto& [name, value] : options) {
      add(name, -1);
      add(value, positions.contains(name) ? nb::cast<int>(positions[name]) : -1);
    }
    if (missed_ && !missed_->has_operands_of(signature_)) missed_.reset();
  }

  nb::bytes key() const {
    return nb::bytes(signature_.arguments().data(), signature_.arguments().size_bytes());
  }

  nb::object find() {
    nb::object entry = signature_.find();
    if (!entry.is_valid()) return from_form();
    if (has_short_cut(entry)) missed_->remember(entry, signature_.depends_on_numbers());
    return entry;
  }

  void remember(nb::handle entry, bool depends_on_numbers) {
    (has_short_cut(entry) ? *missed_ : signature_).remember(entry, depends_on_numbers);
  }

  /// The tensors of the recipe's new cells.
  nb::list apply(const Entry& entry) const {
    nb::list made;
    size_t number = 0;
    for (Cell& cell : result_between_signals([&] {
           return anygpu::bridge::apply(*entry.recipe, signature_.cells(), signature_.numbers());
         })) {
      made.append(make_tensor(entry.blanks.at(number++), std::move(cell)));
    }
    return made;
  }

  /// What the op returns, for an entry whose results are whole tensors.
  nb::object run(const Entry& entry) const {
    const nb::object all = tensors + apply(entry);
    nb::list results;
    for (const int number : entry.results.value())
      results.append(number == Entry::kNone ? nb::none() : nb::object(all[number]));
    if (results.size() > 1) return nb::tuple(results);
    return results.size() == 1 ? nb::object(results[0]) : nb::none();
  }

  /// Where the arguments at these positions are among the numbers.
  std::map<int, size_t> variables() const {
    std::map<int, size_t> found;
    for (size_t number = 0; number < signature_.sources().size(); ++number) {
      const auto [position, divisor] = signature_.sources()[number];
      if (divisor == 0) found[position] = number;
    }
    return found;
  }

  const Signature& signature() const { return signature_; }

  bool is_plain = true;  ///< If not, an argument must be turned into a tensor of the device first.
  nb::list tensors;
  nb::list cells;  ///< By their addresses.

 private:
  nb::object from_form() {
    const auto pattern = signature_.op().has_forms ? signature_.pattern() : std::nullopt;
    const nb::object form = pattern ? find_form(*pattern) : nb::object();
    if (!form.is_valid()) return nb::none();
    auto lowered = lower(nb::cast<const Form&>(form), signature_, pattern->sizes);
    if (!lowered) return nb::none();
    nb::object entry = nb::cast(std::move(lowered->first));
    remember(entry, lowered->second);
    ++call_counts.from_forms;
    return entry;
  }

  bool has_short_cut(nb::handle entry) const {
    return missed_ && nb::cast<const Entry&>(entry).results;
  }

  void add(nb::handle value, int position) {
    if (is_of(value, torch().tensor_type)) {
      add_tensor(value);
      return;
    }
    signature_.add_word(identity_of(value.type()));
    if (int64_t whole = 0; PyLong_CheckExact(value.ptr()) && nb::try_cast(value, whole)) {
      signature_.add_number(whole, position);
    } else if (PyFloat_CheckExact(value.ptr()) || PyLong_CheckExact(value.ptr())) {
      signature_.add_number(PyFloat_AsDouble(value.ptr()), position);
    } else if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value)) {
      signature_.add_word(static_cast<int64_t>(nb::len(value)));
      for (const nb::handle item : value) add(item, -1);
    } else if (PyComplex_Check(value.ptr()) || is_of(value, torch().generator_type)) {
      is_plain = false;
    } else {
      signature_.add_word(nb::hash(value));
    }
  }

  void add_tensor(nb::handle tensor) {
    const Torch& names = torch();
    const uintptr_t address = address_of(tensor);
    if (cell_at(address) == nullptr || tensor.attr(names.is_conj)().is(Py_True) ||
        tensor.attr(names.is_neg)().is(Py_True)) {
      is_plain = false;
      return;
    }
    signature_.add_tensor({cell_at(address), identity_of(tensor.attr(names.dtype)),
                           nb::cast<std::vector<int64_t>>(tensor.attr(names.shape)),
                           nb::cast<std::vector<int64_t>>(tensor.attr(names.stride)()),
                           nb::cast<int64_t>(tensor.attr(names.storage_offset)())});
    tensors.append(tensor);
    cells.append(address);
  }

  Signature signature_;
  std::optional<Signature> missed_;  ///< The same call, as the dispatcher read it.
};

/// A context in which what this thread records for a call is written down. No interrupt can come
/// between Python's `with` and these methods.
class Capture {
 public:
  explicit Capture(const Call& call) : signature_(call.signature()) {}

  void enter() {
    capture_ =
        result_between_signals([&] { return anygpu::bridge::begin_capture(signature_.cells()); });
    outer_fixes_numbers_ = std::exchange(Signature::fixes_numbers, signature_.numbers().empty());
  }

  std::optional<RecipeHandle> recipe(const std::vector<uintptr_t>& addresses,
                                     const std::string& name) const {
    anygpu::bridge::Cells results;
    for (const uintptr_t address : addresses) {
      results.push_back(cell_at(address));
      if (results.back() == nullptr) return std::nullopt;
    }
    return wrapped(anygpu::bridge::captured(capture_, signature_.cells(), results, name));
  }

  void exit(const nb::args& /*error*/) {
    Signature::fixes_numbers = outer_fixes_numbers_;
    capture_ = {};
    anygpu::bridge::end_capture();
  }

 private:
  const Signature& signature_;
  anygpu::lazy::Capture capture_;
  bool outer_fixes_numbers_ = false;
};

}  // namespace

void bind_torch_calls(nb::module_& module) {
  module.def("meet_torch", [](nb::handle tensor_type, nb::handle generator_type) {
    torch().tensor_type = tensor_type.inc_ref();
    torch().generator_type = generator_type.inc_ref();
  });
  module.def("call_counts", [] {
    return std::map<std::string, int64_t>{{"short_cuts", call_counts.short_cuts},
                                          {"python_calls", call_counts.python_calls},
                                          {"from_forms", call_counts.from_forms},
                                          {"signatures", call_counts.signatures}};
  });
  nb::class_<Op>(module, "Op")
      .def(nb::init<>())
      .def_rw("has_forms", &Op::has_forms)
      .def("set_numeric", [](Op& op, const std::map<size_t, std::optional<Number>>& defaults) {
        for (const auto& [position, usual] : defaults) {
          op.formals.resize(std::max(op.formals.size(), position + 1));
          op.formals[position] = Op::Numeric{usual};
        }
      });
  nb::class_<Entry>(module, "Entry")
      .def(
          "__init__",
          [](Entry* entry, const RecipeHandle& recipe, std::vector<Blank> blanks,
             std::optional<std::vector<int>> results) {
            new (entry) Entry{recipe.steps, std::move(blanks), std::move(results)};
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("run", [](const Entry& entry, const Call& call) { return call.run(entry); });
  nb::class_<Form::Result>(module, "FormResult")
      .def(nb::init<std::string, Blank, std::vector<std::vector<int>>>());
  nb::class_<Form>(module, "Form")
      .def(nb::init<anygpu::aten::Description, decltype(Form::tensors), decltype(Form::dtypes),
                    decltype(Form::results)>());
  module.def("shrunk", [](Words sizes, Words strides, const Words& all_sizes) {
    return shrink(sizes, strides, all_sizes) ? std::optional(std::pair(sizes, strides))
                                             : std::nullopt;
  });
  nb::class_<Call>(module, "Call")
      .def(nb::init<const Op&, const nb::tuple&, const nb::dict&, const nb::dict&,
                    const nb::tuple&>())
      .def("find", &Call::find)
      .def("remember", &Call::remember)
      .def("apply", &Call::apply)
      .def_prop_ro("key", &Call::key)
      .def_prop_ro("numbers", [](const Call& call) { return call.signature().numbers(); })
      .def_prop_ro("variables", &Call::variables)
      .def("layouts",
           [](const Call& call, const std::vector<std::string>& dtypes) {
             return layouts_of(call.signature(), dtypes);
           })
      .def("remember_form",
           [](const Call& call, nb::handle form) {
             if (const auto pattern = call.signature().pattern()) remember_form(*pattern, form);
           })
      .def_ro("is_plain", &Call::is_plain)
      .def_ro("tensors", &Call::tensors)
      .def_ro("cells", &Call::cells);
  nb::class_<Capture>(module, "Capture")
      .def(nb::init<const Call&>(), nb::keep_alive<1, 2>())
      .def("__enter__", &Capture::enter)
      .def("recipe", &Capture::recipe)
      .def("__exit__", &Capture::exit);
}

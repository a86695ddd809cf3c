#include "python/torch_calls.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>
#include <unordered_map>
#include <utility>

#include "python/recorder_signals.hpp"

namespace nb = nanobind;
using anygpu::lazy::Cell;
using Words = std::vector<int64_t>;

namespace {

/// True inside a function that is being written down, and has no numbers to pass on.
thread_local bool fixes_numbers = false;

/// DLPack's DLManagedTensor.
struct ExchangedTensor {
  uintptr_t data = 0;
  int32_t device_type = 12;  ///< An extension's, which PyTorch takes for PrivateUse1.
  int32_t device_index = 0;
  int32_t rank = 0;
  uint8_t type_code = 0;
  uint8_t bits = 0;
  uint16_t lanes = 1;
  const int64_t* sizes = nullptr;
  const int64_t* strides = nullptr;
  uint64_t byte_offset = 0;
  void* owner = nullptr;
  void* deleter = nullptr;
};

/// A new tensor that is all of its storage.
struct Blank {
  uint8_t type_code;
  uint8_t bits;
  Words sizes;
  Words strides;
};

nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

/// They are never released, since tensors may outlive this module.
struct Torch {
  nb::handle tensor_type;
  nb::handle from_dlpack;
  nb::handle generator_type;
  nb::handle cell = interned("cell");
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

/// No process has memory up here, so a read of one ends the process and never gives wrong numbers.
constexpr uintptr_t kFirstAddress = uintptr_t{1} << 57;

/// Storages do not overlap, since libraries find tied weights by their addresses.
uintptr_t next_address(size_t bytes) {
  constexpr uintptr_t last = uintptr_t{1} << 62;
  constexpr size_t page = 4096;
  static uintptr_t address = kFirstAddress;
  if (address > last) address = kFirstAddress;
  return std::exchange(address, address + (bytes / page + 1) * page);
}

nb::object make_tensor(const Blank& blank, Cell&& cell) {
  // PyTorch copies what it needs, and looks at the deleter again when the storage goes.
  static ExchangedTensor exchanged;
  exchanged = {.data = next_address(cell.bytes),
               .rank = static_cast<int32_t>(blank.sizes.size()),
               .type_code = blank.type_code,
               .bits = blank.bits,
               .sizes = blank.sizes.data(),
               .strides = blank.strides.data()};
  nb::object tensor = torch().from_dlpack(nb::capsule(&exchanged, "dltensor"));
  nb::setattr(tensor.attr(torch().untyped_storage)(), torch().cell, nb::cast(std::move(cell)));
  return tensor;
}

/// Whether tensors of that layout keep turning up at new offsets, as batches of a data set do.
bool offset_varies(std::span<const int64_t> layout, int64_t offset) {
  constexpr size_t most_fixed = 4;
  static std::map<Words, std::set<int64_t>> seen;
  if (seen.size() > 4096) seen.clear();
  std::set<int64_t>& offsets = seen[Words(layout.begin(), layout.end())];
  if (offsets.size() <= most_fixed) offsets.insert(offset);
  return offsets.size() > most_fixed && offset <= INT32_MAX;
}

/// Numbers of one class fit the same types, so an op that takes one of them takes all.
int64_t size_class(double number) {
  // clang-format off
  static constexpr std::array largest{127.0, 240.0, 255.0, 448.0, 32767.0, 57344.0, 65504.0, 65535.0,
      0x1p31 - 1, 0x1p32 - 1, 0x1p63 - 1024, 0x1p64, 0x1.fep127, 0x1.fffffep127, 0x1.fffffffffffffp1023};
  static constexpr std::array least{0.0, 128.0, 240.0, 255.0, 448.0, 32768.0, 57344.0, 65504.0, 65535.0,
      0x1p31, 0x1p32 - 1, 0x1p63, 0x1.fep127, 0x1.fffffep127, 0x1.fffffffffffffp1023};
  // clang-format on
  if (std::isnan(number)) return INT64_MAX;
  if (number < 0) return least.begin() - std::ranges::lower_bound(least, -number);
  return std::ranges::lower_bound(largest, number) - largest.begin();
}

/// What a recipe gets of the arguments, and as `key` all else about them.
class Call {
 public:
  /// `numeric` has the positions and names of the arguments whose numbers may change.
  Call(const nb::tuple& arguments, const nb::dict& options, const nb::frozenset& numeric) {
    words_.reserve(64);
    words_.push_back(numbers_are_fixed ? 1 : 0);
    for (size_t i = 0; i < arguments.size(); ++i) add(arguments[i], numeric.contains(nb::int_(i)));
    for (const auto& [name, value] : options) {
      add(name, false);
      add(value, numeric.contains(name));
    }
  }

  nb::bytes key() const { return nb::bytes(words_.data(), words_.size() * sizeof(int64_t)); }

  /// The tensors of the recipe's new cells.
  nb::list apply(const RecipeHandle& recipe, const nb::tuple& blanks) const {
    nb::list made;
    size_t number = 0;
    for (Cell& cell : result_between_signals(
             [&] { return anygpu::bridge::apply(*recipe.steps, pointers_, numbers); })) {
      made.append(make_tensor(nb::cast<const Blank&>(blanks[number++]), std::move(cell)));
    }
    return made;
  }

  const std::vector<Cell*>& pointers() const { return pointers_; }

  bool numbers_are_fixed = fixes_numbers;
  bool is_plain = true;  ///< If not, an argument must be turned into a tensor of the device first.
  nb::list tensors;
  nb::list cells;
  std::vector<anygpu::lazy::Number> numbers;
  std::map<size_t, std::pair<int64_t, size_t>> offsets;  ///< By tensor: a divisor, and the number.

 private:
  void add_identity(nb::handle object) { words_.push_back(std::bit_cast<intptr_t>(object.ptr())); }

  void add(nb::handle value, bool is_number) {
    if (PyObject_TypeCheck(value.ptr(),
                           reinterpret_cast<PyTypeObject*>(torch().tensor_type.ptr())) != 0) {
      add_tensor(value);
      return;
    }
    add_identity(value.type());
    is_number = is_number && !numbers_are_fixed;
    if (int64_t whole = 0; PyLong_CheckExact(value.ptr()) && nb::try_cast(value, whole)) {
      if (is_number) numbers.emplace_back(whole);
      words_.push_back(is_number ? size_class(static_cast<double>(whole)) : whole);
    } else if (PyFloat_CheckExact(value.ptr()) || PyLong_CheckExact(value.ptr())) {
      const double real = PyFloat_AsDouble(value.ptr());
      if (is_number) numbers.emplace_back(real);
      words_.push_back(is_number ? size_class(real) : std::bit_cast<int64_t>(real));
    } else if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value)) {
      words_.push_back(static_cast<int64_t>(nb::len(value)));
      for (const nb::handle item : value) add(item, false);
    } else if (PyComplex_Check(value.ptr()) || nb::isinstance(value, torch().generator_type)) {
      is_plain = false;
    } else {
      words_.push_back(nb::hash(value));
    }
  }

  void add_tensor(nb::handle tensor) {
    const Torch& names = torch();
    const nb::object cell =
        nb::getattr(tensor.attr(names.untyped_storage)(), names.cell, nb::none());
    if (cell.is_none() || tensor.attr(names.is_conj)().is(Py_True) ||
        tensor.attr(names.is_neg)().is(Py_True)) {
      is_plain = false;
      return;
    }
    Cell* const pointer = nb::inst_ptr<Cell>(cell);
    const size_t start = words_.size();
    add_identity(tensor.attr(names.dtype));
    const nb::object shape = tensor.attr(names.shape);
    words_.insert(words_.end(), {pointer->bytes, PyTuple_Size(shape.ptr())});
    for (const nb::object& list : {shape, tensor.attr(names.stride)()}) {
      for (const nb::handle item : nb::borrow<nb::tuple>(list))
        words_.push_back(PyLong_AsLongLong(item.ptr()));
    }
    auto offset = nb::cast<int64_t>(tensor.attr(names.storage_offset)());
    if (offset != 0 && !numbers_are_fixed &&
        offset_varies(std::span(words_).subspan(start), offset)) {
      offsets[pointers_.size()] = {std::gcd(offset, 4), numbers.size()};
      numbers.emplace_back(offset);
      offset = -std::gcd(offset, 4);
    }
    // A recipe holds only where the same arguments share a storage, or its content.
    const auto number = std::ssize(pointers_);
    words_.insert(words_.end(), {offset, first_.try_emplace(pointer, number).first->second,
                                 first_.try_emplace(pointer->content.get(), number).first->second});
    pointers_.push_back(pointer);
    tensors.append(tensor);
    cells.append(cell);
  }

  Words words_;
  std::vector<Cell*> pointers_;
  std::unordered_map<const void*, int64_t> first_;
};

/// A context in which what this thread records for a call is written down. No interrupt can come
/// between Python's `with` and these methods.
class Capture {
 public:
  explicit Capture(const Call& call) : call_(call) {}

  void enter() {
    capture_ =
        result_between_signals([&] { return anygpu::bridge::begin_capture(call_.pointers()); });
    fixes_numbers = call_.numbers.empty();
  }

  std::optional<RecipeHandle> recipe(const anygpu::bridge::Cells& results) const {
    return wrapped(anygpu::bridge::captured(capture_, call_.pointers(), results));
  }

  void exit(const nb::args& /*error*/) {
    fixes_numbers = call_.numbers_are_fixed;
    capture_ = {};
    anygpu::bridge::end_capture();
  }

 private:
  const Call& call_;
  anygpu::lazy::Capture capture_;
};

}  // namespace

void bind_torch_calls(nb::module_& module) {
  module.def("meet_torch",
             [](nb::handle tensor_type, nb::handle generator_type, nb::handle from_dlpack) {
               torch().tensor_type = tensor_type.inc_ref();
               torch().generator_type = generator_type.inc_ref();
               torch().from_dlpack = from_dlpack.inc_ref();
             });
  module.attr("FIRST_ADDRESS") = kFirstAddress;
  module.def("next_address", &next_address);
  nb::class_<Blank>(module, "Blank").def(nb::init<uint8_t, uint8_t, Words, Words>());
  nb::class_<Call>(module, "Call")
      .def(nb::init<const nb::tuple&, const nb::dict&, const nb::frozenset&>())
      .def("apply", &Call::apply)
      .def_prop_ro("key", &Call::key)
      .def_ro("numbers_are_fixed", &Call::numbers_are_fixed)
      .def_ro("is_plain", &Call::is_plain)
      .def_ro("tensors", &Call::tensors)
      .def_ro("cells", &Call::cells)
      .def_ro("numbers", &Call::numbers)
      .def_ro("offsets", &Call::offsets);
  nb::class_<Capture>(module, "Capture")
      .def(nb::init<const Call&>(), nb::keep_alive<1, 2>())
      .def("__enter__", &Capture::enter)
      .def("recipe", &Capture::recipe)
      .def("__exit__", &Capture::exit);
}

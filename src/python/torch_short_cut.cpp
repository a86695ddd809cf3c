#include "python/torch_short_cut.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <functional>
#include <utility>

#include "python/recorder_signals.hpp"
#include "python/torch_signatures.hpp"
#include "python/without_gil.hpp"

namespace nb = nanobind;
using anygpu::lazy::Cell;

namespace {

/// An object of PyTorch's that counts its owners, and its first field.
template <class First>
struct Counted {
  void* methods;
  std::atomic<uint64_t> owners;
  First first;
};
using StorageImpl = Counted<uintptr_t>;
using TensorImpl = Counted<StorageImpl*>;
/// at::Tensor is one pointer, which owns.
using Tensor = TensorImpl*;

/// c10::IValue.
struct Value {
  union {
    int64_t whole;
    double real;
    uint8_t flag;
    int16_t device;
    Tensor tensor;
    Counted<std::vector<Value>>* list;
    Counted<std::string>* string;
  };
  uint32_t tag;
};
using Stack = std::vector<Value>;

struct Tags {
  uint32_t tensor, none, real, whole, flag, list, string, device;
} tags;

/// The first fields of c10::KernelFunction.
struct KernelFunction {
  using Functor = Counted<char>;
  using Boxed = void (*)(Functor*, const void* op, uint64_t keys, Stack*);

  Functor* functor;
  Boxed boxed;
  void* unboxed;
  void* symbolic_unboxed;
};

/// Its destructor has it returned in memory, as at::Tensor is.
struct ReturnedTensor {
  Tensor tensor;
  ~ReturnedTensor() {}  // NOLINT(modernize-use-equals-default)
};

/// at::native::ResultTypeState.
struct Promotion {
  int8_t of_arrays, of_wrapped_numbers, of_scalars;
};

/// c10::ScalarType's.
constexpr int8_t kInt32 = 3;
constexpr int8_t kInt64 = 4;
constexpr int8_t kFloat32 = 6;
constexpr int8_t kFloat64 = 7;
constexpr int8_t kBool = 11;

/// python/anygpu/_torch/short_cut.py has their symbols.
struct Functions {
  void* (*dispatcher)();
  KernelFunction* (*kernel_for)(void* op, uint16_t key);
  void (*update_table)(void* op, void* dispatcher, uint16_t key);
  ReturnedTensor (*from_dlpack)(ExchangedTensor*, std::function<void(void*)>);
  bool (*is_conj)(const Tensor*);
  bool (*is_neg)(const Tensor*);
  Promotion (*promote)(const Tensor*, const Promotion*);
  int8_t (*default_dtype)();
  void* (*context)();
  int (*backend_named)(const std::string&);
  int (*op_named)(const std::string&);
  int (*precision)(void* context, int backend, int op);
  bool (*allows_fp16_sums)(void* context);
  // These are of PyTorch's stable C interface. With a plain tensor they cannot fail.
  int32_t (*get_dim)(const Tensor*, int64_t*);
  int32_t (*get_sizes)(const Tensor*, const int64_t**);
  int32_t (*get_strides)(const Tensor*, const int64_t**);
  int32_t (*get_dtype)(const Tensor*, int32_t*);
  int32_t (*get_storage_offset)(const Tensor*, int64_t*);
  int32_t (*get_data_ptr)(const Tensor*, const int64_t**);
  int32_t (*new_uninitialized_tensor)(Tensor**);
  int32_t (*new_tensor_handle)(const Tensor*, Tensor**);
  int32_t (*delete_tensor_object)(Tensor*);
} torch;

/// As in memory.py.
constexpr int64_t kSmallStorage = 4096;

Tensor undefined = nullptr;
int cuda_backend = 0;
int matmul_op = 0;
/// The same for all kernels that are written in Python.
KernelFunction::Boxed call_python = nullptr;
/// By its kernel's functor: an op, and how many arguments it has. Never destroyed, as PyTorch may
/// call at any time.
auto& ops() {
  static auto& all = *new std::unordered_map<const void*, std::pair<const Op*, int64_t>>;
  return all;
}

template <class T>
T got(int32_t (*get)(const Tensor*, T*), const Tensor& tensor) {
  T value{};
  get(&tensor, &value);
  return value;
}

Tensor another_owner(const Tensor& tensor) {
  Tensor* const handle = got(torch.new_tensor_handle, tensor);
  Tensor copy = std::exchange(*handle, undefined);
  torch.delete_tensor_object(handle);
  return copy;
}

/// A list or a string is let go as a tensor is: by its count, and then its virtual destructor.
void release(const Value& value) {
  if (value.tag != tags.tensor && value.tag != tags.list && value.tag != tags.string) return;
  Tensor* handle = nullptr;
  torch.new_uninitialized_tensor(&handle);
  *handle = value.tensor;
  torch.delete_tensor_object(handle);
}

/// The arguments on the dispatcher's stack.
class StackCall {
 public:
  /// False if one of them is of a kind that only Python takes.
  bool read(const Op& op, std::span<const Value> given) {
    signature.start(op, Signature::Reader::Dispatcher);
    tensors_.clear();
    signature.add_word(torch.default_dtype());
    signature.add_word(torch.precision(torch.context(), cuda_backend, matmul_op));
    signature.add_word(torch.allows_fp16_sums(torch.context()) ? 1 : 0);
    int position = 0;
    return std::ranges::all_of(given, [&](const Value& value) { return add(value, position++); });
  }

  /// Adds the results to the stack. After an error or Ctrl-C it returns false, and Python then
  /// meets the same.
  bool record(const Entry& entry, Stack& stack) {
    std::vector<Cell> cells;
    try {
      if (!unless_interrupted([&] {
            cells = anygpu::bridge::apply(*entry.recipe, signature.cells(), signature.numbers());
          })) {
        return false;
      }
    } catch (...) {
      if (!std::current_exception()) throw;  // The thread is being ended.
      return false;
    }
    for (const int number : *entry.results) {
      Value& result = stack.emplace_back(Value{.tag = tags.tensor});
      if (const auto blank = number - std::ssize(tensors_); blank >= 0) {
        ExchangedTensor* const made = exchange(entry.blanks[blank], std::move(cells[blank]));
        result.tensor = torch.from_dlpack(made, nullptr).tensor;
      } else {
        result.tensor = number == Entry::kNone ? undefined : another_owner(tensors_[number]);
      }
    }
    return true;
  }

  Signature signature;

 private:
  bool add(const Value& value, int position) {
    if (value.tag == tags.tensor && value.tensor != undefined)
      return add_tensor(value.tensor, position);
    if (value.tag == tags.whole) {
      signature.add_number(value.whole, position);
      return true;
    }
    if (value.tag == tags.real) {
      signature.add_number(value.real, position);
      return true;
    }
    signature.add_word(value.tag);
    if (value.tag == tags.list) {
      signature.add_word(std::ssize(value.list->first));
      return std::ranges::all_of(value.list->first,
                                 [&](const Value& item) { return add(item, -1); });
    }
    if (value.tag == tags.string) {
      signature.add_word(std::ssize(value.string->first));
      for (const char letter : value.string->first) signature.add_word(letter);
    } else if (value.tag == tags.flag) {
      signature.add_word(value.flag);
    } else if (value.tag == tags.device) {
      signature.add_word(value.device);
    } else {
      return value.tag == tags.none || value.tag == tags.tensor;
    }
    return true;
  }

  bool add_tensor(const Tensor& tensor, int position) {
    if (tensor->first == nullptr || torch.is_conj(&tensor) || torch.is_neg(&tensor)) return false;
    Cell* const cell = cell_at(tensor->first->first);
    if (cell == nullptr) return add_wrapped_number(tensor, position);
    const auto rank = static_cast<size_t>(got(torch.get_dim, tensor));
    signature.add_tensor({cell,
                          got(torch.get_dtype, tensor),
                          {got(torch.get_sizes, tensor), rank},
                          {got(torch.get_strides, tensor), rank},
                          got(torch.get_storage_offset, tensor)});
    tensors_.push_back(tensor);
    return true;
  }

  /// As the 2 of `x * 2` is passed.
  bool add_wrapped_number(const Tensor& tensor, int position) {
    constexpr Promotion least{kBool, kBool, kBool};
    const int32_t dtype = got(torch.get_dtype, tensor);
    if ((dtype != kInt64 && dtype != kFloat64) || tensor->first->first == 0 ||
        torch.promote(&tensor, &least).of_wrapped_numbers == kBool) {
      return false;
    }
    const int64_t bits = *got(torch.get_data_ptr, tensor);
    return add({.whole = bits, .tag = dtype == kInt64 ? tags.whole : tags.real}, position);
  }

  std::vector<Tensor> tensors_;
};

/// If not, `missed` is the call's signature, unless that could not be read.
bool took_short_cut(const Op& op, int64_t count, Stack& stack, std::optional<Signature>& missed) {
  static auto& call = *new StackCall;  // Keeps its memory. No Python runs while it is in use.
  const auto first = std::ssize(stack) - count;  // TorchScript keeps its own values below.
  if (!call.read(op, std::span(stack).subspan(first))) return false;
  const nb::object entry = call.signature.find();
  if (!entry.is_valid() || !call.record(*nb::inst_ptr<Entry>(entry), stack)) {
    missed = call.signature;
    return false;
  }
  ++call_counts.short_cuts;
  std::ranges::for_each(std::span(stack).subspan(first, count), release);
  stack.erase(stack.begin() + first, stack.begin() + first + count);
  return true;
}

/// Has Python see the signature while it lives.
class Missing {
 public:
  explicit Missing(Signature* signature) : outer_(std::exchange(missed_signature, signature)) {}
  Missing(const Missing&) = delete;
  Missing& operator=(const Missing&) = delete;
  ~Missing() { missed_signature = outer_; }

 private:
  Signature* outer_;
};

void call_op(KernelFunction::Functor* functor, const void* handle, uint64_t keys, Stack* stack) {
  std::optional<Signature> missed;
  if (Py_IsInitialized() != 0) {
    const WithGil locked;  // It guards the recorder, and PyTorch takes it to let go of a tensor.
    const auto [op, count] = ops().at(functor);
    if (took_short_cut(*op, count, *stack, missed)) return;
  }
  const Missing missing(missed ? &*missed : nullptr);
  call_python(functor, handle, keys, stack);
}

/// The one element of a tensor in a small storage, or nothing if Python must read it.
template <class Element>
std::optional<Element> read_item(const Tensor& tensor) try {
  std::array<char, kSmallStorage> bytes;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const Cell* const cell = tensor->first == nullptr ? nullptr : cell_at(tensor->first->first);
  if (cell == nullptr || cell->bytes > kSmallStorage || torch.is_neg(&tensor)) return std::nullopt;
  const std::span sizes(got(torch.get_sizes, tensor), got(torch.get_dim, tensor));
  const int64_t start = got(torch.get_storage_offset, tensor) * int64_t{sizeof(Element)};
  if (std::ranges::count(sizes, 1) < std::ssize(sizes) ||
      start + int64_t{sizeof(Element)} > cell->bytes)
    return std::nullopt;
  download_cell(tensor->first->first, bytes.data());
  Element element{};
  std::memcpy(&element, &bytes.at(start), sizeof element);
  return element;
} catch (...) {
  unraised_error = std::current_exception();
  if (!unraised_error) throw;  // The thread is being ended.
  return std::nullopt;
}

bool took_item(Value& value) {
  const auto replace = [&](const auto& found, const auto& as_value) {
    if (found) release(std::exchange(value, as_value(*found)));
    return found.has_value();
  };
  const auto whole = [](int64_t x) { return Value{.whole = x, .tag = tags.whole}; };
  const auto real = [](double x) { return Value{.real = x, .tag = tags.real}; };
  const auto truth = [](uint8_t x) { return Value{.whole = x != 0 ? 1 : 0, .tag = tags.flag}; };
  switch (got(torch.get_dtype, value.tensor)) {
    case kBool: return replace(read_item<uint8_t>(value.tensor), truth);
    case kInt32: return replace(read_item<int32_t>(value.tensor), whole);
    case kInt64: return replace(read_item<int64_t>(value.tensor), whole);
    case kFloat32: return replace(read_item<float>(value.tensor), real);
    case kFloat64: return replace(read_item<double>(value.tensor), real);
    default: return false;
  }
}

void call_item(KernelFunction::Functor* functor, const void* handle, uint64_t keys, Stack* stack) {
  if (Py_IsInitialized() != 0) {
    const WithGil locked;
    if (took_item(stack->back())) return;
  }
  call_python(functor, handle, keys, stack);
}

/// The test call's arguments are listed in short_cut.py.
void call_test(KernelFunction::Functor* functor, const void* handle, uint64_t keys, Stack* stack) {
  const Stack& given = *stack;
  if (given.size() == 8 && given[2].real == 0.5 && given[4].flag == 1 &&
      std::bit_cast<int64_t>(given[0].tensor->first) == given[3].whole &&
      given[5].list->first.size() == 2 && given[5].list->first[1].whole == 7 &&
      given[0].tensor->first->first == std::bit_cast<uintptr_t>(given[5].list->first[0].whole) &&
      given[6].string->first == "word" && given[7].device == 0x0100) {
    tags = {given[0].tag, given[1].tag, given[2].tag, given[3].tag,
            given[4].tag, given[5].tag, given[6].tag, given[7].tag};
  }
  call_python(functor, handle, keys, stack);
}

/// An op as the dispatcher knows it.
class Operator {
 public:
  /// `handle` is the address of a c10::OperatorHandle, which leads to a c10::OperatorEntry.
  Operator(uintptr_t handle, uint16_t key) : entry_(*std::bit_cast<void**>(handle)), key_(key) {}

  const std::string& name() const { return *static_cast<const std::string*>(entry_); }
  KernelFunction& kernel(uint16_t key) const { return *torch.kernel_for(entry_, key); }
  KernelFunction& kernel() const { return kernel(key_); }
  void replace(const KernelFunction& next) const {
    kernel() = next;
    torch.update_table(entry_, torch.dispatcher(), key_);
  }
  void replace_boxed(KernelFunction::Boxed boxed) const { replace({kernel().functor, boxed}); }

 private:
  void* entry_;
  uint16_t key_;
};

void find_functions(const nb::callable& address_of) {
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = std::bit_cast<Function>(nb::cast<uintptr_t>(address_of(name)));
  };
  find(torch.dispatcher, "dispatcher");
  find(torch.kernel_for, "kernel_for");
  find(torch.update_table, "update_table");
  find(torch.from_dlpack, "from_dlpack");
  find(torch.is_conj, "is_conj");
  find(torch.is_neg, "is_neg");
  find(torch.promote, "promote");
  find(torch.default_dtype, "default_dtype");
  find(torch.context, "context");
  find(torch.backend_named, "backend_named");
  find(torch.op_named, "op_named");
  find(torch.precision, "precision");
  find(torch.allows_fp16_sums, "allows_fp16_sums");
  find(torch.get_dim, "get_dim");
  find(torch.get_sizes, "get_sizes");
  find(torch.get_strides, "get_strides");
  find(torch.get_dtype, "get_dtype");
  find(torch.get_storage_offset, "get_storage_offset");
  find(torch.get_data_ptr, "get_data_ptr");
  find(torch.new_uninitialized_tensor, "new_uninitialized_tensor");
  find(torch.new_tensor_handle, "new_tensor_handle");
  find(torch.delete_tensor_object, "delete_tensor_object");
  Tensor* handle = nullptr;
  torch.new_uninitialized_tensor(&handle);
  undefined = *handle;
  torch.delete_tensor_object(handle);
  cuda_backend = torch.backend_named("cuda");
  matmul_op = torch.op_named("matmul");
}

/// The op has kernels in Python for both keys. `call` calls the first.
bool passes_test(const Operator& op, const std::string& name, uint16_t other_key,
                 const nb::callable& call) {
  if (op.name() != name) return false;
  const KernelFunction& first = op.kernel();
  const KernelFunction& second = op.kernel(other_key);
  if (first.functor == second.functor || first.boxed == nullptr || first.boxed != second.boxed ||
      first.unboxed != nullptr || first.symbolic_unboxed != nullptr) {
    return false;
  }
  call_python = first.boxed;
  op.replace_boxed(call_test);
  call();
  return tags.tensor != tags.none;
}

}  // namespace

void bind_torch_short_cut(nb::module_& module) {
  module.def("find_torch_functions", &find_functions);
  nb::class_<Operator>(module, "Operator")
      .def(nb::init<uintptr_t, uint16_t>())
      .def("passes_test", &passes_test)
      .def("take_short_cut",
           [](const Operator& op, nb::pointer_and_handle<Op> ours, int64_t arguments) {
             if (op.kernel().boxed != call_python) return;
             ours.h.inc_ref();
             ops()[op.kernel().functor] = {ours.p, arguments};
             op.replace_boxed(call_op);
           })
      .def("read_items",
           [](const Operator& op) {
             if (op.kernel().boxed == call_python) op.replace_boxed(call_item);
           })
      .def("use_kernel_of", [](const Operator& op, uint16_t key) {
        const KernelFunction& theirs = op.kernel(key);
        if (theirs.functor != nullptr) ++theirs.functor->owners;
        op.replace(theirs);
      });
}

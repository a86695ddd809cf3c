#include "python/torch_storages.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <unordered_map>
#include <utility>

#include "python/recorder_signals.hpp"
#include "python/without_gil.hpp"

namespace nb = nanobind;
using anygpu::lazy::Cell;

namespace {

struct Storage {
  Cell cell;
  ExchangedTensor exchanged;
};

/// By address. Never destroyed, since tensors may outlive this module.
auto& storages() {
  static auto& all = *new std::unordered_map<uintptr_t, Storage>;
  return all;
}

nb::handle from_dlpack;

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

void release(ExchangedTensor* exchanged) {
  if (Py_IsInitialized() == 0) return;
  const WithGil locked;
  storages().erase(exchanged->data);
}

Cell& existing_cell(uintptr_t address) {
  Cell* const cell = cell_at(address);
  if (cell == nullptr) throw std::runtime_error("a tensor on 'ocl' cannot be made from an address");
  return *cell;
}

}  // namespace

Cell* cell_at(uintptr_t address) {
  const auto found = storages().find(address);
  return found == storages().end() ? nullptr : &found->second.cell;
}

ExchangedTensor* exchange(const Blank& blank, Cell cell) {
  auto place = storages().try_emplace(next_address(cell.bytes));
  while (!place.second) place = storages().try_emplace(next_address(cell.bytes));
  auto& [address, storage] = *place.first;
  storage = {std::move(cell),
             {.data = address,
              .rank = static_cast<int32_t>(blank.sizes.size()),
              .type_code = blank.type_code,
              .bits = blank.bits,
              .sizes = blank.sizes.data(),
              .strides = blank.strides.data(),
              .deleter = release}};
  return &storage.exchanged;
}

nb::object make_tensor(const Blank& blank, Cell cell) {
  return from_dlpack(nb::capsule(exchange(blank, std::move(cell)), "dltensor"));
}

void download_cell(uintptr_t address, char* target) {
  const std::function<void()> wait = result_between_signals([&] {
    const Cell& cell = existing_cell(address);
    return anygpu::bridge::download(cell, {target, static_cast<size_t>(cell.bytes)});
  });
  const WithoutGil unlocked;
  wait();
}

void bind_torch_storages(nb::module_& module) {
  module.attr("FIRST_ADDRESS") = kFirstAddress;
  nb::class_<Blank>(module, "Blank")
      .def(nb::init<uint8_t, uint8_t, std::vector<int64_t>, std::vector<int64_t>>());
  module.def("make_tensors_with", [](nb::handle function) { from_dlpack = function.inc_ref(); });
  module.def("has_cell", [](uintptr_t address) { return cell_at(address) != nullptr; });
  module.def("cell_bytes", [](uintptr_t address) { return existing_cell(address).bytes; });
  module.def("assign_cell", [](uintptr_t target, uintptr_t source) {
    existing_cell(target) = existing_cell(source);
  });
  module.def("upload", [](uintptr_t source, size_t bytes, const Blank& blank) {
    return make_tensor(blank, result_between_signals([&] {
                         return anygpu::bridge::upload({std::bit_cast<const char*>(source), bytes});
                       }));
  });
  module.def("download", [](uintptr_t address, uintptr_t target) {
    if (unraised_error) std::rethrow_exception(std::exchange(unraised_error, nullptr));
    download_cell(address, std::bit_cast<char*>(target));
  });
}

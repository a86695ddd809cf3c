#include "frontends/torch/aten/call.hpp"

#include "frontends/torch/aten/conversion.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/random_bits.hpp"
#include "ops/reinterpret.hpp"

namespace anygpu::aten {
namespace {

DType dtype_named(const std::string& word) {
  for (int number = 0; number <= static_cast<int>(DType::F8E8M0FNU); ++number) {
    if (name(static_cast<DType>(number)) == word) return static_cast<DType>(number);
  }
  fail(Fault::Unsupported, "{} is not supported", word);
}

/// The dimensions from the slowest in memory to the fastest, if the tensor is all of its storage.
std::optional<Ints> dense_order(const Layout& layout) {
  Ints order = sequence(std::ssize(layout.sizes));
  const Ints long_dims = filtered(order, [&](int64_t dim) { return layout.sizes[dim] != 1; });
  Ints by_stride = long_dims;
  std::ranges::stable_sort(by_stride, std::greater<>(),
                           [&](int64_t dim) { return layout.strides[dim]; });
  for (size_t i = 0; i < long_dims.size(); ++i) order[long_dims[i]] = by_stride[i];
  const bool is_whole =
      layout.offset == 0 &&
      product(layout.sizes) * bytes_of(dtype_named(layout.dtype)) == layout.storage_bytes;
  const bool is_dense =
      layout.storage_bytes == 0 || pick(layout.strides, by_stride) ==
                                       as_ints(strides_of(pick(as_shape(layout.sizes), by_stride)));
  return is_whole && is_dense ? std::optional(order) : std::nullopt;
}

Type storage_type(const Layout& layout) {
  const DType dtype = dtype_named(layout.dtype);
  if (const auto order = dense_order(layout)) return {dtype, pick(as_shape(layout.sizes), *order)};
  return {dtype, {layout.storage_bytes / bytes_of(dtype)}};
}

}  // namespace

bool Call::has(const std::string& argument) const {
  return call_.tensors.contains(argument) || call_.integers.contains(argument) ||
         call_.words.contains(argument) || is_number(argument);
}

Expr Call::storage(const Layout& layout) {
  const Type type = storage_type(layout);
  const bool is_ragged = type.bytes() != layout.storage_bytes;
  if (!storages_.contains(layout.cell)) {
    storages_[layout.cell] =
        graph_.add_parameter(is_ragged ? Type{DType::U8, {layout.storage_bytes}} : type);
  }
  const Expr whole(graph_, storages_.at(layout.cell));
  return reinterpret(
      is_ragged ? reinterpret(whole, {DType::U8, {layout.storage_bytes}}).sliced(0, 0, type.bytes())
                : whole,
      type);
}

std::pair<IndexMap, Values> Call::addresses(const Layout& layout, const Shape& storage) {
  Index address;
  const Coordinates axes = axes_of(as_shape(layout.sizes));
  for (size_t dim = 0; dim < axes.size(); ++dim)
    address = address + axes[dim] * layout.strides[dim];
  const int64_t room = product(storage) - 1 - address.range().high;
  require(layout.offset <= room, "a tensor reaches beyond its storage");
  if (layout.offset_number < 0) return {{unflatten(address + layout.offset, storage)}, {}};
  const Range range{0, room / layout.offset};
  if (range.high > INT32_MAX) fail(Fault::Unsupported, "an offset is too large");
  const Expr steps = new_number({layout.offset_number, {DType::S32}}) >>
                     std::countr_zero(static_cast<uint64_t>(layout.offset));
  address = address + Index::variable(static_cast<int>(axes.size()), range) * layout.offset;
  return {{unflatten(address, storage), {}, {range}},
          {broadcast(graph_, steps.value(), as_shape(layout.sizes))}};
}

Expr Call::read(const Layout& layout) {
  if (product(layout.sizes) == 0)
    return {graph_, splat(graph_, {dtype_named(layout.dtype)}, as_shape(layout.sizes))};
  const Expr whole = storage(layout);
  if (const auto order = dense_order(layout)) {
    if (std::ranges::is_sorted(*order)) return whole;
    return whole.transposed(positions_in(*order, sequence(std::ssize(*order))));
  }
  const auto [map, indices] = addresses(layout, whole.shape());
  return whole.with(
      view(graph_, whole.value(), as_shape(layout.sizes), map, std::nullopt, indices));
}

Expr Call::write(const Layout& layout, const Expr& value) {
  if (const auto order = dense_order(layout))
    return std::ranges::is_sorted(*order) ? value : value.transposed(*order);
  const Type type = storage_type(layout);
  const Expr old =
      layout.cell < 0 ? value.with(splat(graph_, {type.dtype}, type.shape)) : storage(layout);
  Expr next = old;
  if (product(layout.sizes) > 0) {
    const auto [map, indices] = addresses(layout, type.shape);
    next = old.with(graph_.add(Scatter{map}, concat({old.value(), value.value()}, indices), {type},
                               {overwriting_region(type.dtype)})[0]);
  }
  if (type.bytes() == layout.storage_bytes) return next;
  const Expr bytes =
      reinterpret(old.with(storages_.at(layout.cell)), {DType::U8, {layout.storage_bytes}});
  return joined({reinterpret(next, {DType::U8, {type.bytes()}}),
                 bytes.sliced(0, type.bytes(), layout.storage_bytes)},
                0);
}

Expr Call::tensor(const std::string& argument) {
  if (is_number(argument)) return number(argument, common_dtype());
  require(call_.tensors.contains(argument), "{} needs the tensor '{}'", name(), argument);
  return read(call_.tensors.at(argument).at(0));
}

Expr Call::wide(const std::string& argument) {
  const Expr x = tensor(argument);
  return x.to(computed_as(x.dtype()));
}

std::vector<std::optional<Expr>> Call::tensors(const std::string& argument) {
  return mapped(call_.tensors.at(argument), [&](const Layout& layout) {
    return layout.dtype.empty() ? std::nullopt : std::optional(read(layout));
  });
}

Expr Call::operand(const std::string& argument, DType dtype) {
  return is_number(argument) ? number(argument, dtype)
                             : with_rank(cast(tensor(argument), dtype), result().rank());
}

Expr Call::new_number(const lazy::Recipe::Source& source) {
  numbers_.emplace_back(graph_.add_parameter({source.fixed.dtype, {}}), source);
  return {graph_, numbers_.back().first};
}

Expr Call::number(const std::string& argument, DType dtype) {
  const auto& [value, position] = call_.numbers.at(argument);
  DType passed = dtype == DType::F64 ? dtype : DType::F32;
  if (is_integer(dtype))
    passed = bytes_of(dtype) == 8 || dtype == DType::U32 ? DType::S64 : DType::S32;
  if (position >= 0) return cast(new_number({position, {passed}}), dtype);
  return cast({graph_, splat(graph_, lazy::as_scalar(value, passed), {})}, dtype);
}

double Call::real(const std::string& argument) {
  const auto& [value, position] = call_.numbers.at(argument);
  depends_on_numbers_ |= position >= 0;
  return lazy::as_scalar(value, DType::F64).real();
}

Ints Call::integers(const std::string& argument) const {
  const auto found = call_.integers.find(argument);
  return found != call_.integers.end() ? found->second : Ints();
}

Ints Call::integers(const std::string& argument, size_t count) const {
  const Ints list = integers(argument);
  require(list.size() == 1 || list.size() == count, "{}: {} needs 1 or {} numbers", name(),
          argument, count);
  return list.size() == count ? list : Ints(count, list[0]);
}

int64_t Call::dim(int64_t rank, const std::string& argument) const {
  const int64_t count = std::max<int64_t>(rank, 1);
  const int64_t given = integer(argument);
  require(given >= -count && given < count, "{}: there is no dimension {} among {}", name(), given,
          rank);
  return (given + count) % count;
}

std::string Call::word(const std::string& argument) const {
  return call_.words.contains(argument) ? call_.words.at(argument) : "";
}

Type Call::result(size_t number) const {
  return {dtype_named(call_.results.at(number).dtype), as_shape(call_.results[number].sizes)};
}

DType Call::common_dtype() const {
  return call_.common_dtype.empty() ? result().dtype : dtype_named(call_.common_dtype);
}

DType Call::work_dtype() const {
  const DType common = common_dtype();
  const bool is_whole = common == DType::Pred || is_integer(common);
  return computed_as(is_whole && (is_float(result().dtype) || is_complex(result().dtype))
                         ? result().dtype
                         : common);
}

Precision Call::precision() const {
  if (flag("allows_fp16_sums") && result().dtype == DType::F16) return Precision::Float16;
  return flag("allows_tf32") && result().dtype == DType::F32 ? Precision::TensorFloat32
                                                             : Precision::Full;
}

Expr Call::cast(const Expr& x, DType dtype) const {
  return converted(x, dtype,
                   flag("float8_saturates") ? Float8Overflow::Largest : Float8Overflow::Nan);
}

Exprs Call::random_words(const Shape& shape) {
  random_state_ = {graph_.add_parameter({DType::S64, {}}), graph_.add_parameter({DType::S64, {}})};
  draws_ = std::max<int64_t>(product(shape), 1);
  const Exprs state = exprs_of(graph_, random_state_);
  return threefry_words(state[0].bits_as(DType::U64), state[1].bits_as(DType::U64), shape);
}

void Call::refuse_where(const Expr& is_wrong, const std::string& message) {
  if (!fault_) {
    fault_parameter_ = {graph_.add_parameter({DType::S32, {}})};
    fault_ = Expr(graph_, fault_parameter_[0]);
  }
  const Expr any =
      is_wrong.to(DType::S32).reduced(Fn::Max, sequence(std::ssize(is_wrong.shape()))).reshaped({});
  fault_ = where((any > 0) & equal(*fault_, 0), recorder_.fault_code(message), *fault_);
  is_accepted_ = is_accepted_ ? *is_accepted_ & (any <= 0) : any <= 0;
}

Graph Call::with_parameters_in_order() const {
  Values order = mapped(storages_, [](const auto& entry) { return entry.second; });
  order = concat(concat(order, fault_parameter_),
                 mapped(numbers_, [](const auto& entry) { return entry.first; }));
  order = concat(order, random_state_);
  Graph ordered;
  const Values parameters =
      mapped(order, [&](Value value) { return ordered.add_parameter(graph_.type(value)); });
  ordered.results = inline_call(ordered, graph_, mapped(graph_.parameters(), [&](Value value) {
                                  return parameters[position_of(order, value)];
                                }));
  return ordered;
}

Lowered Call::finish(const Exprs& values) {
  ensure(values.size() == call_.results.size(), "a lowering gives every result");
  auto recipe = std::make_shared<lazy::Recipe>();
  for (size_t i = 0; i < values.size(); ++i) {
    const Layout& layout = call_.results[i];
    const Type type = result(i);
    const Expr value = cast(values[i], type.dtype);
    const bool fits = product(value.shape()) == type.elements();
    Expr next =
        fits ? value.reshaped(type.shape) : with_rank(value, type.rank()).spread(type.shape);
    if (is_accepted_ && layout.cell >= 0) next = where(*is_accepted_, next, read(layout));
    const Expr stored = write(layout, next);
    const int number = call_.cells + static_cast<int>(i);
    if (layout.cell < 0) {
      recipe->results.emplace_back(number, layout.storage_bytes);
    } else {
      recipe->updates.emplace_back(layout.cell, number);
    }
    graph_.results.push_back(stored.value());
  }
  if (fault_) graph_.results.push_back(fault_->value());
  const lazy::Function function{call_.name, with_parameters_in_order(),
                                numbers_.size() + random_state_.size(), draws_, fault_.has_value()};
  recipe->steps.push_back({recorder_.intern(function),
                           mapped(storages_, [](const auto& entry) { return entry.first; }),
                           mapped(numbers_, [](const auto& entry) { return entry.second; })});
  return {recipe, depends_on_numbers_};
}

}  // namespace anygpu::aten

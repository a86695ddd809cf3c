#include "python/torch_signatures.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <list>
#include <map>
#include <numeric>
#include <utility>

#include "base/hash.hpp"

namespace nb = nanobind;
using anygpu::lazy::Cell;
using anygpu::lazy::Number;
using Words = std::span<const int64_t>;

thread_local bool Signature::fixes_numbers = false;
thread_local Signature* missed_signature = nullptr;

namespace {

uint64_t hash_of(Words words) {
  uint64_t sum = 0;
  for (const int64_t word : words) sum = std::rotl(sum, 23) * 0x9E3779B97F4A7C15U + word;
  return anygpu::mix(sum, words.size());
}

/// The most recently used entries. It grows only when one that it has dropped is needed again, so
/// lengths that never repeat take little memory.
class Table {
 public:
  nb::object find(Words key) {
    const auto found = places_.find(key);
    if (found == places_.end()) return {};
    rows_.splice(rows_.begin(), rows_, found->second);
    return found->second->entry;
  }

  void add(Words key, nb::handle entry) {
    constexpr size_t most = 32768;
    if (places_.contains(key)) return;
    const uint64_t hash = hash_of(key);
    if (dropped_[hash % dropped_.size()] == hash) room_ = std::min(room_ + 1, most);
    rows_.push_front({{key.begin(), key.end()}, nb::borrow(entry)});
    places_.emplace(rows_.front().key, rows_.begin());
    nb::object dropped;  // Python may run when it goes, and use the table.
    if (rows_.size() > room_) {
      const uint64_t oldest = hash_of(rows_.back().key);
      dropped_[oldest % dropped_.size()] = oldest;
      dropped = std::move(rows_.back().entry);
      places_.erase(rows_.back().key);
      rows_.pop_back();
    }
    call_counts.signatures = std::ssize(rows_);
  }

 private:
  struct Row {
    std::vector<int64_t> key;
    nb::object entry;
  };
  struct Hash {
    size_t operator()(Words key) const { return hash_of(key); }
  };
  struct Equal {
    bool operator()(Words a, Words b) const { return std::ranges::equal(a, b); }
  };

  size_t room_ = 4096;
  std::vector<uint64_t> dropped_ = std::vector<uint64_t>(65536);  ///< Hashes of keys.
  std::list<Row> rows_;
  std::unordered_map<Words, std::list<Row>::iterator, Hash, Equal> places_;
};

/// Never destroyed, since Python is gone by then.
Table& table() {
  static Table& entries = *new Table;
  return entries;
}

/// Whether tensors of that layout keep turning up at new offsets, as batches of a data set do.
bool offset_varies(Words layout, int64_t offset) {
  struct Seen {
    std::array<int64_t, 4> offsets{};
    bool varies = false;
  };
  static std::unordered_map<uint64_t, Seen> recent;
  static std::unordered_map<uint64_t, Seen> earlier;
  if (recent.size() > 4096) earlier = std::exchange(recent, {});
  const auto [place, is_new] = recent.try_emplace(hash_of(layout));
  Seen& seen = place->second;
  if (is_new && earlier.contains(place->first)) seen = earlier[place->first];
  auto* const slot = std::ranges::find_if(
      seen.offsets, [&](int64_t known) { return known == offset || known == 0; });
  seen.varies |= slot == seen.offsets.end();
  if (!seen.varies) *slot = offset;
  return seen.varies && offset <= INT32_MAX;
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

int64_t bits_of(const Number& number) {
  return std::visit([](auto value) { return std::bit_cast<int64_t>(value); }, number);
}

}  // namespace

void Signature::start(const Op& op, Reader reader) {
  op_ = &op;
  numbers_are_fixed_ = fixes_numbers;
  key_.assign({numbers_are_fixed_ ? 1 : 0, op.id, static_cast<int64_t>(reader)});
  starts_.clear();
  cells_.clear();
  numbers_.clear();
  sources_.clear();
  if (!first_.empty()) first_ = {};
}

void Signature::add_number(Number number, int position) {
  const double real = std::visit([](auto value) { return static_cast<double>(value); }, number);
  const bool varies = !numbers_are_fixed_ && position >= 0 && position < std::ssize(op_->formals) &&
                      op_->formals[position] && op_->formals[position]->usual != number &&
                      !std::isinf(real);
  // No other kind of argument begins with one of these words.
  add_word(-1 - static_cast<int64_t>(number.index()) - (varies ? 2 : 0));
  if (varies) {
    add_word(size_class(real));
    numbers_.push_back(number);
    sources_.push_back({position});
  } else {
    add_word(bits_of(number));
  }
}

void Signature::add_tensor(const Tensor& tensor) {
  constexpr int64_t mark = -5;
  constexpr int64_t few = 16;
  const auto number = std::ssize(cells_);
  add_word(mark);
  add_word(tensor.dtype);
  const size_t start = starts_.emplace_back(key_.size());
  add_word(tensor.cell->bytes);
  add_word(std::ssize(tensor.sizes));
  for (const int64_t size : tensor.sizes) add_word(size);
  for (const int64_t stride : tensor.strides) add_word(stride);
  int64_t offset = tensor.offset;
  if (offset != 0 && !numbers_are_fixed_ && offset_varies(Words(key_).subspan(start), offset)) {
    numbers_.emplace_back(offset);
    sources_.push_back({static_cast<int>(number), std::gcd(offset, 4)});
    offset = -std::gcd(offset, 4);
  }
  add_word(offset);
  cells_.push_back(tensor.cell);

  // A recipe holds only where the same arguments share a storage, or its content.
  const auto add_first_with = [&](auto address_of) {
    const void* const address = address_of(tensor.cell);
    const auto head = std::span(cells_).first(std::min<int64_t>(number + 1, few));
    const auto found = std::ranges::find(head, address, address_of);
    add_word(found != head.end() ? found - head.begin()
                                 : first_.try_emplace(address, number).first->second);
  };
  add_first_with([](const Cell* cell) -> const void* { return cell; });
  add_first_with([](const Cell* cell) -> const void* { return cell->content.get(); });
}

Signature::Tensor Signature::tensor(size_t number) const {
  const size_t start = starts_[number];
  const auto rank = static_cast<size_t>(key_[start + 1]);
  const Words layout = Words(key_).subspan(start + 2);
  return {cells_[number], key_[start - 1], layout.first(rank), layout.subspan(rank, rank),
          layout[2 * rank]};
}

int Signature::first_with_cell_of(size_t number) const {
  return static_cast<int>(key_[starts_[number] + 2 * tensor(number).sizes.size() + 3]);
}

std::optional<Signature::Pattern> Signature::pattern() const {
  Pattern pattern{key_, {0, 1}};
  std::vector<int64_t>& all = pattern.sizes;
  for (size_t number = 0; number < cells_.size(); ++number)
    std::ranges::copy(tensor(number).sizes, std::back_inserter(all));
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  for (const size_t start : starts_) {
    const auto rank = static_cast<size_t>(key_[start + 1]);
    const std::span layout = std::span(pattern.key).subspan(start + 2);
    if (!shrink(layout.first(rank), layout.subspan(rank, rank), all)) return std::nullopt;
    pattern.key[start] = 0;
    layout[2 * rank] = layout[2 * rank] < 0 ? -1 : 0;
  }
  pattern.key[2] = -1;  // In place of the reader.
  return pattern;
}

nb::object find_form(const Signature::Pattern& pattern) { return table().find(pattern.key); }

void remember_form(const Signature::Pattern& pattern, nb::handle form) {
  table().add(pattern.key, form);
}

bool shrink(std::span<int64_t> sizes, std::span<int64_t> strides, Words all_sizes) {
  const auto small_size = [&](int64_t size) {
    return std::ranges::lower_bound(all_sizes, size) - all_sizes.begin();
  };
  std::vector<std::pair<int64_t, int64_t>> steps;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] > 1 && strides[dim] > 0) steps.emplace_back(strides[dim], sizes[dim]);
  }
  std::ranges::sort(steps);
  std::map<int64_t, int64_t> small{{0, 0}, {1, 1}};
  for (const auto [stride, size] : steps) {
    const auto [end, small_end] = *small.rbegin();
    if (stride < end) return false;
    const int64_t small_stride = stride == end ? small_end : 2 * small_end + 1;
    small[stride] = small_stride;
    small[stride * size] = small_stride * small_size(size);
  }
  for (int64_t& size : sizes) size = small_size(size);
  for (int64_t& stride : strides) {
    if (stride < 0) return false;
    const auto [below, small_below] = *std::prev(small.upper_bound(stride));
    stride = small_below + (stride == below ? 0 : 1);
  }
  return true;
}

std::vector<int64_t> Signature::key_with_numbers() const {
  std::vector<int64_t> key;
  key.reserve(key_.size() + numbers_.size());
  key.assign(key_.begin(), key_.end());
  key[0] = -std::ssize(numbers_);
  for (const Number& number : numbers_) key.push_back(bits_of(number));
  return key;
}

nb::object Signature::find() {
  nb::object entry = table().find(key_);
  depends_on_numbers_ = !entry.is_valid() && !numbers_.empty();
  return depends_on_numbers_ ? table().find(key_with_numbers()) : entry;
}

void Signature::remember(nb::handle entry, bool depends_on_numbers) {
  table().add(depends_on_numbers && !numbers_.empty() ? key_with_numbers() : key_, entry);
}

bool Signature::has_operands_of(const Signature& other) const {
  return cells_ == other.cells_ && sources_ == other.sources_ &&
         std::ranges::equal(numbers_, other.numbers_, {}, bits_of, bits_of);
}

#include "frontends/xla/stablehlo/bytecode.hpp"

#include <array>

#include "base/error.hpp"

namespace anygpu::stablehlo {
namespace {

constexpr uint64_t kVersion = 6;

enum SectionId : uint8_t {
  kStrings = 0,
  kDialects = 1,
  kEncoded = 2,
  kEncodedSizes = 3,
  kCode = 4,
  kProperties = 8,
  kSections = 9
};

/// What follows an operation's location.
enum Has : uint8_t {
  kAttributes = 1,
  kResults = 2,
  kOperands = 4,
  kSuccessors = 8,
  kRegions = 16,
  kUseOrders = 32,
  kOwnProperties = 64,
};

class Reader {
 public:
  explicit Reader(std::string_view file) : file_(file) {}

  Module read() {
    Cursor in(file_);
    if (in.take(4) != "ML\xEFR") malformed("it is not MLIR bytecode");
    if (const uint64_t version = in.varint(); version != kVersion) {
      fail(Fault::Unsupported, "MLIR bytecode version {} is not supported, only {}", version,
           kVersion);
    }
    while (in.byte() != 0) {  // The producer's name.
    }
    std::array<Cursor, kSections> sections;
    while (!in.at_end()) {
      const auto [id, contents] = section(in);
      if (id < kSections) sections.at(id) = contents;
    }
    read_strings(sections[kStrings]);
    read_dialects(sections[kDialects]);
    read_encoded(sections[kEncodedSizes], sections[kEncoded]);
    Cursor& properties = sections[kProperties];
    properties_.resize(properties.at_end() ? 0 : properties.count());
    for (std::string_view& one : properties_) one = properties.take(properties.varint());

    std::vector<ValueId> visible;
    Region top = block(sections[kCode], visible, 0, 0);
    if (top.operations.size() != 1) malformed("it must hold one module");
    module_.root = std::move(top.operations[0]);
    return std::move(module_);
  }

 private:
  std::pair<unsigned, Cursor> section(Cursor& in) const {
    const unsigned header = in.byte();
    const uint64_t size = in.varint();
    if ((header & 0x80U) != 0) {
      const uint64_t alignment = in.varint();
      if (alignment == 0) malformed("a section has no alignment");
      const uint64_t excess = (in.rest().data() - file_.data()) % alignment;
      in.take(excess == 0 ? 0 : alignment - excess);
    }
    return {header & 0x7FU, Cursor(in.take(size))};
  }

  /// The lengths come first, last string first, and count a closing zero.
  void read_strings(Cursor in) {
    std::vector<uint64_t> sizes(in.count());
    for (size_t i = sizes.size(); i-- > 0;) sizes[i] = in.varint();
    for (const uint64_t size : sizes) module_.strings.push_back(in.take(size).substr(0, size - 1));
  }

  void read_dialects(Cursor in) {
    dialects_.resize(in.count());
    for (std::string_view& dialect : dialects_) {
      const auto [name, has_version] = in.flagged();
      dialect = entry(module_.strings, name);
      if (has_version) section(in);
    }
    in.varint();  // The number of operation names.
    while (!in.at_end()) {
      const std::string_view dialect = entry(dialects_, in.varint());
      for (size_t count = in.count(); count > 0; --count) {
        names_.emplace_back(dialect, entry(module_.strings, in.flagged().value));
      }
    }
  }

  void read_encoded(Cursor sizes, Cursor data) {
    const size_t attributes = sizes.count();
    sizes.count();  // The rest are types.
    while (!sizes.at_end()) {
      const std::string_view dialect = entry(dialects_, sizes.varint());
      for (size_t count = sizes.count(); count > 0; --count) {
        const auto [size, is_binary] = sizes.flagged();
        const std::string_view bytes = data.take(size);
        auto& table = module_.attributes.size() < attributes ? module_.attributes : module_.types;
        table.push_back({dialect, is_binary ? bytes : ""});
      }
    }
  }

  static void skip_use_orders(Cursor& in, size_t values) {
    for (size_t count = values > 1 ? in.count() : 1; count > 0; --count) {
      if (values > 1) in.varint();
      for (uint64_t uses = in.flagged().value; uses > 0; --uses) in.varint();
    }
  }

  /// In the file, a value is numbered by its place in `visible`; `next` is the next free place.
  ValueId define(uint64_t type, std::vector<ValueId>& visible, size_t& next) {
    if (next >= visible.size()) malformed("a region has more values than it says");
    module_.value_types.push_back(type);
    return visible[next++] = static_cast<ValueId>(module_.value_types.size()) - 1;
  }

  Region block(Cursor& in, std::vector<ValueId>& visible, size_t next, int depth) {
    Region region;
    const auto [operations, has_arguments] = in.flagged();
    if (has_arguments) {
      region.arguments.resize(in.count());
      for (ValueId& argument : region.arguments) {
        const auto [type, has_location] = in.flagged();
        if (has_location) in.varint();
        argument = define(type, visible, next);
      }
      if (in.byte() != 0) skip_use_orders(in, region.arguments.size());
    }
    for (uint64_t i = 0; i < operations; ++i)
      region.operations.push_back(operation(in, visible, next, depth));
    return region;
  }

  Operation operation(Cursor& in, std::vector<ValueId>& visible, size_t& next, int depth) {
    Operation op;
    std::tie(op.dialect, op.name) = entry(names_, in.varint());
    const unsigned has = in.byte();
    op.location = in.varint();
    if ((has & kAttributes) != 0) in.varint();
    if ((has & kOwnProperties) != 0) op.properties = entry(properties_, in.varint());
    std::vector<uint64_t> result_types((has & kResults) != 0 ? in.count() : 0);
    for (uint64_t& type : result_types) type = in.varint();
    op.operands.resize((has & kOperands) != 0 ? in.count() : 0);
    for (ValueId& operand : op.operands) {
      operand = entry(visible, in.varint());
      if (operand < 0) malformed("a value is used before it is made");
    }
    if ((has & kSuccessors) != 0) malformed("an operation jumps to another block");
    if ((has & kUseOrders) != 0) skip_use_orders(in, result_types.size());
    if ((has & kRegions) != 0) {
      const auto [count, is_isolated] = in.flagged();
      std::vector<ValueId> nothing;
      Cursor own = is_isolated ? section(in).second : Cursor();
      for (uint64_t i = 0; i < count; ++i) {
        op.regions.push_back(is_isolated ? region(own, nothing, depth + 1)
                                         : region(in, visible, depth + 1));
      }
    }
    for (const uint64_t type : result_types) op.results.push_back(define(type, visible, next));
    return op;
  }

  Region region(Cursor& in, std::vector<ValueId>& visible, int depth) {
    require(depth <= kDeepestNesting, "regions are nested more than {} deep", kDeepestNesting);
    const uint64_t blocks = in.varint();
    if (blocks == 0) return {};
    if (blocks > 1) malformed("a region has several blocks");
    const size_t first = visible.size();
    visible.resize(first + in.count(), -1);
    Region only = block(in, visible, first, depth);
    visible.resize(first);
    return only;
  }

  std::string_view file_;
  Module module_;
  std::vector<std::string_view> dialects_;
  std::vector<std::pair<std::string_view, std::string_view>> names_;
  std::vector<std::string_view> properties_;
};

}  // namespace

Module read_bytecode(std::string_view bytes) { return Reader(bytes).read(); }

}  // namespace anygpu::stablehlo

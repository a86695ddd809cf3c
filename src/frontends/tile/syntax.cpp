#include "frontends/tile/syntax.hpp"

#include <algorithm>
#include <map>

#include "base/importing.hpp"

namespace anygpu::tile {
namespace {

using Kind = Expression::Kind;

constexpr int64_t kLongestSource = 64 << 10;
constexpr int kDeepest = 128;
constexpr int kAboveComparisons = 7;

bool is_in(char c, char first, char last) { return c >= first && c <= last; }
bool is_continuation(char c) { return is_in(c, '\x80', '\xBF'); }

int precedence(std::string_view word) {
  static const std::map<std::string_view, int> table{
      {"?", 1},  {"^", 2},  {"|", 3},  {"&", 4},  {"==", 5}, {"!=", 5}, {"<", 6}, {">", 6},
      {"<=", 6}, {">=", 6}, {"<<", 7}, {">>", 7}, {"+", 8},  {"-", 8},  {"*", 9}, {"/", 9}};
  return table.contains(word) ? table.at(word) : 0;
}

class Parser {
 public:
  explicit Parser(std::string_view source) : source_(source) { advance(); }

  Function function() {
    Function made;
    expect({"function", "("});
    made.inputs = list();
    expect({")", "->", "("});
    made.outputs = list();
    expect({")", "{"});
    while (!take("}")) made.body.push_back(statement());
    if (!token_.empty()) expected("the end of the source");
    return made;
  }

 private:
  char peek(size_t at) const { return at < source_.size() ? source_[at] : '\0'; }
  size_t after(std::string_view characters, size_t at) const {
    return std::min(source_.find_first_not_of(characters, at), source_.size());
  }
  bool starts_with(char first, char last) const { return is_in(peek(at_), first, last); }

  void advance() {
    for (at_ += token_.size(), end_ = at_;;) {
      const std::string_view rest = source_.substr(at_ = after(" \t\r\n\f", at_));
      const bool is_block = rest.starts_with("/*");
      if (!is_block && !rest.starts_with("//") && !rest.starts_with('#')) break;
      at_ = is_block ? source_.find("*/", at_ + 2) : source_.find('\n', at_);
      if (is_block && at_ == std::string_view::npos)
        refuse(source_, source_.size() - rest.size(), "this comment has no end");
      at_ += is_block ? 2 : 0;
    }
    constexpr std::string_view letters =
        "0123456789_'abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    const std::string_view pair = source_.substr(at_, 2);
    size_t end = at_ + (precedence(pair) > 0 || pair == "->" ? 2 : 1);
    if (starts_with('a', 'z') || starts_with('A', 'Z')) end = after(letters, at_);
    if (starts_with('0', '9') || starts_with('.', '.')) {
      end = after("0123456789.", at_);
      const size_t digit = end + (peek(end + 1) == '-' || peek(end + 1) == '+' ? 2 : 1);
      if ((peek(end) == 'e' || peek(end) == 'E') && is_in(peek(digit), '0', '9'))
        end = after("0123456789", digit);
    }
    while (starts_with('\x80', '\xFF') && is_continuation(peek(end))) ++end;
    token_ = source_.substr(at_, end - at_);
    if (!token_.empty() && !starts_with(' ', '~'))
      refuse(source_, at_, "outside of comments, Tile has only the printable characters of ASCII");
  }

  /// What is missing at the end of a line is shown there.
  [[noreturn]] void expected(std::string_view what) const {
    const bool is_missing = token_.empty() || what == "';'";
    refuse(source_, is_missing ? end_ : at_,
           token_.empty() ? text("expected {}, but the source ends", what)
                          : text("expected {}, not '{}'", what, token_.substr(0, 40)));
  }
  bool take(std::string_view word) {
    const bool is_next = token_ == word;
    if (is_next) advance();
    return is_next;
  }
  void expect(std::initializer_list<std::string_view> words) {
    for (const std::string_view word : words) {
      if (!take(word)) expected(text("'{}'", word));
    }
  }
  Expression word(Kind kind) {
    Expression made{kind, token_, at_};
    advance();
    return made;
  }
  Expression name() {
    if (!starts_with('A', 'Z')) expected("a name that begins with a capital letter");
    return word(Kind::Name);
  }
  void check_depth(int depth, size_t at) const {
    if (depth > kDeepest) refuse(source_, at, text("this is nested more than {} deep", kDeepest));
  }
  void add_operand(Expression& parent, Expression operand) const {
    check_depth(parent.depth = std::max(parent.depth, operand.depth + 1), parent.position);
    parent.operands.push_back(std::move(operand));
  }

  Expressions list() {
    Expressions items;
    if (token_ == ")" || token_ == "]" || token_ == ":") return items;
    for (items.push_back(expression()); take(",");) items.push_back(expression());
    return items;
  }

  Expression operand() {
    if (take("(")) {
      Expression inner = expression();
      expect({")"});
      return inner;
    }
    if (token_ == "-" || token_ == "~") {
      Expression made = word(Kind::Call);
      add_operand(made, expression(precedence("*") + 1));
      return made;
    }
    if (starts_with('0', '9') || starts_with('.', '.')) {
      Expression number = word(Kind::Number);
      if (!starts_with('a', 'z') || token_ == "default" || token_ == "no_defract") return number;
      return {Kind::Call, "*", number.position, {number, word(Kind::Index)}, 1};  // As in 2i.
    }
    if (!starts_with('a', 'z') && !starts_with('A', 'Z')) expected("a name or a number");
    Expression made = word(starts_with('a', 'z') ? Kind::Index : Kind::Name);
    if (token_ != "(" && token_ != "[") return made;
    made.kind = word(Kind::Call).word == "(" ? Kind::Call : Kind::Element;
    for (Expression& item : list()) add_operand(made, std::move(item));
    expect({made.kind == Kind::Call ? ")" : "]"});
    return made;
  }

  Expression expression(int least = 1) {
    check_depth(++nesting_, at_);
    Expression left = operand();
    while (precedence(token_) >= least) {
      Expression made = word(Kind::Call);
      const bool is_choice = made.word == "?";
      add_operand(made, std::move(left));
      add_operand(made, expression(is_choice ? 1 : precedence(made.word) + 1));
      if (is_choice) add_operand(made, take(":") ? expression() : Expression{Kind::Number, "0"});
      left = std::move(made);
    }
    --nesting_;
    return left;
  }

  Statement statement() {
    while (take("[")) {  // An attribute, such as [[pid(relu)]], changes no result.
      expect({"["});
      list();
      expect({"]", "]"});
    }
    Statement made{name()};
    if (take("[")) {
      made.target.kind = Kind::Element;
      made.target.operands = list();
      if (take(":")) made.sizes = list();
      expect({"]", "="});
      if (token_.size() != 1 || token_.find_first_of("+*><=") != 0)
        expected("a contraction, which begins with one of + * > < =");
      made.aggregate = word(Kind::Call).word[0];
      if (token_ != "(") expected("'('");
      made.value = operand();
      while (take(",")) {
        made.indices.push_back(expression(kAboveComparisons));
        expect({"<"});
        made.limits.push_back(expression());
      }
      while (token_ == "default" || token_ == "no_defract") {
        if (word(Kind::Call).word == "default") made.otherwise = name();
      }
    } else {
      expect({"="});
      made.value = expression();
    }
    expect({";"});
    return made;
  }

  std::string_view source_;
  std::string_view token_;
  size_t at_ = 0;
  size_t end_ = 0;  ///< Of the token before.
  int nesting_ = 0;
};

}  // namespace

Function parse(std::string_view source) {
  require(std::ssize(source) <= kLongestSource, "Tile source may be at most {} long",
          show_bytes(kLongestSource));
  return Parser(source).function();
}

void refuse(std::string_view source, size_t position, std::string_view message) {
  constexpr size_t reach = 100;  // Of a long line, only so much is shown to each side.
  std::string_view before = source.substr(0, position);
  const auto line = std::ranges::count(before, '\n') + 1;
  before.remove_prefix(std::max(before.rfind('\n') + 1, position - std::min(position, reach)));
  const std::string_view rest = source.substr(position, reach);
  std::string indent;
  for (const char c : before) indent.append(is_continuation(c) ? 0 : 1, c == '\t' ? c : ' ');
  throw LocatedError(Fault::InvalidInput, text("Tile, line {}: {}\n{}{}\n{}^", line, message,
                                               before, rest.substr(0, rest.find('\n')), indent));
}

}  // namespace anygpu::tile

#include "kernel/thread_code.hpp"

#include <array>
#include <ranges>
#include <sstream>

#include "base/error.hpp"

namespace anygpu {
namespace {

using Kind = ThreadStep::Kind;

std::string_view name(Kind kind) {
  constexpr std::array<std::string_view, static_cast<size_t>(Kind::Ballot) + 1> names{
      "literal", "position", "tensor",       "shared",  "private", "apply",
      "load",    "store",    "atomic",       "if",      "loop",    "while",
      "end",     "barrier",  "warp_barrier", "shuffle", "ballot"};
  return names.at(static_cast<size_t>(kind));
}

template <class Enum>
Enum read_name(std::istream& line, Enum last) {
  std::string word;
  line >> word;
  for (int i = 0; i <= static_cast<int>(last); ++i) {
    if (name(static_cast<Enum>(i)) == word) return static_cast<Enum>(i);
  }
  fail(Fault::InvalidInput, "a thread's code has the unknown word {}", word);
}

ThreadStep read_step(const std::string& words, int64_t position) {
  std::istringstream line(words);
  line.imbue(std::locale::classic());
  ThreadStep step{read_name(line, Kind::Ballot), read_name(line, Fn::Select),
                  read_name(line, DType::F64)};
  int64_t count = 0;
  line >> step.number >> step.lanes >> count;
  for (int64_t earlier = 0; line >> earlier;) {
    require(earlier >= 0 && earlier < position,
            "a thread's step uses one that does not precede it");
    (std::ssize(step.operands) < count ? step.operands : step.memories).push_back(earlier);
  }
  step.end = position;
  step.waits = step.kind >= Kind::Barrier;
  return step;
}

/// Whether the step is an access to one of the thread's variables, at a known place.
bool is_variable(const ThreadCode& code, const ThreadStep& step) {
  return step.memories.size() == 1 && step.operands[0] == step.memories[0] &&
         code[step.memories[0]].kind == Kind::Private;
}

/// Returns whether it found more that varies. Threads that are not in a block that waits still go
/// through it, under a mask. So they keep up with the variables that are declared there.
bool spread(bool ThreadStep::* flag, ThreadCode& code, const UserKernel& kernel, int64_t written) {
  bool has_grown = false;
  const auto mark = [&](int64_t step) { has_grown |= !std::exchange(code[step].*flag, true); };
  const auto varies = [&](int64_t step) { return code[step].*flag; };
  Ints blocks;
  for (int64_t at = 0; at < std::ssize(code); ++at) {
    const ThreadStep& step = code[at];
    const bool is_source = step.kind == Kind::Atomic || step.is_exchange() ||
                           (step.kind == Kind::Position && step.number < 3);
    // Another thread may write between one thread's load and the next one's.
    const bool may_change = std::ranges::any_of(step.memories, [&](int64_t memory) {
      if (code[memory].kind != Kind::Tensor) return code[memory].kind == Kind::Shared;
      return kernel.operands.at(code[memory].number) < written;
    });
    const auto is_left_out = [&](int64_t block) {
      if (step.opens_block()) return !step.waits && varies(block);
      return step.is_access() && varies(block) &&
             (!is_variable(code, step) || block > step.memories[0]);
    };
    if (is_source || (may_change && flag == &ThreadStep::varies) ||
        std::ranges::any_of(concat(step.operands, step.memories), varies) ||
        std::ranges::any_of(blocks, is_left_out))
      mark(at);
    if (step.kind == Kind::While && varies(at)) mark(blocks.back());
    for (const int64_t memory : step.kind == Kind::Store && varies(at) ? step.memories : Ints())
      if (code[memory].kind == Kind::Private) mark(memory);
    if (step.opens_block()) blocks.push_back(at);
    if (step.kind == Kind::End) blocks.pop_back();
  }
  return has_grown;
}

/// Returns whether it found more indices. They pass through a thread's variables too.
bool find_indices(ThreadCode& code) {
  bool has_grown = false;
  const auto mark = [&](int64_t step) { has_grown |= !std::exchange(code[step].is_index, true); };
  for (const ThreadStep& step : std::views::reverse(code)) {
    const bool is_affine = step.kind == Kind::Apply && is_integer(step.dtype) &&
                           contains(std::array{Fn::Add, Fn::Sub, Fn::Mul, Fn::Convert}, step.fn);
    // A narrower type may be meant to wrap around.
    if (is_affine && step.is_index && bytes_of(step.dtype) >= 4) {
      for (const int64_t operand : step.operands)
        if (code[operand].kind != Kind::Private) mark(operand);
    }
    if (step.is_access() && (!is_variable(code, step) || step.is_index)) mark(step.operands[0]);
    if (step.kind == Kind::Store && is_variable(code, step) && code[step.operands[0]].is_index)
      mark(step.operands[1]);
  }
  return has_grown;
}

}  // namespace

ThreadCode read_thread_code(const UserKernel& kernel, int64_t written) {
  ThreadCode code;
  Ints blocks;
  std::istringstream lines(kernel.code);
  for (std::string line; std::getline(lines, line);) {
    const int64_t at = std::ssize(code);
    ThreadStep& step = code.emplace_back(read_step(line, at));
    for (const int64_t block : step.waits ? blocks : Ints()) code[block].waits = true;
    if (step.opens_block()) blocks.push_back(at);
    if (step.kind != Kind::End && step.kind != Kind::While) continue;
    require(!blocks.empty(), "a thread's code ends a block that is not open");
    code[blocks.back()].end = at;
    if (step.kind == Kind::End) blocks.pop_back();
  }
  for (const auto flag : {&ThreadStep::varies, &ThreadStep::follows_thread}) {
    while (spread(flag, code, kernel, written)) {
    }
  }
  while (find_indices(code)) {
  }
  return code;
}

}  // namespace anygpu

#include "runtime/shape_family.hpp"

#include "base/log.hpp"

namespace anygpu {
namespace {

constexpr size_t kMostExamples = 8;
constexpr size_t kMostPrograms = 4;
/// So many compiles in a row may serve no shape but their own. After that, every so many shapes get
/// another try.
constexpr int64_t kMostTries = 8;

void add_example(std::vector<Ints>& examples, const Ints& numbers) {
  std::erase(examples, numbers);
  if (examples.size() == kMostExamples) examples.erase(examples.begin());
  examples.push_back(numbers);
}

bool compile_for_all(Device& device, SymbolicProgram& made, const std::vector<Ints>& examples,
                     const ProgramWriter& write) try {
  made.program = write(made.fit.formulas());
  made.program.symbols = &made.fit.symbols();
  const auto serves = [&](const Ints& numbers) { return made.fit.bind(numbers).has_value(); };
  require(std::ranges::count_if(examples, serves) > 1, "it was written for one size");
  const SlowNotice notice(
      text("compiling {} for changing shapes; later runs use the cache", made.program.name));
  made.executable.emplace(device, made.program, requested_strategy());
  if (debugging("sizes"))
    say(text("{} serves the shapes with:\n{}", made.program.name, made.fit.symbols().conditions()));
  return true;
} catch (const Error& error) {
  // A pass may need two sizes to be equal that only happen to be so, or a kernel too many
  // arguments.
  if (error.fault() == Fault::Interrupted) throw;
  if (debugging("sizes"))
    say(text("{} is compiled for one shape: {}", made.program.name, error.what()));
  return false;
}

}  // namespace

Program Instance::program() const {
  Program plain = symbolic->program;
  plain.graph = bound(plain.graph, binding);
  plain.symbols = nullptr;
  return plain;
}

std::optional<Ints> ShapeFamily::complete(const Ints& first) {
  const std::scoped_lock lock(mutex_);
  return programs_.empty() ? std::nullopt : programs_.front()->fit.complete(first);
}

std::optional<Instance> ShapeFamily::find(const Ints& numbers) {
  const std::scoped_lock lock(mutex_);
  for (const auto& program : programs_) {
    if (std::optional<Binding> binding = program->fit.bind(numbers)) {
      tries_ = std::clamp<int64_t>(tries_ - 1, 0, kMostTries);
      add_example(examples_, numbers);
      return Instance{program, std::move(*binding)};
    }
  }
  return std::nullopt;
}

std::optional<Instance> ShapeFamily::learn(const Form& form, const ProgramWriter& write) {
  std::unique_lock lock(mutex_);
  add_example(examples_, form.numbers);
  if (examples_.size() == 1) return std::nullopt;
  ++tries_;
  if (tries_ > kMostTries && tries_ % kMostTries != 0) return std::nullopt;
  const std::vector<Ints> examples = examples_;
  lock.unlock();

  const auto made = std::make_shared<SymbolicProgram>(examples, form.roles);
  const std::optional<Binding> binding = compile_for_all(device_, *made, examples, write)
                                             ? made->fit.bind(form.numbers)
                                             : std::nullopt;
  if (!binding) return std::nullopt;
  lock.lock();
  programs_.push_front(made);
  if (programs_.size() > kMostPrograms) programs_.pop_back();
  return Instance{made, *binding};
}

}  // namespace anygpu

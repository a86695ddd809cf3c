#include "frontends/models/darknet/config.hpp"

#include <cmath>
#include <sstream>

#include "base/error.hpp"
#include "base/lists.hpp"

namespace anygpu::darknet {
namespace {

constexpr double kLargestNumber = 1 << 20;
constexpr size_t kMostSections = 4096;

}  // namespace

std::string Section::word(const std::string& name, const std::string& otherwise) const {
  return has(name) ? settings.at(name).text : otherwise;
}

std::vector<double> Section::reals(const std::string& name) const {
  require(has(name), "{}: [{}] needs '{}'", where, kind, name);
  const Line& line = settings.at(name);
  std::vector<double> numbers;
  std::istringstream list(line.text);
  for (std::string item; std::getline(list, item, ',');) {
    std::istringstream digits{std::string(trim(item))};
    digits.imbue(std::locale::classic());
    double number = 0;
    require(digits >> number && digits.eof() && std::abs(number) <= kLargestNumber,
            "{}: '{}' is no number up to {}", line.where, trim(item), kLargestNumber);
    numbers.push_back(number);
  }
  require(!numbers.empty(), "{}: '{}' has no value", line.where, name);
  return numbers;
}

Ints Section::integers(const std::string& name) const {
  return mapped(reals(name), [&](double number) {
    require(number == std::floor(number), "{}: '{}' takes whole numbers", settings.at(name).where,
            name);
    return static_cast<int64_t>(number);
  });
}

double Section::real(const std::string& name, double otherwise) const {
  if (!has(name)) return otherwise;
  require(reals(name).size() == 1, "{}: '{}' takes one number", settings.at(name).where, name);
  return reals(name)[0];
}

int64_t Section::integer(const std::string& name, int64_t otherwise, int64_t least) const {
  if (!has(name)) return otherwise;
  require(real(name, 0) >= static_cast<double>(least), "{}: '{}' must be at least {}",
          settings.at(name).where, name, least);
  return integers(name)[0];
}

std::vector<Section> read_sections(const std::vector<Line>& lines) {
  std::vector<Section> sections;
  for (const auto& [where, whole] : lines) {
    const std::string written(trim(whole.substr(0, whole.find_first_of("#;"))));
    const std::string line = lower_case(written);
    if (line.starts_with('[') && line.ends_with(']')) {
      require(sections.size() < kMostSections, "{}: there are more than {} layers", where,
              kMostSections);
      static const std::map<std::string, std::string> aliases{
          {"avg", "avgpool"}, {"conn", "connected"}, {"conv", "convolutional"},
          {"max", "maxpool"}, {"network", "net"},    {"soft", "softmax"}};
      const std::string kind(trim(line.substr(1, line.size() - 2)));
      sections.push_back({aliases.contains(kind) ? aliases.at(kind) : kind, where});
      continue;
    }
    const size_t equals = line.find('=');
    require(equals != std::string::npos && !sections.empty(), "{}: expected '[section]'{}", where,
            sections.empty() ? "" : " or 'name = value'");
    const std::string_view name = trim(std::string_view(line).substr(0, equals));
    const std::string value = (name == "tree" ? written : line).substr(equals + 1);
    // Of a name that stands twice, Darknet takes the first.
    sections.back().settings.emplace(name, Line{where, std::string(trim(value))});
  }
  return sections;
}

}  // namespace anygpu::darknet

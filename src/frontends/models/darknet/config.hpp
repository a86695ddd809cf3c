// A Darknet .cfg file as sections of settings.
#pragma once

#include <map>

#include "base/files.hpp"
#include "base/numbers.hpp"

namespace anygpu::darknet {

/// All but a file's name is in lower case, and a kind has its usual name. Errors name the line.
struct Section {
  bool has(const std::string& name) const { return settings.contains(name); }
  std::string word(const std::string& name, const std::string& otherwise) const;
  std::vector<double> reals(const std::string& name) const;
  Ints integers(const std::string& name) const;
  double real(const std::string& name, double otherwise) const;
  int64_t integer(const std::string& name, int64_t otherwise, int64_t least = 0) const;

  std::string kind;
  std::string where;
  std::map<std::string, Line> settings;
};

std::vector<Section> read_sections(const std::vector<Line>& lines);

}  // namespace anygpu::darknet

#include "base/archive.hpp"

#include "support.hpp"

namespace anygpu {
namespace {

TEST(Archive, AGraphComesBackAndNoShorterPartOfItDoes) {
  Random random(1);
  Graph g;
  g.results = {random_convolution(g, random)};
  g = lower_convolutions(g, known_profile("rx580"));
  const std::string bytes = archived(g);
  EXPECT_TRUE(same_structure(archive::Reader<>{.bytes = bytes}.read<Graph>(), g));
  for (size_t size = 0; size < bytes.size(); ++size) {
    archive::Reader<> reader{.bytes = std::string_view(bytes).substr(0, size)};
    EXPECT_THROW(reader.read<Graph>(), Error) << size;
  }
}

}  // namespace
}  // namespace anygpu

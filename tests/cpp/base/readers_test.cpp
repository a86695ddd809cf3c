#include "base/protobuf.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

TEST(Sizes, AreReadAsPeopleWriteThem) {
  EXPECT_EQ(read_bytes("900M"), 900 << 20);
  EXPECT_EQ(read_bytes("2GiB"), int64_t{2} << 30);
  EXPECT_EQ(read_bytes(" 1.5 gb\r\n"), 3 << 29);
  EXPECT_EQ(read_bytes("4096"), 4096);
  for (const char* wrong : {"", "G", "-1G", "1,5G", "1.2.3M", "2 Gigs", "5ib", "9999999999T"})
    EXPECT_EQ(read_bytes(wrong), std::nullopt) << wrong;
}

TEST(Protobuf, ReadsNestedAndPackedFieldsAndRefusesCutOnes) {
  const std::string_view bytes("\x08\x96\x01\x1A\x05\x0A\x03\x01\x02\x03", 10);
  EXPECT_EQ(Message(bytes).integer(1), 150);
  EXPECT_EQ(Message(bytes).message(3).integers(1), (Ints{1, 2, 3}));
  EXPECT_EQ(Message(bytes).message(4).integer(1), std::nullopt);
  EXPECT_THAT([&] { return Message(bytes.substr(0, 9)); }, fails_with("ends too early"));
}

}  // namespace
}  // namespace anygpu

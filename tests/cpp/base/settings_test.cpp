#include "base/settings.hpp"

#include "base/files.hpp"
#include "base/interrupt.hpp"
#include "base/log.hpp"
#include "support.hpp"

namespace anygpu {
namespace {

Settings parse(std::string_view contents) {
  const ScratchFolder folder;
  replace_file(folder.path / "settings.ini", contents);
  return load_settings(folder.path / "settings.ini");
}

TEST(Settings, ReadsVersionOne) {
  EXPECT_EQ(parse("version = 1\ndevice = Radeon RX 580\n").device, "Radeon RX 580");
}

TEST(Settings, ReadsWhatItSaved) {
  const ScratchFolder folder;
  const auto path = folder.path / "new" / "settings.ini";
  EXPECT_EQ(load_settings(path).device, "");
  save_settings(path, {"a = b # (c)"});
  EXPECT_EQ(load_settings(path).device, "a = b # (c)");
}

TEST(Settings, ReadsWhatPeopleType) {
  EXPECT_EQ(parse("\xEF\xBB\xBF# mine\r\n\r\n  Device\t=  \"RX 580\" \r\n").device, "RX 580");
}

TEST(Settings, ReadsCommentsAfterValuesAndOddSpaces) {
  EXPECT_EQ(parse("version = 1  # checked\rdevice =\xC2\xA0vega ; mine\r").device, "vega");
}

TEST(Settings, NamesTheLineThatIsWrong) {
  EXPECT_THAT([] { parse("version = 1\ndevise = 0"); },
              fails_with("line 2: there is no setting 'devise'"));
  EXPECT_THAT([] { parse("gpu"); }, fails_with("line 1: expected"));
  EXPECT_THAT([] { parse("version = 2"); }, fails_with("upgrade anygpu"));
}

TEST(SlowNotice, SaysNothingOfAbandonedWork) {
  testing::internal::CaptureStderr();
  {
    const Abandonable work;
    Abandonable::abandon_all();
    const SlowNotice slow("slow", std::chrono::milliseconds(0));
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(SlowNotice, SpeaksOnlyIfItOutlivesItsDelay) {
  testing::internal::CaptureStderr();
  {
    const SlowNotice quick("quick", std::chrono::hours(1));
  }
  {
    const SlowNotice slow("slow", std::chrono::milliseconds(0));
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "anygpu: slow\n");
}

}  // namespace
}  // namespace anygpu

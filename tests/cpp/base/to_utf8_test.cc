#include "base/text.h"
#include "support.h"

namespace ferry::test {
namespace {

TEST(ToUtf8, ReadsEachEncoding) {
  using namespace std::string_literals;
  EXPECT_EQ(to_utf8("gr\x94\xE1\x01", "CP437"), "größ\x01");
  EXPECT_EQ(to_utf8("\xFF\xFE\xE9\0\0\0\x3D\xD8\x00\xDE"s, "UTF-16"), "é\0😀"s);
  EXPECT_EQ(to_utf8("\xFE\xFF\0\xE9\0\0\xD8\x3D\xDE\x00"s, "UTF-16"), "é\0😀"s);
  EXPECT_EQ(to_utf8("\xE9\0\0\0\x00\xF6\x01\0"s, "UTF-32LE"), "é😀");
  EXPECT_EQ(to_utf8("\0\0\0\xE9\0\x01\xF6\x00"s, "UTF-32BE"), "é😀");
  EXPECT_EQ(to_utf8("", "UTF-32LE"), "");
}

TEST(ToUtf8, KeepsTheRestAfterAnInvalidUnit) {
  using namespace std::string_literals;
  EXPECT_EQ(to_utf8("\xFF\xFEx\0y"s, "UTF-16"), "xy");
  EXPECT_EQ(to_utf8("\xFF\xFEx\0\x3D\xD8y\0"s, "UTF-16"), "x\x3D\xD8y\0"s);
  EXPECT_EQ(to_utf8("x\0\0\0\0\xDC\0\0"s, "UTF-32LE"), "x\0\xDC\0\0"s);
  EXPECT_EQ(to_utf8("x\0\0\0\0\0\x11\0"s, "UTF-32LE"), "x\0\0\x11\0"s);
}

}  // namespace
}  // namespace ferry::test

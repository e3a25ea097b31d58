#include "base/text.h"

#include "base/json.h"
#include "base/names.h"
#include "support.h"

namespace ferry::test {
namespace {

TEST(Printable, EscapesWhatATerminalWouldActOn) {
  EXPECT_EQ(printable("é\x1b[2J\n\x7f\xff\xc2\x9b"), "é\\x1b[2J\\n\\x7f\\xff\\u009b");
  EXPECT_EQ(printable("\xed\xa0\x80\xc0\xaf"), "\\xed\\xa0\\x80\\xc0\\xaf");  // A surrogate, and an overlong slash.
}

TEST(JsonStrings, OfAnyBytesParseBack) {
  for (uint64_t seed = 0; seed < 500; ++seed) {
    const Bytes bytes = random_bytes(seed % 7, seed);
    const std::string text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    const std::string json = json_string(text);
    EXPECT_EQ(printable(json), json);
    EXPECT_EQ(parse_json(json, "test", {}).text == text, is_utf8(text));
  }
}

TEST(JsonStrings, ReplaceEachInvalidByte) {
  EXPECT_EQ(json_string("a\xf0\x9f\x99\"\x7f\x1b\n"), R"("a���\"\u007f\u001b\n")");
  EXPECT_EQ(json_string("\x7f\u2028", JsonEscapes::kRequired), "\"\x7f\u2028\"");
}

TEST(TextFiles, MayBeUtf16OfEitherByteOrder) {
  using namespace std::string_literals;
  EXPECT_EQ(text_file_as_utf8("\xff\xfe{\0\x3d\xd8\x42\xde"s), "{🙂");
  EXPECT_EQ(text_file_as_utf8("\xfe\xff\0{\xd8\x3d\xde\x42"s), "{🙂");
  EXPECT_EQ(text_file_as_utf8("\xff\xfe{\0\x42\xde}\0"s), "{\x42\xde}\0"s);  // A lone surrogate loses nothing.
}

TEST(Sizes, AreReadExactly) {
  EXPECT_EQ(parse_size("4096"), 4096U);
  EXPECT_EQ(parse_size("4.1GB"), 4'100'000'000U);
  EXPECT_EQ(parse_size(" 1.5 gib "), 3U << 29);
  EXPECT_EQ(parse_size("500M"), 500'000'000U);
  EXPECT_EQ(parse_size("12B"), 12U);
  for (const char* text : {"", "GB", "-1", "1e9", "1.2.3", "5XB", "5GBB", "5iB", "99999999999TB"}) {
    EXPECT_THROW(parse_size(text), std::invalid_argument) << text;
  }
}

TEST(Sizes, AreShownInThreeFigures) {
  EXPECT_EQ(format_size(999), "999 B");
  EXPECT_EQ(format_size(999'999), "1.00 MB");
  EXPECT_EQ(format_size(13'450'000'001), "13.5 GB");
}

TEST(Globs, MatchWholeNames) {
  EXPECT_TRUE(glob_matches("*.weight", "a.b.weight"));
  EXPECT_TRUE(glob_matches("blk.[0-2].?*", "blk.1.é"));
  EXPECT_TRUE(glob_matches("a[!x]c[", "abc["));
  EXPECT_TRUE(glob_matches("a[[]0]", "a[0]"));
  EXPECT_FALSE(glob_matches("weight", "a.weight"));
  EXPECT_FALSE(glob_matches("blk.?.*", "blk.10.x"));
  EXPECT_FALSE(glob_matches("*a*a*a*a*a*a*a*a*b", std::string(10'000, 'a')));
}

TEST(NaturalOrder, ComparesNumbersByValue) {
  const std::vector<std::string> sorted = {"a", "a.02", "a.2", "a.2.x", "a.10", "a.99999999999999999999999", "b"};
  for (size_t i = 0; i < sorted.size(); ++i) {
    for (size_t j = 0; j < sorted.size(); ++j)
      EXPECT_EQ(natural_less(sorted[i], sorted[j]), i < j) << sorted[i] << " " << sorted[j];
  }
}

TEST(Values, KeepTheirTypesThroughText) {
  for (const Value& value : std::vector<Value>{uint8_t{255}, int64_t{-1}, 0.1F, 1e300, true, std::vector<float>{1, 2.5},
                                               std::vector<std::string>{"a\"b", ""}, std::vector<bool>{}}) {
    EXPECT_TRUE(Value::parse(value.type_name(), value.to_json()) == value) << value.to_json();
  }
  EXPECT_EQ(Value("text").type_name(), "str");
  EXPECT_THROW(Value::parse("u8", "256"), std::invalid_argument);
  EXPECT_THROW(Value::parse("i32[]", "[1, 2.5]"), std::invalid_argument);
  EXPECT_THROW(Value::parse("f16", "1"), std::invalid_argument);
}

TEST(MetadataKeys, KeepTheirOrder) {
  Metadata metadata;
  for (const char* key : {"c", "a", "b"}) metadata.set(key, 1);
  metadata.erase("c");
  metadata.set("a", 2);
  EXPECT_EQ(metadata.begin()->first, "a");
  EXPECT_TRUE(metadata.at("a") == 2 && metadata.at("b") == 1);
  EXPECT_THROW(metadata.at("c"), std::out_of_range);
}

TEST(Json, SpellsAnF32AlikeWithAnyVersionOfFmt) {
  EXPECT_EQ(json_real(1e7F).text, "10000000.0");
  EXPECT_EQ(json_real(-0x1p30F).text, "-1073741800.0");
  EXPECT_EQ(json_real(1e16F).text, "1e+16");
  EXPECT_EQ(json_real(1e-5F).text, "1e-05");
}

TEST(Text, FloatsAreParsedWholeOrNotAtAll) {
  EXPECT_EQ(parse_number<double>("-1.5e-3"), -1.5e-3);
  EXPECT_EQ(parse_number<float>("1e-45"), 0x1p-149F);
  EXPECT_EQ(parse_c_float("-0x1.8p+1"), -3);
  EXPECT_TRUE(std::isinf(parse_number<float>("inf").value_or(0)));
  for (const char* text : {"", " 1", "+1", "1 ", "1,5", "0x1p0", "1e39", "1e-50"})
    EXPECT_FALSE(parse_number<float>(text)) << text;
}

}  // namespace
}  // namespace ferry::test

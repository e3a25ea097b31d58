// On Linux, these tests compare what macOS uses with std::from_chars.
#include "base/posix/strtod.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <bit>
#include <random>

#include "base/names.h"

namespace ferry::test {
namespace {

std::optional<uint64_t> bits_of(std::optional<double> number) {
  return number ? std::optional(std::bit_cast<uint64_t>(*number)) : std::nullopt;
}

void expect_same_parse(const std::string& text, std::chars_format format) {
  EXPECT_EQ(bits_of(parse_with_strtod<float>(text, format)), bits_of(parse_float<float>(text, format))) << text;
  EXPECT_EQ(bits_of(parse_with_strtod<double>(text, format)), bits_of(parse_float<double>(text, format))) << text;
}

TEST(Strtod, HasTheGrammarOfFromChars) {
  const std::vector<std::string> parts = {"-",  "+",  " ",   ".",   ",",        "0",   "1",   "7",
                                          "39", "46", "324", "e",   "E",        "e-",  "p",   "p-",
                                          "0x", "a",  "f",   "inf", "INFINITY", "NaN", "(1)", {'\0'}};
  std::mt19937 random(1);
  for (int i = 0; i < 50'000; ++i) {
    std::string text;
    for (auto count = random() % 6; count > 0; --count) text += parts[random() % parts.size()];
    expect_same_parse(text, std::chars_format::general);
    expect_same_parse(text, std::chars_format::hex);
  }
}

TEST(Strtod, RoundsAsFromCharsDoes) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 10'000; ++i) {
    const auto narrow = std::bit_cast<float>(static_cast<uint32_t>(random()));
    const double halfway = (double{narrow} + std::nextafter(narrow, 0.0F)) / 2;
    for (const double value : {std::bit_cast<double>(random()), halfway}) {
      expect_same_parse(fmt::format("{:.{}e}", value, random() % 40), std::chars_format::general);
      expect_same_parse(replace_all(fmt::format("{:a}", value), "0x", ""), std::chars_format::hex);
    }
  }
}

}  // namespace
}  // namespace ferry::test

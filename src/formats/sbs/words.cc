#include "formats/sbs/words.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace ferry::sbs {

bool is_plain_text(std::string_view text) {
  return text.size() <= kLongestString && std::ranges::all_of(text, [](unsigned char c) { return c > 0 && c < 128; });
}

WordReader::WordReader(const Source& source, std::string_view what, std::string_view bytes)
    : source_(source), what_(what), bytes_(bytes) {
  if (bytes.size() % 4 != 0) damaged("its size is not a multiple of 4");
}

void WordReader::read(std::string& text) {
  if (bytes_.empty()) return;
  const std::string_view padded = take(read_count());
  text = padded.substr(0, padded.find_last_not_of('\0') + 1);
}

uint32_t WordReader::read_count() {
  uint32_t count = 0;
  read(count);
  if (count > words_left()) damaged(fmt::format("it counts {} where {} left", count, count_of(words_left(), "word")));
  return count;
}

WordReader WordReader::read_record() { return {source_, what_, take(read_count())}; }

void WordReader::damaged(std::string_view reason) const {
  fail_in(source_, "the {} is damaged: {}; download or copy the file again", what_, reason);
}

std::string_view WordReader::take(uint64_t words) {
  const std::string_view taken = bytes_.substr(0, 4 * words);
  bytes_.remove_prefix(taken.size());
  return taken;
}

void WordWriter::write(const std::string& text) {
  write(static_cast<uint32_t>(ceil_div(text.size(), 4)));
  (bytes_ += text).append(padding_for(text.size(), 4), '\0');
}

void WordWriter::write_record(const WordWriter& fields) {
  write(static_cast<uint32_t>(fields.bytes_.size() / 4));
  bytes_ += fields.bytes_;
}

}  // namespace ferry::sbs

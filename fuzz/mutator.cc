// A mutator that knows the inputs' structure. Nearly any changed byte breaks JSON, or the length before it, so the code
// behind the parser would never run. Half of the mutations of a text therefore replace one whole value, and the files
// of a bundle are mutated one at a time.
#include <algorithm>
#include <random>

#include "base/bytes.h"
#include "bundle.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace ferry::fuzz {
namespace {

using Random = std::minstd_rand;

constexpr std::string_view kAwkwardValues[] = {"0",
                                               "1",
                                               "2",
                                               "3",
                                               "-1",
                                               "7",
                                               "32",
                                               "255",
                                               "65536",
                                               "2147483648",
                                               "4294967295",
                                               "4294967297",
                                               "2305843009213693968",
                                               "18446744073709551615",
                                               "1e-50",
                                               "1e39",
                                               "0.5",
                                               "NaN",
                                               "null",
                                               "true",
                                               "false",
                                               "[]",
                                               "{}",
                                               "[[]]",
                                               "[0]",
                                               "[null]",
                                               R"("")",
                                               R"("0")",
                                               R"("\u001b\u0000")",
                                               R"("../x")"};

// Returns a string, a number or a word of `text`, at or after a random position.
std::string_view random_token(std::string_view text, Random& random) {
  constexpr std::string_view kSeparators = " \n{}[]()<>:,=";
  const size_t start = text.find_first_not_of(kSeparators, text.find_first_of(":,[(", random() % text.size()));
  if (start == std::string_view::npos) return text.substr(text.size());
  if (text[start] != '"') return text.substr(start, text.find_first_of(kSeparators, start) - start);
  return text.substr(start, std::min(text.find('"', start + 1), text.size() - 1) + 1 - start);
}

void change_bytes(std::string& bytes) {
  const size_t size = bytes.size();
  bytes.resize(size + 256);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
}

void change_text(std::string& text, Random& random) {
  if (text.empty() || random() % 2 == 0) return change_bytes(text);
  const std::string_view old = random_token(text, random);
  const std::string other(random() % 3 == 0 ? random_token(text, random)
                                            : kAwkwardValues[random() % std::size(kAwkwardValues)]);
  text.replace(static_cast<size_t>(old.data() - text.data()), old.size(), other);
}

void change_file(std::string& contents, Random& random) {
  if (contents.starts_with('{') || contents.starts_with("program(")) return change_text(contents, random);
  const bool is_safetensors =
      contents.size() > 8 && contents[8] == '{' && load<uint64_t>(contents.data()) <= contents.size() - 8;
  if (!is_safetensors || random() % 8 == 0) return change_bytes(contents);
  const auto size = load<uint64_t>(contents.data());
  std::string header = contents.substr(8, size);
  change_text(header, random);
  contents.replace(8, size, header);
  store<uint64_t>(contents.data(), header.size());
}

}  // namespace
}  // namespace ferry::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  using namespace ferry::fuzz;
  Random random(seed);
  std::string input(reinterpret_cast<const char*>(data), size);
  if (std::vector<BundledFile> files = unbundle(input); files.empty()) {
    change_file(input, random);
  } else {
    BundledFile& file = files[random() % files.size()];
    const size_t zeros = file.size - std::min(file.size, file.contents.size());
    change_file(file.contents, random);
    file.size = file.contents.size() + zeros;
    input = bundle(files);
  }
  return input.copy(reinterpret_cast<char*>(data), max_size);
}

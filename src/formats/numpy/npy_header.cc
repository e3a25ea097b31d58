#include "formats/numpy/npy_header.h"

#include <fmt/format.h>

#include "base/limits.h"
#include "io/cursor.h"
#include "plan/format.h"

namespace ferry::numpy {
namespace {

// NumPy's type codes, without their byte-order mark. V2 is bf16 by the convention of ml_dtypes, JAX and MLX.
const std::vector<TypeCode<std::string_view>>& types() {
  using enum DType;
  static const std::vector<TypeCode<std::string_view>> table = {
      {"b1", kBool}, {"u1", kU8},  {"i1", kI8},  {"u2", kU16},   {"i2", kI16},
      {"u4", kU32},  {"i4", kI32}, {"u8", kU64}, {"i8", kI64},   {"f2", kF16},
      {"f4", kF32},  {"f8", kF64}, {"c8", kC64}, {"c16", kC128}, {"V2", kBF16},
  };
  return table;
}

// Describes a NumPy type that no tensor can have, for messages. Returns an empty text if NumPy has no such type.
std::string_view describe_other(std::string_view code) {
  if (code == "f12" || code == "f16" || code == "c24" || code == "c32") return "long doubles";
  switch (code.empty() ? '\0' : code[0]) {
    case 'O': return "pickled Python objects";
    case 'S':
    case 'a':
    case 'U':
    case 'T': return "strings";
    case 'M':
    case 'm': return "dates or durations";
    case 'V': return "raw records";
    default: return {};
  }
}

// Parses the header's dict literal. It knows only as much of Python's syntax as headers use.
class DictParser {
 public:
  DictParser(const Source& source, std::string_view text) : source_(source), text_(text), rest_(text) {}

  Header parse() {
    Header header;
    int seen = 0;
    expect('{');
    while (!take('}')) {
      const std::string_view key = string();
      expect(':');
      const int bit = key == "descr" ? 1 : key == "fortran_order" ? 2 : key == "shape" ? 4 : 0;
      if (bit == 0 || (seen & bit) != 0) fail();
      seen |= bit;
      if (key == "descr") descr(header);
      if (key == "fortran_order") header.fortran_order = boolean();
      if (key == "shape") header.shape = shape();
      if (!take(',') && peek() != '}') fail();
    }
    if (seen != 7 || peek() != '\0') fail();
    return header;
  }

 private:
  [[noreturn]] void fail() const { fail_in(source_, "the NPY header is corrupt: {}", quote(trimmed(text_))); }

  char peek() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_.empty() ? '\0' : rest_[0];
  }

  bool take(std::string_view token) {
    peek();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  bool take(char token) { return take(std::string_view(&token, 1)); }

  void expect(char token) {
    if (!take(token)) fail();
  }

  std::string_view string() {
    take('u');  // Python 2 writes a Unicode string as u'...'.
    const char mark = peek();
    if (mark != '\'' && mark != '"') fail();
    size_t end = 1;
    while (end < rest_.size() && rest_[end] != mark) end += rest_[end] == '\\' ? 2U : 1U;
    if (end >= rest_.size()) fail();
    const std::string_view contents = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return contents;
  }

  bool boolean() {
    if (take("True")) return true;
    if (!take("False")) fail();
    return false;
  }

  Shape shape() {
    Shape dimensions;
    expect('(');
    while (!take(')')) {
      const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
      const std::optional<uint64_t> dimension = parse_number<uint64_t>(digits);
      if (!dimension) fail();
      dimensions.push_back(*dimension);
      rest_.remove_prefix(digits.size());
      take('L');  // Python 2 writes a long integer as 123L.
      if (!take(',') && peek() != ')') fail();
    }
    return dimensions;
  }

  void skip_brackets() {
    int64_t depth = 0;
    do {
      const char next = peek();
      if (next == '\0') fail();
      if (next == '\'' || next == '"') {
        string();
      } else {
        depth += next == '[' || next == '(' ? 1 : next == ']' || next == ')' ? -1 : 0;
        rest_.remove_prefix(1);
      }
    } while (depth > 0);
  }

  void descr(Header& header) {
    if (peek() == '[' || peek() == '(') {
      skip_brackets();
      header.description = "structured records";
      return;
    }
    const std::string_view written = string();
    const std::string_view code = written.substr(written.find_first_of("<>=|") == 0 ? 1 : 0);
    header.big_endian = written.starts_with('>');
    header.untyped_bytes = code == "V1";
    header.encoding = encoding_for(types(), code == "?" ? "b1" : code == "V1" ? "u1" : code);
    if (code == "f1") header.encoding = DType::kF8E5M2;  // ml_dtypes writes it, though NumPy cannot read it.
    if (header.encoding) return;
    if (describe_other(code).empty()) fail_in(source_, "the NPY header has the unknown type {}", quote(written));
    header.description = fmt::format("{} ({})", describe_other(code), printable(first_code_points(written, 20)));
  }

  const Source& source_;
  std::string_view text_;
  std::string_view rest_;
};

}  // namespace

Header read_header(const Source& source, const Limits& limits, uint64_t start) {
  constexpr std::string_view kWhat = "the NPY header";
  Cursor in(source, start);
  if (in.bytes(kMagic.size(), kWhat) != kMagic)
    fail_in(source, "it does not start as an NPY array does; it may be corrupt");
  const auto major = in.number<uint8_t>(kWhat);
  const auto minor = in.number<uint8_t>(kWhat);
  if (major < 1 || major > 3) fail_in<UnsupportedError>(source, "NPY version {}.{} is unknown", major, minor);
  const uint64_t length = major == 1 ? in.number<uint16_t>(kWhat) : in.number<uint32_t>(kWhat);
  check_header_size(limits, source.name(), length);
  Header header = DictParser(source, in.bytes(length, kWhat)).parse();
  header.data_offset = in.position();
  return header;
}

bool holds(Encoding encoding) { return row_for(types(), encoding) != nullptr; }

std::string write_header(Encoding encoding, const Shape& shape) {
  constexpr size_t kAlignment = 64;
  constexpr size_t kGrowthDigits = 21;  // NumPy leaves room to enlarge the first dimension in place.
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 encoding.block_bytes() == 1 ? '|' : '<', row_for(types(), encoding)->code,
                                 fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  if (!shape.empty()) dict.append(kGrowthDigits - std::to_string(shape[0]).size(), ' ');

  std::string out = std::string(kMagic) + '\x01' + '\0';
  dict.append(kAlignment - (out.size() + 2 + dict.size() + 1) % kAlignment, ' ').append("\n");
  put<uint16_t>(out, static_cast<uint16_t>(dict.size()));
  return out + dict;
}

}  // namespace ferry::numpy

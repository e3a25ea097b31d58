// Parses model.mil. Apple publishes no grammar, so only the names of functions and the statements that define constants
// are parsed. They look like this:
//
//     func main<ios18>(...) {
//       tensor<fp16, [64]> w = const()[val = tensor<fp16, [64]>(BLOBFILE(path = string("..."), offset = uint64(64)))];
//
// In the rest of the text, the parser only checks that the braces close, and notes which constants are used.
#include <algorithm>

#include "base/fail.h"
#include "base/json.h"
#include "base/limits.h"
#include "formats/coreml/program.h"
#include "tensor/geometry.h"

namespace ferry::coreml {
namespace {

bool is_in_word(char c) {
  return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') ||
         std::string_view("_.+-@").find(c) != std::string_view::npos;
}

// A token is a word, a number, a string with its quotes, or one other character. An empty token marks the end.
class Tokens {
 public:
  Tokens(std::string_view text, const Source& source) : text_(text), source_(&source) { take(); }

  std::string_view peek() const { return token_; }

  std::string_view take() {
    const size_t start = std::min(text_.find_first_not_of(" \t\r\n", end_), text_.size());
    end_ = std::min(start + 1, text_.size());
    if (text_.substr(start, 1) == "\"") {
      for (; end_ < text_.size() && text_[end_] != '"'; ++end_) end_ += text_[end_] == '\\' ? 1U : 0U;
      if (++end_ > text_.size()) fail_at_end();
    } else if (start < end_ && is_in_word(text_[start])) {
      while (end_ < text_.size() && is_in_word(text_[end_])) ++end_;
    }
    return std::exchange(token_, text_.substr(start, end_ - start));
  }

  std::string_view require() {
    if (token_.empty()) fail_at_end();
    return take();
  }

  bool take_if(std::string_view token) { return token_ == token && !take().empty(); }

  void expect(std::string_view token) {
    if (!take_if(token)) fail_before(quote(token));
  }

  // After an `open` has been taken, skips to just past the `close` that matches it.
  void skip_to(std::string_view open, std::string_view close) {
    for (int64_t depth = 1; depth > 0;) {
      const std::string_view token = require();
      depth += token == open ? 1 : token == close ? -1 : 0;
    }
  }

  [[noreturn]] void fail_before(std::string_view expected) const {
    if (token_.empty()) fail_at_end();
    fail_in(*source_, "line {}: expected {}, and found {}", std::ranges::count(text_.substr(0, end_), '\n') + 1,
            expected, quote(token_));
  }

  [[noreturn]] void fail_at_end() const {
    fail_in<TruncatedError>(*source_, "truncated: the program ends before its last brace; download or copy it again");
  }

 private:
  std::string_view text_;
  const Source* source_;
  std::string_view token_;
  size_t end_ = 0;
};

bool append_token(Literal& literal, std::string_view token) {
  if (token == "true" || token == "false") return literal.append(int64_t{token == "true" ? 1 : 0});
  const std::optional<int64_t> integer = parse_number<int64_t>(token);
  if (integer && token != "-0") return literal.append(*integer);
  const std::optional<double> number = parse_c_float(token);
  return number && literal.append(*number);
}

struct ValueType {
  const ElementType* element = nullptr;
  std::optional<Shape> shape = {};
};

class ConstantParser {
 public:
  ConstantParser(Tokens& tokens, Function& function) : tokens_(tokens), function_(function) {}

  void parse() {
    do {
      ValueType type = parse_type(tokens_.require());
      function_.add_output(operation_, {std::string(tokens_.require()), std::move(type.shape), type.element});
    } while (tokens_.take_if(","));
    tokens_.expect("=");
    if (!makes_constants(tokens_.peek())) tokens_.fail_before("a constant, or the end of the statement before it");
    operation_.type = tokens_.take();
    tokens_.expect("(");
    parse_arguments(")");
    if (tokens_.take_if("[")) parse_arguments("]");
    function_.add(std::move(operation_));
  }

 private:
  ValueType parse_type(std::string_view first) {
    if (!tokens_.take_if("<")) return {type_by_name(first), Shape()};
    ValueType type;
    if (first == "tensor") {
      type = {type_by_name(tokens_.require()), Shape()};
      tokens_.expect(",");
      tokens_.expect("[");
      while (!tokens_.take_if("]")) {
        const std::optional<uint64_t> size = parse_number<uint64_t>(tokens_.require());
        if (!size || (type.shape && type.shape->size() == kMaxRank)) type.shape.reset();
        if (type.shape) type.shape->push_back(*size);
        tokens_.take_if(",");
      }
    }
    tokens_.skip_to("<", ">");
    return type;
  }

  void parse_arguments(std::string_view close) {
    while (!tokens_.take_if(close)) {
      Argument argument{std::string(tokens_.require())};
      tokens_.expect("=");
      const std::string_view first = tokens_.require();
      if (tokens_.peek() == "<" || tokens_.peek() == "(") {
        argument.literal = parse_literal(parse_type(first));
      } else {
        argument.name = first;
      }
      function_.add_argument(operation_, std::move(argument));
      if (tokens_.peek() != close) tokens_.expect(",");
    }
  }

  // The result has no `type` unless the value is an array of numbers.
  Literal parse_literal(const ValueType& type) {
    tokens_.expect("(");
    if (type.element == nullptr || !type.shape) {
      if (tokens_.peek() == "BLOBFILE") tokens_.fail_before("a weight of a known type and shape");
      tokens_.skip_to("(", ")");
      return {};
    }
    Literal literal{type.element, *type.shape};
    if (tokens_.take_if("BLOBFILE")) parse_blob(literal);
    for (; !tokens_.take_if(")"); tokens_.take()) {
      const std::string_view token = tokens_.peek();
      if (token != "[" && token != "]" && token != "," && !append_token(literal, token))
        tokens_.fail_before(fmt::format("a value of {}", type.element->name));
    }
    return literal;
  }

  void parse_blob(Literal& literal) {
    tokens_.expect("(");
    do {
      const std::string_view key = tokens_.require();
      tokens_.expect("=");
      parse_type(tokens_.require());
      tokens_.expect("(");
      const std::string_view token = tokens_.peek();
      const std::optional<uint64_t> offset = parse_number<uint64_t>(token);
      if (key == "path" && token.starts_with('"')) {
        literal.file = token.substr(1, token.size() - 2);
      } else if (key == "offset" && offset) {
        literal.record = *offset;
      } else {
        tokens_.fail_before("a path or an offset");
      }
      tokens_.take();
      tokens_.expect(")");
    } while (tokens_.take_if(","));
    tokens_.expect(")");
  }

  Tokens& tokens_;
  Function& function_;
  Operation operation_;
};

}  // namespace

void parse_text(std::string_view text, const Source& source, const OpenOptions& options, const TakeFunction& take) {
  const std::string where = source.name();
  std::vector<Function> functions;
  Tokens tokens(text, source);
  Tokens statement = tokens;  // The position at which the current statement starts.
  int64_t depth = 0;
  for (std::string_view token = tokens.take(); !token.empty(); token = tokens.take()) {
    if (token == "{" || token == "}" || token == ";") {
      depth += token == "{" ? 1 : token == "}" ? -1 : 0;
      statement = tokens;
      if (options.poll) options.poll();
    } else if (token == "func" && depth == 1) {
      check_tensor_count(options.limits, where, functions.size());
      functions.emplace_back(std::string(tokens.require()), where, options.limits);
    } else if (functions.empty()) {
      continue;
    } else if (token == "=" && makes_constants(tokens.peek())) {
      // Without a parenthesis, the word is not an operation but a value whose name looks like one.
      if (Tokens ahead = tokens; !ahead.take().empty() && ahead.peek() != "(") continue;
      ConstantParser(statement, functions.back()).parse();
      tokens = statement;
    } else if (tokens.peek() != "=") {
      functions.back().note_use(token);
    }
  }
  if (depth != 0 || functions.empty()) tokens.fail_at_end();
  std::ranges::stable_sort(functions, {}, [](const Function& function) { return function.name() != "main"; });
  for (const Function& function : functions) take("", function);
}

}  // namespace ferry::coreml

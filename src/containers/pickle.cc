// A pickle is a program for a stack machine. Its opcodes, named here as in CPython's Lib/pickletools.py, push values,
// gather the values above a MARK into containers, and save objects in a memo so that later opcodes can share them.
//
// This machine runs the program to build a graph of Nodes. Where Python would import a name (GLOBAL), call it (REDUCE)
// or set an object's state (BUILD), the machine only records the request in a Node, so a file can run no code.
#include "containers/pickle.h"

#include <map>

#include "base/limits.h"

namespace ferry::pickle {
namespace {

using Kind = Node::Kind;
constexpr std::string_view kWhat = "the pickle";

class Unpickler {
 public:
  Unpickler(Cursor& in, std::deque<Node>& nodes, const OpenOptions& options)
      : in_(in), nodes_(nodes), options_(options) {}

  const Node& run() {
    for (uint64_t step = 1;; ++step) {
      if (step % 4096 == 0) check_progress();
      const auto opcode = in_.number<uint8_t>(kWhat);
      if (opcode == '.') return *pop();  // STOP
      if (!scalar(opcode) && !container(opcode) && !object(opcode) && !bookkeeping(opcode)) {
        in_.fail("the pickle is corrupt, or from before protocol 2: it has the opcode {:#04x}", opcode);
      }
    }
  }

 private:
  // One byte of input can create a node of over 100 bytes, so the number of objects needs a limit of its own.
  void check_progress() const {
    if (options_.poll) options_.poll();
    check_object_count(options_.limits, in_.source_name(),
                       nodes_.size() + stack_.size() + marks_.size() + memo_.size());
  }

  bool scalar(uint8_t opcode) {
    switch (opcode) {
      case 'N': push({}); break;
      case 0x88: push({Kind::kBool, 1}); break;                     // NEWTRUE
      case 0x89: push({Kind::kBool, 0}); break;                     // NEWFALSE
      case 'K': push({Kind::kInteger, number<uint8_t>()}); break;   // BININT1
      case 'M': push({Kind::kInteger, number<uint16_t>()}); break;  // BININT2
      case 'J': push({Kind::kInteger, number<int32_t>()}); break;   // BININT
      case 'I':
      case 'L': push_decimal(line()); break;                                                  // INT, LONG
      case 0x8A: push_long(counted<uint8_t>()); break;                                        // LONG1
      case 0x8B: push_long(counted<uint32_t>()); break;                                       // LONG4
      case 'G': push({.kind = Kind::kFloat, .real = byte_swapped(number<double>())}); break;  // BINFLOAT
      case 'U':
      case 0x8C: push_text(Kind::kString, counted<uint8_t>()); break;  // SHORT_BINSTRING, SHORT_BINUNICODE
      case 'T':
      case 'X': push_text(Kind::kString, counted<uint32_t>()); break;   // BINSTRING, BINUNICODE
      case 0x8D: push_text(Kind::kString, counted<uint64_t>()); break;  // BINUNICODE8
      case 'C': push_text(Kind::kBytes, counted<uint8_t>()); break;     // SHORT_BINBYTES
      case 'B': push_text(Kind::kBytes, counted<uint32_t>()); break;    // BINBYTES
      case 0x8E:
      case 0x96: push_text(Kind::kBytes, counted<uint64_t>()); break;  // BINBYTES8, BYTEARRAY8
      default: return false;
    }
    return true;
  }

  bool container(uint8_t opcode) {
    switch (opcode) {
      case ')': push({Kind::kTuple}); break;
      case ']': push({Kind::kList}); break;
      case '}': push({Kind::kDict}); break;
      case 0x8F: push({Kind::kSet}); break;
      case 0x85:
      case 0x86:
      case 0x87: push({.kind = Kind::kTuple, .items = pop_last(opcode - 0x84U)}); break;  // TUPLE1 to TUPLE3
      case 't': push({.kind = Kind::kTuple, .items = pop_to_mark()}); break;
      case 'l': push({.kind = Kind::kList, .items = pop_to_mark()}); break;
      case 0x91: push({.kind = Kind::kSet, .items = pop_to_mark()}); break;  // FROZENSET
      case 'a': append(pop_last(1)); break;                                  // APPEND
      case 'e':
      case 0x90: append(pop_to_mark()); break;      // APPENDS, ADDITEMS
      case 's': set_entries(pop_last(2)); break;    // SETITEM
      case 'u': set_entries(pop_to_mark()); break;  // SETITEMS
      case 'd': {
        const std::vector<Node*> pairs = pop_to_mark();
        push({Kind::kDict});
        set_entries(pairs);
        break;
      }
      default: return false;
    }
    return true;
  }

  bool object(uint8_t opcode) {
    switch (opcode) {
      case 'c': push_named_global(); break;  // GLOBAL
      case 0x93: {                           // STACK_GLOBAL
        const std::vector<Node*> parts = pop_last(2);
        push_global(parts[0]->text, parts[1]->text);
        break;
      }
      case 0x82: push_global("<extension>", std::to_string(number<uint8_t>())); break;   // EXT1
      case 0x83: push_global("<extension>", std::to_string(number<uint16_t>())); break;  // EXT2
      case 0x84: push_global("<extension>", std::to_string(number<int32_t>())); break;   // EXT4
      case 'R':
      case 0x81: push_call(pop_last(2)); break;  // REDUCE, NEWOBJ
      case 0x92: push_call(pop_last(3)); break;  // NEWOBJ_EX, whose keywords are dropped.
      case 'i':
      case 'o': {  // INST ('i') is followed by its class's name; OBJ has the class just above the mark.
        std::vector<Node*> items = pop_to_mark();
        if (opcode == 'i') push_named_global();
        if (opcode == 'i') items.insert(items.begin(), pop());
        if (items.empty()) fail_stack();
        push({.kind = Kind::kTuple, .items = {items.begin() + 1, items.end()}});
        push_call({items[0], pop()});
        break;
      }
      case 'b': {  // BUILD
        Node* state = pop();
        top().state = state;
        break;
      }
      case 'Q': push({.kind = Kind::kPersistent, .arguments = pop()}); break;  // BINPERSID
      default: return false;
    }
    return true;
  }

  bool bookkeeping(uint8_t opcode) {
    switch (opcode) {
      case 0x80:  // PROTO
        if (const auto protocol = number<uint8_t>(); protocol > 5)
          in_.fail<UnsupportedError>("pickle protocol {} is unknown", protocol);
        break;
      case 0x95: in_.skip(8, kWhat); break;              // FRAME, whose length is not needed.
      case 0x98: break;                                  // READONLY_BUFFER
      case '(': marks_.push_back(stack_.size()); break;  // MARK
      case '0': !marks_.empty() && marks_.back() == stack_.size() ? marks_.pop_back() : static_cast<void>(pop()); break;
      case '1': pop_to_mark(); break;                 // POP_MARK
      case '2': stack_.push_back(&top()); break;      // DUP
      case 'q': memo_put(number<uint8_t>()); break;   // BINPUT
      case 'r': memo_put(number<uint32_t>()); break;  // LONG_BINPUT
      case 0x94: memo_put(memo_.size()); break;       // MEMOIZE
      case 'h': memo_get(number<uint8_t>()); break;   // BINGET
      case 'j': memo_get(number<uint32_t>()); break;  // LONG_BINGET
      default: return false;
    }
    return true;
  }

  template <class T>
  T number() {
    return in_.number<T>(kWhat);
  }

  template <class Length>
  std::string_view counted() {
    return in_.bytes(number<Length>(), kWhat);
  }

  std::string line() {
    std::string text;
    for (char c = number<char>(); c != '\n'; c = number<char>()) text += c;
    return text;
  }

  void push(Node node) { stack_.push_back(&nodes_.emplace_back(std::move(node))); }
  void push_text(Kind kind, std::string_view text) { push({.kind = kind, .text = std::string(text)}); }
  void push_call(const std::vector<Node*>& parts) {
    push({.kind = Kind::kObject, .callee = parts[0], .arguments = parts[1]});
  }

  // Names are cut to 200 bytes. Otherwise a small pickle could exhaust memory, by naming one long memoized string in
  // many globals that each copy it.
  void push_global(std::string_view module, std::string_view name) {
    push_text(Kind::kGlobal, fmt::format("{}.{}", module.substr(0, 200), name.substr(0, 200)));
  }

  void push_named_global() {
    const std::string module = line();
    push_global(module, line());
  }

  void push_decimal(std::string digits) {
    if (digits.ends_with('L')) digits.pop_back();
    const std::optional<int64_t> value = parse_number<int64_t>(digits);
    push({value ? Kind::kInteger : Kind::kBigInteger, value.value_or(0)});
  }

  // Pushes an integer that is stored little-endian, in two's complement.
  void push_long(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return push({Kind::kBigInteger});
    std::string padded(bytes);
    padded.resize(sizeof(int64_t), !bytes.empty() && (bytes.back() & 0x80) != 0 ? '\xFF' : '\0');
    push({Kind::kInteger, load<int64_t>(padded.data())});
  }

  [[noreturn]] void fail_stack() const { in_.fail("the pickle is corrupt: an opcode lacks its operands"); }
  size_t depth() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  Node& top() const {
    if (depth() == 0) fail_stack();
    return *stack_.back();
  }

  Node* pop() {
    Node* node = &top();
    stack_.pop_back();
    return node;
  }

  std::vector<Node*> pop_last(size_t count) {
    if (depth() < count) fail_stack();
    std::vector<Node*> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<Node*> pop_to_mark() {
    if (marks_.empty()) fail_stack();
    std::vector<Node*> items = pop_last(depth());
    marks_.pop_back();
    return items;
  }

  void append(const std::vector<Node*>& items) { top().items.insert(top().items.end(), items.begin(), items.end()); }

  void set_entries(const std::vector<Node*>& pairs) {
    if (pairs.size() % 2 != 0) fail_stack();
    for (size_t i = 0; i < pairs.size(); i += 2) top().entries.emplace_back(pairs[i], pairs[i + 1]);
  }

  // The memo is a map because the first slot may have any number. Slots come in order, hence the hint to insert at the
  // end.
  void memo_put(uint64_t slot) { memo_.insert_or_assign(memo_.end(), slot, &top()); }

  void memo_get(uint64_t slot) {
    const auto found = memo_.find(slot);
    if (found == memo_.end()) in_.fail("the pickle is corrupt: it refers to an object {} that it never made", slot);
    stack_.push_back(found->second);
  }

  Cursor& in_;
  std::deque<Node>& nodes_;
  const OpenOptions& options_;
  std::vector<Node*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, Node*> memo_;
};

}  // namespace

std::string_view Node::global() const {
  const Node& named = kind == Kind::kObject ? *callee : *this;
  return named.kind == Kind::kGlobal ? named.text : std::string_view();
}

const Node* Node::find(std::string_view key) const {
  for (const auto& [name, value] : entries) {
    if (name->kind == Kind::kString && name->text == key) return value;
  }
  return nullptr;
}

const Node& read(Cursor& in, std::deque<Node>& nodes, const OpenOptions& options) {
  return Unpickler(in, nodes, options).run();
}

}  // namespace ferry::pickle

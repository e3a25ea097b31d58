// Python's pickles, protocols 2 to 5, read as data. Nothing is imported or called: a call is recorded, not made.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/cursor.h"
#include "tensorferry/open.h"

namespace ferry::pickle {

// Nodes refer to each other freely, in cycles too.
struct Node {
  enum class Kind : uint8_t {
    kNone,
    kBool,        // integer
    kInteger,     // integer
    kBigInteger,  // One that i64 cannot hold.
    kFloat,       // real
    kString,      // text. Python 2's may be any bytes.
    kBytes,       // text
    kTuple,       // items
    kList,        // items
    kSet,         // items
    kDict,        // entries
    kGlobal,      // text, as "module.name"
    kObject,      // What calling `callee` with `arguments` would give, and then its state, items and entries.
    kPersistent,  // `arguments` is the id of something stored outside the pickle.
  };

  Kind kind = Kind::kNone;
  int64_t integer = 0;
  double real = 0;
  std::string text = {};
  std::vector<Node*> items = {};
  std::vector<std::pair<Node*, Node*>> entries = {};
  Node* callee = nullptr;
  Node* arguments = nullptr;
  Node* state = nullptr;

  bool is_sequence() const { return kind == Kind::kTuple || kind == Kind::kList; }
  // The name of a global, or of the one that an object is a call of. Otherwise empty.
  std::string_view global() const;
  // The value under a string key among the entries, or null.
  const Node* find(std::string_view key) const;
};

// Owns the nodes of any number of pickles.
class Reader {
 public:
  explicit Reader(const OpenOptions& options) : options_(options) {}

  // Reads one pickle, and leaves `in` just after it.
  const Node& read(Cursor& in);

  const std::deque<Node>& nodes() const { return nodes_; }

 private:
  const OpenOptions& options_;
  std::deque<Node> nodes_;
};

}  // namespace ferry::pickle

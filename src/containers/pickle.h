// Reads Python's pickles, protocols 2 to 5, as data. Nothing is imported or called: a call is only recorded.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/cursor.h"
#include "tensorferry/open.h"

namespace ferry::pickle {

// One Python object. Nodes may refer to each other in cycles. The comment on each kind names the fields that it uses.
struct Node {
  enum class Kind : uint8_t {
    kNone,
    kBool,        // integer
    kInteger,     // integer
    kBigInteger,  // An integer that i64 cannot hold. Its value is not kept.
    kFloat,       // real
    kString,      // text, which from Python 2 may hold any bytes
    kBytes,       // text
    kTuple,       // items
    kList,        // items
    kSet,         // items
    kDict,        // entries
    kGlobal,      // text, as "module.name"
    kObject,      // The result of calling `callee` with `arguments`; it may also have state, items and entries.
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
  // Returns a global's name, or the name of the global that was called to make this object, or else "".
  std::string_view global() const;
  // Returns the value of the entry with this string key, or null.
  const Node* find(std::string_view key) const;
};

// Reads one pickle, adds its nodes to `nodes`, and returns its root. Leaves `in` just after the pickle.
const Node& read(Cursor& in, std::deque<Node>& nodes, const OpenOptions& options);

}  // namespace ferry::pickle

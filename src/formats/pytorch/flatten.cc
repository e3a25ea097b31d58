// Flattening first marks the "holders", which are the nodes from which a tensor can be reached. A depth-first walk from
// the root then builds each node's dotted name, called its `path`. The walk enters every holder, and gives an
// nn.Module's tensors the names that state_dict() would. Of the other nodes, it enters only plain dicts and lists,
// whose values become metadata. The graph may have cycles and shared nodes, so the walk counts its work against the
// limits.
#include "formats/pytorch/flatten.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/limits.h"

namespace ferry::pytorch {
namespace {

using pickle::Node;
using Kind = Node::Kind;
using NodeSet = std::unordered_set<const Node*>;

// Returns the tensors, and all the nodes from which a tensor can be reached.
NodeSet find_holders(const std::deque<Node>& nodes) {
  std::unordered_multimap<const Node*, const Node*> parents;
  std::vector<const Node*> pending;
  for (const Node& node : nodes) {
    if (is_tensor(node)) {
      pending.push_back(&node);
      continue;
    }
    const auto link = [&](const Node* child) {
      if (child != nullptr && child->kind >= Kind::kTuple && child->kind != Kind::kGlobal)
        parents.emplace(child, &node);
    };
    for (const Node* item : node.items) link(item);
    for (const auto& [key, value] : node.entries) link(value);
    link(node.arguments);
    link(node.state);
  }

  NodeSet holders(pending.begin(), pending.end());
  while (!pending.empty()) {
    const auto [first, last] = parents.equal_range(pending.back());
    pending.pop_back();
    for (auto parent = first; parent != last; ++parent) {
      if (holders.insert(parent->second).second) pending.push_back(parent->second);
    }
  }
  return holders;
}

std::optional<Value> scalar_of(const Node& node) {
  switch (node.kind) {
    case Kind::kBool: return node.integer != 0;
    case Kind::kInteger: return node.integer;
    case Kind::kFloat: return node.real;
    case Kind::kString: return node.text;
    default: return std::nullopt;
  }
}

template <class T, class Get>
std::optional<Value> array_of(const Node& node, Kind kind, Get get) {
  if (std::ranges::any_of(node.items, [&](const Node* item) { return item->kind != kind; })) return std::nullopt;
  std::vector<T> values;
  for (const Node* item : node.items) values.push_back(get(*item));
  return Value(std::move(values));
}

// Returns the metadata value for a scalar, or for a sequence of scalars of one kind.
std::optional<Value> value_of(const Node& node) {
  if (!node.is_sequence() || node.items.empty()) return scalar_of(node);
  switch (const Kind kind = node.items[0]->kind) {
    case Kind::kBool: return array_of<bool>(node, kind, [](const Node& item) { return item.integer != 0; });
    case Kind::kInteger: return array_of<int64_t>(node, kind, [](const Node& item) { return item.integer; });
    case Kind::kFloat: return array_of<double>(node, kind, [](const Node& item) { return item.real; });
    case Kind::kString: return array_of<std::string>(node, kind, [](const Node& item) { return item.text; });
    default: return std::nullopt;
  }
}

// Whether the node is a list, a tuple, or a dict of any class.
bool is_plain_container(const Node& node) {
  return node.is_sequence() || node.kind == Kind::kDict ||
         (node.kind == Kind::kObject && (!node.entries.empty() || node.global() == "collections.OrderedDict"));
}

// Returns an object's attributes, or null if it has none. They are usually its pickled state, but a torch.fx module
// passes them as the first argument of the function that rebuilds it.
const Node* attributes_of(const Node& node) {
  const bool is_fx =
      node.kind == Kind::kObject && node.global().starts_with("torch.fx.") && !node.arguments->items.empty();
  return is_fx && node.state == nullptr ? node.arguments->items[0] : node.state;
}

// Returns the attributes of an nn.Module, and null for any other node.
const Node* module_state(const Node& node) {
  const Node* state = attributes_of(node);
  return state != nullptr && state->find("_parameters") != nullptr && state->find("_modules") != nullptr ? state
                                                                                                         : nullptr;
}

class Flattener {
 public:
  Flattener(const OpenContext& context, const std::deque<pickle::Node>& nodes, const FindStorage& find_storage,
            Archive& archive)
      : context_(context),
        where_(context.source->name()),
        find_storage_(find_storage),
        archive_(archive),
        objects_(nodes.size()),
        holders_(find_holders(nodes)) {}

  // Adds what lies under `node`, whose dotted name is `path`. `plain` is true if all of the node's ancestors are dicts,
  // lists or tuples. Only then are values other than tensors kept, as metadata.
  void visit(const Node& node, const std::string& path, bool plain) {
    charge(1, path.size());
    if (is_tensor(node)) return add_tensor_at(node, path.empty() ? "tensor" : path);
    if (!holders_.contains(&node)) return plain ? add_data(node, path) : void();

    if (!open_.insert(&node).second) return static_cast<void>(++cycles_);

    // A shared object gives its tensors under each of its names. An object on a cycle gives them only once, because the
    // number of paths through cycles would explode.
    const uint64_t cycles = cycles_;
    if (cyclic_.contains(&node)) {
      archive_.skipped.push_back({path, "a further reference to an object whose tensors are taken"});
    } else {
      descend(node, path, plain && is_plain_container(node));
    }
    if (cycles_ != cycles) cyclic_.insert(&node);
    open_.erase(&node);
  }

 private:
  // Counts work against the limits. Shared references can expand a small pickle into any number of visits, or of bytes.
  void charge(uint64_t visits, uint64_t bytes) {
    if (context_.options.poll) context_.options.poll();
    visits_ += visits;
    bytes_ += bytes;
    check_unfolding(context_.options.limits, where_, objects_, visits_);
    check_metadata_size(context_.options.limits, where_, bytes_);
  }

  static std::string join(const std::string& path, std::string_view part) {
    return path.empty() ? std::string(part) : fmt::format("{}.{}", path, part);
  }

  static std::string key_text(const Node& key, size_t position) {
    if (key.kind == Kind::kString || key.kind == Kind::kBytes) return key.text;
    if (key.kind == Kind::kBool) return key.integer != 0 ? "True" : "False";
    if (key.kind == Kind::kNone) return "None";
    if (const std::optional<Value> number = scalar_of(key)) return number->to_json();

    // A dict key that is a tuple, or an object such as a pathlib.Path or an enum member, is written as its items or its
    // constructor's arguments.
    const std::vector<Node*>& parts = (key.kind == Kind::kObject ? *key.arguments : key).items;
    const bool simple = !parts.empty() && parts.size() <= 16 && std::ranges::all_of(parts, [](const Node* part) {
      return part->kind <= Kind::kString && part->text.size() < 256;
    });
    if (!simple) return fmt::format("<key {}>", position);
    std::string text;
    for (const Node* part : parts) text += (text.empty() ? "" : ",") + key_text(*part, position);
    return text;
  }

  void descend(const Node& node, const std::string& path, bool plain) {
    check_nesting(context_.options.limits, where_, ++depth_);
    if (const Node* attributes = attributes_of(node)) charge(attributes->entries.size(), 0);
    if (const Node* state = module_state(node)) {
      visit_module(*state, path);
    } else {
      visit_members(node, path, plain);
      if (node.kind == Kind::kObject) visit_object(node, path, plain);
    }
    --depth_;
  }

  void visit_members(const Node& node, const std::string& path, bool plain) {
    for (size_t i = 0; i < node.entries.size(); ++i)
      visit(*node.entries[i].second, join(path, key_text(*node.entries[i].first, i)), plain);
    for (size_t i = 0; i < node.items.size(); ++i) visit(*node.items[i], join(path, std::to_string(i)), plain);
  }

  void visit_object(const Node& node, const std::string& path, bool plain) {
    const std::vector<Node*>& arguments = node.arguments->items;
    if (node.global() == "collections.OrderedDict") {
      // Python 2 passes the entries as a list of pairs.
      for (size_t i = 0; !arguments.empty() && i < arguments[0]->items.size(); ++i) {
        const std::vector<Node*>& pair = arguments[0]->items[i]->items;
        charge(1, 0);
        if (pair.size() == 2) visit(*pair[1], join(path, key_text(*pair[0], i)), plain);
      }
    } else if (node.global().starts_with("torch.jit._pickle.") && !arguments.empty()) {
      visit(*arguments[0], path, false);  // TorchScript tags a list or dict with its type.
    } else if (node.global() == "torch._dynamo.eval_frame.OptimizedModule" && !arguments.empty()) {
      visit(*arguments[0], join(path, "_orig_mod"), false);  // The module that torch.compile wraps.
    } else if (!holders_.contains(node.state)) {
      visit(*node.arguments, path, false);
    }
    if (holders_.contains(node.state)) visit_attributes(node, path);
  }

  void visit_attributes(const Node& node, const std::string& path) {
    // The state of an object with __slots__ is a pair of dicts: its __dict__, and its slots.
    const std::vector<Node*>& pair = node.state->items;
    const bool slots = pair.size() == 2 && pair[1]->kind == Kind::kDict;
    if (node.entries.empty()) {
      for (const Node* part : slots ? pair : std::vector{node.state}) visit(*part, path, false);
      return;
    }
    // A dict subclass often has each entry as an attribute too, and such attributes are left out.
    std::unordered_set<std::string_view> taken;
    for (const auto& [key, value] : node.entries) taken.insert(key->text);
    for (const auto& [key, value] : node.state->entries) {
      if (!taken.contains(key->text)) visit(*value, join(path, key->text), false);
    }
  }

  // Visits a module's parameters, buffers and submodules, under the names that state_dict() gives them.
  void visit_module(const Node& state, const std::string& path) {
    std::unordered_set<std::string_view> transient;
    if (const Node* set = state.find("_non_persistent_buffers_set")) {
      // Before protocol 4, a set is pickled as a call of set() on a list.
      const bool as_call = set->kind == Kind::kObject && !set->arguments->items.empty();
      const std::vector<Node*>& names = (as_call ? set->arguments->items[0] : set)->items;
      for (const Node* name : names) {
        charge(1, name->text.size());
        transient.insert(name->text);
      }
    }
    const auto skip = [&](const Node& key, const Node& value) {
      if (!holders_.contains(&value) || open_.contains(&value)) return;
      archive_.skipped.push_back({join(path, key.text), "neither a parameter nor a persistent buffer of its module",
                                  key.text.starts_with("_packed")});  // A quantized module keeps its weights there.
      charge(1, archive_.skipped.back().name.size());
    };

    constexpr std::string_view kGroups[] = {"_parameters", "_buffers", "_modules"};
    for (const std::string_view group : kGroups) {
      const Node* members = state.find(group);
      if (members == nullptr) continue;
      if (members->entries.empty()) visit(*members, path, false);
      for (const auto& [key, value] : members->entries) {
        charge(1, key->text.size());
        transient.contains(key->text) ? skip(*key, *value) : visit(*value, join(path, key->text), false);
      }
    }
    for (const auto& [key, value] : state.entries) {
      if (std::ranges::count(kGroups, key->text) == 0) skip(*key, *value);
    }
  }

  void add_tensor_at(const Node& node, const std::string& name) {
    auto [known, added] = rebuilt_.try_emplace(&node);
    if (added) {
      known->second = rebuild(node, *context_.source, name, find_storage_);
      charge(0, known->second.copied);
    }
    // The call that rebuilds a Parameter or a tensor subclass has the object's attributes as its fourth argument.
    if (node.arguments->items.size() == 4 && holders_.contains(node.arguments->items[3])) {
      archive_.skipped.push_back({name + ".*", "tensors that are attributes of a tensor", true});
    }
    const Rebuilt& rebuilt = known->second;
    if (rebuilt.data) return add_tensor(context_, archive_, {name, rebuilt.data});
    if (rebuilt.objects != nullptr && !holders_.contains(rebuilt.objects)) return add_data(*rebuilt.objects, name);
    if (!rebuilt.strings) return archive_.skipped.push_back({name, rebuilt.reason, rebuilt.holds_values});
    if (!added) charge(0, rebuilt.copied);
    add_metadata(name, *rebuilt.strings);
  }

  void add_metadata(const std::string& key, Value value) {
    if (archive_.metadata.find(key) != nullptr) return archive_.skipped.push_back({key, "a second value of that name"});
    archive_.metadata.set(key, std::move(value));
  }

  // Adds a node that holds no tensor to the metadata, or lists it as skipped.
  void add_data(const Node& node, const std::string& path) {
    if (node.kind == Kind::kNone) return;
    const std::string key = path.empty() ? "value" : path;
    uint64_t bytes = node.text.size();
    for (const Node* item : node.items) bytes += sizeof(int64_t) + item->text.size();
    if (node.kind != Kind::kBytes) charge(0, bytes);

    const auto skip = [&](std::string reason) { archive_.skipped.push_back({key, std::move(reason)}); };
    if (std::optional<Value> value = value_of(node)) {
      add_metadata(key, std::move(*value));
    } else if (!is_plain_container(node)) {
      skip(node.global().empty() ? "not a tensor" : fmt::format("not a tensor ({})", node.global()));
    } else if (seen_.insert(&node).second) {
      descend(node, path, true);
    } else if (!node.items.empty() || !node.entries.empty()) {
      skip("a further reference to a list or dict of values");
    }
  }

  const OpenContext& context_;
  std::string where_;
  const FindStorage& find_storage_;
  Archive& archive_;
  uint64_t objects_;
  NodeSet holders_;
  NodeSet open_;  // The holders on the path from the root to the current node.
  NodeSet cyclic_;
  NodeSet seen_;  // The containers without tensors that have been visited.
  std::unordered_map<const Node*, Rebuilt> rebuilt_;
  uint64_t cycles_ = 0;
  uint64_t depth_ = 0;
  uint64_t visits_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace

void flatten(const OpenContext& context, const std::deque<pickle::Node>& nodes, const Node& root,
             const std::string& prefix, const FindStorage& find_storage, Archive& archive) {
  Flattener(context, nodes, find_storage, archive).visit(root, prefix, true);
}

}  // namespace ferry::pytorch

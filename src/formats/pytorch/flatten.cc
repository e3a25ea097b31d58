#include "formats/pytorch/flatten.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/limits.h"
#include "formats/pytorch/rebuild.h"

namespace ferry::pytorch {
namespace {

using pickle::Node;
using Kind = Node::Kind;
using NodeSet = std::unordered_set<const Node*>;

// The nodes from which a tensor can be reached.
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

// A scalar, or a sequence of scalars of one kind.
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

bool is_plain_container(const Node& node) {
  return node.is_sequence() || node.kind == Kind::kDict ||
         (node.kind == Kind::kObject &&
          (node.global() == "collections.OrderedDict" || node.global() == "collections.defaultdict"));
}

// An nn.Module's attributes, or null.
const Node* module_state(const Node& node) {
  const Node* state = node.state;
  return state != nullptr && state->find("_parameters") != nullptr && state->find("_modules") != nullptr ? state
                                                                                                         : nullptr;
}

class Flattener {
 public:
  Flattener(const OpenContext& context, const pickle::Reader& pickles, const FindStorage& find_storage,
            Archive& archive)
      : context_(context),
        where_(context.source->name()),
        find_storage_(find_storage),
        archive_(archive),
        objects_(pickles.nodes().size()),
        holders_(find_holders(pickles.nodes())) {}

  // `plain` tells that only dicts and lists lead here. Inside any other object, just the tensors matter.
  void visit(const Node& node, const std::string& path, bool plain) {
    charge(1, path.size());
    if (is_tensor(node)) return add_tensor_at(node, path.empty() ? "tensor" : path);
    if (!holders_.contains(&node)) return plain ? add_data(node, path) : void();

    // Containers and modules may be tied, and give their tensors under each name. Any other object gives them once.
    const bool tied =
        is_plain_container(node) || module_state(node) != nullptr || node.global().starts_with("__torch__.");
    if (!open_.insert(&node).second) return;
    if (tied || seen_.insert(&node).second) descend(node, path, plain && is_plain_container(node));
    open_.erase(&node);
  }

 private:
  // References can make a small pickle unfold without bound, into visits or into text.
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
    const std::optional<Value> number = scalar_of(key);
    return number ? number->to_json() : fmt::format("<key {}>", position);
  }

  void descend(const Node& node, const std::string& path, bool plain) {
    check_nesting(context_.options.limits, where_, ++depth_);
    if (node.state != nullptr) charge(node.state->entries.size(), 0);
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
      // Python 2 passes the entries as a list of pairs. The state is a state_dict's versions.
      for (size_t i = 0; !arguments.empty() && i < arguments[0]->items.size(); ++i) {
        const std::vector<Node*>& pair = arguments[0]->items[i]->items;
        charge(1, 0);
        if (pair.size() == 2) visit(*pair[1], join(path, key_text(*pair[0], i)), plain);
      }
    } else if (node.global().starts_with("torch.jit._pickle.") && !arguments.empty()) {
      visit(*arguments[0], path, false);                         // TorchScript tags a list or dict with its type.
    } else if (node.entries.empty() || node.state == nullptr) {  // A dict with attributes often has each entry as both.
      if (node.state == nullptr || !holders_.contains(node.state)) return visit(*node.arguments, path, false);
      // A class with __slots__ has a pair of dicts.
      const std::vector<Node*>& parts = node.state->items;
      if (parts.size() != 2 || parts[1]->kind != Kind::kDict) return visit(*node.state, path, false);
      for (const Node* part : parts) visit(*part, path, false);
    }
  }

  // Gives the names of state_dict().
  void visit_module(const Node& state, const std::string& path) {
    std::unordered_set<std::string_view> transient;
    if (const Node* set = state.find("_non_persistent_buffers_set")) {
      const bool as_call = set->kind == Kind::kObject && !set->arguments->items.empty();  // Before protocol 4.
      const std::vector<Node*>& names = (as_call ? set->arguments->items[0] : set)->items;
      charge(names.size(), 0);
      for (const Node* name : names) transient.insert(name->text);
    }
    const auto skip = [&](const Node& key, const Node& value) {
      if (!holders_.contains(&value) || module_state(value) != nullptr) return;
      archive_.skipped.push_back({join(path, key.text), "not in its module's state_dict"});
      charge(1, archive_.skipped.back().name.size());
    };

    constexpr std::string_view kGroups[] = {"_parameters", "_buffers", "_modules"};
    for (const std::string_view group : kGroups) {
      const Node* members = state.find(group);
      if (members == nullptr) continue;
      charge(members->entries.size(), 0);
      if (members->entries.empty()) visit(*members, path, false);
      for (const auto& [key, value] : members->entries) {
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
      // An array's values are copied out of the pickle, where many arrays could share them.
      const TensorDataPtr& data = known->second.data;
      if (data && node.global().starts_with("numpy.")) charge(0, data->encoding().nbytes(element_count(data->shape())));
    }
    if (!known->second.data) return archive_.skipped.push_back({name, known->second.reason});
    add_tensor(context_, archive_, {name, known->second.data});
  }

  // For a node that holds no tensor.
  void add_data(const Node& node, const std::string& path) {
    if (node.kind == Kind::kNone) return;
    const std::string key = path.empty() ? "value" : path;
    uint64_t bytes = node.text.size();
    for (const Node* item : node.items) bytes += sizeof(int64_t) + item->text.size();
    if (node.kind != Kind::kBytes) charge(0, bytes);

    if (std::optional<Value> value = value_of(node)) return archive_.metadata.set(key, std::move(*value));
    if (is_plain_container(node) && seen_.insert(&node).second) return descend(node, path, true);
    const bool empty = node.items.empty() && node.entries.empty();
    if (!is_plain_container(node) || !empty) {
      archive_.skipped.push_back(
          {key, node.global().empty() ? "not a tensor" : fmt::format("not a tensor ({})", node.global())});
    }
  }

  const OpenContext& context_;
  std::string where_;
  const FindStorage& find_storage_;
  Archive& archive_;
  uint64_t objects_;
  NodeSet holders_;
  NodeSet open_;  // On the path to the node at hand.
  NodeSet seen_;
  std::unordered_map<const Node*, Rebuilt> rebuilt_;
  uint64_t depth_ = 0;
  uint64_t visits_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace

void flatten(const OpenContext& context, const pickle::Reader& pickles, const Node& root, const std::string& prefix,
             const FindStorage& find_storage, Archive& archive) {
  Flattener(context, pickles, find_storage, archive).visit(root, prefix, true);
}

}  // namespace ferry::pytorch

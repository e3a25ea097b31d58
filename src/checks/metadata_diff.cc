#include "checks/metadata_diff.h"

#include <algorithm>
#include <map>
#include <stdexcept>

#include "base/fail.h"
#include "base/names.h"
#include "base/workers.h"
#include "checks/json_keys.h"
#include "checks/value_changes.h"
#include "io/config_file.h"
#include "io/sources.h"
#include "open/formats.h"
#include "targets/target.h"
#include "tensor/value.h"
#include "transform/credentials.h"

namespace ferry {
namespace {

bool matches_any(std::initializer_list<std::string_view> globs, std::string_view name) {
  return std::ranges::any_of(globs, [&](std::string_view glob) { return glob_matches(glob, name); });
}

// A vocabulary or a chat template is never hidden, though it may well hold a word such as "--password".
bool holds_credential(const Diff::MetadataEntry& entry) {
  const auto is_prose = [](std::string_view name) {
    return matches_any({"tokenizer.ggml.*", "tokenizer.*json", "*chat_template*", "*vocab.*", "*merges.txt"}, name);
  };
  if (is_prose(entry.file) || is_prose(entry.key)) return false;
  const std::string& name = entry.key.empty() ? entry.file : entry.key;
  return (entry.a && is_credential(name, *entry.a)) || (entry.b && is_credential(name, *entry.b));
}

// Whether `text` is a string that spells `typed`, as when safetensors holds a GGUF's number.
bool spells(const Value& text, const Value& typed) try {
  const auto* spelling = text.get_if<std::string>();
  return spelling != nullptr &&
         (*spelling == as_text(typed) || same_value(Value::parse(typed.type_name(), *spelling), typed));
} catch (const std::invalid_argument&) {
  return false;
}

std::vector<KeyedValue> keyed_values(const Metadata& metadata) {
  std::vector<KeyedValue> values;
  values.reserve(metadata.size());
  for (const auto& [key, value] : metadata) values.push_back({key, value.type_name(), value});
  return values;
}

bool have_same_bytes(const Source& a, const Source& b) {
  constexpr uint64_t kStep = 1 << 20;
  if (a.size() != b.size()) return false;
  for (uint64_t at = 0; at < a.size(); at += kStep) {
    poll_this_thread();
    const uint64_t count = std::min(kStep, a.size() - at);
    if (read_string(a, at, count) != read_string(b, at, count)) return false;
  }
  return true;
}

// Whether a file is compared line by line. Settings in a format that is not parsed here, such as YAML, are not, since
// their credentials could not be told from the rest.
bool is_short_text(std::string_view name, const Source& file) {
  constexpr uint64_t kMostBytes = 4 << 20;
  return file.size() <= kMostBytes && matches_any({"*.jinja", "*.txt", "*.md", "*.py"}, lower_case(name));
}

// NumPy's files and a dict of arrays have no place for metadata.
bool cannot_hold_metadata(const Archive& archive) {
  return archive.metadata.empty() && (archive.format.empty() || archive.format == "npy" || archive.format == "npz");
}

// Whether the archive's metadata is a model's config and tokenizer, which other formats keep in files of their own.
bool has_model_keys(const Archive& archive) {
  const ModelFormat* format = row_of(archive).model;
  return format != nullptr && (format->is_model != nullptr ? format->is_model(archive) : !archive.metadata.empty());
}

// Returns why the two archives' keys cannot be compared like for like, or an empty string if they can.
std::string why_incomparable(const Archive& a, const Archive& b) {
  if (a.format == b.format || (a.metadata.empty() && b.metadata.empty())) return "";
  if (cannot_hold_metadata(a) || cannot_hold_metadata(b))
    return fmt::format("{} has no place for metadata", cannot_hold_metadata(a) ? 'A' : 'B');
  const auto is_shared = [&](const Metadata::Entry& entry) { return b.metadata.contains(entry.first); };
  const bool has_config = has_attachment(a.attachments, kConfigFile) || has_attachment(b.attachments, kConfigFile);
  if ((has_model_keys(a) || has_model_keys(b)) && (has_config || std::ranges::none_of(a.metadata, is_shared)))
    return "the two formats describe a model in different ways";
  return "";
}

class MetadataComparer {
 public:
  MetadataComparer(NameFilter& names, Diff& result) : names_(names), result_(result) {}

  // With `across_formats`, a string equals the value that it spells.
  void compare_keys(const Metadata& a, const Metadata& b, bool across_formats) {
    compare_lists("", keyed_values(a), keyed_values(b), across_formats);
  }

  void compare_files(const Archive& a, const Archive& b, const Pairing& pairing) {
    std::map<std::string, std::pair<const Attachment*, const Attachment*>> files;
    for (const Attachment& file : a.attachments) {
      if (!pairing.weight_files_a.contains(file.name)) files[file.name].first = &file;
    }
    for (const Attachment& file : b.attachments) {
      if (!pairing.weight_files_b.contains(file.name)) files[file.name].second = &file;
    }
    const KeyedValue whole{"", "file"};
    for (const auto& [name, both] : files) {
      const auto& [own, other] = both;
      if (!names_.selects(name)) continue;
      if (own != nullptr && other != nullptr) {
        compare_attachments(*own, *other);
      } else {
        add(name, own != nullptr ? &whole : nullptr, other != nullptr ? &whole : nullptr);
      }
    }
  }

 private:
  static bool are_same(const KeyedValue& a, const KeyedValue& b, bool across_formats) {
    if (a.type != b.type) return across_formats && (spells(*a.value, *b.value) || spells(*b.value, *a.value));
    return a.digest == b.digest && (!a.value || same_value(*a.value, *b.value));
  }

  // If a JSON object repeats a key, its last value counts, as in Python.
  static std::unordered_map<std::string_view, const KeyedValue*> by_key(std::span<const KeyedValue> values) {
    std::unordered_map<std::string_view, const KeyedValue*> index;
    for (const KeyedValue& value : values) index[value.key] = &value;
    return index;
  }

  void compare_lists(const std::string& file, std::span<const KeyedValue> a, std::span<const KeyedValue> b,
                     bool across_formats) {
    const auto in_a = by_key(a);
    const auto in_b = by_key(b);
    const auto is_selected = [&](const KeyedValue& value) {
      return names_.selects(value.key, std::span(&file, file.empty() ? 0 : 1));
    };
    for (const KeyedValue& own : a) {
      if (in_a.at(own.key) != &own || !is_selected(own)) continue;
      const auto match = in_b.find(own.key);
      const KeyedValue* other = match != in_b.end() ? match->second : nullptr;
      if (other == nullptr || !are_same(own, *other, across_formats)) add(file, &own, other);
    }
    for (const KeyedValue& own : b) {
      if (in_b.at(own.key) == &own && !in_a.contains(own.key) && is_selected(own)) add(file, nullptr, &own);
    }
  }

  // A file that cannot be read, such as a broken link, must not change the result of comparing the tensors.
  void compare_attachments(const Attachment& a, const Attachment& b) try {
    const std::shared_ptr<const Source> own = a.open();
    const std::shared_ptr<const Source> other = b.open();
    if (!have_same_bytes(*own, *other)) compare_contents(a.name, *own, *other);
  } catch (const std::runtime_error& error) {
    result_.metadata_skipped.push_back({a.name, error.what()});
  }

  // Lists the differences of two files whose bytes differ.
  void compare_contents(const std::string& name, const Source& a, const Source& b) {
    if (const auto own = lower_case(name).ends_with(".json") ? read_json_keys(a) : std::nullopt) {
      if (const auto other = read_json_keys(b)) return compare_lists(name, *own, *other, false);
    }
    const bool is_text = is_short_text(name, a) && is_short_text(name, b);
    const auto whole = [&](const Source& file) {
      return is_text ? KeyedValue{"", "str", Value(read_string(file, 0, file.size()))}
                     : KeyedValue{"", "file", Value(file.size())};
    };
    const KeyedValue own = whole(a);
    const KeyedValue other = whole(b);
    add(name, &own, &other);
  }

  // `a` or `b` is null if that side lacks the key.
  void add(const std::string& file, const KeyedValue* a, const KeyedValue* b) {
    const KeyedValue absent;
    const KeyedValue& own = a != nullptr ? *a : absent;
    const KeyedValue& other = b != nullptr ? *b : absent;
    Diff::MetadataEntry entry{a != nullptr ? own.key : other.key, file, own.type, other.type, own.value, other.value};
    entry.hidden = holds_credential(entry);
    if (entry.hidden) {
      entry.a.reset();
      entry.b.reset();
    }
    if (entry.a && entry.b) entry.changes = changes_between(*entry.a, *entry.b);
    result_.metadata.push_back(std::move(entry));
  }

  NameFilter& names_;
  Diff& result_;
};

}  // namespace

void compare_metadata(const Archive& a, const Archive& b, const Pairing& pairing, NameFilter& names, Diff& result) {
  // A glob that names a file has matched something, even if the other side has no files to compare it with.
  for (const Archive* archive : {&a, &b}) {
    for (const Attachment& file : archive->attachments) names.selects(file.name);
  }
  MetadataComparer comparer(names, result);
  if (const std::optional<TranslatedKeys>& keys = pairing.keys) {
    std::ranges::copy_if(keys->skipped, std::back_inserter(result.metadata_skipped),
                         [&](const Skipped& entry) { return names.selects(entry.name); });
    return comparer.compare_keys(keys->a, keys->b, false);
  }
  if (std::string reason = why_incomparable(a, b); !reason.empty()) {
    if (names.selects(kAllKeys)) result.metadata_skipped.push_back({kAllKeys, std::move(reason)});
  } else {
    comparer.compare_keys(a.metadata, b.metadata, a.format != b.format);
  }
  const bool are_alike = a.format == b.format || !(has_model_keys(a) || has_model_keys(b));
  if (are_alike && !a.attachments.empty() && !b.attachments.empty()) comparer.compare_files(a, b, pairing);
}

}  // namespace ferry

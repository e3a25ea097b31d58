#include "tensorferry/describe.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/json.h"
#include "base/text.h"
#include "encodings/spec.h"
#include "open/formats.h"
#include "report/json_text.h"
#include "report/table.h"
#include "report/value_text.h"
#include "tensor/data.h"

namespace ferry {
namespace {

std::string format_count(uint64_t count) { return format_scaled(count, {"", "k", "M", "B", "T"}); }

struct Totals {
  uint64_t tensors = 0;
  uint64_t parameters = 0;
  uint64_t nbytes = 0;

  void add(const Tensor& tensor) {
    ++tensors;
    parameters += tensor.size();
    nbytes += tensor.nbytes();
  }

  std::string bits_per_weight() const {
    if (parameters == 0 || nbytes == 0) return "-";
    return fmt::format("{:.2f}", 8 * static_cast<double>(nbytes) / static_cast<double>(parameters));
  }
};

Table describe_encodings(const Archive& archive) {
  using Kind = std::pair<std::string_view, std::string>;
  std::map<Kind, Totals> by_kind;
  for (const Tensor& tensor : archive.tensors)
    by_kind[{tensor.encoding().name(), tensor.scheme().value_or(Scheme()).description}].add(tensor);
  std::vector<std::pair<Kind, Totals>> rows(by_kind.begin(), by_kind.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second.nbytes; });

  const bool has_schemes = std::ranges::any_of(rows, [](const auto& row) { return !row.first.second.empty(); });
  Table table("lrrrrl", {"encoding", "tensors", "parameters", "size", "bits/weight", has_schemes ? "scheme" : ""});
  for (const auto& [kind, totals] : rows) {
    table.add({std::string(kind.first), with_commas(totals.tensors), format_count(totals.parameters),
               format_size(totals.nbytes), totals.bits_per_weight(), kind.second});
  }
  return table;
}

Table describe_metadata(const Metadata& metadata, bool all) {
  Table table("lll");
  for (const auto& [key, value] : metadata)
    table.add({printable(key), value.type_name(), all ? value.to_json() : shortened(value)});
  return table;
}

// Tensors that differ only in the numbers in their names, such as the same matrix of every layer.
struct NameGroup {
  const Tensor* first;
  std::vector<std::string_view> texts;         // The parts of the name before, between and after the numbers.
  std::vector<std::vector<uint64_t>> numbers;  // For each number in the name, its value in each tensor.
  Totals totals;
};

// Returns a group of just `tensor`. With `fold`, its name is split at each number that stands between separators, as in
// "blk.12.attn" but not in "fc1".
NameGroup group_of(const Tensor& tensor, bool fold, std::string_view separators) {
  NameGroup group{&tensor, {}, {}, {}};
  const std::string_view name = tensor.name();
  size_t text_start = 0;
  for (size_t start = 0, end = 0; fold && start < name.size(); start = end + 1) {
    end = std::min(name.find_first_of(separators, start), name.size());
    const size_t digits = name.starts_with("arr_") && start == 0 ? 4 : start;  // NumPy's default names.
    const auto number = parse_number<uint32_t>(name.substr(digits, end - digits));
    if (!number || (name[digits] == '0' && end - digits > 1)) continue;
    group.texts.push_back(name.substr(text_start, digits - text_start));
    group.numbers.push_back({*number});
    text_start = end;
  }
  group.texts.push_back(name.substr(text_start));
  return group;
}

// Returns a text such as "7", "{0..31}" or "{0,1,4..6}".
std::string describe_numbers(std::vector<uint64_t> numbers) {
  constexpr size_t kMostCharacters = 24;
  std::ranges::sort(numbers);
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  if (numbers.size() == 1) return std::to_string(numbers[0]);
  std::string out;
  for (size_t i = 0, last = 0; i < numbers.size(); i = last + 1) {
    if (out.size() > kMostCharacters) return fmt::format("{{{},...}}", out);
    for (last = i; last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1;) ++last;
    out += fmt::format("{}{}", i == 0 ? "" : ",", numbers[i]);
    if (last > i) out += fmt::format("{}{}", last == i + 1 ? "," : "..", numbers[last]);
  }
  return '{' + out + '}';
}

std::string describe_encoding(const Tensor& tensor) {
  const std::string_view name = tensor.encoding().name();
  return tensor.scale() == 1 ? std::string(name) : fmt::format("{} * {:g}", name, tensor.scale());
}

Table describe_tensors(const Archive& archive, bool fold) {
  const TensorList& tensors = archive.tensors;
  const std::string_view separators = row_of(archive).name_separators;
  std::vector<NameGroup> groups;
  std::map<std::tuple<std::vector<std::string_view>, Shape, std::string>, size_t> positions;
  for (const Tensor& tensor : tensors) {
    const NameGroup own = group_of(tensor, fold, separators);
    const auto [position, added] =
        positions.try_emplace({own.texts, tensor.shape(), describe_encoding(tensor)}, groups.size());
    if (added) groups.push_back(own);
    NameGroup& group = groups[position->second];
    for (size_t i = 0; !added && i < own.numbers.size(); ++i) group.numbers[i].push_back(own.numbers[i][0]);
    group.totals.add(tensor);
  }

  const bool folded = groups.size() < tensors.size();
  Table table("lllrr", {"name", "shape", "encoding", "size", folded ? "count" : ""});
  for (const NameGroup& group : groups) {
    std::string name = printable(group.texts[0]);
    for (size_t i = 0; i < group.numbers.size(); ++i)
      name += describe_numbers(group.numbers[i]) + printable(group.texts[i + 1]);
    const Encoding encoding = group.first->encoding();
    table.add({name, format_shape(group.first->shape()), describe_encoding(*group.first),
               encoding == kUnknownEncoding ? "?" : format_size(group.first->nbytes()),
               group.totals.tensors > 1 ? "x " + with_commas(group.totals.tensors) : ""});
  }
  return table;
}

bool is_unreadable_layer(const Tensor& tensor) { return tensor.encoding() == kUnknownEncoding && stored_layer(tensor); }

Table describe_unreadable_layers(const Archive& archive, bool all) {
  constexpr uint64_t kMostShown = 3;
  Table table("l");
  uint64_t count = 0;
  for (const Tensor& tensor : archive.tensors) {
    if (is_unreadable_layer(tensor) && (++count <= kMostShown || all)) table.add({why_unreadable(tensor)});
  }
  if (count > kMostShown && !all) table.add({fmt::format("and {} more", with_commas(count - kMostShown))});
  return table;
}

// Returns the JSON members that only some tensors have, each after a comma.
std::string json_details(const Tensor& tensor) {
  if (const std::optional<Scheme> scheme = tensor.scheme()) {
    return fmt::format(R"(, "bits": {}, "group_size": {}, "scheme": {})", scheme->bits, scheme->group_size,
                       json_string(scheme->description));
  }
  if (is_unreadable_layer(tensor)) return ", \"error\": " + json_string(why_unreadable(tensor));
  return tensor.scale() == 1 ? "" : ", \"scale\": " + Value(tensor.scale()).to_json();
}

// Returns the length of the folder, with its slash, that holds the files of all tensors.
size_t common_folder_length(const TensorList& tensors) {
  std::optional<std::string> shared;
  for (const Tensor& tensor : tensors) {
    const std::string file = tensor.file();
    if (file.empty()) continue;
    if (!shared) shared = file;
    shared->erase(std::ranges::mismatch(*shared, file).in1, shared->end());
  }
  return shared.value_or("").rfind('/') + 1;
}

// Returns the JSON members that tell an engine the tensor's type and place, each after a comma.
std::string json_storage(const Tensor& tensor, size_t folder_length) {
  std::string out;
  if (const std::optional<int> type = tensor.ggml_type()) out += fmt::format(R"(, "ggml_type": {})", *type);
  if (const std::optional<uint64_t> offset = tensor.file_offset())
    out += fmt::format(R"(, "file": {}, "file_offset": {})", json_string(tensor.file().substr(folder_length)), *offset);
  return out;
}

Totals totals_of(const Archive& archive) {
  Totals totals;
  for (const Tensor& tensor : archive.tensors) totals.add(tensor);
  return totals;
}

std::string headline(const Archive& archive) {
  const Totals totals = totals_of(archive);
  std::string out = archive.format.empty() ? "archive" : printable(archive.format);
  if (archive.files.size() > 1) out += fmt::format(" in {} files", archive.files.size());
  out += fmt::format(": {}, {} parameters, {}", count_of(totals.tensors, "tensor"), format_count(totals.parameters),
                     format_size(totals.nbytes));
  return totals.nbytes == 0 ? out : out + fmt::format(", {} bits per weight", totals.bits_per_weight());
}

// Returns each section with its title. A section may be empty.
std::vector<std::pair<std::string_view, Table>> sections_of(const Archive& archive, bool all) {
  Table attachments("l");
  for (const Attachment& attachment : archive.attachments) attachments.add({printable(attachment.name)});
  Table unread("l");
  for (const std::string& name : archive.unread_files) unread.add({printable(name)});
  Table skipped("ll");
  for (const Skipped& other : archive.skipped) skipped.add({printable(other.name), printable(other.reason)});
  std::vector<std::pair<std::string_view, Table>> sections;
  sections.emplace_back("Encodings", describe_encodings(archive));
  sections.emplace_back("Metadata", describe_metadata(archive.metadata, all));
  sections.emplace_back("Tensors", describe_tensors(archive, !all));
  sections.emplace_back("Cannot be read", describe_unreadable_layers(archive, all));
  sections.emplace_back("Other files", std::move(attachments));
  sections.emplace_back("Not read", std::move(unread));
  sections.emplace_back("Not tensors", std::move(skipped));
  return sections;
}

}  // namespace

// The CSS classes keep a notebook's MathJax from taking the dollar signs in a tensor's name for a formula.
std::string describe_html(const Archive& archive) {
  std::string out =
      fmt::format("<div class=\"tex2jax_ignore mathjax_ignore\">\n<p><b>{}</b></p>\n", escape_html(headline(archive)));
  for (const auto& [title, table] : sections_of(archive, false)) {
    if (table.empty()) continue;
    out += fmt::format("<details{}><summary>{}</summary>\n{}</details>\n", title == "Tensors" ? " open" : "", title,
                       table.html());
  }
  return out + "</div>\n";
}

std::string describe(const Archive& archive, const DescribeOptions& options) {
  std::string out = headline(archive) + '\n';
  for (const auto& [title, table] : sections_of(archive, options.all)) out += table.section(title);
  const bool has_bf16 = std::ranges::count(archive.tensors, DType::kBF16, &Tensor::dtype) != 0;
  if (const std::string_view note = row_of(archive).bf16_note; has_bf16 && !note.empty())
    out += fmt::format("\n{}\n", note);
  return out;
}

std::string describe_json(const Archive& archive) {
  const Totals totals = totals_of(archive);
  const auto entry = [](const Metadata::Entry& item) { return json_string(item.first) + ": " + item.second.to_json(); };
  const auto type = [](const Metadata::Entry& item) {
    return json_string(item.first) + ": " + json_string(item.second.type_name());
  };
  const auto tensor = [folder_length = common_folder_length(archive.tensors)](const Tensor& item) {
    const bool known = item.encoding() != kUnknownEncoding;
    return fmt::format(
        R"({{"name": {}, "shape": {}, "dtype": {}, "encoding": "{}", "nbytes": {}{}{}}})", json_string(item.name()),
        format_shape(item.shape()), known ? json_string(dtype_name(item.dtype())) : "null", item.encoding().name(),
        known ? std::to_string(item.nbytes()) : "null", json_details(item), json_storage(item, folder_length));
  };
  const auto attachment = [](const Attachment& item) { return json_string(item.name); };
  return json_root({{"format", json_string(archive.format)},
                    {"parameters", std::to_string(totals.parameters)},
                    {"nbytes", std::to_string(totals.nbytes)},
                    {"metadata", json_lines(archive.metadata, "{}", entry)},
                    {"metadata_types", json_lines(archive.metadata, "{}", type)},
                    {"tensors", json_lines(archive.tensors, "[]", tensor)},
                    {"attachments", json_lines(archive.attachments, "[]", attachment)},
                    {"skipped", json_skipped(archive.skipped)}});
}

}  // namespace ferry

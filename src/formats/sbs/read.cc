// Reads every generation of SBS. If the file has a table of contents, the table gives each tensor's type, shape and
// scale. In older files, the first character of a blob's key gives the type, the blob's size gives the number of
// values, and a separate blob lists the scales. Blobs that remain are reported as skipped.
#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/limits.h"
#include "encodings/sbs.h"
#include "formats/sbs/config.h"
#include "formats/sbs/directory.h"
#include "formats/sbs/scales.h"
#include "formats/sbs/split_nuq.h"
#include "io/sources.h"
#include "tensor/strided.h"

namespace ferry::sbs {
namespace {

const char* reason_unread(const Blob& blob, bool has_toc) {
  if (blob.key == kScalesKey)
    return has_toc ? "scales that the table of contents replaces" : "scales that belong to no tensor";
  return has_toc ? "a blob that is not in the table of contents" : "a blob of a type that tensorferry does not know";
}

class Reader {
 public:
  explicit Reader(const OpenContext& context)
      : context_(context),
        source_(*context.source),
        extent_(plain_extent(context.source)),
        blobs_(read_directory(context)) {
    for (const Blob& blob : blobs_) unread_.emplace(blob.key, &blob);
  }

  Archive read() {
    const Blob* toc = take(kTocKey);
    const Blob* config = take(kConfigKey);
    if (config != nullptr && config->size != 0) add_config(*config);
    if (const Blob* tokenizer = take(kTokenizerKey)) add_tokenizer(*tokenizer);
    if (toc == nullptr) {
      add_bare_blobs();
    } else {
      add_listed(read_toc(context_, contents(*toc)), config == nullptr || toc < config);
    }
    for (const Blob& blob : blobs_) {
      if (unread_.contains(blob.key))
        archive_.skipped.push_back({blob.key, reason_unread(blob, toc != nullptr), blob.key != kScalesKey});
    }
    return std::move(archive_);
  }

 private:
  // Marks a blob as read and returns it. Returns null if there is no such blob, or if it was already taken.
  const Blob* take(std::string_view key) {
    const auto found = unread_.extract(key);
    return found.empty() ? nullptr : found.mapped();
  }

  std::string contents(const Blob& blob) const {
    check_header_size(context_.options.limits, source_.name(), blob.size);
    return read_string(source_, blob.offset, blob.size);
  }

  void add_config(const Blob& blob) {
    StoredConfig stored = read_config(source_, contents(blob));
    config_ = std::move(stored.config);
    if (config_ != ModelConfig{.weight = config_.weight}) archive_.metadata = to_metadata(config_);
    if (!stored.has_unknown_fields) return;
    archive_.skipped.push_back({blob.key, "fields that tensorferry does not know"});
    archive_.metadata.set(std::string(kUnknownFieldsKey), true);
  }

  void add_tokenizer(const Blob& blob) {
    if (blob.size == 0 || (blob.size == kNoTokenizer.size() && contents(blob) == kNoTokenizer)) return;
    archive_.attachments.push_back({std::string(kTokenizerName), [source = context_.source, blob] {
                                      return part_of(source, blob.offset, blob.size);
                                    }});
  }

  // Adds the tensors that the table of contents lists. Older files prefix each name with a character for its type
  // (WeightType::prefix), which is removed here. A name may start with that character by chance, so it counts as a
  // prefix only if all names have theirs and the table precedes the config, as it does in those older files.
  void add_listed(std::vector<TocEntry> entries, bool table_is_first) {
    const bool prefixed = table_is_first && std::ranges::all_of(entries, [](const TocEntry& entry) {
                            const WeightType* type = type_of(entry.type);
                            return type == nullptr || entry.name.starts_with(type->prefix);
                          });
    for (TocEntry& entry : entries) {
      const Blob* blob = take(entry.name);
      if (blob == nullptr) fail_in(source_, "tensor {} is listed twice, or has no blob", quote(entry.name));

      const Shape shape{entry.rows, entry.columns};
      const WeightType* type = type_of(entry.type);
      if (prefixed && type != nullptr) entry.name.erase(0, 1);
      if (type == nullptr) {
        add_unreadable(entry, fmt::format("has the type {}, which is not one of gemma.cpp's for weights",
                                          static_cast<uint32_t>(entry.type)));
      } else if (const uint64_t needed = declared_nbytes(source_, entry.name, shape, type->encoding);
                 needed == blob->size) {
        add(entry, shape, *blob);
      } else if (prefixed && entry.type == Type::kNUQ) {
        add_unreadable(entry, "is NUQ from before February 2025, when gemma.cpp's writer stored only part of a tensor");
      } else {
        fail_in(source_, "tensor {} is {} of shape {}, which needs {} bytes, but its blob has {}", quote(entry.name),
                type->encoding.name(), format_shape(shape), needed, blob->size);
      }
    }
  }

  // Adds the tensors of a file with no table of contents, each with a single axis.
  void add_bare_blobs() {
    std::vector<TocEntry> entries;
    std::vector<const Blob*> places;
    for (const Blob& blob : blobs_) {
      const WeightType* type = type_of_prefix(blob.key[0]);
      if (type == nullptr || blob.key == kScalesKey) continue;
      const std::optional<uint64_t> count = values_in_bytes(type->encoding, blob.size);
      if (!count)
        fail_in(source_, "the blob {} has {} bytes, which no {} tensor has", quote(blob.key), blob.size,
                type->encoding.name());
      entries.push_back({blob.key.substr(1), type->code, 1, *count});
      places.push_back(take(blob.key));
    }
    apply_scales(scaled_entries(entries, config_));
    // Whether NUQ has the older, split layout. All blobs of a file agree, so the first that reveals its layout decides.
    std::optional<bool> is_split;
    for (size_t i = 0; i < entries.size() && !is_split; ++i) {
      if (entries[i].type == Type::kNUQ) is_split = is_split_nuq(source_, *places[i]);
    }
    for (size_t i = 0; i < entries.size(); ++i) {
      if (entries[i].type == Type::kNUQ && is_split == true) {
        add_split_nuq(entries[i], *places[i]);
      } else {
        add(entries[i], {entries[i].columns}, *places[i]);
      }
    }
  }

  void add_split_nuq(const TocEntry& entry, const Blob& blob) {
    const std::shared_ptr<const Source> bytes = interleaved_nuq(context_.source, blob);
    if (!bytes) return add_unreadable(entry, "is NUQ from before February 2025, with padding that hides its size");
    const Storage storage{.extent = plain_extent(bytes), .offset = 0, .scale = entry.scale};
    add_tensor(context_, archive_, {entry.name, strided_data({entry.columns}, kNuq, storage)});
  }

  void apply_scales(const std::vector<TocEntry*>& entries) {
    const Blob* blob = entries.empty() ? nullptr : take(kScalesKey);
    if (blob == nullptr) return;
    if (blob->size != entries.size() * sizeof(float)) {
      fail_in(source_, "it has {} for the {} that take one, so it is unknown which belongs to which",
              count_of(blob->size / sizeof(float), "scale"), count_of(entries.size(), "tensor"));
    }
    const std::string scales = contents(*blob);
    for (size_t i = 0; i < entries.size(); ++i) {
      entries[i]->scale = load<float>(&scales[i * sizeof(float)]);
      if (!std::isfinite(entries[i]->scale))
        fail_in(source_, "the scale of tensor {} is not finite", quote(entries[i]->name));
    }
  }

  void add(const TocEntry& entry, Shape shape, const Blob& blob) {
    Encoding encoding = type_of(entry.type)->encoding;
    if (entry.scale != 1 && !encoding.is_quantized()) encoding = entry.type == Type::kF32 ? kScaledF32 : kScaledBF16;
    const Storage storage{.extent = extent_, .offset = blob.offset, .scale = entry.scale};
    add_tensor(context_, archive_, {entry.name, strided_data(std::move(shape), encoding, storage)});
  }

  void add_unreadable(const TocEntry& entry, std::string_view reason) {
    const Shape shape{entry.rows, entry.columns};
    declared_nbytes(source_, entry.name, shape, kUnknownEncoding);
    const std::string message = fmt::format("{}: tensor {} {}; leave it out with --exclude", printable(source_.name()),
                                            quote(entry.name), reason);
    add_tensor(context_, archive_, {entry.name, unreadable_data(shape, message)});
  }

  const OpenContext& context_;
  const Source& source_;
  std::shared_ptr<const Extent> extent_;
  std::vector<Blob> blobs_;
  std::unordered_map<std::string_view, const Blob*> unread_;
  ModelConfig config_;
  Archive archive_;
};

}  // namespace

Archive open(const OpenContext& context) { return Reader(context).read(); }

}  // namespace ferry::sbs

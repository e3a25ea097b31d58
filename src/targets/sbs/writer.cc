// The public sbs::Writer, which takes tensors one at a time. A writer that knows its path streams the blobs into that
// file. Any other writer keeps them in a temporary file, and copies them out when it is given a path and a layout.
#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "base/limits.h"
#include "formats/sbs/config.h"
#include "formats/sbs/scales.h"
#include "formats/sbs/write.h"
#include "io/paths.h"
#include "io/spill.h"
#include "models/gemma_cpp/gemma_cpp.h"
#include "targets/sbs/blob_file.h"
#include "tensor/views.h"
#include "tensorferry/sbs.h"

namespace ferry::sbs {
namespace {

bool is_usable(float scale) { return std::isfinite(scale) && scale != 0; }

// Returns the offset at which a blob follows `blobs`, in SBS's current (not legacy) layout.
uint64_t next_offset(std::span<const Blob> blobs) {
  return blobs.empty() ? kBlobAlignment : round_up(blobs.back().offset + blobs.back().size, kBlobAlignment);
}

}  // namespace

class Writer::State {
 public:
  State(const std::string& path, ReadOptions options) : options_(std::move(options)) {
    stream_.emplace(path, v2_start());
  }
  State(std::optional<CompressorMode> mode, ReadOptions options)
      : options_(std::move(options)),
        mode_(mode),
        spill_(std::make_shared<Spill>(kSaturated, Spill::Room::kAsWritten)) {}

  void set_allow_inexact(bool allow) { allow_inexact_ = allow; }
  bool is_test() const { return mode_ == CompressorMode::kTestOnly; }
  size_t blob_count() const {
    return is_test() ? names_.size() : entries_.size() + extras_.size() + blobs_of_last_write_;
  }

  void insert(const Tensor& tensor, Type code, const InsertOptions& how, bool only_count) {
    TocEntry entry = checked_entry(tensor, code, how);
    if (!only_count) {
      // A tensor that has a scale of its own can keep its bytes only if the caller gives no other scale.
      const Tensor source = how.scale && tensor.scale() != 1 ? Tensor(entry.name, decoded_view(tensor.data())) : tensor;
      const OutputTensor output{source, type_of(code)->encoding, {.may_scale = !how.scale}};
      const WriteAt to_spill = [this](uint64_t at, std::span<const std::byte> bytes) { spill_->write(at, bytes); };
      const FillResult result =
          write_blobs({output}, stream_ ? stream_->writer() : to_spill, next_offset(blobs_), options_);
      entry.scale = how.scale.value_or(result.tensors[0].scale);
      entry.scale_was_chosen = !how.scale;
      blobs_.push_back({entry.name, next_offset(blobs_), output.nbytes()});
      entries_.push_back(entry);
    }
    names_.insert(entry.name);
  }

  void add_scales(std::span<const float> scales) {
    require_unfinished();
    if (!scales_.empty()) throw Error("add_scales was called before");
    if (!std::ranges::all_of(scales, is_usable)) throw Error("add_scales was given a scale that is 0 or not finite");
    if (scales.empty()) return;
    scales_.assign(scales.begin(), scales.end());
    extras_.push_back({bytes_tensor(kScalesKey, std::as_bytes(scales)), entries_.size()});
  }

  void add_tokenizer(const std::string& path) {
    require_unfinished();
    check_path(path);
    const std::shared_ptr<const Source> file = file_source(path);
    check_header_size({}, path, file->size());
    if (!is_sentencepiece(*file)) fail_in(*file, "this is not a SentencePiece model, such as tokenizer.model");
    tokenizer_ = Spill::of(*file, 0, file->size(), {});
    std::erase_if(extras_, [](const Extra& extra) { return extra.blob.name() == kTokenizerKey; });
    extras_.push_back({bytes_tensor(kTokenizerKey, tokenizer_), entries_.size()});
  }

  void write_legacy(const std::string& path, const ModelConfig* config) {
    if (!has_work_for_path()) return;
    std::vector<TocEntry> entries = entries_;
    if (config == nullptr) {
      check_scales_without_table(entries, scales_, leniency());
    } else {
      move_scales_into(entries, scales_, *config, leniency());
    }
    std::vector<OutputTensor> contents;
    for (size_t i = 0; i <= entries.size(); ++i) {
      for (const Extra& extra : extras_) {
        if (extra.tensors_before == i) contents.push_back(extra.blob);
      }
      if (i == entries.size()) break;
      entries[i].name = prefixed_key(entries[i]);
      contents.push_back(spilled(i, entries[i].name));
    }
    if (config != nullptr) {
      contents.push_back(bytes_tensor(kTocKey, bytes_of(toc_bytes(entries))));
      contents.push_back(bytes_tensor(kConfigKey, bytes_of(config_bytes(*config, FileLayout::kLegacy))));
    }

    std::vector<Blob> blobs;
    blobs.reserve(contents.size());
    for (const OutputTensor& blob : contents) blobs.push_back({blob.name(), 0, blob.nbytes()});
    BlobFile file(path, v1_start(blobs));
    write_blobs(std::move(contents), file.writer(), blobs[0].offset, options_);
    file.commit(next_offset(blobs), {});
    blobs_of_last_write_ = config == nullptr ? 0 : 2;
  }

  void write_current(const std::string& path, const ModelConfig& config) {
    if (!has_work_for_path()) return;
    std::vector<OutputTensor> contents;
    contents.reserve(blobs_.size());
    for (size_t i = 0; i < blobs_.size(); ++i) contents.push_back(spilled(i, blobs_[i].key));
    BlobFile file(path, v2_start());
    write_blobs(std::move(contents), file.writer(), blobs_[0].offset, options_);
    end_current(file, config);
  }

  void finish(const ModelConfig& config) {
    require_unfinished();
    if (!stream_) throw std::invalid_argument("this writer was made with no path, so the call that writes needs one");
    check_blob_count(entries_.size());
    end_current(*stream_, config);
    stream_.reset();
  }

 private:
  // A blob that is not a tensor. The legacy layout keeps all blobs in the order in which they were added.
  struct Extra {
    OutputTensor blob;
    size_t tensors_before;
  };

  static std::string prefixed_key(const TocEntry& entry) {
    std::string key = type_of(entry.type)->prefix + entry.name;
    if (key.size() > kKeyBytes || key == kScalesKey)
      fail<UnsupportedError>("tensor {} cannot have the key {}, with its type prefix", quote(entry.name), quote(key));
    return key;
  }

  TocEntry checked_entry(const Tensor& tensor, Type code, const InsertOptions& how) const {
    require_unfinished();
    const WeightType* type = type_of(code);
    if (type == nullptr) {
      fail<std::invalid_argument>("tensor {}: the type must be kF32, kBF16, kSFP, kNUQ or kI8, not {}",
                                  quote(tensor.name()), static_cast<uint32_t>(code));
    }
    check_conversion(tensor, type->encoding);
    if (!is_usable(how.scale.value_or(1)))
      fail<Error>("the scale of tensor {} is 0 or not finite", quote(tensor.name()));
    TocEntry entry = entry_for(tensor, type->encoding, mode_ ? kKeyBytes - 1 : kKeyBytes, how.cols_take_extra_dims);
    if (mode_) prefixed_key(entry);
    if (names_.contains(entry.name)) fail<Error>("tensor {} was inserted before", quote(entry.name));
    check_blob_count(names_.size() + 1);
    return entry;
  }

  Leniency leniency() const { return {allow_inexact_, options_.on_warning}; }

  void require_unfinished() const {
    if (!stream_ && !spill_) throw std::invalid_argument("this writer has finished its file");
  }

  bool has_work_for_path() const {
    if (!spill_) throw std::invalid_argument("this writer was given its path when it was made");
    if (is_test() && entries_.empty()) return false;
    check_blob_count(entries_.size());
    return true;
  }

  OutputTensor spilled(size_t index, const std::string& key) const {
    return {{key, DType::kU8, {blobs_[index].size}, spill_, blobs_[index].offset}, DType::kU8};
  }

  // Finishes a file of the current layout, which already has the tensors at the offsets in `blobs_`. Appends the blobs
  // that are not tensors, such as the config and the tokenizer, and then the directory.
  void end_current(BlobFile& file, const ModelConfig& config) {
    std::vector<TocEntry> entries = entries_;
    std::vector<OutputTensor> closing;
    if (!move_scales_into(entries, scales_, config, leniency()) && !names_.contains(std::string(kScalesKey)))
      closing.push_back(bytes_tensor(kScalesKey, std::as_bytes(std::span(scales_))));
    std::vector<gemma_cpp::Stored> stored;
    for (TocEntry& entry : entries) {
      if (const auto shape = gemma_cpp::shape_of_row(entry.name, {entry.rows, entry.columns}, config))
        std::tie(entry.rows, entry.columns) = std::pair(shape->front(), shape->back());
      stored.push_back({entry.name, type_of(entry.type)->encoding, entry.scale});
    }
    gemma_cpp::check_compatibility(config, stored, leniency());
    for (OutputTensor& blob : closing_blobs(config, entries, tokenizer_)) closing.push_back(std::move(blob));

    std::vector<Blob> blobs = blobs_;
    for (const OutputTensor& blob : closing) blobs.push_back({blob.name(), next_offset(blobs), blob.nbytes()});
    write_blobs(std::move(closing), file.writer(), next_offset(blobs_), options_);
    file.commit(blobs.back().offset + blobs.back().size, current_ending(blobs, entries));
    blobs_of_last_write_ = 2;
  }

  ReadOptions options_;
  bool allow_inexact_ = false;
  std::optional<CompressorMode> mode_;
  // The tensors go to one of these two, at the offsets that they have in the current layout.
  std::optional<BlobFile> stream_;
  std::shared_ptr<Spill> spill_;
  std::vector<Blob> blobs_;
  std::vector<TocEntry> entries_;
  std::unordered_set<std::string> names_;
  std::vector<float> scales_;
  std::shared_ptr<const Source> tokenizer_;
  std::vector<Extra> extras_;
  size_t blobs_of_last_write_ = 0;
};

Writer::Writer(const std::string& path, ReadOptions options)
    : state_(std::make_unique<State>(path, std::move(options))) {}
Writer::Writer(std::optional<CompressorMode> mode, ReadOptions options)
    : state_(std::make_unique<State>(mode, std::move(options))) {}
Writer::Writer(Writer&&) noexcept = default;
Writer& Writer::operator=(Writer&&) noexcept = default;
Writer::~Writer() = default;

void Writer::insert(const Tensor& tensor, Type type, const InsertOptions& options) {
  state_->insert(tensor, type, options, state_->is_test());
}

void Writer::insert_row(const Tensor& tensor, Type type) {
  state_->insert(tensor.reshape({tensor.size()}), type, {.scale = 1}, false);
}

void Writer::set_allow_inexact(bool allow) { state_->set_allow_inexact(allow); }
void Writer::add_scales(std::span<const float> scales) { state_->add_scales(scales); }
void Writer::add_tokenizer(const std::string& path) { state_->add_tokenizer(path); }
size_t Writer::debug_num_blobs_added() const { return state_->blob_count(); }
void Writer::write(const std::string& path) { state_->write_legacy(path, nullptr); }

void Writer::write_with_config(const std::string& path, const ModelConfig& config, FileLayout layout) {
  layout == FileLayout::kLegacy ? state_->write_legacy(path, &config) : state_->write_current(path, config);
}

void Writer::finish(const ModelConfig& config) { state_->finish(config); }

}  // namespace ferry::sbs

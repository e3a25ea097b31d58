#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "base/limits.h"

#include "engine/fill.h"
#include "formats/sbs/config.h"
#include "formats/sbs/write.h"
#include "io/file_sink.h"
#include "io/paths.h"
#include "io/sources.h"
#include "io/spill.h"
#include "recipes/gemma_cpp.h"
#include "tensor/views.h"
#include "tensorferry/sbs.h"

namespace ferry::sbs {
namespace {

using WriteAt = std::function<void(uint64_t offset, std::span<const std::byte> bytes)>;

// Part of a file that others write to as well.
class PartSink final : public Sink {
 public:
  PartSink(WriteAt write_at, uint64_t start) : write_at_(std::move(write_at)), start_(start) {}

  void write(uint64_t offset, std::span<const std::byte> bytes) override { write_at_(start_ + offset, bytes); }
  void commit() override {}

 private:
  WriteAt write_at_;
  uint64_t start_;
};

// An output file, whose blobs follow one another.
class Output {
 public:
  Output(const std::string& path, const std::string& start) : sink_(checked(path), {}) { append(start); }

  uint64_t end() const { return end_; }
  WriteAt writer() {
    return [this](uint64_t offset, std::span<const std::byte> bytes) { sink_.write(offset, bytes); };
  }

  void append(std::string_view bytes) {
    sink_.write(end_, bytes_of(bytes));
    end_ += bytes.size();
  }
  void pad() { append(std::string(padding_for(end_, kBlobAlignment), '\0')); }
  Blob append_blob(std::string_view key, std::string_view contents) {
    pad();
    append(contents);
    return {std::string(key), end_ - contents.size(), contents.size()};
  }
  // After bytes were written through `writer`, or to forget some.
  void move_to(uint64_t end) { end_ = end; }

  void commit() {
    sink_.truncate(end_);  // A tensor that failed may have left bytes beyond it.
    sink_.flush();
    sink_.commit();
  }

 private:
  static const std::string& checked(const std::string& path) {
    check_path(path);
    check_replaceable(path);
    return path;
  }

  FileSink sink_;
  uint64_t end_ = 0;
};

// A serialized SentencePiece model starts with its first piece: field 1, which holds a text as its own field 1.
bool is_sentencepiece(std::string_view bytes) {
  size_t end_of_length = 1;
  while (end_of_length < bytes.size() && static_cast<unsigned char>(bytes[end_of_length]) >= 128) ++end_of_length;
  return end_of_length + 1 < bytes.size() && bytes[0] == '\n' && bytes[end_of_length + 1] == '\n';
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

  bool is_test() const { return mode_ == CompressorMode::kTestOnly; }

  size_t blob_count() const {
    if (is_test()) return names_.size();
    return entries_.size() + (scales_ ? 1 : 0) + (tokenizer_ ? 1 : 0) + blobs_of_last_write_;
  }

  void insert(const Tensor& tensor, Type code, const InsertOptions& how, bool only_count) {
    require_unfinished();
    const WeightType* type = type_of(code);
    if (type == nullptr) {
      fail<std::invalid_argument>("tensor {}: the type must be kF32, kBF16, kSFP, kNUQ or kI8, not {}",
                                  quote(tensor.name()), static_cast<uint32_t>(code));
    }
    if (how.scale && !std::isfinite(*how.scale))
      fail<Error>("the scale of tensor {} is not finite", quote(tensor.name()));
    TocEntry entry = entry_for(tensor, type->encoding, mode_ ? kKeyBytes - 1 : kKeyBytes, how.cols_take_extra_dims);
    if (names_.contains(entry.name)) fail<Error>("tensor {} was inserted before", quote(entry.name));
    if (type->prefix + entry.name == kScalesKey || entry.name == kScalesKey)
      fail<UnsupportedError>("SBS keeps the name {} for add_scales", quote(entry.name));
    check_tensor_count(names_.size() + 1);

    if (!only_count) {
      // A tensor that has a scale of its own can keep its bytes only if no other is given.
      const Tensor source = how.scale && tensor.scale() != 1 ? Tensor(entry.name, decoded_view(tensor.data())) : tensor;
      const OutputTensor output{source, type->encoding, {.may_scale = !how.scale}};
      const uint64_t offset =
          blobs_.empty() ? kBlobAlignment : round_up(blobs_.back().offset + blobs_.back().size, kBlobAlignment);
      const WriteAt to_spill = [this](uint64_t at, std::span<const std::byte> bytes) { spill_->write(at, bytes); };
      const float chosen = encode(output, {stream_ ? stream_->writer() : to_spill, offset});
      entry.scale = how.scale.value_or(chosen);
      blobs_.push_back({entry.name, offset, output.nbytes()});
      entries_.push_back(entry);
    }
    names_.insert(entry.name);
  }

  void add_scales(std::span<const float> scales) {
    require_unfinished();
    if (scales_) throw Error("add_scales was called before");
    if (!std::ranges::all_of(scales, [](float scale) { return std::isfinite(scale); }))
      throw Error("a scale is not finite");
    if (scales.empty()) return;
    scales_ = Extra{kScalesKey, std::string(reinterpret_cast<const char*>(scales.data()), scales.size_bytes()),
                    entries_.size(), tokenizer_.has_value()};
  }

  void add_tokenizer(const std::string& path) {
    require_unfinished();
    check_path(path);
    const std::shared_ptr<const Source> file = file_source(path);
    check_header_size({}, path, file->size());
    std::string contents = read_string(*file, 0, file->size());
    if (!is_sentencepiece(contents)) fail_in(*file, "this is not a SentencePiece model, such as tokenizer.model");
    if (tokenizer_ && tokenizer_->contents != contents) throw Error("another tokenizer was added before");
    if (!tokenizer_) tokenizer_ = Extra{kTokenizerKey, std::move(contents), entries_.size(), scales_.has_value()};
  }

  void write_legacy(const std::string& path, const ModelConfig* config) {
    if (!has_work_for_path()) return;
    std::vector<TocEntry> entries = entries_;
    for (TocEntry& entry : entries) entry.name.insert(0, 1, type_of(entry.type)->prefix);
    std::vector<Extra> extras;
    for (const auto& extra : {scales_, tokenizer_}) {
      if (extra) extras.insert(extra->is_second ? extras.end() : extras.begin(), *extra);
    }
    if (config != nullptr) {
      extras.push_back({kTocKey, toc_bytes(entries), entries.size()});
      extras.push_back({kConfigKey, config_bytes(*config, FileLayout::kLegacy), entries.size()});
    } else {
      warn_of_lost_scales();
    }

    std::vector<Blob> blobs;
    std::vector<Tensor> contents;
    for (size_t i = 0, next = 0; i <= entries.size(); ++i) {
      for (; next < extras.size() && extras[next].tensors_before == i; ++next) {
        const std::string& bytes = extras[next].contents;
        contents.push_back(
            Tensor::from_bytes(std::string(extras[next].key), DType::kU8, {bytes.size()}, bytes_of(bytes)));
      }
      if (i == entries.size()) break;
      if (entries[i].name.size() > kKeyBytes)
        fail<UnsupportedError>("the name of tensor {} leaves no room for a type prefix", quote(entries_[i].name));
      contents.push_back(spilled(i).renamed(entries[i].name));
    }
    blobs.reserve(contents.size());
    for (const Tensor& blob : contents) blobs.push_back({blob.name(), 0, blob.nbytes()});
    Output output(path, v1_start(blobs));
    copy(contents, output);
    output.commit();
    blobs_of_last_write_ = config == nullptr ? 0 : 2;
  }

  void write_current(const std::string& path, const ModelConfig& config) {
    if (!has_work_for_path()) return;
    std::vector<Tensor> contents;
    contents.reserve(blobs_.size());
    for (size_t i = 0; i < blobs_.size(); ++i) contents.push_back(spilled(i));
    Output output(path, v2_start());
    copy(contents, output);
    end_current(output, config);
  }

  void finish(const ModelConfig& config) {
    require_unfinished();
    if (!stream_) throw std::invalid_argument("this writer has no path; use write or write_with_config");
    check_tensor_count(entries_.size());
    end_current(*stream_, config);
    stream_.reset();
  }

 private:
  // A blob that is no tensor. The legacy layout has it where its call came.
  struct Extra {
    std::string_view key;
    std::string contents;
    size_t tensors_before;
    bool is_second = false;
  };

  void require_unfinished() const {
    if (!stream_ && !spill_) throw std::invalid_argument("this writer has finished its file");
  }

  bool has_work_for_path() const {
    if (!spill_) throw std::invalid_argument("this writer was given its path when it was made");
    if (is_test() && entries_.empty()) return false;
    check_tensor_count(entries_.size());
    return true;
  }

  // Writes the tensors and their padding.
  FillResult fill_part(const Layout& layout, Sink& sink) const {
    const auto progress = [&, total = layout.data_size()](uint64_t done) {
      if (options_.on_progress) options_.on_progress({done, total});
    };
    FillResult result = fill(layout, sink, {.threads = options_.threads, .on_progress = progress});
    warn_of_lost_values(layout, result, options_.on_warning);
    return result;
  }

  // Returns its scale.
  float encode(const OutputTensor& tensor, PartSink sink) const {
    check_conversion(tensor.source, tensor.encoding);
    return fill_part(layout_with_header({}, {tensor}, kBlobAlignment), sink).tensors[0].scale;
  }

  Tensor spilled(size_t index) const {
    return {blobs_[index].key, DType::kU8, {blobs_[index].size}, spill_, blobs_[index].offset};
  }

  void copy(const std::vector<Tensor>& contents, Output& output) const {
    std::vector<OutputTensor> tensors;
    tensors.reserve(contents.size());
    for (const Tensor& blob : contents) tensors.push_back({blob, DType::kU8});
    PartSink sink(output.writer(), output.end());
    output.move_to(output.end() + fill_part(layout_with_header({}, std::move(tensors), kBlobAlignment), sink).size);
  }

  void warn_of_lost_scales() const {
    std::vector<std::string> names;
    for (const TocEntry& entry : entries_) {
      if (entry.scale != 1 && !scales_) names.push_back(entry.name);
    }
    if (!names.empty())
      warn(options_.on_warning, "with no config there is no table of contents, so these lose their scales: {}",
           quote_some(names));
  }

  // gemma.cpp ignores the list once there is a table. False if it is not one for these tensors.
  bool move_scales_into(std::vector<TocEntry>& entries, const ModelConfig& config, std::string_view scales) const {
    const std::vector<TocEntry*> scaled = scaled_entries(entries, config);
    if (scaled.size() * sizeof(float) != scales.size()) {
      warn(options_.on_warning, "add_scales gave {}, but {} take one; they are stored, and apply to none",
           count_of(scales.size() / sizeof(float), "scale"), count_of(scaled.size(), "tensor"));
      return false;
    }
    for (size_t i = 0; i < scaled.size(); ++i) {
      if (scaled[i]->scale == 1) scaled[i]->scale = load<float>(&scales[i * sizeof(float)]);
    }
    return true;
  }

  // The tensors lie in `output` just where `blobs_` says.
  void end_current(Output& output, const ModelConfig& config) {
    std::vector<TocEntry> entries = entries_;
    for (TocEntry& entry : entries) {
      if (const auto shape = gemma_cpp::shape_of_row(entry.name, {entry.rows, entry.columns}, config))
        entry = {entry.name, entry.type, shape->front(), shape->back(), entry.scale};
    }
    std::vector<Blob> blobs = blobs_;
    output.move_to(blobs.back().offset + blobs.back().size);
    if (scales_ && !move_scales_into(entries, config, scales_->contents))
      blobs.push_back(output.append_blob(kScalesKey, scales_->contents));
    blobs.push_back(output.append_blob(kConfigKey, current_config_bytes(config, entries, options_.on_warning)));
    blobs.push_back(output.append_blob(kTokenizerKey, tokenizer_ ? tokenizer_->contents : kNoTokenizer));
    output.append(current_ending(std::move(blobs), entries));
    output.commit();
    blobs_of_last_write_ = 2;
  }

  ReadOptions options_;
  std::optional<CompressorMode> mode_;
  // The tensors go to one of these two, at the offsets that they have in the current layout.
  std::optional<Output> stream_;
  std::shared_ptr<Spill> spill_;
  std::vector<Blob> blobs_;
  std::vector<TocEntry> entries_;
  std::unordered_set<std::string> names_;
  std::optional<Extra> scales_;
  std::optional<Extra> tokenizer_;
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

void Writer::add_scales(std::span<const float> scales) { state_->add_scales(scales); }
void Writer::add_tokenizer(const std::string& path) { state_->add_tokenizer(path); }
size_t Writer::debug_num_blobs_added() const { return state_->blob_count(); }
void Writer::write(const std::string& path) { state_->write_legacy(path, nullptr); }

void Writer::write_with_config(const std::string& path, const ModelConfig& config, FileLayout layout) {
  layout == FileLayout::kLegacy ? state_->write_legacy(path, &config) : state_->write_current(path, config);
}

void Writer::finish(const ModelConfig& config) { state_->finish(config); }

}  // namespace ferry::sbs

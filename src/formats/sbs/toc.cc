#include "formats/sbs/toc.h"

#include <algorithm>
#include <limits>

#include "base/limits.h"
#include "formats/sbs/words.h"

namespace ferry::sbs {
namespace {

void check_name(const std::string& name, size_t longest) {
  if (name.size() > longest) {
    fail<UnsupportedError>(
        "the name of tensor {} has {} bytes, and SBS holds {}{}; shorten it, as with --rename, or convert a whole "
        "Gemma folder",
        quote(name), name.size(), longest, longest < 16 ? " beside a type prefix" : "");
  }
  if (name.empty() || !is_plain_text(name))
    fail<UnsupportedError>("SBS cannot hold a tensor named {}, as its names are ASCII; use --rename", quote(name));
  if (name == kTocKey || name == kConfigKey || name == kTokenizerKey)
    fail<UnsupportedError>("SBS keeps the name {} for itself; give the tensor another with --rename", quote(name));
}

}  // namespace

std::vector<TocEntry> read_toc(const OpenContext& context, std::string_view bytes) {
  std::vector<TocEntry> entries;
  for (WordReader in(*context.source, "table of contents", bytes); in.words_left() != 0;) {
    check_tensor_count(context.options.limits, context.source->name(), entries.size() + 1);
    WordReader record = in.read_record();
    TocEntry& entry = entries.emplace_back();
    uint32_t element_bytes = 0;
    uint32_t elements = 0;  // Ignored, since its meaning for NUQ has changed twice.
    uint32_t rows = 0;
    uint32_t columns = 0;
    record.read(entry.name);
    record.read(entry.type);
    for (uint32_t* field : {&element_bytes, &elements, &rows}) record.read(*field);
    if (record.words_left() == 0) in.damaged(fmt::format("entry {} ends before its shape", entries.size()));
    record.read(columns);
    record.read(entry.scale);
    entry.rows = rows;
    entry.columns = columns;
  }
  return entries;
}

std::string toc_bytes(std::span<const TocEntry> entries) {
  WordWriter out;
  for (const TocEntry& entry : entries) {
    const WeightType& type = *type_of(entry.type);
    WordWriter record;
    record.write(entry.name);
    record.write(entry.type);
    record.write(type.element_bytes);
    for (const uint64_t field :
         {type.encoding.nbytes(entry.rows * entry.columns) / type.element_bytes, entry.rows, entry.columns}) {
      record.write(static_cast<uint32_t>(field));
    }
    record.write(entry.scale);
    record.write(static_cast<uint32_t>(entry.columns));  // The stride.
    out.write_record(record);
  }
  return out.bytes();
}

TocEntry entry_for(const Tensor& tensor, Encoding encoding, size_t longest_name, bool cols_take_extra_dims) {
  check_name(tensor.name(), longest_name);
  const Shape& shape = tensor.shape();
  const WeightType& type = *type_of(encoding);
  if (tensor.size() == 0) {
    fail<UnsupportedError>("tensor {} has shape {}, and SBS holds no empty tensors; leave it out with --exclude",
                           quote(tensor.name()), format_shape(shape));
  }
  if (std::max(tensor.size(), encoding.nbytes(tensor.size()) / type.element_bytes) >
      std::numeric_limits<uint32_t>::max()) {
    fail<UnsupportedError>(
        "tensor {} has {}, more than SBS counts in 32 bits; split it, or leave it out with --exclude",
        quote(tensor.name()), count_of(tensor.size(), "value"));
  }
  const uint64_t rows = shape.size() < 2 ? 1 : cols_take_extra_dims ? shape.front() : tensor.size() / shape.back();
  return {tensor.name(), type.code, rows, tensor.size() / rows};
}

}  // namespace ferry::sbs

#include "targets/gguf/imatrix.h"

#include <algorithm>

#include "base/fail.h"
#include "base/limits.h"
#include "formats/gguf/gguf.h"
#include "io/cursor.h"
#include "io/sources.h"
#include "targets/gguf/calibration.h"
#include "tensor/data.h"
#include "tensor/value.h"
#include "tensorferry/detail/frontend.h"

namespace ferry {
namespace {

// The GGUF form has two tensors for each entry: the summed squares of the activations, and the number of tokens that
// each expert saw.
void read_gguf(const Source& source, const Archive& archive, Imatrix& imatrix) {
  constexpr std::string_view kSums = ".in_sum2";
  constexpr std::string_view kCounts = ".counts";
  ReadList reads;
  for (const Tensor& tensor : archive.tensors) {
    if (tensor.name().ends_with(kCounts)) list_all_reads(*tensor.data(), reads);
  }
  const ReadAhead ahead(reads);
  for (const Tensor& tensor : archive.tensors) {
    const bool is_sums = tensor.name().ends_with(kSums);
    if (!is_sums && !tensor.name().ends_with(kCounts)) continue;
    const std::string name = tensor.name().substr(0, tensor.name().rfind('.'));
    const std::string partner = name + std::string(is_sums ? kCounts : kSums);
    const Tensor* other = archive.tensors.find(partner);
    if (other == nullptr)
      fail_in(source, "the importance matrix has {}, but not {}", quote(tensor.name()), quote(partner));
    if (!is_sums) continue;
    if (other->size() == 0 || other->size() > tensor.size() || tensor.size() % other->size() != 0) {
      fail_in(source, "the importance matrix has {} and {} for tensor {}, which do not go together",
              count_of(tensor.size(), "sum"), count_of(other->size(), "count"), quote(name));
    }
    imatrix.entries[name] = std::make_shared<Importance>(tensor, other->to_vector<float>());
  }
  if (imatrix.empty()) {
    fail_in(source, "this GGUF is not an importance matrix, as it has no tensor NAME{}; llama-imatrix makes one",
            kSums);
  }
  const auto datasets = archive.metadata.get<std::vector<std::string>>("imatrix.datasets");
  if (datasets && !datasets->empty()) imatrix.dataset = datasets->front();
  imatrix.chunks = as_count(archive.metadata.find("imatrix.chunk_count")).value_or(0);
}

// The older form is little-endian and has no magic. It has a count of entries, and for each entry a name, a divisor and
// the f32 values. The number of chunks and the dataset's name may follow. All counts and lengths are i32.
void read_legacy(const std::shared_ptr<const Source>& source, const Limits& limits, Imatrix& imatrix) {
  constexpr int32_t kLongestName = 1 << 16;
  constexpr int32_t kMostEntries = 1 << 24;  // Rejects text files, whose first four bytes give a larger number.
  constexpr int32_t kAny = std::numeric_limits<int32_t>::max();
  Cursor in(*source);
  const auto count = [&](std::string_view what, int32_t least, int32_t most) {
    const auto number = in.number<int32_t>(what);
    if (number < least || number > most) {
      in.fail("{} is {}, so this is not an importance matrix, as GGUF or in llama-imatrix's older form", what, number);
    }
    return static_cast<uint64_t>(number);
  };

  const uint64_t entries = count("the number of entries", 1, kMostEntries);
  check_tensor_count(limits, source->name(), entries);
  for (uint64_t i = 0; i < entries; ++i) {
    const std::string name(in.bytes(count("the length of a name", 1, kLongestName), "a name"));
    const std::string what = "the importance of tensor " + quote(name);
    const auto calls = in.number<int32_t>(what);
    const uint64_t size = count("the length of " + what, 1, kAny);
    const uint64_t offset = in.position();
    in.skip(size * sizeof(float), what);
    imatrix.entries[name] = std::make_shared<Importance>(Tensor(name, DType::kF32, {size}, source, offset),
                                                         std::vector{static_cast<float>(std::max(calls, 1))});
  }
  if (in.position() == source->size()) return;
  imatrix.chunks = static_cast<uint64_t>(std::max(in.number<int32_t>("the number of chunks"), 0));
  if (in.position() == source->size()) return;
  imatrix.dataset = in.bytes(count("the length of the dataset's name", 0, kLongestName), "the dataset's name");
}

// Returns the file name in a Unix or Windows path, since the folders above it may be private. Like llama-quantize, this
// keeps at most 127 bytes, but it does not cut through a UTF-8 character.
std::string recorded_name(std::string_view path) {
  const std::string_view text = path.substr(path.find_last_of("/\\") + 1);
  constexpr size_t kMostBytes = 127;
  size_t size = 0;
  while (size < text.size() && size + first_code_point(text.substr(size)).length <= kMostBytes) {
    size += first_code_point(text.substr(size)).length;
  }
  return std::string(text.substr(0, size));
}

Imatrix open_all_entries(const ImatrixOptions& options, const StageOptions& stage) {
  Imatrix imatrix;
  imatrix.path = without_secrets(options.path);
  if (!options.path.empty()) {
    const auto source = open_source(options.path, {stage.limits, stage.on_warning});
    if (source->size() >= gguf::kMagic.size() && read_string(*source, 0, gguf::kMagic.size()) == gguf::kMagic) {
      const Archive archive = open(source, {stage.limits, stage.on_warning});
      if (options.is_calibration) gguf::read_calibration(source, archive, imatrix);
      read_gguf(*source, archive, imatrix);
    } else {
      if (options.is_calibration) gguf::refuse_as_calibration(*source);
      read_legacy(source, stage.limits, imatrix);
    }
  }
  for (const Tensor& tensor : options.entries) imatrix.entries[tensor.name()] = std::make_shared<Importance>(tensor);
  return imatrix;
}

}  // namespace

Imatrix open_imatrix(const ImatrixOptions& options, const StageOptions& stage) {
  Imatrix imatrix = open_all_entries(options, stage);
  for (const auto* parts : {&options.include, &options.exclude}) {
    for (const std::string& part : *parts) {
      const auto has_part = [&](const auto& entry) { return entry.first.find(part) != std::string::npos; };
      if (std::ranges::none_of(imatrix.entries, has_part) && std::ranges::none_of(imatrix.moments, has_part))
        warn(stage.on_warning, "no entry of the importance matrix has {} in its name", quote(part));
    }
  }
  const bool had_entries = !imatrix.empty();
  const auto is_dropped = [&](const auto& entry) {
    const auto in_name = [&](const std::string& part) { return entry.first.find(part) != std::string::npos; };
    return std::ranges::any_of(options.exclude, in_name) ||
           (!options.include.empty() && std::ranges::none_of(options.include, in_name));
  };
  std::erase_if(imatrix.entries, is_dropped);
  std::erase_if(imatrix.moments, is_dropped);
  if (had_entries && imatrix.empty()) {
    warn(stage.on_warning, "--include-weights and --exclude-weights leave nothing of the importance matrix");
  }
  return imatrix;
}

Metadata keys_of(const Imatrix& imatrix) {
  Metadata keys;
  if (imatrix.empty()) return keys;
  if (!imatrix.path.empty()) keys.set("quantize.imatrix.file", recorded_name(imatrix.path));
  if (imatrix.dataset) keys.set("quantize.imatrix.dataset", recorded_name(*imatrix.dataset));
  keys.set("quantize.imatrix.entries_count", static_cast<uint32_t>(imatrix.entries.size()));
  if (imatrix.chunks > 0) keys.set("quantize.imatrix.chunks_count", static_cast<uint32_t>(imatrix.chunks));
  return keys;
}

}  // namespace ferry

#include "tensorferry/verify.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "base/fail.h"
#include "codecs/sha256.h"
#include "encodings/transcode.h"
#include "kernels/magnitude.h"
#include "load/memory.h"
#include "tensor/archive_details.h"
#include "transform/filter.h"

namespace ferry {
namespace {

class Checker final : public Observer {
 public:
  Checker(Verification::Entry& entry, const VerifyOptions& options) : entry_(entry), options_(options) {}

  bool in_order() const override { return options_.sha256; }

  void start(const Poll& /*poll*/) override {
    if (options_.sha256 && !is_folded(entry_.encoding)) stored_.emplace();
    if (options_.sha256 && entry_.encoding.is_quantized()) decoded_.emplace();
  }

  void see(const Piece& piece) override {
    const Encoding stored = piece.values.encoding;
    if (stored_) stored_->add({piece.values.bytes, stored.nbytes(element_count(piece.box.shape))});
    if (!(is_floating(stored) || is_complex(stored)) || !can_transcode(stored, widest_dtype(stored))) return;
    piece.for_each_stretch(kValueStep, [&](uint64_t /*first*/, size_t count, const Values& values) {
      if (!fits_f32(stored) || !hash_and_test_floats(values, count)) count_non_finite(values, count);
    });
  }

  void finish(const Poll& /*poll*/) override {
    if (decoded_) entry_.decoded_sha256 = decoded_->finish();
    entry_.sha256 = stored_ ? stored_->finish() : entry_.decoded_sha256;
    stored_.reset();
    decoded_.reset();
    entry_.nans = nans_;
    entry_.infinities = infinities_;
    if (options_.finite && nans_ + infinities_ != 0)
      entry_.error = fmt::format("tensor {} holds a NaN or an infinity", quote(entry_.name));
  }

  bool forgives(const Error& error) override {
    if (dynamic_cast<const FormatError*>(&error) == nullptr && dynamic_cast<const UnsupportedError*>(&error) == nullptr)
      return false;
    std::call_once(failure_, [&] { entry_.error = error.what(); });
    return true;
  }

 private:
  // Adds the decoded values to their hash, and returns whether all of them are finite.
  bool hash_and_test_floats(const Values& values, size_t count) {
    alignas(64) float floats[kValueStep];
    values.decode(count, DType::kF32, floats);
    if (decoded_) decoded_->add(std::as_bytes(std::span(floats, count)));
    return std::isfinite(largest_magnitude(floats, count));
  }

  // Counts the NaNs and the infinities. A complex number counts once, and as a NaN if either of its components is NaN.
  void count_non_finite(const Values& values, size_t count) {
    double parts[2 * kValueStep];
    values.decode(count, widest_dtype(values.encoding), parts);
    const size_t width = is_complex(values.encoding) ? 2 : 1;
    uint64_t nans = 0;
    uint64_t infinities = 0;
    for (const double* value = parts; value != parts + count * width; value += width) {
      const bool is_nan = std::isnan(value[0]) || std::isnan(value[width - 1]);
      nans += is_nan ? 1U : 0U;
      infinities += !is_nan && (std::isinf(value[0]) || std::isinf(value[width - 1])) ? 1U : 0U;
    }
    nans_ += nans;
    infinities_ += infinities;
  }

  Verification::Entry& entry_;
  const VerifyOptions& options_;
  std::optional<Sha256> stored_;
  std::optional<Sha256> decoded_;
  std::atomic<uint64_t> nans_ = 0;
  std::atomic<uint64_t> infinities_ = 0;
  std::once_flag failure_;
};

TensorList all_tensors(const Archive& archive, Verification& result) {
  TensorList tensors = archive.tensors;
  const auto add = [&](const auto& others) {
    for (const Tensor& other : others) {
      if (tensors.find(other.name()) == nullptr) tensors.add(other);
    }
  };
  add(details_of(archive).companions);
  try {
    add(open_other_parts(archive));
    for (const Tensor& bytes : details_of(archive).skipped_bytes) bytes.data()->open({})->verify(poll_this_thread);
  } catch (const FormatError& error) {
    result.error = error.what();
  }
  return tensors;
}

}  // namespace

bool Verification::ok() const {
  return error.empty() && std::ranges::all_of(tensors, [](const Entry& tensor) { return tensor.error.empty(); });
}

Verification verify(const Archive& archive, const VerifyOptions& options) {
  Verification result{.format = archive.format};
  const TensorList tensors = all_tensors(archive, result);
  NameFilter names(options.include, options.exclude);
  std::vector<Observed> observed;
  result.tensors.reserve(tensors.size());  // The checkers hold references to the entries.
  for (const Tensor& tensor : tensors) {
    if (!names.selects(tensor.name())) continue;
    result.tensors.push_back({tensor.name(), tensor.shape(), tensor.encoding()});
    if (tensor.encoding() == kUnknownEncoding) {
      result.tensors.back().error = why_unreadable(tensor);
    } else {
      observed.emplace_back(tensor, std::make_shared<Checker>(result.tensors.back(), options));
    }
  }
  for (const Skipped& other : archive.skipped) {
    if (tensors.find(other.name) == nullptr && names.selects(other.name)) result.skipped.push_back(other);
  }
  names.warn_of_unmatched(options.on_warning);
  if (result.tensors.empty() && !tensors.empty()) fail_as_none_selected(tensors.begin()->name());
  observe(observed, {options.threads, options.on_warning, options.on_progress});
  return result;
}

}  // namespace ferry

#include "devices/cuda/nvtiff.h"

#include <fmt/core.h>

namespace ferry::cuda {

template <class... Args>
void NvTiff::call(const Function<Args...>& function, std::type_identity_t<Args>... args) const {
  const int status = context_->attempt(function, args...);
  if (status == kSuccess) return;
  const auto refuse = [&](std::string_view what, bool lasting) {
    throw NvTiffRefusal{fmt::format("nvTIFF 0.{} {}", minor_version_, what), lasting};
  };
  if (status == nvtiff::kNotSupported) refuse("does not decode tiles of this kind", true);
  if (status == nvtiff::kNvcompNotFound) refuse("needs nvCOMP for this codec, and does not find it", true);
  if (status == nvtiff::kArchMismatch) refuse("does not run on this GPU", true);
  if (status == nvtiff::kAllocatorFailure) refuse("ran out of memory", false);
  refuse(fmt::format("failed in {}, with status {}", function.name(), status), false);
}

NvTiff::NvTiff(const Transfer& transfer) : context_(transfer.gpu().context()) {
  if (!api_.library.failure().empty()) throw NvTiffRefusal{fmt::format("no nvTIFF ({})", api_.library.failure())};
  int major = 0;
  if (api_.get_property(nvtiff::kMajorVersion, &major) != kSuccess ||
      api_.get_property(nvtiff::kMinorVersion, &minor_version_) != kSuccess) {
    throw NvTiffRefusal{fmt::format("nvTIFF does not tell its version; install 0.{}", nvtiff::kOldestMinor)};
  }
  if (major != 0 || minor_version_ < nvtiff::kOldestMinor || minor_version_ > nvtiff::kNewestMinor) {
    throw NvTiffRefusal{
        fmt::format("nvTIFF is {}.{}, and only the APIs of 0.{} to 0.{} are known; install one of those", major,
                    minor_version_, nvtiff::kOldestMinor, nvtiff::kNewestMinor)};
  }

  nvtiffDecoder* decoder = nullptr;
  call(api_.create_decoder, &decoder, transfer.stream());
  decoder_.reset(decoder,
                 [this](nvtiffDecoder* owned) { context_->call_quietly(api_.destroy_decoder, owned, nullptr); });
  nvtiffDecodeParams* params = nullptr;
  call(api_.create_params, &params);
  params_ = context_->own(params, api_.destroy_params);
}

// The destructor waits for the stream, because even a call that failed may have queued work.
NvTiff::~NvTiff() {
  if (file_) context_->call_quietly(context_->driver().wait_for_stream, stream_);
}

void NvTiff::start(std::span<const std::byte> file, std::byte* out, size_t row_bytes, CudaStream stream) {
  stream_ = stream;
  nvtiffStream* opened = nullptr;
  call(api_.open_stream, reinterpret_cast<const uint8_t*>(file.data()), file.size(), &opened);
  file_ = context_->own(opened, api_.close_stream);
  void* plane = out;
  nvtiff::Image image{&plane, &row_bytes, 1};
  call(api_.check_supported, opened, decoder_.get(), params_.get(), &image);
  call(api_.decode, opened, decoder_.get(), params_.get(), &image, stream_);
}

void NvTiff::finish() {
  context_->call(context_->driver().wait_for_stream, stream_);
  file_.reset();
}

}  // namespace ferry::cuda

// A double of libnvtiff.so.0. It decodes with libtiff, and only when the CUDA stream reaches the queued work.
#include <tiffio.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <span>

#include "devices/cuda/driver.h"
#include "devices/cuda/nvtiff_api.h"
#include "machine.h"

namespace {

using namespace ferry::cuda;
using ferry::doubles::machine;
using enum ferry::doubles::Machine::Kind;

struct File {
  std::span<const uint8_t> bytes;
  size_t position = 0;
  bool in_flight = false;
};

struct Decoder {
  bool in_flight = false;
};

std::shared_ptr<TIFF> open_tiff(File& file) {
  TIFFSetErrorHandler(nullptr);
  TIFFSetWarningHandler(nullptr);
  file.position = 0;
  const auto read = [](thandle_t handle, void* out, tmsize_t wanted) {
    File& self = *static_cast<File*>(handle);
    const auto rest = self.bytes.subspan(std::min(self.position, self.bytes.size()));
    const size_t size = std::min(static_cast<size_t>(wanted), rest.size());
    std::copy_n(rest.data(), size, static_cast<uint8_t*>(out));
    self.position += size;
    return static_cast<tmsize_t>(size);
  };
  const auto seek = [](thandle_t handle, toff_t offset, int /*from_start*/) -> toff_t {
    return static_cast<File*>(handle)->position = offset;
  };
  const auto size = [](thandle_t handle) -> toff_t { return static_cast<File*>(handle)->bytes.size(); };
  TIFF* tiff = TIFFClientOpen(
      "file", "rmc", &file, read, read, seek, [](thandle_t) { return 0; }, size, nullptr, nullptr);
  return tiff != nullptr ? std::shared_ptr<TIFF>(tiff, TIFFClose) : nullptr;
}

// Saves the file for tests/peers/test_nvidia.py, which gives it to the real library.
void keep_copy(const File& file) {
  if (const char* path = std::getenv("DOUBLES_KEEP_TIFF"))
    std::ofstream(path, std::ios::binary)
        .write(reinterpret_cast<const char*>(file.bytes.data()), std::ssize(file.bytes));
}

int check(File* file) {
  const std::shared_ptr<TIFF> tiff = machine().find(file, "nvTIFF stream") ? open_tiff(*file) : nullptr;
  if (!tiff) return nvtiff::kBadTiff;
  keep_copy(*file);
  uint16_t compression = 0;
  TIFFGetField(tiff.get(), TIFFTAG_COMPRESSION, &compression);
  const bool too_new =
      (compression == COMPRESSION_ZSTD || compression == COMPRESSION_PACKBITS) && machine().settings.nvtiff_minor < 9;
  return too_new ? nvtiff::kNotSupported : machine().settings.nvtiff_refusal;
}

void decode_now(File& file, Address to, size_t pitch) {
  const std::shared_ptr<TIFF> tiff = open_tiff(file);
  if (!tiff) return void(machine().fault("the file changed while it was decoded"));
  if (!machine().settings.nvtiff_writes) return;
  uint32_t height = 0;
  TIFFGetField(tiff.get(), TIFFTAG_IMAGELENGTH, &height);
  const auto row_bytes = static_cast<size_t>(TIFFScanlineSize(tiff.get()));
  if (pitch != row_bytes) return void(machine().fault("a pitch, which the double lacks"));
  std::byte* out = machine().resolve(to, height * row_bytes);
  for (uint32_t strip = 0; out != nullptr && strip < TIFFNumberOfStrips(tiff.get()); ++strip)
    TIFFReadEncodedStrip(tiff.get(), strip, out + strip * static_cast<size_t>(TIFFStripSize(tiff.get())), -1);
  for (size_t i = 0; out != nullptr && machine().settings.nvtiff_errs && i < height * row_bytes; ++i)
    out[i] = std::byte{0};
}

// Queues the decoding even if the call is made to fail, as the real library may.
int decode(File* file, Decoder* decoder, void* out, size_t pitch, void* stream) {
  return machine().call("nvtiffDecode", kWaitsOrFrees, [&] {
    const auto kept_file = std::static_pointer_cast<File>(machine().find(file, "nvTIFF stream"));
    const auto kept_decoder = std::static_pointer_cast<Decoder>(machine().find(decoder, "nvTIFF decoder"));
    if (!kept_file || !kept_decoder) return 1;
    if (std::exchange(decoder->in_flight, true)) return machine().fault("a decoder that is in use");
    file->in_flight = true;
    machine().queue_of(stream)->push([=] {
      decode_now(*kept_file, address_of(out), pitch);
      kept_file->in_flight = kept_decoder->in_flight = false;
    });
    return 0;
  });
}

template <class Handle>
int destroy_idle(Handle* handle, const char* kind) {
  if (machine().find(handle, kind) && handle->in_flight) machine().fault(std::string(kind) + " destroyed while in use");
  return machine().destroy(handle, kind);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int nvtiffGetProperty(int property, int* value) {
  CALL(kPlain, *value = property == nvtiff::kMinorVersion ? machine().settings.nvtiff_minor : 0; return 0;);
}

int nvtiffDecoderCreateSimple(Decoder** decoder, void* /*stream*/) {
  CALL(kNeedsContext, *decoder = machine().create("nvTIFF decoder", std::make_shared<Decoder>()); return 0;);
}

int nvtiffDecoderDestroy(Decoder* decoder, void* stream) {
  CALL(kWaitsOrFrees, machine().queue_of(stream); return destroy_idle(decoder, "nvTIFF decoder"););
}

int nvtiffDecodeParamsCreate(void** params) {
  CALL(kPlain, *params = machine().create("nvTIFF parameters", std::make_shared<int>()); return 0;);
}

int nvtiffDecodeParamsDestroy(void* params) {
  CALL(kWaitsOrFrees, return machine().destroy(params, "nvTIFF parameters"););
}

int nvtiffStreamOpen(const uint8_t* bytes, size_t size, File** file) {
  CALL(kPlain, *file = machine().create("nvTIFF stream", std::make_shared<File>(File{{bytes, size}}));
       return machine().settings.nvtiff_minor >= 8 ? 0 : machine().fault("a call that this version lacks"););
}

int nvtiffStreamClose(File* file) { CALL(kWaitsOrFrees, return destroy_idle(file, "nvTIFF stream");); }

int nvtiffDecodeCheckSupported(File* file, Decoder* /*decoder*/, void* /*params*/, const nvtiff::Image* /*image*/) {
  CALL(kNeedsContext, return check(file););
}

int nvtiffDecode(File* file, Decoder* decoder, void* /*params*/, nvtiff::Image* image, void* stream) {
  return image->plane_count != 1 ? 1 : decode(file, decoder, image->planes[0], image->pitches[0], stream);
}
}
#pragma GCC visibility pop

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <csetjmp>
#include <cstdio>
// libjpeg's headers must come after <cstdio>, and in this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "codecs/chunk_decoder.h"

namespace ferry {
namespace {

class JpegDecoder final : public ChunkDecoder {
 public:
  JpegDecoder(const PixelLayout& layout, std::string tables, bool from_ycbcr)
      : layout_(layout), tables_(std::move(tables)), from_ycbcr_(from_ycbcr) {
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = escape;
    errors_.emit_message = on_message;
    jpeg_.client_data = this;
    guarded([&] { jpeg_create_decompress(&jpeg_); });
    progress_.progress_monitor = limit_scans;
    jpeg_.progress = &progress_;
  }
  ~JpegDecoder() override { jpeg_destroy_decompress(&jpeg_); }

  void start(const StoredChunk& chunk) override {
    input_.start(chunk);
    const std::span<const std::byte> stored = input_.rest();
    in_header_ = true;
    jpeg_abort_decompress(&jpeg_);
    // A chunk may redefine the JPEG tables, so the shared tables are loaded again for every chunk.
    if (!tables_.empty()) read_header(std::as_bytes(std::span(tables_)), FALSE);
    jpeg_abort_decompress(&jpeg_);
    read_header(stored, TRUE);
    if (jpeg_.image_width != layout_.width || jpeg_.image_height > layout_.height ||
        static_cast<uint32_t>(jpeg_.num_components) != layout_.samples) {
      throw BadChunk(fmt::format("its JPEG image has {} rows of {} pixels of {} samples, not {} of {} of {}",
                                 jpeg_.image_height, jpeg_.image_width, jpeg_.num_components, layout_.height,
                                 layout_.width, layout_.samples));
    }
    jpeg_.jpeg_color_space = from_ycbcr_ ? JCS_YCbCr : JCS_UNKNOWN;
    jpeg_.out_color_space = from_ycbcr_ ? JCS_RGB : JCS_UNKNOWN;
    in_header_ = false;
    guarded([&] { jpeg_start_decompress(&jpeg_); });
  }

  const std::byte* next(size_t size) override {
    std::byte* out = output_.reserve(size);
    for (size_t done = 0; done < size; done += layout_.width * layout_.samples) {
      if (jpeg_.output_scanline == jpeg_.output_height) fail_short_chunk();
      auto* row = reinterpret_cast<JSAMPLE*>(out + done);
      guarded([&] { jpeg_read_scanlines(&jpeg_, &row, 1); });
    }
    return out;
  }

  void finish() override {
    while (jpeg_.output_scanline < jpeg_.output_height) next(layout_.width * layout_.samples);
    guarded([&] { jpeg_finish_decompress(&jpeg_); });
  }

 private:
  void read_header(std::span<const std::byte> bytes, boolean needs_image) {
    guarded([&] {
      // On Windows libjpeg takes at most 4 GiB, and reports a longer stream as cut short.
      const auto size = static_cast<unsigned long>(std::min<uint64_t>(bytes.size(), ULONG_MAX));
      jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes.data()), size);
      jpeg_read_header(&jpeg_, needs_image);
    });
  }

  // Turns libjpeg's errors into BadChunk. They arrive by longjmp, so `calls` must hold nothing that has a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(escape_) == 0) return calls();
    char message[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), message);
    throw BadChunk(fmt::format("its JPEG data is invalid ({})", message));
  }

  static JpegDecoder& owner(j_common_ptr jpeg) { return *static_cast<JpegDecoder*>(jpeg->client_data); }

  [[noreturn]] static void escape(j_common_ptr jpeg) { std::longjmp(owner(jpeg).escape_, 1); }

  // libjpeg only warns about damaged data and invents pixels, so all but the harmless warnings become errors.
  static void on_message(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    const bool harmless = code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL ||
                          (code == JWRN_EXTRANEOUS_DATA && owner(jpeg).in_header_);
    if (level < 0 && !harmless) escape(jpeg);
  }

  // Limits the number of scans in a progressive JPEG. A scan can take only a few bytes to store but a pass over the
  // whole image to decode, so a small file could otherwise take very long.
  static void limit_scans(j_common_ptr jpeg) {
    constexpr int kMostScans = 100;
    if (owner(jpeg).jpeg_.input_scan_number > kMostScans) ERREXIT1(jpeg, JERR_BAD_SCAN_SCRIPT, kMostScans + 1);
  }

  PixelLayout layout_;
  std::string tables_;
  bool from_ycbcr_;
  bool in_header_ = false;
  ChunkInput input_;
  ByteBuffer output_;
  jpeg_decompress_struct jpeg_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {};
  std::jmp_buf escape_ = {};
};

}  // namespace

std::unique_ptr<ChunkDecoder> jpeg_decoder(const PixelLayout& layout, std::string tables, bool from_ycbcr) {
  return std::make_unique<JpegDecoder>(layout, std::move(tables), from_ycbcr);
}

}  // namespace ferry

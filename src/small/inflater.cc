// Takes the place of codecs/inflater.cc, with zlib for ISA-L.
#include "codecs/inflater.h"

#include <zlib.h>

#include <new>

namespace ferry {

struct Inflater::State {
  State() {
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { inflateEnd(&stream); }

  z_stream stream = {};
  bool ended = false;
};

Inflater::Inflater(const Source& source, uint64_t offset, uint64_t size) : state_(std::make_unique<State>()) {
  input_.start({.source = &source, .offset = offset, .size = size});
}

Inflater::~Inflater() = default;

std::optional<size_t> Inflater::read(std::span<std::byte> out) {
  constexpr size_t kLargestStep = size_t{1} << 30;
  z_stream& stream = state_->stream;
  size_t done = 0;
  while (done < out.size() && !state_->ended) {
    if (stream.avail_in == 0) {
      const std::span<std::byte> input = next_piece();
      stream.next_in = reinterpret_cast<Bytef*>(input.data());
      stream.avail_in = static_cast<uInt>(input.size());
    }
    const auto wanted = static_cast<uInt>(std::min(out.size() - done, kLargestStep));
    stream.next_out = reinterpret_cast<Bytef*>(&out[done]);
    stream.avail_out = wanted;
    // A stream that is cut gives Z_BUF_ERROR, once zlib can make no progress.
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status != Z_OK && status != Z_STREAM_END) return std::nullopt;
    state_->ended = status == Z_STREAM_END;
    done += wanted - stream.avail_out;
  }
  return done;
}

}  // namespace ferry

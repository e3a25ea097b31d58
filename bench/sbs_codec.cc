// tensorferry's side of the SBS benchmarks. It takes the arguments of gemma_cpp_peer.cc's `codec`, and times the same
// work: one thread, between buffers whose pages are already faulted in.
#include <tensorferry/tensorferry.h>

#include <chrono>
#include <fstream>
#include <iostream>

namespace {

double seconds_to_read(const ferry::Tensor& tensor, ferry::Encoding as, std::span<std::byte> out) {
  const auto start = std::chrono::steady_clock::now();
  tensor.read(as, out);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void save(const char* path, std::span<const std::byte> bytes) {
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
}

// Buffers are made of these lines, so that like the peer's they are aligned to cache lines and lie in ordinary pages.
struct alignas(64) Line {
  std::byte bytes[64];
};

std::span<std::byte> room_in(std::vector<Line>& lines, size_t size) {
  lines.resize(size / sizeof(Line) + 1);
  return std::as_writable_bytes(std::span(lines)).first(size);
}

}  // namespace

int main(int count, char** words) try {
  if (count != 6) throw std::invalid_argument("usage: sbs_codec codec sfp|nuq|i8 IN ENCODED DECODED");
  const ferry::Encoding encoding = ferry::Encoding::parse(words[2] == std::string_view("i8") ? "sbs_i8" : words[2]);
  const auto file = ferry::file_source(words[3]);
  const ferry::Shape shape{file->size() / sizeof(float)};
  std::vector<Line> lines[3];
  const std::span<std::byte> values = room_in(lines[0], file->size());
  const std::span<std::byte> encoded = room_in(lines[1], encoding.nbytes(shape[0]));
  const std::span<std::byte> decoded = room_in(lines[2], file->size());
  file->read(0, values);

  const auto original = ferry::Tensor::from_bytes("w", ferry::DType::kF32, shape, values);
  std::cout << seconds_to_read(original, encoding, encoded) << ' ';
  const auto stored = ferry::Tensor::from_bytes("w", encoding, shape, encoded);
  std::cout << seconds_to_read(stored, ferry::DType::kF32, decoded) << '\n';
  save(words[4], encoded);
  save(words[5], decoded);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

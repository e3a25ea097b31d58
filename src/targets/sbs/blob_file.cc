#include "targets/sbs/blob_file.h"

#include "base/bytes.h"
#include "engine/losses.h"
#include "formats/sbs/directory.h"
#include "io/paths.h"

namespace ferry::sbs {
namespace {

class PartSink final : public Sink {
 public:
  PartSink(const WriteAt& write_at, uint64_t start) : write_at_(write_at), start_(start) {}

  void write(uint64_t offset, std::span<const std::byte> bytes) override { write_at_(start_ + offset, bytes); }
  void commit() override {}

 private:
  const WriteAt& write_at_;
  uint64_t start_;
};

const std::string& checked(const std::string& path) {
  check_path(path);
  return path;
}

}  // namespace

FillResult write_blobs(std::vector<OutputTensor> tensors, const WriteAt& write_at, uint64_t offset,
                       const ReadOptions& options) {
  const Layout layout = layout_with_header({}, std::move(tensors), kBlobAlignment);
  const auto progress = [&, total = layout.data_size()](uint64_t done) {
    if (options.on_progress) options.on_progress({done, total});
  };
  PartSink sink(write_at, offset);
  FillResult result = fill(layout, sink, {.threads = options.threads, .on_progress = progress});
  warn_of_lost_values(layout, result, options.on_warning);
  return result;
}

BlobFile::BlobFile(const std::string& path, std::string_view start) : sink_(checked(path), {}) {
  sink_.write(0, bytes_of(start));
}

WriteAt BlobFile::writer() {
  return [this](uint64_t offset, std::span<const std::byte> bytes) { sink_.write(offset, bytes); };
}

void BlobFile::commit(uint64_t offset, std::string_view ending) {
  sink_.write(offset, bytes_of(ending));
  sink_.truncate(offset + ending.size());
  sink_.flush();
  sink_.commit();
}

}  // namespace ferry::sbs

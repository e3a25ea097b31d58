#include "formats/coreml/weights.h"

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "io/paths.h"
#include "io/sources.h"
#include "plan/format.h"

namespace ferry::coreml {
namespace {

// The size of a weight file's header, and of each blob's record. Bytes beyond the fields of Header and Record are
// reserved, and may hold anything.
constexpr uint64_t kRecordSize = 64;
constexpr uint32_t kVersion = 2;
constexpr uint32_t kSentinel = 0xDEADBEEF;
constexpr std::string_view kProgramFolder = "@model_path/";

struct Header {
  uint32_t count;
  uint32_t version;
};

struct Record {
  uint32_t sentinel;
  uint32_t type;
  uint64_t size;
  uint64_t offset;
};

}  // namespace

const std::shared_ptr<const Source>& Blobs::file(const std::string& path) {
  if (const auto known = files_.find(path); known != files_.end()) return known->second;
  const std::shared_ptr<const Source> source = open_file_(path);
  if (source->size() < kRecordSize) fail_truncated(*source, "the header", kRecordSize);
  const std::string head = read_string(*source, 0, kRecordSize);
  refuse_lfs_pointer(*source, head);
  if (const uint32_t version = load<Header>(head.data()).version; version != kVersion)
    fail_in(*source, "this is not a file of Core ML's weights: its version is {}, not {}", version, kVersion);
  size_ += source->size();
  return files_[path] = source;
}

StoredNumbers Blobs::locate(const Literal& literal, const Source& program, const std::string& folder,
                            std::string_view tensor) {
  const ElementType& type = *literal.type;
  const uint32_t bits = literal.packed ? type.bits : std::max(type.bits, 8U);
  const uint64_t unpacked = declared_nbytes(program, tensor, literal.shape, type.dtype);
  const uint64_t size = bits < 8 ? ceil_div(unpacked * bits, 8) : unpacked;
  if (literal.file.empty()) {
    if (literal.bytes.size() != size) {
      fail_in(program, "tensor {}, {} of shape {}, needs {} bytes, but has {}", quote(tensor), type.name,
              format_shape(literal.shape), size, literal.bytes.size());
    }
    const auto bytes = std::make_shared<const std::string>(literal.bytes);
    return {{memory_source(bytes_of(*bytes), bytes), 0}, bits};
  }

  const std::optional<std::string> path = literal.file.starts_with(kProgramFolder)
                                              ? path_inside(folder, literal.file.substr(kProgramFolder.size()))
                                              : std::nullopt;
  if (!path)
    fail_in(program, "the weights of tensor {} are in {}, which is not inside the model", quote(tensor),
            quote(literal.file));
  const std::shared_ptr<const Source>& source = file(*path);
  const auto require = [&](uint64_t offset, uint64_t length) {
    if (const uint64_t end = saturating_add(offset, length); end > source->size())
      fail_truncated(*source, "tensor " + quote(tensor), end);
  };
  require(literal.record, kRecordSize);
  const auto record = load<Record>(read_string(*source, literal.record, sizeof(Record)).data());
  if (record.sentinel != kSentinel || record.type != type.blob_code || record.size != size || !literal.packed) {
    fail_in(*source, "byte {} does not start {} of shape {}, as tensor {} needs; the weights may be of another model",
            literal.record, type.name, format_shape(literal.shape), quote(tensor));
  }
  require(record.offset, size);
  return {{source, record.offset}, bits};
}

}  // namespace ferry::coreml

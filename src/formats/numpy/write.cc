#include <memory>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "base/names.h"
#include "codecs/crc.h"
#include "codecs/deflate.h"
#include "containers/zip.h"
#include "formats/numpy/npy_header.h"
#include "formats/numpy/numpy.h"

namespace ferry::numpy {
namespace {

void warn_of_metadata(const PlanRequest& request) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : request.metadata) {
    if (key != "format") keys.push_back(key);
  }
  if (!keys.empty())
    warn(request.options.on_warning, "NumPy files have no metadata, so this is left out: {}", quote_some(keys));
}

// Returns the name of a tensor's zip member. Throws if zip cannot store that name, or if it has a ".." component, which
// would lead out of the folder when the archive is unzipped.
std::string member_name(const std::string& tensor) {
  std::string name = tensor + std::string(kMemberSuffix);
  const bool climbs = ('/' + replace_all(name, "\\", "/")).find("/../") != std::string::npos;
  if (climbs || name.size() > 0xFFFF || name.find('\0') != std::string::npos || !is_utf8(name)) {
    fail<UnsupportedError>("NPZ cannot hold a tensor named {}; change the name with --rename", quote(tensor));
  }
  return name;
}

// Makes the bytes of an NPZ that lie between the tensors' data. Gap i ends member i - 1, and holds the zip header and
// the NPY header of member i. The last gap holds the zip's directory.
class NpzFrame {
 public:
  NpzFrame(const std::vector<OutputTensor>& tensors, bool deflated) : deflated_(deflated) {
    for (const OutputTensor& tensor : tensors) {
      arrays_.push_back(
          {member_name(tensor.name()), write_header(tensor.encoding, tensor.source.shape()), tensor.nbytes()});
    }
  }

  uint64_t gap_size(size_t index, uint64_t offset) const {
    if (index == arrays_.size()) return 0;
    const uint64_t start = offset + closing(index).size();
    return start - offset + zip::local_header_size(arrays_[index].name, padding(index, start)) + opening(index).size();
  }

  std::string gap_bytes(size_t index, std::span<const Placed> placed) const {
    std::string out(closing(index));
    const uint64_t start = member_start(index, placed);
    if (index < arrays_.size())
      return out + zip::local_header(member(index, placed), padding(index, start)) + opening(index);

    std::string directory;
    for (size_t i = 0; i < arrays_.size(); ++i) zip::append_directory_entry(directory, member(i, placed));
    return out + directory + zip::end_records(arrays_.size(), directory.size(), start);
  }

 private:
  struct Array {
    std::string name;
    std::string header;
    uint64_t nbytes;
  };

  // `opening` returns the bytes of member `index` that precede its tensor's data, which are the NPY header. `closing`
  // returns the bytes that follow the data of member `index` - 1, which end its Deflate stream if it has one.
  std::string opening(size_t index) const {
    return deflated_ ? stored_piece(arrays_[index].header) : arrays_[index].header;
  }
  std::string_view closing(size_t index) const { return deflated_ && index > 0 ? kDeflateEnd : std::string_view(); }

  uint64_t member_start(size_t index, std::span<const Placed> placed) const {
    return index == 0 ? 0 : placed[index - 1].offset + placed[index - 1].size + closing(index).size();
  }

  // Uncompressed data is aligned to 64 bytes, so that it can be mapped and used in place.
  uint64_t padding(size_t index, uint64_t start) const {
    return deflated_ ? 0 : padding_for(start + zip::local_header_size(arrays_[index].name, 0), 64);
  }

  zip::Member member(size_t index, std::span<const Placed> placed) const {
    const Array& array = arrays_[index];
    return {
        .name = array.name,
        .method = deflated_ ? zip::kDeflated : zip::kStored,
        .crc = crc32_share(crc32_of(bytes_of(array.header)), array.nbytes) ^ placed[index].crc,
        .stored_size = opening(index).size() + placed[index].size + closing(index + 1).size(),
        .size = array.header.size() + array.nbytes,
        .header_offset = member_start(index, placed),
    };
  }

  bool deflated_;
  std::vector<Array> arrays_;
};

std::vector<OutputFile> plan_npy(PlanRequest request) {
  if (request.tensors.size() != 1) {
    fail<UnsupportedError>("an NPY file holds one tensor, and there are {}; pick one with --include, or write an .npz",
                           with_commas(request.tensors.size()));
  }
  warn_of_metadata(request);
  std::string header = write_header(request.tensors[0].encoding, request.tensors[0].source.shape());
  return {{{}, layout_with_header(std::move(header), std::move(request.tensors))}};
}

std::vector<OutputFile> plan_npz(PlanRequest request) {
  warn_of_metadata(request);
  const auto frame = std::make_shared<const NpzFrame>(request.tensors, request.options.compress);
  std::vector<OutputFile> files(1);
  files[0].layout = {
      .tensors = std::move(request.tensors),
      .gap_size = [frame](size_t index, uint64_t offset) { return frame->gap_size(index, offset); },
      .gap_bytes = [frame](size_t index, std::span<const Placed> placed) { return frame->gap_bytes(index, placed); },
      .checksums = true,
      .compress = request.options.compress ? deflate_piece : nullptr,
  };
  return files;
}

}  // namespace

constexpr Format kNpy{
    .name = "npy",
    .probe = [](std::string_view head) { return head.starts_with(kMagic); },
    .open = open_npy,
    .holds = holds,
    .plan = plan_npy,
};

constexpr Format kNpz{
    .name = "npz",
    .holds = holds,
    .plan = plan_npz,
    .compresses = true,
};

}  // namespace ferry::numpy

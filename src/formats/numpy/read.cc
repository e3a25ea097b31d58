#include <algorithm>

#include "base/fail.h"
#include "containers/zip_reader.h"
#include "formats/numpy/npy_header.h"
#include "formats/numpy/numpy.h"
#include "io/sources.h"
#include "tensor/strided.h"

namespace ferry::numpy {
namespace {

// Adds the array in `extent`, of which `bytes` is a reader, as a tensor or as skipped.
void add_array(const OpenContext& context, Archive& archive, std::string name, std::shared_ptr<const Extent> extent,
               const Source& bytes) {
  Header header = read_header(bytes, context.options.limits);
  if (!header.encoding) {
    archive.skipped.push_back({std::move(name), "an array of " + header.description});
    return;
  }
  const uint64_t end = header.data_offset + declared_nbytes(bytes, name, header.shape, *header.encoding);
  if (end > bytes.size()) fail_truncated(bytes, "tensor " + quote(name), end);
  if (end < bytes.size()) {
    warn(context.options.on_warning,
         "{}: the {} after the array, perhaps more arrays saved to the same file, are not read",
         printable(bytes.name()), count_of(bytes.size() - end, "byte"));
  }
  if (header.untyped_bytes) {
    warn(context.options.on_warning, "{}: the type V1 could be any one-byte type, such as f8_e4m3, so it is read as u8",
         printable(bytes.name()));
  }
  Storage storage{std::move(extent), header.data_offset,
                  header.fortran_order ? column_major_strides(header.shape) : Shape(), header.big_endian};
  add_tensor(context, archive,
             {std::move(name), strided_data(std::move(header.shape), *header.encoding, std::move(storage))});
}

// macOS adds a "._name" beside each file that it zips, to hold its attributes.
bool is_apple_double(std::string_view path) { return path.substr(path.rfind('/') + 1).starts_with("._"); }

void add_member(const OpenContext& context, Archive& archive, const zip::Member& member) {
  std::string name = member.name;
  const bool named_as_array = name.ends_with(kMemberSuffix);
  if (named_as_array) name.resize(name.size() - kMemberSuffix.size());
  const bool expected = named_as_array && !is_apple_double(member.name);

  if (expected || zip::why_unreadable(member).empty()) {
    auto extent = zip::contents(context.source, member);
    const auto bytes = extent->open({});
    if (expected || read_string(*bytes, 0, std::min<uint64_t>(member.size, kMagic.size())) == kMagic) {
      const size_t tensors = archive.tensors.size();
      add_array(context, archive, std::move(name), extent, *bytes);
      // Nothing else will read a skipped array, whose type may be a damaged one. Check it if that is cheap.
      if (archive.tensors.size() == tensors && member.size <= 1 << 20) bytes->verify(Verify::kAlways, {});
      return;
    }
  }
  archive.skipped.push_back({member.name, "not an NPY array"});
}

}  // namespace

Archive open_npy(const OpenContext& context) {
  Archive archive;
  add_array(context, archive, "tensor", plain_extent(context.source), *context.source);
  return archive;
}

Archive open_npz(const OpenContext& context, const zip::Listing& listing) {
  const Source& source = *context.source;
  if (listing.cut) zip::fail_truncated(source, listing);
  const std::vector<zip::Member>& members = listing.members;
  const bool has_arrays =
      std::ranges::any_of(members, [](const zip::Member& member) { return member.name.ends_with(kMemberSuffix); });

  Archive archive{.format = std::string(kNpz.name)};
  for (const zip::Member& member : members) {
    if (!member.name.ends_with('/') || member.size != 0) add_member(context, archive, member);
  }
  if (!has_arrays && archive.tensors.empty() && !archive.skipped.empty()) {
    fail_in(source,
            "this is a zip archive with no NPY arrays in it, but {}; if it holds a file of weights, unzip it first",
            quote(archive.skipped[0].name));
  }
  return archive;
}

}  // namespace ferry::numpy

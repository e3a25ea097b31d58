#include <algorithm>

#include "base/fail.h"
#include "base/limits.h"
#include "containers/zip.h"
#include "formats/numpy/npy_header.h"
#include "formats/numpy/numpy.h"
#include "io/sources.h"
#include "tensor/archive_details.h"
#include "tensor/strided.h"

namespace ferry::numpy {
namespace {

// Adds the array at offset `start` of `extent` to the archive, as a tensor or as skipped. `bytes` is an open reader of
// that extent. Returns the end of the array, or the end of the extent if the array's size cannot be computed.
uint64_t add_array(const OpenContext& context, Archive& archive, std::string name,
                   const std::shared_ptr<const Extent>& extent, const Source& bytes, uint64_t start) {
  Header header = read_header(bytes, context.options.limits, start);
  if (!header.encoding) {
    edit_details(archive).skipped_bytes.emplace_back(name,
                                                     strided_data({bytes.size() - start}, DType::kU8, {extent, start}));
    archive.skipped.push_back({std::move(name), "an array of " + header.description, true});
    return bytes.size();
  }
  const uint64_t end = header.data_offset + declared_nbytes(bytes, name, header.shape, *header.encoding);
  if (end > bytes.size()) fail_truncated(bytes, "tensor " + quote(name), end);
  if (header.untyped_bytes) {
    const std::string doubt = fmt::format(
        "{}: NumPy saved tensor {} as V1, which does not tell whether it is fp8, fp4 or int4, so only its codes can be "
        "read, as u8; save it as safetensors, or cast it to float16 first",
        printable(bytes.name()), quote(name));
    if (!context.options.allow_inexact) {
      add_tensor(context, archive, {name, unreadable_data(header.shape, doubt + " (--allow-inexact reads the codes)")});
      return end;
    }
    warn(context.options.on_warning, "{}", doubt);
  }
  Storage storage{extent, header.data_offset, header.fortran_order ? column_major_strides(header.shape) : Shape(),
                  header.big_endian};
  add_tensor(context, archive,
             {std::move(name), strided_data(std::move(header.shape), *header.encoding, std::move(storage))});
  return end;
}

// numpy.save may be called several times on one open file. The later arrays are NAME.1, NAME.2 and so on.
void add_arrays(const OpenContext& context, Archive& archive, const std::string& name,
                const std::shared_ptr<const Extent>& extent, const Source& bytes) {
  constexpr uint64_t kMostPadding = 4096;
  uint64_t end = add_array(context, archive, name, extent, bytes, 0);
  for (uint64_t index = 1; end < bytes.size(); ++index) {
    check_tensor_count(context.options.limits, bytes.name(), archive.tensors.size());
    const uint64_t left = bytes.size() - end;
    const std::string next = fmt::format("{}.{}", name, index);
    if (left >= kMagic.size() && !extent->sequential() && read_string(bytes, end, kMagic.size()) == kMagic) {
      end = add_array(context, archive, next, extent, bytes, end);
      continue;
    }
    if (left > kMostPadding ||
        read_string(bytes, end, left).find_first_not_of(std::string_view("\0\r\n", 3)) != std::string::npos)
      archive.skipped.push_back(
          {next, fmt::format("{} after the array, with no header", count_of(left, "byte")), true});
    return;
  }
}

bool is_named_as_array(const zip::Member& member) { return lower_case(member.name).ends_with(kMemberSuffix); }

// macOS adds a "._name" beside each file that it zips, to hold its attributes.
bool is_apple_double(std::string_view path) { return path.substr(path.rfind('/') + 1).starts_with("._"); }

void add_member(const OpenContext& context, Archive& archive, const zip::Member& member) {
  std::string name = member.name;
  const bool named_as_array = is_named_as_array(member);
  if (named_as_array) name.resize(name.size() - kMemberSuffix.size());
  const bool expected = named_as_array && !is_apple_double(member.name);

  if (expected || zip::why_unreadable(member).empty()) {
    auto extent = zip::contents(context.source, member);
    const auto bytes = extent->open({});
    if (expected || read_string(*bytes, 0, std::min<uint64_t>(member.size, kMagic.size())) == kMagic) {
      const size_t tensors = archive.tensors.size();
      add_arrays(context, archive, name, extent, *bytes);
      // A damaged NPY header can make an array look like one of an unsupported type. Such an array is skipped and never
      // read, so its CRC would go unchecked. A small member that gave no tensor is therefore verified here.
      if (archive.tensors.size() == tensors && member.size <= 1 << 20) bytes->verify({});
      return;
    }
  }
  archive.skipped.push_back({member.name, "not an NPY array"});
}

}  // namespace

Archive open_npy(const OpenContext& context) {
  Archive archive;
  add_arrays(context, archive, "tensor", plain_extent(context.source), *context.source);
  return archive;
}

Archive open_npz(const OpenContext& context, const zip::Listing& listing) {
  const Source& source = *context.source;
  if (listing.cut) zip::fail_truncated(source, listing);
  const std::vector<zip::Member>& members = listing.members;
  const bool has_arrays = std::ranges::any_of(members, is_named_as_array);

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

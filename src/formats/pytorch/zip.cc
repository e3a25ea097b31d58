// Reads PyTorch's zip format. Its members are <root>/data.pkl, <root>/data/<key> for each storage, and a few small
// files. TorchScript adds its code, and <root>/constants.pkl with <root>/constants/<key>.
#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/arithmetic.h"
#include "base/limits.h"
#include "formats/pytorch/detect.h"
#include "formats/pytorch/flatten.h"
#include "formats/pytorch/pytorch.h"
#include "io/sources.h"

namespace ferry::pytorch {
namespace {

class Checkpoint {
 public:
  Checkpoint(const OpenContext& context, const zip::Listing& listing) : context_(context), listing_(listing) {
    const zip::Member& pickle = *find_pickle(listing);
    root_ = pickle.name.substr(0, pickle.name.size() - kPickle.size());
    has_crcs_ = pickle.crc != 0;  // torch.serialization.set_crc32_options(False) writes every CRC as 0.
    for (const zip::Member& member : listing.members) {
      if (!members_.emplace(member.name, &member).second)
        fail_in(source(), "two members are named {}", quote(member.name));
    }
    big_endian_ = find("byteorder") != nullptr && trimmed(read("byteorder")) == "big";
  }

  const zip::Member* find(const std::string& name) const {
    const auto found = members_.find(root_ + name);
    return found == members_.end() ? nullptr : found->second;
  }

  // Adds the contents of <folder>.pkl to the archive.
  void add(const std::string& folder, const std::string& prefix, Archive& archive) const {
    const std::string text = read(folder + ".pkl");
    const auto bytes = named_memory_source(bytes_of(text), fmt::format("{}: {}.pkl", source().name(), folder));
    Cursor in(*bytes);
    std::deque<pickle::Node> nodes;
    const pickle::Node& root = pickle::read(in, nodes, context_.options);

    std::map<std::string, size_t> views;
    for (const pickle::Node& node : nodes) {
      if (const std::optional<StorageId> id = storage_id(node)) ++views[id->key];
    }
    std::map<std::string, std::shared_ptr<const Extent>> extents;
    const auto find_storage = [&](const StorageId& id, const std::string& tensor) {
      const zip::Member& member = checked_storage(fmt::format("{}/{}", folder, id.key), id, tensor);
      std::shared_ptr<const Extent>& extent = extents[id.key];
      if (!extent) extent = contents(member);
      // Each tensor that views a deflated storage would inflate it again from its start. So a storage with many views
      // is inflated once, into temporary storage.
      if (extent->sequential() && views[id.key] > 4) extent = spilled_extent(extent);
      return Storage{.extent = extent, .big_endian = big_endian_};
    };
    flatten(context_, nodes, root, prefix, find_storage, archive);
  }

 private:
  const Source& source() const { return *context_.source; }

  std::shared_ptr<const Extent> contents(zip::Member member) const {
    member.has_crc = member.has_crc && has_crcs_;
    return zip::contents(context_.source, std::move(member));
  }

  bool is_cut(const zip::Member& member) const {
    return saturating_add(member.data_offset, member.stored_size) > source().size();
  }

  std::string read(const std::string& name) const {
    const zip::Member& member = *find(name);
    if (is_cut(member)) zip::fail_truncated(source(), listing_);
    check_metadata_size(context_.options.limits, source().name(), member.size);
    const auto extent = contents(member);
    const auto reader = extent->open({});
    std::string text = read_string(*reader, 0, member.size);
    reader->verify(context_.options.poll);
    return text;
  }

  const zip::Member& checked_storage(const std::string& name, const StorageId& id, const std::string& tensor) const {
    const zip::Member* member = find(name);
    if (listing_.cut && (member == nullptr || is_cut(*member))) {
      const uint64_t start = member == nullptr ? source().size() : member->data_offset;
      ferry::fail_truncated(source(), "tensor " + quote(tensor), saturating_add(start, id.nbytes()));
    }
    if (member == nullptr)
      fail_in(source(), "the storage of tensor {} is missing: there is no member {}", quote(tensor),
              quote(root_ + name));
    if (member->size < id.nbytes()) {
      fail_in<TruncatedError>(source(), "truncated: the storage of tensor {} needs {} bytes, but member {} has only {}",
                              quote(tensor), id.nbytes(), quote(member->name), member->size);
    }
    return *member;
  }

  const OpenContext& context_;
  const zip::Listing& listing_;
  std::string root_;
  std::unordered_map<std::string_view, const zip::Member*> members_;
  bool has_crcs_ = true;
  bool big_endian_ = false;
};

}  // namespace

Archive open_zip(const OpenContext& context, const zip::Listing& listing) {
  const Checkpoint checkpoint(context, listing);
  Archive archive{.format = std::string(kName)};
  checkpoint.add("data", "", archive);
  if (listing.cut) zip::fail_truncated(*context.source, listing);
  if (checkpoint.find("constants.pkl") != nullptr) checkpoint.add("constants", "constants", archive);
  return archive;
}

}  // namespace ferry::pytorch

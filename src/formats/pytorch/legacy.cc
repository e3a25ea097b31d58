// Reads the format that torch.save wrote before PyTorch 1.6. The file starts with five pickles: a magic number, a
// version, facts about the system, the saved object, and a list of the storages' keys. The storages follow in the order
// of that list, each as a u64 count and then its elements, all little-endian.
#include <map>

#include "base/arithmetic.h"
#include "base/limits.h"
#include "formats/pytorch/detect.h"
#include "formats/pytorch/flatten.h"
#include "formats/pytorch/pytorch.h"
#include "io/sources.h"

namespace ferry::pytorch {
namespace {

struct Stored {
  StorageId id;
  std::optional<uint64_t> offset = {};  // Where the elements start in the file.
};

// Returns the storages by key, with their offsets. The first storage starts at `position`. The file gives only each
// storage's count of elements, so their dtype comes from the persistent ids among `nodes`.
std::map<std::string, Stored> locate_storages(const std::shared_ptr<const Source>& file,
                                              const std::deque<pickle::Node>& nodes, const pickle::Node& keys,
                                              uint64_t position) {
  const Source& source = *file;
  std::map<std::string, Stored> storages;
  for (const pickle::Node& node : nodes) {
    if (const std::optional<StorageId> id = storage_id(node)) storages.emplace(id->key, Stored{*id});
  }
  ReadList counts;
  uint64_t next = position;
  for (const pickle::Node* key : keys.items) {
    const auto found = storages.find(key->text);
    if (found == storages.end() || !found->second.id.dtype) break;
    counts.add(file, next, 8);
    next = saturating_add(next, saturating_add(8, found->second.id.nbytes()));
  }
  const ReadAhead ahead(counts);
  for (const pickle::Node* key : keys.items) {
    const auto found = storages.find(key->text);
    if (found == storages.end() || found->second.offset)
      fail_in(source, "the list of storages is corrupt at {}", quote(key->text));
    const StorageId& id = found->second.id;
    if (!id.dtype)
      fail_in<UnsupportedError>(source, "a storage has the type {}, which tensorferry does not read", quote(id.type));
    if (saturating_add(position, 8) <= source.size() &&
        load<uint64_t>(read_string(source, position, 8).data()) != id.count) {
      fail_in(source, "byte {}: storage {} does not have the {} elements that the pickle declares", position,
              quote(id.key), id.count);
    }
    found->second.offset = saturating_add(position, 8);
    position = saturating_add(*found->second.offset, id.nbytes());
  }
  return storages;
}

Archive open(const OpenContext& context) {
  const Source& source = *context.source;
  const std::string where = source.name();
  Cursor in(source, 0, [&](uint64_t reach) { check_metadata_size(context.options.limits, where, reach); });
  std::deque<pickle::Node> nodes;
  pickle::read(in, nodes, context.options);
  if (const int64_t version = pickle::read(in, nodes, context.options).integer; version != 1001) {
    fail_in<UnsupportedError>(source, "version {} of PyTorch's legacy format is unknown", version);
  }
  pickle::read(in, nodes, context.options);
  const pickle::Node& root = pickle::read(in, nodes, context.options);
  const pickle::Node& keys = pickle::read(in, nodes, context.options);
  const std::map<std::string, Stored> storages = locate_storages(context.source, nodes, keys, in.position());

  const auto extent = plain_extent(context.source);
  CutFinder cuts(source);
  const auto find_storage = [&](const StorageId& id, const std::string& tensor) {
    const Stored& stored = storages.at(id.key);
    if (!stored.offset || id.nbytes() > stored.id.nbytes())
      fail_in(source, "the storage of tensor {} is missing", quote(tensor));
    cuts.note(tensor, saturating_add(*stored.offset, stored.id.nbytes()));
    return Storage{extent, *stored.offset};
  };
  Archive archive;
  flatten(context, nodes, root, "", find_storage, archive);
  cuts.check();
  // torch.save may be called several times on one open file.
  uint64_t end = in.position();
  for (const auto& [key, stored] : storages) {
    if (stored.offset) end = std::max(end, saturating_add(*stored.offset, stored.id.nbytes()));
  }
  if (end < source.size() &&
      starts_legacy(read_string(source, end, std::min<uint64_t>(source.size() - end, kProbeBytes)))) {
    inexact(context.options,
            "{}: it holds several checkpoints end to end, and only the first is read; save each to a file of its own",
            printable(where));
  }
  return archive;
}

}  // namespace

constexpr Format kLegacy{.name = kName, .probe = starts_legacy, .open = open};

}  // namespace ferry::pytorch

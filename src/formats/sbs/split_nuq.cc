#include "formats/sbs/split_nuq.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "io/sources.h"
#include "tensorferry/sbs.h"

namespace ferry::sbs {
namespace {

constexpr uint64_t kTableBytes = 16;
constexpr uint64_t kIndexBytes = 128;
constexpr uint64_t kGroupBytes = kTableBytes + kIndexBytes;
constexpr uint64_t kProbedGroups = 8;

// Whether 16 bytes could be a table: ascending SFP codes (a sign bit and a magnitude) after any unused entries, which
// are 0.
bool ascends(std::string_view table) {
  table.remove_prefix(std::min(table.find_first_not_of('\0'), table.size()));
  return std::ranges::is_sorted(table, {}, [](char code) { return (code & 0x80) != 0 ? -(code & 0x7F) : code & 0x7F; });
}

// Whether 16 bytes ascend and have at least 8 distinct values. Ascending alone does not prove a table, since the
// indices of constant or sorted weights ascend too, but those have few distinct bytes.
bool is_varied_table(std::string table) {
  table.erase(0, table.find_first_not_of('\0'));
  return ascends(table) && std::unique(table.begin(), table.end()) - table.begin() >= 8;
}

// Returns each table followed by its group's indices. The last group may be short.
std::vector<std::byte> interleave(std::span<const std::byte> tables, std::span<const std::byte> indices) {
  std::vector<std::byte> groups;
  groups.reserve(tables.size() + indices.size());
  for (; !tables.empty(); tables = tables.subspan(kTableBytes)) {
    const auto own = indices.first(std::min<size_t>(indices.size(), kIndexBytes));
    indices = indices.subspan(own.size());
    for (const auto part : {tables.first(kTableBytes), own}) groups.insert(groups.end(), part.begin(), part.end());
  }
  return groups;
}

class Interleaved final : public Source {
 public:
  Interleaved(std::shared_ptr<const Source> file, const Blob& blob)
      : file_(std::move(file)), start_(blob.offset), groups_(blob.size / kGroupBytes) {}

  std::string name() const override { return file_->name(); }
  uint64_t size() const override { return groups_ * kGroupBytes; }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    constexpr uint64_t kGroupsAtOnce = 4096;
    while (!out.empty()) {
      const uint64_t first = offset / kGroupBytes;
      const uint64_t count = std::min((offset + out.size() - 1) / kGroupBytes + 1 - first, kGroupsAtOnce);
      const std::string tables = read_string(*file_, start_ + first * kTableBytes, count * kTableBytes);
      const std::string indices =
          read_string(*file_, start_ + groups_ * kTableBytes + first * kIndexBytes, count * kIndexBytes);
      const auto groups = interleave(std::as_bytes(std::span(tables)), std::as_bytes(std::span(indices)));
      const auto available = std::span(groups).subspan(offset % kGroupBytes);
      const size_t size = std::min(available.size(), out.size());
      std::ranges::copy(available.first(size), out.begin());
      out = out.subspan(size);
      offset += size;
    }
  }

 private:
  std::shared_ptr<const Source> file_;
  uint64_t start_;
  uint64_t groups_;
};

}  // namespace

std::optional<bool> is_split_nuq(const Source& file, const Blob& blob) {
  if (blob.size < kGroupBytes + kTableBytes) return std::nullopt;
  const std::string bytes = read_string(file, blob.offset, kGroupBytes + kTableBytes);
  if (blob.size < kProbedGroups * kGroupBytes) {
    // A short blob has too few tables to count. It is split if it has no second table where today's layout does.
    if (is_varied_table(bytes.substr(0, kTableBytes)) && !ascends(bytes.substr(kGroupBytes))) return true;
    return std::nullopt;
  }
  // Both layouts start with a table, which is followed either by its indices or by the next tables.
  uint64_t tables = 0;
  for (size_t at = 0; at < kProbedGroups * kTableBytes; at += kTableBytes)
    tables += is_varied_table(bytes.substr(at, kTableBytes)) ? 1 : 0;
  if (tables == 0) return std::nullopt;
  return tables > 2;
}

std::shared_ptr<const Source> interleaved_nuq(std::shared_ptr<const Source> file, const Blob& blob) {
  // The run of tables is padded to a multiple of 64 bytes, or four tables. So a blob with no padding has a multiple of
  // four groups.
  return blob.size % (4 * kGroupBytes) == 0 ? std::make_shared<Interleaved>(std::move(file), blob) : nullptr;
}

std::vector<std::byte> interleave_nuq(std::span<const std::byte> split, uint64_t count) {
  const uint64_t table_bytes = ceil_div(count, 2 * kIndexBytes) * kTableBytes;
  const uint64_t first_index = round_up(table_bytes, 64);
  if (const uint64_t size = saturating_add(first_index, ceil_div(count, 2)); split.size() != size)
    fail<std::invalid_argument>("{} of split NUQ take {} bytes, not {}", count_of(count, "value"), size, split.size());
  return interleave(split.first(table_bytes), split.subspan(first_index));
}

}  // namespace ferry::sbs

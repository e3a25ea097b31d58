// Prefetching happens in two steps. ReadList::requests turns a job's reads into HTTP requests: it takes up to 16 MiB of
// reads at a time, merges those that are close in the file, and splits ranges of over 8 MiB. ReadAhead::Window then
// slides over the requests, keeping up to 96 MiB or 256 of them prefetched but unread. When the job first reads from a
// request, that request leaves the window and later ones start.
#include "io/read_ahead.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>
#include <span>

#include "base/arithmetic.h"

namespace ferry {
namespace {

using Entry = ReadList::Entry;

constexpr uint64_t kGapWorthFetching = 64 << 10;
constexpr uint64_t kLongestRequest = 8 << 20;
constexpr uint64_t kWindowBytes = 96 << 20;
constexpr size_t kWindowRequests = 256;

bool absorbs(Entry& entry, const std::shared_ptr<const Source>& source, ByteRange next) {
  ByteRange& range = entry.range;
  if (entry.source != source || next.offset < range.offset || next.offset > range.end() + kGapWorthFetching)
    return false;
  range.size = std::max(range.end(), next.end()) - range.offset;
  return true;
}

// Merges ranges that are close in the same file. Each result's key is the lowest index among the entries that it
// merges.
std::map<size_t, Entry> merged(std::span<const Entry> entries) {
  std::vector<size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::tie(entries[i].source, entries[i].range.offset); });
  std::map<size_t, Entry> results;
  for (size_t at = 0; at < order.size();) {
    size_t first = order[at];
    Entry entry = entries[first];
    for (++at; at < order.size() && absorbs(entry, entries[order[at]].source, entries[order[at]].range); ++at)
      first = std::min(first, order[at]);
    results.emplace(first, std::move(entry));
  }
  return results;
}

void add_cut(const Entry& entry, std::vector<Entry>& requests) {
  const ByteRange range = entry.range;
  for (uint64_t done = 0; done < range.size; done += kLongestRequest)
    requests.push_back({entry.source, {range.offset + done, std::min(kLongestRequest, range.size - done)}});
}

}  // namespace

void ReadList::add(const std::shared_ptr<const Source>& source, uint64_t offset, uint64_t size) {
  if (size == 0 || !source->is_remote() || offset >= source->size()) return;
  const ByteRange range{offset, std::min(size, source->size() - offset)};
  if (entries_.empty() || !absorbs(entries_.back(), source, range)) entries_.push_back({source, range});
}

std::vector<Entry> ReadList::requests() const {
  constexpr uint64_t kMostReordered = 2 * kLongestRequest;
  std::vector<Entry> requests;
  for (size_t first = 0, end = 0; first < entries_.size(); first = end) {
    uint64_t bytes = entries_[end++].range.size;
    for (; end < entries_.size() && (bytes += entries_[end].range.size) <= kMostReordered;) ++end;
    for (const auto& [place, entry] : merged(std::span(entries_).subspan(first, end - first))) add_cut(entry, requests);
  }
  return requests;
}

class ReadAhead::Window : public std::enable_shared_from_this<Window> {
 public:
  explicit Window(std::vector<Entry> requests) : requests_(std::move(requests)) {}

  void advance() {
    const std::lock_guard lock(mutex_);
    for (; next_ < requests_.size() && unread_bytes_ < kWindowBytes && unread_.size() < kWindowRequests; ++next_) {
      const auto& [source, range] = requests_[next_];
      const auto on_read = [weak = weak_from_this(), index = next_] {
        if (const std::shared_ptr<Window> window = weak.lock()) window->pass(index);
      };
      unread_[next_] = {source->prefetch(range.offset, range.size, on_read), started_bytes_};
      unread_bytes_ += range.size;
      started_bytes_ += range.size;
    }
  }

 private:
  struct Unread {
    std::shared_ptr<void> ticket;
    uint64_t position;  // The total size of all earlier requests.
  };

  // Marks a request as read, and starts more. Unread requests that the job has left far behind are given up.
  void pass(size_t index) {
    std::unique_lock lock(mutex_);
    if (const auto found = unread_.find(index); found != unread_.end()) {
      const uint64_t position = found->second.position;
      drop(found);
      while (!unread_.empty() && (unread_.begin()->second.position + 2 * kWindowBytes < position ||
                                  unread_.begin()->first + 4 * kWindowRequests < index))
        drop(unread_.begin());
    }
    lock.unlock();
    advance();
  }

  void drop(std::map<size_t, Unread>::iterator place) {
    unread_bytes_ -= requests_[place->first].range.size;
    unread_.erase(place);
  }

  const std::vector<Entry> requests_;
  std::mutex mutex_;
  std::map<size_t, Unread> unread_;
  size_t next_ = 0;
  uint64_t unread_bytes_ = 0;
  uint64_t started_bytes_ = 0;
};

ReadAhead::ReadAhead(const ReadList& reads) {
  std::vector<Entry> requests = reads.requests();
  if (requests.empty()) return;
  window_ = std::make_shared<Window>(std::move(requests));
  window_->advance();
}

}  // namespace ferry

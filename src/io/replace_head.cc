// The kept bytes take the cheapest way that the system has:
//
// 1. If they move by whole blocks, the file system is asked to share their extents.
// 2. A long run is written straight to a local disk. It has to be flushed anyway, so the page cache would only add a
//    copy, and push other files out of memory.
// 3. The kernel copies the rest, which a file server can do by itself, or failing that a buffer does. Each piece is
//    sent to the disk at once, so the final flush has little left to wait for.
#include "io/replace_head.h"

#include <algorithm>
#include <atomic>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "base/workers.h"
#include "io/file_sink.h"

namespace ferry {
namespace {

// Moves the bytes after a file's old head to their place after the new head.
class TailCopier {
 public:
  // `on_piece` gets the offset in the old file up to which the work is done.
  TailCopier(const File& from, const File& to, const NewHead& head, std::function<void(uint64_t)> on_piece)
      : from_(from), to_(to), head_(head), on_piece_(std::move(on_piece)) {}

  // Returns how many bytes were shared and not copied. `end` is the size of the old file.
  uint64_t run(uint64_t end) {
    constexpr uint64_t kLargestBlock = 128 << 10;  // That of ZFS.
    const uint64_t boundary = round_up(head_.old_end, kLargestBlock);
    const bool is_shared = boundary < end && moved(boundary) % kSharedBlockSize == 0 &&
                           to_.share_rest_of(from_, boundary, moved(boundary));
    const uint64_t copied_end = is_shared ? boundary : end;
    for (uint64_t offset = head_.old_end; offset < copied_end;) {
      const auto [start, hole] = from_.next_data(offset, copied_end);
      if (start < hole) copy_extent(start, hole);
      offset = hole;
    }
    return end - copied_end;
  }

 private:
  static constexpr uint64_t kPieceSize = 4 << 20;

  uint64_t moved(uint64_t offset) const { return head_.new_end + (offset - head_.old_end); }

  void copy_extent(uint64_t start, uint64_t end) {
    constexpr uint64_t kWorthBypassing = 64 << 20;
    to_.allocate(end - start, moved(start));
    if (end - start < kWorthBypassing) return copy_cached(start, end);
    const uint64_t first = start + padding_for(moved(start), kPieceSize);
    const uint64_t last = end - moved(end) % kPieceSize;
    copy_cached(start, first);
    if (!to_.bypass_cache(true)) return copy_cached(first, end);
    copy_direct(first, last);
    to_.bypass_cache(false);
    copy_cached(last, end);
  }

  void copy_cached(uint64_t offset, uint64_t end) {
    while (offset < end) {
      // A piece ends at a page of the new file, since a write to a page that is on its way to the disk would wait.
      const uint64_t size = std::min(end - offset, kPieceSize - moved(offset) % kPieceSize);
      const uint64_t by_kernel = to_.copy_from(from_, offset, moved(offset), size);
      buffer_.resize(size - by_kernel);
      copy_through(writable_bytes_of(buffer_), offset + by_kernel);
      to_.start_sync(moved(offset), size);
      offset += size;
      on_piece_(offset);
    }
  }

  // The range is whole pieces of the new file. Each write waits for the disk, so it takes several threads to keep the
  // disk busy. Meanwhile they free the old file's cached pages, which would otherwise delay its deletion.
  void copy_direct(uint64_t start, uint64_t end) const {
    constexpr unsigned kWriters = 3;
    constexpr uint64_t kLag = 8 * kPieceSize;  // No writer still needs what lies this far back.
    constexpr uint64_t kHugePage = 2 << 20;
    std::atomic<uint64_t> next = start;
    std::atomic<uint64_t> done = start;
    const auto copy_pieces = [&](const Poll& poll) {
      const Pages buffer = Pages::allocate(kPieceSize, kHugePage);
      for (uint64_t offset = 0; (offset = next.fetch_add(kPieceSize)) < end; done += kPieceSize) {
        poll();
        copy_through({buffer.data(), kPieceSize}, offset);
        if (offset >= kLag) from_.drop_cache(offset - kLag - offset % kPieceSize, kPieceSize);
      }
    };
    const Poll report = [&] { on_piece_(done); };
    run_workers(kWriters, report, copy_pieces);
  }

  void copy_through(std::span<std::byte> buffer, uint64_t offset) const {
    if (from_.read(offset, buffer) != buffer.size())
      fail<TruncatedError>("{}: truncated while it was being edited", printable(from_.label()));
    to_.write(moved(offset), buffer);
  }

  const File& from_;
  const File& to_;
  const NewHead& head_;
  std::function<void(uint64_t)> on_piece_;
  std::string buffer_;
};

}  // namespace

void OriginalFile::check_unchanged() const {
  if (file_.state() != state_ || identify(path_) != state_.id)
    fail<Error>("{}: another program has changed the file, so this edit was not made; run it again", printable(path_));
}

uint64_t OriginalFile::replace_head(const NewHead& head, const std::function<void(uint64_t, uint64_t)>& on_progress) {
  // Without the lock, two edits could both pass the last check, and the later rename would undo the earlier one.
  if (!file_.try_lock())
    fail<Error>("{}: another program has locked the file, so this edit was not made; run it again", printable(path_));
  const uint64_t total = state_.size - head.old_end;
  const auto on_piece = [&](uint64_t offset) {
    on_progress(offset - head.old_end, total);
    check_unchanged();
  };
  on_piece(head.old_end);

  FileSink sink(path_, {.sync = true, .clone_of = head.old_end == head.new_end ? &file_ : nullptr});
  const File& output = sink.file();
  output.copy_attributes_from(file_);
  output.truncate(size_with(head));
  output.write(0, bytes_of(head.bytes));
  if (sink.is_clone()) output.write(head.bytes.size(), bytes_of(std::string(head.new_end - head.bytes.size(), '\0')));
  const uint64_t shared = sink.is_clone() ? total : TailCopier(file_, output, head, on_piece).run(state_.size);
  output.copy_access_from(path_);  // A long copy leaves time for a chmod.
  sink.flush();
  on_piece(state_.size);
  file_.release_for_rename();
  sink.commit();
  return shared;
}

}  // namespace ferry

// Every offset in a file follows from the shapes, so tensors can be written in any order. Each tensor is a Pass, which
// cuts it into pieces. Workers claim pieces in file order; a worker reads its piece, converts it and writes it at its
// offset. The gaps, which hold the headers, are written last. Three cases constrain the order:
//
// - A sequential tensor, such as a deflated zip member, is held by one worker while it reads. The other workers go on
//   to later tensors, so several such tensors stream at once.
// - When a layer is quantized to several tensors (a MultipartTensor), its dependent parts, such as the scales, start
//   only when its first part, the codes, is finished.
// - Compressed pieces have no offsets in advance, so a worker holds its piece until all earlier pieces have offsets.
#include "engine/fill.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/workers.h"
#include "codecs/crc.h"
#include "tensor/pass.h"

namespace ferry {
namespace {

// A tensor that is being written.
struct Task {
  // `offset` is the tensor's place in the file. It is empty if the pieces are appended in order.
  Task(size_t position, const OutputTensor& output, std::optional<uint64_t> offset)
      : index(position),
        pass(output.source, output.encoding, offset ? Pass::Order::kAny : Pass::Order::kRowMajor, output.pass_options) {
    if (offset) pass.align_to(*offset);
    unfinished = pass.pieces();
  }

  const size_t index;
  Pass pass;
  std::atomic<uint64_t> unfinished;
  std::atomic<uint32_t> crc = 0;
  std::atomic<bool> given_up = false;
  // The filler's mutex guards these two.
  uint64_t next_piece = 0;
  bool held = false;  // A worker is opening the tensor, or is reading a piece of a sequential tensor.
};

struct Claim {
  std::shared_ptr<Task> task;
  uint64_t piece;
  uint64_t count;
  uint64_t turn;  // The claim's position among all claims, which is the order of compressed pieces.
};

class Filler {
 public:
  Filler(const Layout& layout, Sink& sink, const FillOptions& options, bool is_remote)
      : layout_(layout),
        sink_(sink),
        options_(options),
        is_remote_(is_remote),
        placed_(layout.place()),
        results_(placed_.size()) {
    for (size_t i = 0; i < placed_.size(); ++i) {
      const OutputTensor& tensor = layout.tensors[i];
      tensor.is_dependent ? dependents_[tensor.part_of.get()].push_back(i) : ready_.push_back(i);
    }
  }

  FillResult run() {
    constexpr uint64_t kWorthAThread = 256 << 10;
    if (!layout_.compress) sink_.reserve(layout_.size());
    uint64_t bytes = 0;
    for (const OutputTensor& tensor : layout_.tensors)
      bytes = saturating_add(bytes, std::max(tensor.nbytes(), tensor.source.nbytes()));
    const uint64_t useful = bytes / kWorthAThread + placed_.size() / 64 + 1;
    run_workers(
        worker_count(options_.threads, useful), [this] { progress_(done_); }, [this](const Poll& poll) { work(poll); });
    return {layout_.gap_bytes ? write_gaps() : layout_.size(), std::move(results_)};
  }

 private:
  void work(const Poll& poll) {
    const std::unique_ptr<Outlet> outlet = options_.outlet ? options_.outlet() : nullptr;
    while (std::optional<Claim> claim = next_claim(poll)) {
      for (; claim->count > 0; --claim->count, ++claim->piece) attempt(*claim, outlet.get(), poll);
    }
    if (outlet) outlet->close();
  }

  // Waits briefly for a change, and then polls, so that another worker's failure or the caller can stop the wait.
  void wait(std::unique_lock<std::mutex>& lock, const Poll& poll) {
    constexpr std::chrono::milliseconds kLongestWait(10);
    changed_.wait_for(lock, kLongestWait);
    lock.unlock();
    poll();
    lock.lock();
  }

  // When the job fills memory or an outlet, a worker claims about 8 MiB of pieces at once. Otherwise several threads
  // would fault in the same huge page together, and the OS would zero a page for each of them. An outlet can also send
  // neighbouring pieces in one copy. A worker claims a single piece if the tensor is sequential, if it is being
  // quantized, which is slow, or if the job reads a remote file, where workers that are far apart would outrun the
  // read-ahead.
  uint64_t pieces_per_claim(const Task& task) const {
    constexpr uint64_t kSeveralHugePages = 8 << 20;
    if ((!options_.memory && !options_.outlet) || is_remote_ || task.pass.sequential() || task.pass.quantizes())
      return 1;
    const uint64_t piece_bytes = layout_.tensors[task.index].nbytes() / task.pass.pieces() + 1;
    return std::min(ceil_div(kSeveralHugePages, piece_bytes), task.pass.pieces() - task.next_piece);
  }

  std::optional<Claim> next_claim(const Poll& poll) {
    poll();
    std::unique_lock lock(mutex_);
    while (true) {
      if (const auto free = std::ranges::find(open_, false, &Task::held); free != open_.end()) {
        Claim claim{*free, (*free)->next_piece, pieces_per_claim(**free), claimed_++};
        claim.task->next_piece += claim.count;
        claim.task->held = claim.piece == 0 || claim.task->pass.sequential();
        if (claim.task->next_piece == claim.task->pass.pieces()) open_.erase(free);
        return claim;
      }
      if (!ready_.empty() && (open_.empty() || !layout_.compress)) {
        const size_t next = ready_.front();
        const auto offset = layout_.compress ? std::nullopt : std::optional(placed_[next].offset);
        open_.push_back(std::make_shared<Task>(next, layout_.tensors[next], offset));
        ready_.pop_front();
      } else if (open_.empty() && dependents_.empty()) {
        return std::nullopt;
      } else {
        wait(lock, poll);
      }
    }
  }

  void release(Task& task) {
    const std::lock_guard lock(mutex_);
    task.held = false;
    changed_.notify_all();
  }

  void attempt(const Claim& claim, Outlet* outlet, const Poll& poll) {
    Task& task = *claim.task;
    try {
      if (!task.given_up) return process(claim, outlet, poll);
    } catch (const Error& error) {
      Observer* observer = layout_.tensors[task.index].pass_options.observer.get();
      if (observer == nullptr || !observer->forgives(error)) throw;
      task.given_up = true;
    }
    release(task);
  }

  void process(const Claim& claim, Outlet* outlet, const Poll& poll) {
    Task& task = *claim.task;
    if (claim.piece == 0) task.pass.open(poll);
    const bool sequential = task.pass.sequential();
    if (claim.piece == 0 && !sequential) release(task);

    const uint64_t nbytes = layout_.tensors[task.index].nbytes();
    std::string compressed;
    const auto emit = [&](uint64_t offset, std::span<const std::byte> bytes) {
      if (layout_.checksums) task.crc ^= crc32_share(crc32_of(bytes), nbytes - offset - bytes.size());
      if (layout_.compress) {
        compressed = layout_.compress(bytes);
      } else if (outlet != nullptr) {
        outlet->send(task.index, offset, bytes);
      } else {
        sink_.write(placed_[task.index].offset + offset, bytes);
      }
    };
    const auto after_read = [&] {
      if (sequential) release(task);
    };
    const auto room = [outlet](uint64_t size) { return outlet != nullptr ? outlet->room(size) : nullptr; };
    done_ +=
        task.pass.run(claim.piece, {options_.memory ? options_.memory(task.index) : nullptr, emit, after_read, room});
    if (layout_.compress) sink_.write(take_room(claim, compressed.size(), poll), bytes_of(compressed));

    if (--task.unfinished == 0) {
      results_[task.index] = task.pass.finish(options_.verify, poll);
      placed_[task.index].crc = task.crc;
      placed_[task.index].scale = results_[task.index].scale;
      if (const OutputTensor& tensor = layout_.tensors[task.index]; tensor.part_of) start_dependents(*tensor.part_of);
    }
  }

  // Dependent parts go before all other tensors, so that the temporary data that they are made from is soon freed.
  void start_dependents(const MultipartTensor& whole) {
    const std::lock_guard lock(mutex_);
    if (const auto waiting = dependents_.extract(&whole))
      ready_.insert(ready_.begin(), waiting.mapped().begin(), waiting.mapped().end());
    changed_.notify_all();
  }

  // Waits until all earlier compressed pieces have their places in the file, and returns the offset for this piece.
  uint64_t take_room(const Claim& claim, uint64_t size, const Poll& poll) {
    std::unique_lock lock(mutex_);
    while (appended_ != claim.turn) wait(lock, poll);
    Placed& placed = placed_[claim.task->index];
    if (claim.piece == 0) {
      end_ += layout_.gap_size(claim.task->index, end_);
      placed.offset = end_;
    }
    end_ += size;
    placed.size = end_ - placed.offset;
    ++appended_;
    changed_.notify_all();
    return end_ - size;
  }

  // Returns the size of the file.
  uint64_t write_gaps() {
    constexpr uint64_t kMostZeros = 1 << 20;
    uint64_t offset = 0;
    for (size_t i = 0; i <= placed_.size(); ++i) {
      std::string bytes = layout_.gap_bytes(i, placed_);
      const uint64_t end = offset + std::max<uint64_t>(layout_.gap_size(i, offset), bytes.size());
      for (; offset < end; bytes.clear()) {
        progress_(done_);
        bytes.resize(std::min(end - offset, bytes.size() + kMostZeros), '\0');
        sink_.write(offset, bytes_of(bytes));
        offset += bytes.size();
      }
      if (i < placed_.size()) offset += placed_[i].size;
    }
    return offset;
  }

  const Layout& layout_;
  Sink& sink_;
  const FillOptions& options_;
  const bool is_remote_;
  std::vector<Placed> placed_;
  std::vector<PassResult> results_;

  ThrottledProgress progress_{options_.on_progress};
  std::atomic<uint64_t> done_ = 0;

  std::mutex mutex_;  // Guards all the members below.
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Task>> open_;  // The tensors that still have unclaimed pieces.
  std::deque<size_t> ready_;                 // The tensors that may be opened next.
  std::unordered_map<const MultipartTensor*, std::vector<size_t>> dependents_;
  uint64_t claimed_ = 0;
  uint64_t appended_ = 0;
  uint64_t end_ = 0;
};

}  // namespace

FillResult fill(const Layout& layout, Sink& sink, const FillOptions& options) {
  if (layout.pack) return stage_and_pack(layout, sink, options);
  ReadList reads;
  for (const OutputTensor& tensor : layout.tensors) tensor.list_reads(reads);
  const ReadAhead ahead(reads);
  return Filler(layout, sink, options, !ahead.empty()).run();
}

}  // namespace ferry

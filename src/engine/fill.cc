// Every offset in a file follows from the shapes, so tensors can be written in any order, and to any number of files at
// once. Each tensor is a Pass, which cuts it into pieces. Workers claim pieces in the order of the files; a worker
// reads its piece, converts it to each encoding that some file wants, and writes it at its offset in each file. The
// gaps, which hold the headers, are written last. Three cases constrain the order:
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
#include <functional>
#include <mutex>
#include <optional>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/workers.h"
#include "codecs/crc.h"
#include "engine/readings.h"
#include "tensor/pass.h"

namespace ferry {
namespace {

// A file that is being written.
struct FileInWork {
  explicit FileInWork(const FillFile& file) : request(file), layout(file.layout), unfinished(layout.tensors.size()) {}

  const FillFile& request;
  const Layout& layout;
  std::atomic<size_t> unfinished;  // Counts tensors.
  Sink* sink = nullptr;            // Null until the file is opened.
  bool is_closed = false;
  std::vector<Placed> placed;
  std::vector<PassResult> results;
  // These three are for compressed pieces, and the filler's mutex guards them.
  uint64_t claimed = 0;
  uint64_t appended = 0;
  uint64_t end = 0;
};

// A tensor that is being written. It has several slots only if its bytes go to sinks as they are, with no compression,
// checksum, memory or outlet.
struct Task {
  Task(Reading all, std::vector<PassTarget> targets, FileInWork& first_file)
      : slots(all),
        file(first_file),
        index(all[0].tensor),
        pass(std::move(targets), file.layout.compress ? Pass::Order::kRowMajor : Pass::Order::kAny) {
    if (!file.layout.compress) pass.align_to(file.placed[index].offset);
    unfinished = pass.pieces();
  }

  const OutputTensor& tensor() const { return file.layout.tensors[index]; }

  const Reading slots;
  // These two are those of the first slot.
  FileInWork& file;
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
  uint64_t turn;  // The claim's position among the claims of its file, which is the order of compressed pieces.
};

class Filler {
 public:
  Filler(std::span<const FillFile> files, const FillOptions& options)
      : options_(options),
        requests_(files),
        files_(files.begin(), files.end()),
        unopened_(files.size()),
        readings_(plan_readings(files)),
        ahead_(std::exchange(readings_.remote, {})) {}

  void run() {
    const Poll report = [this] { progress_(done_); };
    if (!readings_.ready.empty()) {
      start_next_task();
      run_workers(worker_count(options_.threads, useful_workers()), report, [this](const Poll& poll) { work(poll); });
    }
    for (FileInWork& file : files_) {
      if (file.sink == nullptr) open(file);
      if (!file.is_closed) close(file, report);
    }
  }

 private:
  uint64_t useful_workers() const {
    constexpr uint64_t kWorthAThread = 256 << 10;
    uint64_t bytes = 0;
    uint64_t tensors = 0;
    for (const FileInWork& file : files_) {
      tensors += file.layout.tensors.size();
      for (const OutputTensor& tensor : file.layout.tensors)
        bytes = saturating_add(bytes, std::max(tensor.nbytes(), tensor.source.nbytes()));
    }
    return bytes / kWorthAThread + tensors / 64 + 1;
  }

  void open(FileInWork& file) {
    file.placed = file.layout.place();
    file.results.resize(file.placed.size());
    file.sink = &file.request.open();
    if (!file.layout.compress) file.sink->reserve(file.layout.size());
    --unopened_;
  }

  static void close(FileInWork& file, const Poll& poll) {
    const uint64_t size = file.layout.gap_bytes ? write_gaps(file, poll) : file.layout.size();
    file.is_closed = true;
    file.placed = std::vector<Placed>();
    file.request.close({size, std::move(file.results)});
  }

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
    if ((!options_.memory && !options_.outlet) || !ahead_.empty() || task.pass.sequential() || task.pass.quantizes())
      return 1;
    const uint64_t piece_bytes = task.tensor().nbytes() / task.pass.pieces() + 1;
    return std::min(ceil_div(kSeveralHugePages, piece_bytes), task.pass.pieces() - task.next_piece);
  }

  void start_next_task() {
    const Reading reading = readings_.ready.front();
    for (const Slot& slot : reading) {
      if (files_[slot.file].sink == nullptr) open(files_[slot.file]);
    }
    open_.push_back(std::make_shared<Task>(reading, merge_targets(requests_, reading), files_[reading[0].file]));
    readings_.ready.pop_front();
  }

  std::optional<Claim> next_claim(const Poll& poll) {
    poll();
    std::unique_lock lock(mutex_);
    while (true) {
      if (const auto free = std::ranges::find(open_, false, &Task::held); free != open_.end()) {
        Claim claim{*free, (*free)->next_piece, pieces_per_claim(**free), (*free)->file.claimed++};
        claim.task->next_piece += claim.count;
        claim.task->held = claim.piece == 0 || claim.task->pass.sequential();
        if (claim.task->next_piece == claim.task->pass.pieces()) open_.erase(free);
        return claim;
      }
      const std::deque<Reading>& ready = readings_.ready;
      if (!ready.empty() && (open_.empty() || !files_[ready.front()[0].file].layout.compress)) {
        start_next_task();
      } else if (open_.empty() && readings_.dependents.empty()) {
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
      Observer* observer = task.tensor().pass_options.observer.get();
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

    const Layout& layout = task.file.layout;
    std::string compressed;
    const auto emit = [&](size_t target, uint64_t offset, std::span<const std::byte> bytes) {
      if (layout.checksums) task.crc ^= crc32_share(crc32_of(bytes), task.tensor().nbytes() - offset - bytes.size());
      if (layout.compress) {
        compressed = layout.compress(bytes);
      } else if (outlet != nullptr) {
        outlet->send(task.index, offset, bytes);
      } else {
        write(task, target, offset, bytes);
      }
    };
    const auto after_read = [&] {
      if (sequential) release(task);
    };
    const auto room = [outlet](uint64_t size) { return outlet != nullptr ? outlet->room(size) : nullptr; };
    std::byte* const memory = options_.memory ? options_.memory(task.index) : nullptr;
    if (outlet != nullptr) outlet->expect(task.index);
    // A std::function that holds a reference allocates nothing.
    const uint64_t values = task.pass.run(claim.piece, {memory, std::cref(emit), std::cref(after_read), room});
    for (const Slot& slot : task.slots) done_ += files_[slot.file].layout.tensors[slot.tensor].encoding.nbytes(values);
    if (layout.compress) task.file.sink->write(take_room(claim, compressed.size(), poll), bytes_of(compressed));
    if (--task.unfinished == 0) finish(task, poll);
  }

  void write(const Task& task, size_t target, uint64_t offset, std::span<const std::byte> bytes) const {
    for (const Slot& slot : task.slots) {
      const FileInWork& file = files_[slot.file];
      if (slot.target == target) file.sink->write(file.placed[slot.tensor].offset + offset, bytes);
    }
  }

  void finish(Task& task, const Poll& poll) {
    task.pass.finish(options_.verify, poll);
    if (const auto& whole = task.tensor().part_of) start_dependents(*whole);
    for (const Slot& slot : task.slots) {
      FileInWork& file = files_[slot.file];
      file.results[slot.tensor] = task.pass.result(slot.target);
      file.placed[slot.tensor].crc = task.crc;
      file.placed[slot.tensor].scale = file.results[slot.tensor].scale;
      // The last files are closed one at a time, after the workers, so that only one header is in memory.
      if (--file.unfinished == 0 && unopened_ != 0) close(file, poll);
    }
  }

  // Dependent parts go before all other tensors, so that the temporary data that they are made from is soon freed.
  void start_dependents(const MultipartTensor& whole) {
    const std::lock_guard lock(mutex_);
    if (const auto waiting = readings_.dependents.extract(&whole))
      readings_.ready.insert(readings_.ready.begin(), waiting.mapped().begin(), waiting.mapped().end());
    changed_.notify_all();
  }

  // Waits until all earlier compressed pieces have their places in the file, and returns the offset for this piece.
  uint64_t take_room(const Claim& claim, uint64_t size, const Poll& poll) {
    FileInWork& file = claim.task->file;
    std::unique_lock lock(mutex_);
    while (file.appended != claim.turn) wait(lock, poll);
    Placed& placed = file.placed[claim.task->index];
    if (claim.piece == 0) {
      file.end += file.layout.gap_size(claim.task->index, file.end);
      placed.offset = file.end;
    }
    file.end += size;
    placed.size = file.end - placed.offset;
    ++file.appended;
    changed_.notify_all();
    return file.end - size;
  }

  // Returns the size of the file.
  static uint64_t write_gaps(const FileInWork& file, const Poll& poll) {
    constexpr uint64_t kMostZeros = 1 << 20;
    uint64_t offset = 0;
    const auto append = [&](const std::string& bytes) {
      poll();
      file.sink->write(offset, bytes_of(bytes));
      offset += bytes.size();
    };
    for (size_t i = 0; i <= file.placed.size(); ++i) {
      const uint64_t end = offset + file.layout.gap_size(i, offset);
      if (const std::string bytes = file.layout.gap_bytes(i, file.placed); !bytes.empty()) append(bytes);
      while (offset < end) append(std::string(std::min(end - offset, kMostZeros), '\0'));
      if (i < file.placed.size()) offset += file.placed[i].size;
    }
    return offset;
  }

  const FillOptions& options_;
  const std::span<const FillFile> requests_;
  std::deque<FileInWork> files_;
  std::atomic<size_t> unopened_;

  ThrottledProgress progress_{options_.on_progress};
  std::atomic<uint64_t> done_ = 0;

  std::mutex mutex_;  // Guards the next three members, and the opening of files.
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Task>> open_;  // The tensors that still have unclaimed pieces.
  Readings readings_;                        // The tensors that have not been started.

  const ReadAhead ahead_;
};

}  // namespace

void fill(std::span<const FillFile> files, const FillOptions& options) {
  uint64_t done_before = 0;
  FillOptions step = options;
  step.on_progress = [&](uint64_t done) {
    if (options.on_progress) options.on_progress(done_before + done);
  };
  std::vector<FillFile> together;
  for (const FillFile& file : files) {
    if (file.layout.pack) {
      file.close(stage_and_pack(file.layout, file.open(), step));
      done_before += file.layout.data_size();
    } else {
      together.push_back(file);
    }
  }
  Filler(together, step).run();
}

FillResult fill(const Layout& layout, Sink& sink, const FillOptions& options) {
  FillResult result;
  const FillFile file{layout, [&]() -> Sink& { return sink; }, [&](FillResult own) { result = std::move(own); }};
  fill({&file, 1}, options);
  return result;
}

}  // namespace ferry

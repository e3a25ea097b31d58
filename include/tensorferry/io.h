/// Where bytes come from and where they go. Implement Source or Sink to read or write anything else.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace ferry {

/// A fixed number of bytes, read at offsets. Every method may be called from several threads at once.
class Source {
 public:
  virtual ~Source() = default;

  /// The name that messages give the source, such as a path.
  virtual std::string name() const = 0;
  virtual uint64_t size() const = 0;
  /// Fills all of `out`, or throws. The library asks only for ranges within `size()`.
  virtual void read(uint64_t offset, std::span<std::byte> out) const = 0;
  /// Fills `out` with rows of `width` bytes, whose starts are `pitch` bytes apart. A source overrides this if that is
  /// faster than a `read` for each row.
  virtual void read_rows(uint64_t offset, uint64_t width, uint64_t pitch, std::span<std::byte> out) const {
    for (; !out.empty(); out = out.subspan(width), offset += pitch) read(offset, out.first(width));
  }
  /// Returns a writable view of a range, or null if the source cannot be mapped. Changes to the view reach neither the
  /// source nor another view.
  virtual std::shared_ptr<std::byte> map(uint64_t /*offset*/, uint64_t /*size*/) const { return nullptr; }
  /// Returns all of the bytes if they stay in memory for the source's lifetime, which saves a copy. Otherwise null.
  virtual const std::byte* data() const { return nullptr; }
  /// Returns a text that changes whenever the contents do, such as an ETag, or "" if changes cannot be detected.
  virtual std::string version() const { return {}; }

  /// Whether each read costs a round trip. If so, jobs call `prefetch` for what they will read, a few MiB at a time.
  virtual bool is_remote() const { return false; }
  /// Starts to fetch a range, and keeps its bytes for as long as the result lives. The first read that touches the
  /// range calls `on_read`, with no lock held, so that the job can ask for more.
  virtual std::shared_ptr<void> prefetch(uint64_t /*offset*/, uint64_t /*size*/,
                                         const std::function<void()>& /*on_read*/) const {
    return nullptr;
  }
};

/// Opens a regular file. Reads use pread, and not a memory mapping. A read throws TruncatedError if the file has shrunk
/// since it was opened, and Error if it has changed in another way.
std::shared_ptr<const Source> file_source(const std::string& path);

/// Does the same for a file that is already open. The source duplicates `descriptor`, and never moves its position.
std::shared_ptr<const Source> file_source(int descriptor, const std::string& name);

/// Borrows `bytes`, which must stay valid and unchanged while the source, or a tensor made from it, lives. The source
/// keeps `owner` alive for that time.
std::shared_ptr<const Source> memory_source(std::span<const std::byte> bytes, std::shared_ptr<const void> owner = {});

/// Takes ownership of `bytes`.
std::shared_ptr<const Source> memory_source(std::vector<std::byte>&& bytes);

/// One output, which is committed whole or not at all.
///
/// A job calls `reserve` (if it knows the size), `write` for every byte once, `flush`, then `commit`. It stops at the
/// first exception. A sink that was never committed must leave nothing behind.
class Sink {
 public:
  virtual ~Sink() = default;

  /// Announces the exact final size.
  virtual void reserve(uint64_t /*size*/) {}
  /// May be called from several threads at once, in any order.
  virtual void write(uint64_t offset, std::span<const std::byte> bytes) = 0;
  /// Does the slow part of committing. The job can still be cancelled afterwards.
  virtual void flush() {}
  virtual void commit() = 0;
};

/// Collects the output in memory.
class MemorySink final : public Sink {
 public:
  void reserve(uint64_t size) override;
  void write(uint64_t offset, std::span<const std::byte> bytes) override;
  void commit() override;

  /// Moves the committed output out. The result is empty if no job has committed.
  std::vector<std::byte> take();

 private:
  std::mutex mutex_;
  std::vector<std::byte> pending_;
  std::vector<std::byte> committed_;
};

}  // namespace ferry

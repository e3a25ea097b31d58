// The simulated machine behind the doubles of libcuda.so.1 and libnvtiff.so.0.
//
// It is as lazy as CUDA allows: queued work runs only when something waits for it, so a missing wait gives wrong
// values. Device addresses cannot be dereferenced, and fresh memory holds junk.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#define DOUBLE_EXPORT __attribute__((visibility("default")))

namespace ferry::doubles {

struct Settings {
  int devices = 2;
  uint64_t memory = uint64_t{2} << 30;
  bool kernels_load = true;
  bool kernels_err = false;  // If true, the kernels flip one bit in every value.
  int nvtiff_minor = 8;
  int nvtiff_refusal = 0;     // nvtiffDecodeCheckSupported returns this status.
  bool nvtiff_errs = false;   // If true, nvTIFF decodes every pixel as zero.
  bool nvtiff_writes = true;  // If false, nvTIFF reports success and leaves its output untouched.
  int64_t failing_call = -1;  // The call to fail, counted from 0 over both libraries.
  int failure = 999;
};

struct Log {
  int64_t calls = 0;
  std::string failed_call;
  std::map<std::string, int> counts;
  std::vector<std::string> faults;  // Lists each use that the real libraries forbid.
  uint64_t uploaded_bytes = 0;
  uint64_t most_pinned = 0;
  int host_waits_with_more_queued = 0;
};

struct Queue {
  std::deque<std::function<void()>> pending;
  uint64_t queued = 0;
  uint64_t done = 0;
  int device = 0;

  void push(std::function<void()> work) {
    pending.push_back(std::move(work));
    ++queued;
  }
  void run_to(uint64_t position);
};

class DOUBLE_EXPORT Machine {
 public:
  static Machine& get();

  // Runs one call of either library. A call that is made to fail does nothing, unless it is kWaitsOrFrees: those still
  // do their work, as the real driver does when it reports an earlier error.
  enum Kind { kPlain, kNeedsContext, kWaitsOrFrees };
  int call(const char* name, Kind kind, const std::function<int()>& body);
  int fault(const std::string& what);

  // Registers `object` as a live handle of this kind, and returns the handle.
  template <class T>
  T* create(const char* kind, std::shared_ptr<T> object) {
    live[object.get()] = {kind, object};
    return object.get();
  }
  // Returns a live handle's object. For any other handle, logs a fault and returns null.
  std::shared_ptr<void> find(const void* handle, const std::string& kind);
  int destroy(const void* handle, const std::string& kind);

  // Returns the host memory behind a device range. Logs a fault and returns null unless one allocation holds the range.
  std::byte* resolve(uint64_t address, uint64_t size);
  std::shared_ptr<Queue> queue_of(const void* stream);
  // Returns the current context's device, or -1 if no context is current.
  int device() const;

  // Describes what is still allocated, such as "2 event, 1 pinned memory".
  std::string leaks();
  size_t pending();

  struct Live {
    std::string kind;
    std::shared_ptr<void> object;
  };

  std::recursive_mutex mutex;
  Settings settings;
  Log log;
  std::map<const void*, Live> live;
  std::map<uint64_t, std::vector<std::byte>> memory;
  std::map<const std::byte*, size_t> pinned;
  std::vector<std::shared_ptr<Queue>> queues;
  std::map<std::string, std::shared_ptr<Queue>> default_queues;
  std::map<int, int> retained;
  static std::vector<int>& context_stack();
};

inline Machine& machine() { return Machine::get(); }

}  // namespace ferry::doubles

// Defines the body of a library function: the machine logs the call, and may make it fail.
#define CALL(kind, ...) return machine().call(__func__, kind, [&]() -> int { __VA_ARGS__ })

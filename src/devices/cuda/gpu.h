#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "devices/cuda/context.h"
#include "tensorferry/open.h"

namespace ferry::cuda {

// A buffer of pinned (page-locked) host memory, from which the GPU copies while the host does other work.
struct StagingBuffer {
  static constexpr uint64_t kUsualSize = 4 << 20;
  static constexpr uint64_t kLargestSize = 64 << 20;

  uint64_t size = 0;
  Memory host = {};
  Memory device = {};  // GPU memory of the same size, for quantized blocks. It is null until it is needed.
  Event last_use = {};
};

// Scratch memory on the GPU, which one call uses at a time.
struct Workspace {
  static constexpr uint64_t kMostKept = 512 << 20;

  uint64_t size = 0;
  Memory memory = {};
};

class NvTiff;

struct Kernels {
  std::shared_ptr<CUmod_st> module = {};
  CUfunc_st* decode_blocks = nullptr;
  CUfunc_st* copy_pixels = nullptr;
  std::string failure = {};  // Says why the kernels are unavailable, and is empty if they loaded.
};

// Caches one device's buffers, kernels and nvTIFF decoder, which are slow to create and to free. It is thread-safe.
class Gpu {
 public:
  static std::shared_ptr<Gpu> get(int index);
  // Drops the cache of every device. A cache that a read still uses is freed when that read ends.
  static void release_all();

  explicit Gpu(int index) : context_(std::make_shared<Context>(index)) {}

  const ContextPtr& context() const { return context_; }

  // Returns a buffer of at least `size` bytes that the GPU no longer uses.
  StagingBuffer take_staging(uint64_t size);
  // Puts a buffer in the pool. Its `last_use` event must have been recorded after all work that uses the buffer.
  void give_back(StagingBuffer staging);

  // Returns at least `size` bytes. Give them back once their work is done; a very large workspace is then freed.
  Workspace take_workspace(uint64_t size);
  void give_back(Workspace workspace);

  // Returns the cached decoder, or null if there is none or another read has it.
  std::shared_ptr<NvTiff> take_nvtiff();
  void give_back(std::shared_ptr<NvTiff> nvtiff);

  // Loads the kernels on first use, and warns if the driver cannot load them.
  const Kernels& kernels(const WarningHandler& on_warning);

  // Returns the cached result of comparing the GPU decoder named `key` with the CPU: "" if they agreed, the reason not
  // to use that decoder if they did not, or nothing if it is untested.
  std::optional<std::string> verdict(const std::string& key);
  void set_verdict(const std::string& key, std::string verdict);

 private:
  std::optional<StagingBuffer> take_spare(uint64_t size);

  ContextPtr context_;
  std::mutex mutex_;
  std::vector<StagingBuffer> spares_;  // Oldest first.
  std::vector<Workspace> workspaces_;
  std::shared_ptr<NvTiff> nvtiff_;
  std::optional<Kernels> kernels_;
  std::map<std::string, std::string> verdicts_;
};

// Returns the fat binary of kernels.cu for cuModuleLoadData, or null if the library was built without nvcc.
const void* kernel_image();

}  // namespace ferry::cuda

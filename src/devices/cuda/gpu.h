#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "devices/cuda/context.h"
#include "tensorferry/open.h"

namespace ferry::cuda {

// Pinned memory, from which the GPU copies while the host goes on.
struct Staging {
  static constexpr uint64_t kUsualSize = 4 << 20;
  static constexpr uint64_t kLargestSize = 64 << 20;

  uint64_t size = 0;
  Memory host = {};
  Memory device = {};  // As large, for blocks on their way to a kernel. Null until some are.
  Event last_use = {};
};

// Device memory for one call's own use.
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
  std::string failure = {};  // Why there are none.
};

// What the process keeps for one device, since it is slow to make, and freeing it waits for every stream. Thread-safe.
class Gpu {
 public:
  static std::shared_ptr<Gpu> get(int index);
  // Each is freed when the last read that uses it ends.
  static void release_all();

  explicit Gpu(int index) : context_(std::make_shared<Context>(index)) {}

  const ContextPtr& context() const { return context_; }

  // Of at least that size, and no longer in use.
  Staging take_staging(uint64_t size);
  // Its event must follow all work that uses it.
  void give_back(Staging staging);

  // Of at least that size. It is given back once its work is done, and kept unless it is very large.
  Workspace take_workspace(uint64_t size);
  void give_back(Workspace workspace);

  // Null if there is no idle one.
  std::shared_ptr<NvTiff> take_nvtiff();
  void give_back(std::shared_ptr<NvTiff> nvtiff);

  // Loads them on first use, and warns if the driver cannot.
  const Kernels& kernels(const WarningHandler& on_warning);

  // What is known of the decoder that `key` names: why it is not to be used, or "" if it gave the CPU's values.
  std::optional<std::string> verdict(const std::string& key);
  void set_verdict(const std::string& key, std::string verdict);

 private:
  std::optional<Staging> take_spare(uint64_t size);

  ContextPtr context_;
  std::mutex mutex_;
  std::vector<Staging> spares_;  // Oldest first.
  std::vector<Workspace> workspaces_;
  std::shared_ptr<NvTiff> nvtiff_;
  std::optional<Kernels> kernels_;
  std::map<std::string, std::string> verdicts_;
};

}  // namespace ferry::cuda

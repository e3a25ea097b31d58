// Each distinct segment is one tensor for the engine. If it goes to one run of the host's memory, the engine converts
// it straight into that memory. Otherwise its pieces go to a Router, which copies, uploads or sends them to a GPU.
#include "load/weights_fill.h"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include "devices/cuda/blocks.h"
#include "devices/cuda/upload.h"
#include "engine/losses.h"
#include "load/memory.h"

namespace ferry {
namespace {

// A place that a segment is written to.
struct Delivery {
  size_t memory;
  uint64_t offset;  // The weight's offset in that memory.
  const Scatter* scatter;
  // If the memory is a GPU's, these are the index of its GpuJob, and that of the segment among that job's tensors.
  std::optional<size_t> gpu = {};
  size_t index_on_gpu = 0;
};

struct SegmentJob {
  OutputTensor output;
  std::vector<Delivery> deliveries = {};

  bool is_one_run() const { return deliveries.size() == 1 && deliveries[0].scatter->grid.empty(); }
};

std::vector<SegmentJob> jobs_in_file_order(std::span<const PlacedRecipe> weights) {
  std::map<std::vector<uint64_t>, SegmentJob> by_key;
  for (const auto& [recipe, memory, offset] : weights) {
    for (const Segment& segment : recipe->segments) {
      SegmentJob& job = by_key.try_emplace(segment.key, SegmentJob{{segment.tensor, recipe->encoding}}).first->second;
      job.deliveries.push_back({memory, offset, &segment.scatter});
    }
  }
  std::vector<SegmentJob> jobs;
  jobs.reserve(by_key.size());
  for (auto& [key, job] : by_key) jobs.push_back(std::move(job));
  return jobs;
}

// All that goes to one GPU.
struct GpuJob {
  Device device;
  bool has_callers_stream = false;
  std::vector<size_t> jobs = {};
  std::vector<OutputTensor> tensors = {};
  std::vector<std::byte*> addresses = {};
  std::unique_ptr<cuda::Transfer> transfer = {};
  std::unique_ptr<cuda::Upload> upload = {};
};

class WeightFiller {
 public:
  WeightFiller(std::span<const BackendMemory> memories, std::span<const PlacedRecipe> weights, ReadOptions options)
      : memories_(memories),
        mutexes_(memories.size()),
        jobs_(jobs_in_file_order(weights)),
        options_(std::move(options)) {
    find_gpus();
    assign_stream();
    for (size_t job = 0; job < jobs_.size(); ++job) {
      for (Delivery& delivery : jobs_[job].deliveries) assign_to_gpu(job, delivery);
    }
  }

  void run(uint64_t bytes_before) {
    std::vector<OutputTensor> produced;
    for (const SegmentJob& job : jobs_) produced.push_back(job.output);
    const Layout wanted = memory_layout(produced);
    for (GpuJob& gpu : gpus_) start(gpu, produced);

    // The engine counts the bytes that it produces, which are fewer than those wanted if a GPU decodes them.
    ReadOptions options = options_;
    options.on_progress = [&, total = wanted.data_size()](const Progress& own) {
      const double share = static_cast<double>(own.done) / static_cast<double>(std::max<uint64_t>(own.total, 1));
      const uint64_t done = own.done == own.total ? total : static_cast<uint64_t>(share * static_cast<double>(total));
      if (options_.on_progress) options_.on_progress({bytes_before + done, bytes_before + total});
    };
    const FillOptions places{.memory = [this](size_t job) { return direct_address(jobs_[job]); },
                             .outlet = [this] { return std::make_unique<Router>(*this); }};
    FillResult result = fill_memory(memory_layout(std::move(produced)), places, options);

    for (GpuJob& gpu : gpus_) {
      const std::vector<cuda::Counter> overflows = gpu.upload->overflows();
      for (size_t i = 0; i < gpu.jobs.size(); ++i) result.tensors[gpu.jobs[i]].overflows += overflows[i];
    }
    warn_of_lost_values(wanted, result, options_.on_warning);
    // A finished transfer no longer waits for the caller's stream after a failure, so that one is finished last.
    for (const bool callers : {false, true}) {
      for (GpuJob& gpu : gpus_) {
        if (gpu.has_callers_stream == callers) gpu.transfer->finish();
      }
    }
  }

 private:
  class Router final : public Outlet {
   public:
    explicit Router(WeightFiller& filler) : filler_(filler) {
      for (const GpuJob& gpu : filler.gpus_) to_gpus_.push_back(gpu.upload->make_outlet());
    }

    void expect(size_t job) override {
      const std::vector<Delivery>& deliveries = filler_.jobs_[job].deliveries;
      const std::optional<size_t> gpu = deliveries[0].gpu;
      lender_ = deliveries.size() == 1 && gpu ? to_gpus_[*gpu].get() : nullptr;
    }

    std::byte* room(uint64_t size) override { return lender_ != nullptr ? lender_->room(size) : nullptr; }

    void send(size_t job, uint64_t offset, std::span<const std::byte> bytes) override {
      for (const Delivery& delivery : filler_.jobs_[job].deliveries)
        delivery.gpu ? send_to_gpu(*to_gpus_[*delivery.gpu], delivery, offset, bytes) : write(delivery, offset, bytes);
    }

    void close() override {
      for (const std::unique_ptr<Outlet>& outlet : to_gpus_) outlet->close();
    }

   private:
    // The GPU knows a segment by the address of its first byte. Blocks that the GPU decodes are always one run.
    static void send_to_gpu(Outlet& outlet, const Delivery& delivery, uint64_t offset,
                            std::span<const std::byte> bytes) {
      const Scatter& scatter = *delivery.scatter;
      if (scatter.grid.empty()) return outlet.send(delivery.index_on_gpu, offset, bytes);
      scatter.for_each_run(offset, bytes, [&](uint64_t place, std::span<const std::byte> run) {
        outlet.send(delivery.index_on_gpu, place - scatter.first, run);
      });
    }

    void write(const Delivery& delivery, uint64_t offset, std::span<const std::byte> bytes) const {
      const BackendMemory& memory = filler_.memories_[delivery.memory];
      std::unique_lock lock(filler_.mutexes_[delivery.memory], std::defer_lock);
      if (!memory.allocation.is_host_memory) lock.lock();
      delivery.scatter->for_each_run(offset, bytes, [&](uint64_t place, std::span<const std::byte> run) {
        if (!memory.allocation.is_host_memory)
          return memory.backend->upload(memory.allocation, delivery.offset + place, run);
        std::ranges::copy(run, static_cast<std::byte*>(memory.allocation.address) + delivery.offset + place);
      });
    }

    WeightFiller& filler_;
    std::vector<std::unique_ptr<Outlet>> to_gpus_;
    Outlet* lender_ = nullptr;
  };

  std::optional<size_t> gpu_of(Device device) const {
    const auto found = std::ranges::find(gpus_, device, &GpuJob::device);
    return found == gpus_.end() ? std::nullopt : std::optional(static_cast<size_t>(found - gpus_.begin()));
  }

  void find_gpus() {
    for (const auto& [backend, allocation] : memories_) {
      if (allocation.device.is_cpu()) continue;
      if ((cuda::address_of(allocation.address) | backend->alignment()) % 16 != 0)
        throw std::invalid_argument("on a GPU, the backend's address and alignment must be multiples of 16");
      if (!gpu_of(allocation.device)) gpus_.push_back({allocation.device});
    }
  }

  void assign_stream() {
    const bool is_named = !options_.device.is_cpu();
    const std::optional<size_t> gpu = is_named ? gpu_of(options_.device) : 0;
    if (!gpu && !memories_.empty())
      throw std::invalid_argument("the backend decides the device; give load a cuda_backend()");
    if (!options_.stream || !gpu) return;
    if (!is_named && gpus_.size() > 1)
      throw std::invalid_argument("the weights go to several GPUs; set the options' device to that of the stream");
    const auto is_host = [](const BackendMemory& memory) { return memory.allocation.is_host_memory; };
    if (!gpus_.empty()) {
      gpus_[*gpu].has_callers_stream = true;
    } else if (!memories_.empty() && std::ranges::all_of(memories_, is_host)) {
      check_stream({}, options_.stream);
    }
  }

  std::byte* first_address(const Delivery& delivery) const {
    return static_cast<std::byte*>(memories_[delivery.memory].allocation.address) + delivery.offset +
           delivery.scatter->first;
  }

  std::byte* direct_address(const SegmentJob& job) const {
    const Delivery& delivery = job.deliveries[0];
    const bool is_host = !delivery.gpu && memories_[delivery.memory].allocation.is_host_memory;
    return is_host && job.is_one_run() ? first_address(delivery) : nullptr;
  }

  void assign_to_gpu(size_t job, Delivery& delivery) {
    delivery.gpu = gpu_of(memories_[delivery.memory].allocation.device);
    if (!delivery.gpu) return;
    GpuJob& gpu = gpus_[*delivery.gpu];
    delivery.index_on_gpu = gpu.jobs.size();
    gpu.jobs.push_back(job);
    gpu.tensors.push_back(jobs_[job].output);
    gpu.addresses.push_back(first_address(delivery));
  }

  // Opens the GPU's transfer. For each job whose blocks the GPU decodes, `produced` gets the stored encoding.
  void start(GpuJob& gpu, std::vector<OutputTensor>& produced) {
    const std::shared_ptr<cuda::Gpu> device = cuda::Gpu::get(gpu.device.index);
    gpu.transfer = std::make_unique<cuda::Transfer>(device, gpu.has_callers_stream ? options_.stream : std::nullopt);
    gpu.upload = std::make_unique<cuda::Upload>(*gpu.transfer, gpu.tensors, gpu.addresses);
    options_.threads = gpu.transfer->worker_limit(options_.threads);
    for (size_t i = 0; i < gpu.jobs.size() && options_.gpu_decode; ++i) {
      const Encoding stored = gpu.tensors[i].source.encoding();
      const Encoding target = gpu.tensors[i].encoding;
      if (!stored.is_quantized() || target.is_quantized()) continue;
      if (!jobs_[gpu.jobs[i]].is_one_run() || cuda::address_of(gpu.addresses[i]) % 16 != 0) continue;
      if (!cuda::why_not_decode(device, stored, target, options_.on_warning).empty()) continue;
      gpu.upload->decode_on_gpu(i);
      produced[gpu.jobs[i]].encoding = stored;
    }
  }

  const std::span<const BackendMemory> memories_;
  std::deque<std::mutex> mutexes_;  // One for each memory's calls to `upload`.
  std::vector<SegmentJob> jobs_;
  ReadOptions options_;
  std::vector<GpuJob> gpus_;
};

}  // namespace

void fill_weights(std::span<const BackendMemory> memories, std::span<const PlacedRecipe> weights,
                  const ReadOptions& options, uint64_t bytes_before) {
  WeightFiller(memories, weights, options).run(bytes_before);
}

uint64_t bytes_to_fill(std::span<const PlacedRecipe> weights) {
  uint64_t bytes = 0;
  for (const SegmentJob& job : jobs_in_file_order(weights)) bytes += job.output.nbytes();
  return bytes;
}

}  // namespace ferry

// A double of the part of libcuda.so.1 that tensorferry uses. It runs the real kernels' code, compiled for the host.
#include <algorithm>
#include <cstring>

#include "devices/cuda/driver.h"
#include "devices/cuda/threads.h"
#include "machine.h"

namespace {

using namespace ferry;
using cuda::Address;
using doubles::Machine;
using doubles::machine;
using doubles::Queue;
using enum Machine::Kind;

struct Event {
  std::shared_ptr<Queue> queue;
  uint64_t position = 0;
};

Event event_of(const void* handle) {
  const auto event = std::static_pointer_cast<Event>(machine().find(handle, "event"));
  return event ? *event : Event();
}

bool is_pinned(const void* start, size_t size) {
  const auto* bytes = static_cast<const std::byte*>(start);
  auto found = machine().pinned.upper_bound(bytes);
  if (found == machine().pinned.begin()) return false;
  --found;
  return cuda::address_of(bytes) - cuda::address_of(found->first) + size <= found->second;
}

void upload_now(Address to, const void* from, size_t size) {
  if (!is_pinned(from, size)) return void(machine().fault("an upload from memory that is not pinned, or was freed"));
  if (std::byte* target = machine().resolve(to, size)) std::memcpy(target, from, size);
  machine().log.uploaded_bytes += size;
}

void download_now(void* to, Address from, size_t size) {
  if (const std::byte* source = machine().resolve(from, size)) std::memcpy(to, source, size);
}

void copy_rows_now(const cuda::RowCopy& copy) {
  const bool uploads = copy.to.type == cuda::kDeviceMemory;
  const cuda::RowCopy::Side& device = uploads ? copy.to : copy.from;
  const cuda::RowCopy::Side& host = uploads ? copy.from : copy.to;
  if (device.type != cuda::kDeviceMemory || host.type != cuda::kHostMemory ||
      std::min(device.pitch, host.pitch) < copy.width)
    return void(machine().fault("a bad copy of rows"));
  machine().resolve(device.device, (copy.height - 1) * device.pitch + copy.width);
  for (size_t row = 0; row < copy.height; ++row) {
    char* const bytes = static_cast<char*>(const_cast<void*>(host.host)) + row * host.pitch;
    const Address address = device.device + row * device.pitch;
    uploads ? upload_now(address, bytes, copy.width) : download_now(bytes, address, copy.width);
  }
}

int enqueue(const char* name, void* stream, std::function<void()> work) {
  return machine().call(name, kNeedsContext, [&] {
    machine().queue_of(stream)->push(std::move(work));
    return 0;
  });
}

void drain(void* stream) {
  const std::shared_ptr<Queue> queue = machine().queue_of(stream);
  queue->run_to(queue->queued);
}

template <class T>
bool translate(T*& pointer, uint64_t size) {
  pointer = reinterpret_cast<T*>(machine().resolve(cuda::address_of(pointer), size));
  return pointer != nullptr;
}

void count_overflows(cuda::Counter* counter, cuda::Counter count) {
  if (count != 0 && translate(counter, sizeof count)) *counter += count;
}

void run_decode(cuda::DecodeJob job, uint64_t threads) {
  constexpr std::pair<uint64_t, uint64_t> kValuesAndBytes[] = {{32, 18}, {32, 34}, {256, 144}, {256, 176}, {256, 210}};
  const auto [values, bytes] = kValuesAndBytes[static_cast<size_t>(job.type)];
  const uint64_t width = job.to == DType::kF32 ? 4 : 2;
  if (cuda::address_of(job.out) % 16 != 0) return void(machine().fault("a misaligned store"));
  if (!translate(job.blocks, job.values / values * bytes) || !translate(job.out, job.values * width)) return;
  cuda::Counter overflows = 0;
  for (uint64_t thread = 0; thread < threads; ++thread) overflows += cuda::decode_blocks(job, thread);
  count_overflows(job.overflows, overflows);
  for (uint64_t i = 0; machine().settings.kernels_err && i < job.values; ++i) job.out[i * width] ^= std::byte{1};
}

void run_copy(cuda::PixelJob job, uint64_t patches, uint64_t threads) {
  if (!translate(job.patches, patches * sizeof(cuda::Patch))) return;
  uint64_t in_end = 0;
  uint64_t out_end = 0;
  for (const cuda::Patch& patch : std::span(job.patches, patches)) {
    in_end = std::max(in_end,
                      patch.from + (patch.rows - 1) * patch.row_stride + (patch.columns - 1) * patch.column_stride + 1);
    out_end = std::max(out_end, patch.to + (patch.rows - 1) * job.out_row_stride + patch.columns);
  }
  const uint64_t width = job.from == job.to ? job.from_bytes : job.to == DType::kF32 ? 4 : 2;
  if (!translate(job.in, in_end * job.from_bytes) || !translate(job.out, out_end * width)) return;
  for (uint64_t patch = 0; patch < patches; ++patch) {
    for (uint64_t thread = 0; thread < threads; ++thread)
      count_overflows(job.overflows, cuda::copy_pixels(job, patch, thread, threads));
  }
}

char contexts[16];
char decode_kernel;
char copy_kernel;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cuInit(unsigned /*flags*/) { CALL(kPlain, return machine().settings.devices == 0 ? cuda::kNoDevice : 0;); }
int cuGetErrorString(int /*result*/, const char** text) { CALL(kPlain, *text = "a pretend failure"; return 0;); }
int cuDeviceGetCount(int* count) { CALL(kPlain, *count = machine().settings.devices; return 0;); }
int cuDeviceGet(int* device, int index) { CALL(kPlain, *device = index; return 0;); }

int cuDevicePrimaryCtxRetain(void** context, int device) {
  CALL(kPlain, ++machine().retained[device]; *context = contexts + device; return 0;);
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  const std::lock_guard lock(machine().mutex);
  if (--machine().retained[device] < 0) machine().fault("a context released twice");
  CALL(kPlain, return 0;);
}

int cuCtxPushCurrent_v2(void* context) {
  const auto device = static_cast<int>(static_cast<char*>(context) - contexts);
  CALL(kPlain, Machine::context_stack().push_back(device);
       return machine().retained[device] > 0 ? 0 : machine().fault("a context that was released"););
}

int cuCtxPopCurrent_v2(void** /*context*/) {
  CALL(kWaitsOrFrees, if (machine().device() < 0) return machine().fault("no context to pop");
       Machine::context_stack().pop_back(); return 0;);
}

int cuCtxSynchronize() {
  return machine().call(__func__, kWaitsOrFrees, [] {
    // The newest stream runs first, which is the order that careless code least expects.
    for (const auto& queue : std::vector(machine().queues.rbegin(), machine().queues.rend()))
      queue->run_to(queue->queued);
    std::erase_if(machine().queues, [](const auto& queue) { return queue.use_count() == 1; });
    return 0;
  });
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  return machine().call(__func__, kNeedsContext, [&] {
    *free = *total = machine().settings.memory;
    for (const auto& [address, bytes] : machine().memory) *free -= bytes.size();
    return 0;
  });
}

int cuMemAlloc_v2(Address* address, size_t size) {
  return machine().call(__func__, kNeedsContext, [&]() -> int {
    static Address next = uint64_t{1} << 62;
    uint64_t used = size;
    for (const auto& [other, bytes] : machine().memory) used += bytes.size();
    if (size == 0) return machine().fault("an empty allocation");
    if (used > machine().settings.memory) return cuda::kOutOfMemory;
    // Allocations may be adjacent, so that a copy that wrongly spans two of them is caught.
    *address = std::exchange(next, next + (size + 255) / 256 * 256);
    machine().memory[*address].assign(size, std::byte{0xA5});
    return 0;
  });
}

int cuMemFree_v2(Address address) {
  CALL(kWaitsOrFrees, return machine().memory.erase(address) == 1 ? 0 : machine().fault("a bad free"););
}

int cuMemHostAlloc(void** address, size_t size, unsigned /*flags*/) {
  return machine().call(__func__, kNeedsContext, [&] {
    *address = ::operator new (size, std::align_val_t{64});
    machine().pinned[static_cast<std::byte*>(*address)] = size;
    uint64_t total = 0;
    for (const auto& [other, bytes] : machine().pinned) total += bytes;
    machine().log.most_pinned = std::max(machine().log.most_pinned, total);
    return 0;
  });
}

int cuMemFreeHost(void* address) {
  return machine().call(__func__, kWaitsOrFrees, [&] {
    if (machine().pinned.erase(static_cast<std::byte*>(address)) != 1) return machine().fault("a bad free");
    ::operator delete (address, std::align_val_t{64});
    return 0;
  });
}

int cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t size, void* stream) {
  return enqueue(__func__, stream, [=] { upload_now(to, from, size); });
}

int cuMemcpy2DAsync_v2(const cuda::RowCopy* given, void* stream) {
  return enqueue(__func__, stream, [copy = *given] { copy_rows_now(copy); });
}

int cuMemcpy2D_v2(const cuda::RowCopy* copy) { CALL(kNeedsContext, drain(nullptr); copy_rows_now(*copy); return 0;); }

int cuMemcpyDtoDAsync_v2(Address to, Address from, size_t size, void* stream) {
  return enqueue(__func__, stream, [=] {
    if (std::byte* target = machine().resolve(to, size)) download_now(target, from, size);
  });
}

int cuMemcpyDtoHAsync_v2(void* to, Address from, size_t size, void* stream) {
  return enqueue(__func__, stream, [=] { download_now(to, from, size); });
}

int cuMemcpyDtoH_v2(void* to, Address from, size_t size) {
  CALL(kNeedsContext, drain(nullptr); download_now(to, from, size); return 0;);
}

int cuMemsetD8Async(Address to, unsigned char value, size_t size, void* stream) {
  return enqueue(__func__, stream, [=] {
    if (std::byte* target = machine().resolve(to, size)) std::memset(target, value, size);
  });
}

int cuStreamCreate(void** stream, unsigned flags) {
  return machine().call(__func__, kNeedsContext, [&] {
    machine().queues.push_back(std::make_shared<Queue>());
    machine().queues.back()->device = machine().device();
    *stream = machine().create("stream", machine().queues.back());
    return flags == cuda::kNonBlockingStream ? 0 : machine().fault("a blocking stream, which the double lacks");
  });
}

int cuStreamDestroy_v2(void* stream) { CALL(kWaitsOrFrees, return machine().destroy(stream, "stream");); }

int cuStreamSynchronize(void* stream) { CALL(kWaitsOrFrees, drain(stream); return 0;); }

int cuStreamWaitEvent(void* stream, void* event, unsigned /*flags*/) {
  const std::lock_guard lock(machine().mutex);
  return enqueue(__func__, stream, [awaited = event_of(event)] {
    if (awaited.queue) awaited.queue->run_to(awaited.position);
  });
}

int cuEventCreate(void** event, unsigned /*flags*/) {
  CALL(kNeedsContext, *event = machine().create("event", std::make_shared<Event>()); return 0;);
}

int cuEventDestroy_v2(void* event) { CALL(kWaitsOrFrees, return machine().destroy(event, "event");); }

int cuEventRecord(void* event, void* stream) {
  return machine().call(__func__, kNeedsContext, [&] {
    const auto queue = machine().queue_of(stream);
    if (machine().find(event, "event")) *static_cast<Event*>(event) = {queue, queue->queued};
    return 0;
  });
}

int cuEventQuery(void* handle) {
  CALL(kNeedsContext, const Event event = event_of(handle);
       return event.queue && event.queue->done < event.position ? cuda::kNotReady : 0;);
}

int cuEventSynchronize(void* handle) {
  return machine().call(__func__, kWaitsOrFrees, [&] {
    const Event event = event_of(handle);
    if (!event.queue) return 0;
    event.queue->run_to(event.position);
    machine().log.host_waits_with_more_queued += event.queue->pending.empty() ? 0 : 1;
    return 0;
  });
}

int cuModuleLoadData(void** module, const void* image) {
  return machine().call(__func__, kNeedsContext, [&] {
    constexpr int kNoBinaryForGpu = 209;
    if (!machine().settings.kernels_load) return kNoBinaryForGpu;
    // A fat binary starts with a magic number, a version, the size of its header, and the size of the rest.
    if (load<uint32_t>(image) != 0xBA55ED50 || cuda::address_of(image) % 8 != 0)
      return machine().fault("not a fat binary");
    const auto* bytes = static_cast<const char*>(image);
    *module = machine().create(
        "module", std::make_shared<std::string_view>(bytes, load<uint16_t>(bytes + 6) + load<uint64_t>(bytes + 8)));
    return 0;
  });
}

int cuModuleUnload(void* module) { CALL(kWaitsOrFrees, return machine().destroy(module, "module");); }

int cuModuleGetFunction(void** kernel, void* module, const char* name) {
  return machine().call(__func__, kNeedsContext, [&] {
    if (static_cast<std::string_view*>(module)->find(name) == std::string_view::npos) return cuda::kNotFound;
    *kernel = std::string_view(name) == "ferry_decode_blocks" ? &decode_kernel : &copy_kernel;
    return 0;
  });
}

int cuLaunchKernel(void* kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned /*shared*/, void* stream, void** arguments, void** /*extra*/) {
  if (grid_x == 0 || grid_y == 0 || grid_y > 65535 || block_x > 1024 || grid_z * block_y * block_z != 1) return 1;
  if (kernel == &decode_kernel)
    return enqueue(__func__, stream, [=, job = *static_cast<cuda::DecodeJob*>(arguments[0])] {
      run_decode(job, uint64_t{grid_x} * block_x);
    });
  return enqueue(__func__, stream, [=, job = *static_cast<cuda::PixelJob*>(arguments[0])] {
    run_copy(job, grid_x, uint64_t{grid_y} * block_x);
  });
}
}
#pragma GCC visibility pop

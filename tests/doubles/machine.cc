#include "machine.h"

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <thread>

namespace ferry::doubles {

void Queue::run_to(uint64_t position) {
  while (done < position) {
    const std::function<void()> work = std::move(pending.front());
    pending.pop_front();
    work();
    ++done;
  }
}

Machine& Machine::get() {
  static auto* const machine = new Machine;
  return *machine;
}

std::vector<int>& Machine::context_stack() {
  static auto* const stacks = new std::map<std::thread::id, std::vector<int>>;  // Contexts are pushed at exit too.
  return (*stacks)[std::this_thread::get_id()];
}

int Machine::device() const { return context_stack().empty() ? -1 : context_stack().back(); }

int Machine::call(const char* name, Kind kind, const std::function<int()>& body) {
  const std::lock_guard lock(mutex);
  ++log.counts[name];
  const bool fails = log.calls++ == settings.failing_call;
  if (fails) log.failed_call = name;
  const bool excused = kind == kWaitsOrFrees && log.failed_call == "cuCtxPushCurrent_v2";
  if (kind != kPlain && device() < 0 && !excused) return fault(std::string(name) + " with no context");
  const int result = fails && kind != kWaitsOrFrees ? 0 : body();
  return fails ? settings.failure : result;
}

int Machine::fault(const std::string& what) {
  log.faults.push_back(what);
  if (std::getenv("DOUBLES_ABORT") != nullptr) {
    std::fprintf(stderr, "the double of CUDA was misused: %s\n", what.c_str());
    std::abort();
  }
  return 1;
}

std::shared_ptr<void> Machine::find(const void* handle, const std::string& kind) {
  const auto found = live.find(handle);
  if (found != live.end() && found->second.kind == kind) return found->second.object;
  fault("no such " + kind);
  return nullptr;
}

int Machine::destroy(const void* handle, const std::string& kind) {
  if (!find(handle, kind)) return 1;
  live.erase(handle);
  return 0;
}

std::byte* Machine::resolve(uint64_t address, uint64_t size) {
  if (auto found = memory.upper_bound(address); found != memory.begin()) {
    --found;
    if (address - found->first + size <= found->second.size()) return found->second.data() + (address - found->first);
  }
  fault("device memory that is not allocated");
  return nullptr;
}

std::shared_ptr<Queue> Machine::queue_of(const void* stream) {
  const auto number = reinterpret_cast<uintptr_t>(stream);
  if (number > 2) {
    const auto queue = std::static_pointer_cast<Queue>(find(stream, "stream"));
    if (queue && device() >= 0 && queue->device != device()) fault("a stream of another device");
    return queue ? queue : std::make_shared<Queue>();
  }
  std::ostringstream key;
  key << device();
  if (number == 2) key << ' ' << std::this_thread::get_id();
  std::shared_ptr<Queue>& queue = default_queues[key.str()];
  if (!queue) queues.push_back(queue = std::make_shared<Queue>());
  return queue;
}

std::string Machine::leaks() {
  std::map<std::string, size_t> counts = {{"device memory", memory.size()}, {"pinned memory", pinned.size()}};
  for (const auto& [handle, entry] : live) ++counts[entry.kind];
  for (const auto& [device, count] : retained) counts["context"] += static_cast<size_t>(count);
  counts["pushed context"] = context_stack().size();
  std::string text;
  for (const auto& [kind, count] : counts) {
    if (count != 0) text += (text.empty() ? "" : ", ") + std::to_string(count) + ' ' + kind;
  }
  return text;
}

size_t Machine::pending() {
  size_t count = 0;
  for (const std::shared_ptr<Queue>& queue : queues) count += queue->pending.size();
  return count;
}

}  // namespace ferry::doubles

// A load has four steps: it maps what can be mapped, allocates the rest on each backend, checks the checksums of what
// it mapped, and fills the allocations.
#include "tensorferry/weights.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "base/arithmetic.h"
#include "base/workers.h"
#include "engine/fill.h"
#include "load/weights_fill.h"
#include "load/weights_recipe.h"
#include "models/lora/files.h"

namespace ferry {
namespace {

// A weight on its backend. Several slots are one such weight if some name the backend that the others get by default.
struct WantedWeight {
  const WeightRecipe* recipe;
  Backend* backend;
  std::optional<Weights::Place> place = {};
};

// A weight that its backend would take from a mapping.
struct Mappable {
  WantedWeight* weight;
  uint64_t offset;
  uint64_t alignment;
};

struct MappableFile {
  std::shared_ptr<const Source> source;
  std::vector<Mappable> weights = {};
};

// Returns the alignment that the numbers in a block may need.
uint64_t natural_alignment(Encoding encoding) { return std::gcd<uint64_t>(encoding.block_bytes(), alignof(double)); }

std::vector<MappableFile> find_mappable(std::vector<WantedWeight>& weights) {
  std::vector<MappableFile> files;
  for (WantedWeight& weight : weights) {
    const uint64_t asked = weight.backend->mapping_alignment();
    const std::optional<Location> location = asked != 0 ? weight.recipe->location() : std::nullopt;
    if (!location) continue;
    const uint64_t alignment = std::lcm(asked, natural_alignment(weight.recipe->encoding));
    if (location->offset % alignment != 0) continue;
    auto file = std::ranges::find(files, location->source, &MappableFile::source);
    if (file == files.end()) file = files.insert(file, {location->source});
    file->weights.push_back({&weight, location->offset, alignment});
  }
  return files;
}

// Maps one range that holds all of the file's weights, and gives them their places. Does nothing if the source cannot
// be mapped.
void map_file(const MappableFile& file, std::vector<WeightBuffer>& buffers) {
  constexpr uint64_t kAnyPage = 64 << 10;  // A multiple of the page size of every system.
  uint64_t start = kSaturated;
  uint64_t end = 0;
  for (const Mappable& own : file.weights) {
    start = std::min(start, own.offset / kAnyPage * kAnyPage);
    end = std::max(end, own.offset + own.weight->recipe->nbytes());
  }
  const std::shared_ptr<std::byte> bytes = file.source->map(start, end - start);
  if (!bytes) return;
  bool is_used = false;
  for (const auto& [weight, offset, alignment] : file.weights) {
    if (reinterpret_cast<uintptr_t>(bytes.get() + (offset - start)) % alignment != 0) continue;
    weight->place = {buffers.size(), offset - start};
    is_used = true;
  }
  if (!is_used) return;
  const Allocation mapping{bytes.get(), bytes, true};
  buffers.push_back({mapping, end - start, nullptr, file.source->name(), start});
}

// Lays out the weights that have no place yet, in the order of the requests, and adds a buffer for each backend.
std::vector<PlacedRecipe> lay_out(std::vector<WantedWeight>& weights, std::vector<WeightBuffer>& buffers,
                                  std::vector<BackendMemory>& memories) {
  const size_t mappings = buffers.size();
  std::vector<PlacedRecipe> placed;
  for (WantedWeight& weight : weights) {
    if (weight.place) continue;
    const auto memory =
        static_cast<size_t>(std::ranges::find(memories, weight.backend, &BackendMemory::backend) - memories.begin());
    if (memory == memories.size()) {
      memories.push_back({weight.backend, {}});
      buffers.push_back({.backend = weight.backend});
    }
    const uint64_t alignment = weight.backend->alignment();
    if (alignment == 0) throw std::invalid_argument("the backend's alignment is 0");
    uint64_t& size = buffers[mappings + memory].size;
    const uint64_t offset = round_up(size, alignment);
    size = saturating_add(offset, weight.recipe->nbytes());
    if (size == kSaturated) throw std::bad_alloc();
    weight.place = {mappings + memory, offset};
    placed.push_back({weight.recipe, memory, offset});
  }
  return placed;
}

// Reads nothing unless a container has a checksum, as a zip member does. `total` is that of the whole load's progress.
void verify_mapped(const std::vector<const WeightRecipe*>& mapped, std::string_view format, const ReadOptions& options,
                   uint64_t total) {
  // If there is nothing to read, waiting for other threads to start would take longer than the rest of the load.
  const bool may_be_zip = format == "npz" || format == "pytorch";
  std::atomic<size_t> next = 0;
  std::atomic<uint64_t> done = 0;
  ThrottledProgress progress([&](uint64_t bytes) {
    if (options.on_progress) options.on_progress({bytes, total});
  });
  const auto work = [&](const Poll& poll) {
    for (size_t i = next++; i < mapped.size(); i = next++) {
      poll();
      for (const Segment& segment : mapped[i]->segments) segment.tensor.data()->open({poll})->verify(poll);
      done += mapped[i]->nbytes();
    }
  };
  run_workers(
      worker_count(options.threads, may_be_zip ? mapped.size() : 1), [&] { progress(done); }, work);
}

}  // namespace

Weight WeightLoader::add(std::string name, WeightRecipe recipe, Backend* backend) {
  const auto [slot, added] = slot_of_.try_emplace({recipe.key(), backend}, slots_.size());
  Weight weight{std::move(name), recipe.shape, recipe.encoding, recipe.nbytes(), slot->second, recipe.scale};
  if (added) slots_.emplace_back(std::make_shared<const WeightRecipe>(std::move(recipe)), backend);
  return weight;
}

Weight WeightLoader::require(std::string_view name, const WeightRequest& request) {
  const std::string own(name);
  return add(own, make_recipe(archive_, name, {{own}}, std::nullopt, request), request.backend);
}

std::optional<Weight> WeightLoader::optional(std::string_view name, const WeightRequest& request) {
  return archive_.tensors.find(name) == nullptr ? std::nullopt : std::optional(require(name, request));
}

Weight WeightLoader::concatenate(std::string name, const std::vector<WeightPart>& parts, size_t axis,
                                 const WeightRequest& request) {
  WeightRecipe recipe = make_recipe(archive_, name, parts, Joining{axis}, request);
  return add(std::move(name), std::move(recipe), request.backend);
}

Weight WeightLoader::stack(std::string name, const std::vector<WeightPart>& parts, const WeightRequest& request) {
  WeightRecipe recipe = make_recipe(archive_, name, parts, Joining{.stacks = true}, request);
  return add(std::move(name), std::move(recipe), request.backend);
}

Weights WeightLoader::load(Backend& backend, const ReadOptions& options) const {
  lora::refuse_own_adapter(archive_, Leniency::of(options));
  std::vector<WantedWeight> wanted;
  std::vector<size_t> wanted_by_slot;
  std::map<std::pair<std::string, const Backend*>, size_t> index_of;
  for (const auto& [recipe, named] : slots_) {
    Backend* const own = named != nullptr ? named : &backend;
    const auto [entry, added] = index_of.try_emplace({recipe->key(), own}, wanted.size());
    if (added) wanted.push_back({recipe.get(), own});
    wanted_by_slot.push_back(entry->second);
  }

  Weights weights;
  for (const MappableFile& file : find_mappable(wanted)) map_file(file, weights.buffers_);
  std::vector<const WeightRecipe*> mapped;
  uint64_t mapped_bytes = 0;
  for (const WantedWeight& weight : wanted) {
    if (weight.place) mapped_bytes += mapped.emplace_back(weight.recipe)->nbytes();
  }

  std::vector<BackendMemory> memories;
  const std::vector<PlacedRecipe> placed = lay_out(wanted, weights.buffers_, memories);
  const std::span<WeightBuffer> allocated = std::span(weights.buffers_).last(memories.size());
  for (size_t i = 0; i < memories.size(); ++i) {
    const Allocation allocation = memories[i].backend->allocate(allocated[i].size);
    if (allocation.is_host_memory && allocation.address == nullptr && allocated[i].size != 0) throw std::bad_alloc();
    memories[i].allocation = allocated[i].allocation = allocation;
    if (memories[i].backend == &backend) weights.main_ = allocated[i];
  }

  if (options.verify && !mapped.empty())
    verify_mapped(mapped, archive_.format, options, mapped_bytes + bytes_to_fill(placed));
  fill_weights(memories, placed, options, mapped_bytes);
  for (const size_t index : wanted_by_slot) weights.places_.push_back(wanted[index].place.value_or(Weights::Place()));
  return weights;
}

}  // namespace ferry

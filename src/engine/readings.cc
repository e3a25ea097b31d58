#include "engine/readings.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace ferry {
namespace {

const OutputTensor& tensor_in(std::span<const FillFile> files, Slot slot) {
  return files[slot.file].layout.tensors[slot.tensor];
}

PassTarget target_of(const OutputTensor& tensor) { return {&tensor.source, tensor.encoding, tensor.pass_options}; }

// Returns every slot in the order of the files, except that later slots of a name move up to follow the first one. The
// slots of a compressed file stay in place, because their order is that of the file's bytes.
std::vector<Slot> slots_by_name(std::span<const FillFile> files) {
  std::vector<Slot> slots;
  for (size_t file = 0; file < files.size(); ++file) {
    for (size_t i = 0; i < files[file].layout.tensors.size(); ++i) slots.push_back({file, i});
  }
  if (files.size() == 1) return slots;

  std::unordered_map<std::string_view, size_t> first_of_name(slots.size());
  std::vector<std::pair<size_t, Slot>> ranked;
  for (const Slot slot : slots) {
    const size_t first = first_of_name.try_emplace(tensor_in(files, slot).name(), ranked.size()).first->second;
    ranked.emplace_back(files[slot.file].layout.compress ? ranked.size() : first, slot);
  }
  if (first_of_name.size() == slots.size()) return slots;
  std::ranges::stable_sort(ranked, {}, &std::pair<size_t, Slot>::first);
  std::ranges::transform(ranked, slots.begin(), &std::pair<size_t, Slot>::second);
  return slots;
}

// Removes from the start of `slots` those that have the name of the first, and returns them.
std::span<Slot> take_namesakes(std::span<const FillFile> files, std::span<Slot>& slots) {
  size_t count = 1;
  while (count < slots.size() && slots[count].file != slots[count - 1].file &&
         tensor_in(files, slots[count]).name() == tensor_in(files, slots[0]).name()) {
    ++count;
  }
  return std::exchange(slots, slots.subspan(count)).first(count);
}

// Removes from `namesakes` the first slot and all that can share its pass, and returns them.
Reading take_reading(std::span<const FillFile> files, std::span<Slot>& namesakes) {
  // The engine keeps one checksum and one order of compressed pieces for each pass.
  const auto can_be_shared = [&](Slot slot) {
    const Layout& layout = files[slot.file].layout;
    return !layout.compress && !layout.checksums && !tensor_in(files, slot).part_of;
  };
  const Slot first = namesakes[0];
  const auto can_join = [&](Slot slot) {
    return can_be_shared(first) && can_be_shared(slot) &&
           can_share_pass(target_of(tensor_in(files, first)), target_of(tensor_in(files, slot)));
  };
  const auto end = std::stable_partition(namesakes.begin() + 1, namesakes.end(), can_join);
  const auto count = static_cast<size_t>(end - namesakes.begin());
  return std::exchange(namesakes, namesakes.subspan(count)).first(count);
}

}  // namespace

Readings plan_readings(std::span<const FillFile> files) {
  Readings readings;
  readings.slots = slots_by_name(files);
  for (std::span<Slot> rest = readings.slots; !rest.empty();) {
    std::span<Slot> namesakes = take_namesakes(files, rest);
    tensor_in(files, namesakes[0]).list_reads(readings.remote);
    while (!namesakes.empty()) {
      const Reading reading = take_reading(files, namesakes);
      const OutputTensor& tensor = tensor_in(files, reading[0]);
      tensor.is_dependent ? readings.dependents[tensor.part_of.get()].push_back(reading)
                          : readings.ready.push_back(reading);
    }
  }
  return readings;
}

std::vector<PassTarget> merge_targets(std::span<const FillFile> files, Reading reading) {
  std::vector<PassTarget> targets;
  for (Slot& slot : reading) {
    PassTarget own = target_of(tensor_in(files, slot));
    const auto same = std::ranges::find_if(targets, std::bind_front(have_same_result, std::cref(own)));
    slot.target = static_cast<size_t>(same - targets.begin());
    if (same == targets.end()) targets.push_back(std::move(own));
  }
  return targets;
}

}  // namespace ferry

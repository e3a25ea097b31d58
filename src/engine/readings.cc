#include "engine/readings.h"

#include <algorithm>

namespace ferry {
namespace {

const OutputTensor& tensor_in(std::span<const FillFile> files, Slot slot) {
  return files[slot.file].layout.tensors[slot.tensor];
}

bool can_join(std::span<const FillFile> files, const Reading& reading, Slot slot) {
  // The engine keeps one checksum and one order of compressed pieces for each pass.
  const auto can_be_shared = [&](Slot own) {
    const Layout& layout = files[own.file].layout;
    return !layout.compress && !layout.checksums && !tensor_in(files, own).part_of;
  };
  return reading.back().file != slot.file && can_be_shared(reading[0]) && can_be_shared(slot) &&
         can_share_pass(target_of(tensor_in(files, reading[0])), target_of(tensor_in(files, slot)));
}

// Adds `slot` to one of the readings of its name, which start at `place`, or else to a new reading right after them.
void add_to_namesakes(std::span<const FillFile> files, std::list<Reading>& readings, std::list<Reading>::iterator place,
                      Slot slot) {
  const std::string& name = tensor_in(files, slot).name();
  for (; place != readings.end() && tensor_in(files, place->front()).name() == name; ++place) {
    if (can_join(files, *place, slot)) return place->push_back(slot);
  }
  readings.insert(place, {slot});
}

}  // namespace

Readings plan_readings(std::span<const FillFile> files) {
  Readings readings;
  std::unordered_map<std::string_view, std::list<Reading>::iterator> first_of_name;
  for (size_t file = 0; file < files.size(); ++file) {
    const std::vector<OutputTensor>& tensors = files[file].layout.tensors;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const OutputTensor& tensor = tensors[i];
      if (tensor.is_dependent) {
        readings.dependents[tensor.part_of.get()].push_back({{file, i}});
      } else if (const auto found = first_of_name.find(tensor.name());
                 found != first_of_name.end() && !files[file].layout.compress) {
        add_to_namesakes(files, readings.ready, found->second, {file, i});
      } else {
        const auto added = readings.ready.insert(readings.ready.end(), {{file, i}});
        if (file + 1 < files.size()) first_of_name.emplace(tensor.name(), added);
        tensor.list_reads(readings.remote);
      }
    }
  }
  return readings;
}

}  // namespace ferry

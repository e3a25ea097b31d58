#include "plan/layout.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/arithmetic.h"

namespace ferry {

OutputTensor bytes_tensor(std::string_view name, const std::shared_ptr<const Source>& contents) {
  return {Tensor(std::string(name), DType::kU8, {contents->size()}, contents), DType::kU8};
}

OutputTensor bytes_tensor(std::string_view name, std::span<const std::byte> contents) {
  return bytes_tensor(name, memory_source(std::vector(contents.begin(), contents.end())));
}

std::vector<Placed> Layout::place() const {
  std::vector<Placed> placed;
  placed.reserve(tensors.size());
  uint64_t end = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    placed.push_back({saturating_add(end, gap_size(i, end)), tensors[i].nbytes()});
    end = saturating_add(placed[i].offset, placed[i].size);
  }
  return placed;
}

uint64_t Layout::size() const {
  const std::vector<Placed> placed = place();
  const uint64_t end = placed.empty() ? 0 : saturating_add(placed.back().offset, placed.back().size);
  const uint64_t tail = gap_bytes ? gap_bytes(placed.size(), placed).size() : 0;
  return saturating_add(end, std::max(gap_size(placed.size(), end), tail));
}

uint64_t Layout::data_size() const {
  uint64_t total = 0;
  for (const OutputTensor& tensor : tensors) total = saturating_add(total, tensor.nbytes());
  return total;
}

Layout layout_with_header(std::string header, std::vector<OutputTensor> tensors, uint64_t alignment) {
  Layout layout;
  layout.tensors = std::move(tensors);
  layout.gap_size = [size = header.size(), alignment](size_t index, uint64_t offset) {
    return index == 0 ? round_up(size, alignment) : padding_for(offset, alignment);
  };
  layout.gap_bytes = [header = std::move(header)](size_t index, std::span<const Placed> /*placed*/) {
    return index == 0 ? header : std::string();
  };
  return layout;
}

std::vector<std::vector<OutputTensor>> split_into_shards(std::vector<OutputTensor> tensors,
                                                         const PlanOptions& options) {
  const uint64_t max_bytes = options.max_shard_size;
  std::vector<std::vector<OutputTensor>> shards(1);
  uint64_t filled = 0;
  for (size_t i = 0, end = 0; i < tensors.size(); ++i) {
    OutputTensor& tensor = tensors[i];
    uint64_t size = 0;
    if (i == end) {
      for (; end == i || (end < tensors.size() && tensor.part_of && tensors[end].part_of == tensor.part_of); ++end)
        size = saturating_add(size, tensors[end].nbytes());
    }
    if (max_bytes != 0 && filled != 0 && size != 0 && saturating_add(filled, size) > max_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    filled += size;
    if (options.keep_split) shards.resize(std::max(shards.size(), tensor.source_shard + 1));
    (options.keep_split ? shards[tensor.source_shard] : shards.back()).push_back(std::move(tensor));
  }
  return shards;
}

std::string shard_name(std::string_view stem, uint64_t index, uint64_t count, std::string_view extension) {
  return fmt::format("{}-{:05}-of-{:05}{}", stem, index + 1, count, extension);
}

}  // namespace ferry

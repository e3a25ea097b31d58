// Fills a layout whose format arranges the values itself, as a tiled TIFF does. Such a format reads boxes in any order,
// so each tensor is first made cheap to read at random, in its output encoding.
#include <algorithm>

#include "engine/fill.h"
#include "io/spill.h"
#include "tensor/data.h"

namespace ferry {
namespace {

class SpillSink final : public Sink {
 public:
  void reserve(uint64_t size) override { spill = std::make_shared<Spill>(size); }
  void write(uint64_t offset, std::span<const std::byte> bytes) override { spill->write(offset, bytes); }
  void commit() override {}

  std::shared_ptr<Spill> spill;
};

bool is_ready(const OutputTensor& tensor) {
  const TensorData& data = *tensor.source.data();
  const std::optional<Location> location = data.location();
  return tensor.encoding == tensor.source.encoding() && data.random_access() &&
         !(location && location->source->is_remote());
}

}  // namespace

FillResult stage_and_pack(const Layout& layout, Sink& sink, const FillOptions& options) {
  ThrottledProgress report(options.on_progress);
  const auto progress = [&](double share) {
    report(static_cast<uint64_t>(share * static_cast<double>(layout.data_size())));
  };
  const double staging_share = std::ranges::all_of(layout.tensors, is_ready) ? 0 : 0.2;

  FillResult result;
  std::vector<Tensor> ready;
  double staged = 0;
  for (const OutputTensor& tensor : layout.tensors) {
    const auto staging_progress = [&](uint64_t done) {
      progress(staging_share * (staged + static_cast<double>(done)) / static_cast<double>(layout.data_size()));
    };
    if (is_ready(tensor)) {
      if (options.verify) tensor.source.data()->open({})->verify([&] { staging_progress(0); });
      result.tensors.emplace_back();
      ready.push_back(tensor.source);
    } else {
      SpillSink room;
      const FillOptions staging{options.threads, staging_progress, options.verify};
      result.tensors.push_back(fill(layout_with_header({}, {tensor}), room, staging).tensors[0]);
      ready.emplace_back(tensor.name(), tensor.encoding, tensor.source.shape(), room.spill);
    }
    staged += static_cast<double>(tensor.nbytes());
  }
  result.size = layout.pack(
      {ready, sink, options.threads, [&](double share) { progress(staging_share + share * (1 - staging_share)); }});
  return result;
}

}  // namespace ferry

#include "convert/read_once.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <unordered_map>

#include "base/scratch.h"
#include "io/spill.h"
#include "tensor/runs.h"
#include "tensor/views.h"

namespace ferry {
namespace {

// Unlike `row_major_copy`, this passes on any doubt that the tensor's reader has about the values.
TensorDataPtr temporary_copy(const Tensor& tensor, const ReadContext& context) {
  constexpr uint64_t kStep = 256 << 10;
  const RunReader reader(tensor, {.poll = context.poll, .on_doubt = context.on_doubt},
                         {.keeps_blocks = true, .in_order = true});
  const Encoding stored = reader.encoding();
  const auto spill = std::make_shared<Spill>(stored.nbytes(tensor.size()));
  const Scratch buffer(stored.nbytes(kStep));
  for (uint64_t first = 0; first < tensor.size(); first += kStep) {
    poll_this_thread();
    const uint64_t count = std::min(kStep, tensor.size() - first);
    reader.read_elements(first, count, buffer.bytes().data());
    spill->write(stored.nbytes(first), buffer.bytes().first(stored.nbytes(count)));
  }
  reader.verify(context.poll);
  return Tensor(tensor.name(), stored, {tensor.size()}, spill).data();
}

// A flat form of a tensor, whose first reader copies it to temporary storage. The copy lasts until a given number of
// readers have used it. Any further reader makes a copy of its own.
class CopiedOnce final : public TensorData {
 public:
  CopiedOnce(const Tensor& original, size_t readers)
      : TensorData({original.size()}, original.data()->encoding()), original_(original), readers_left_(readers) {}

  std::unique_ptr<TensorReader> open(const ReadContext& context) const override {
    std::unique_lock lock(mutex_, std::defer_lock);
    while (!lock.try_lock_for(std::chrono::milliseconds(20))) poll_this_thread();
    if (readers_left_ == 0) return std::make_unique<Reader>(temporary_copy(original_, context), context);
    if (!copy_) copy_ = temporary_copy(original_, context);
    return std::make_unique<Reader>(--readers_left_ == 0 ? std::move(copy_) : copy_, context);
  }
  void list_reads(const Box& /*box*/, ReadList& reads) const override { list_all_reads(*original_.data(), reads); }

 private:
  class Reader final : public TensorReader {
   public:
    Reader(TensorDataPtr copy, const ReadContext& context) : copy_(std::move(copy)), reader_(copy_->open(context)) {}

    void read(const Box& box, std::span<std::byte> out) override { reader_->read(box, out); }

   private:
    TensorDataPtr copy_;
    std::unique_ptr<TensorReader> reader_;
  };

  Tensor original_;
  mutable std::timed_mutex mutex_;  // Guards the next two members.
  mutable size_t readers_left_;
  mutable TensorDataPtr copy_;
};

bool is_cheap_to_read(const Tensor& tensor) {
  ReadList remote;
  list_all_reads(*tensor.data(), remote);
  return remote.empty() && !tensor.data()->sequential();
}

const Tensor& values_behind(const OutputTensor& output) {
  return output.part_of ? output.part_of->source : output.source;
}

// `outputs` all have one name.
void share_copy(std::span<OutputTensor* const> outputs) {
  const Tensor original = values_behind(*outputs[0]);
  const auto can_read_copy = [&](const OutputTensor* output) {
    const Tensor& own = values_behind(*output);
    const bool is_replaceable = output->part_of ? output->part_of->read_from != nullptr : !own.data()->folded();
    return is_replaceable && own.data() == original.data();
  };
  const auto layers =
      static_cast<size_t>(std::ranges::count_if(outputs, [](auto* own) { return own->part_of != nullptr; }));
  if (layers == 0 || outputs.size() == 1 || !std::ranges::all_of(outputs, can_read_copy)) return;
  if (original.scale() != 1 || is_cheap_to_read(original)) return;

  // The outputs that are not layers share one pass, and so one reader.
  const size_t readers = layers + (layers < outputs.size() ? 1 : 0);
  const Tensor copy(original.name(), reshape_view(std::make_shared<CopiedOnce>(original, readers), original.shape()));
  for (OutputTensor* output : outputs) {
    if (output->part_of) {
      output->part_of->read_from(copy);
    } else {
      output->source = copy;
    }
  }
}

}  // namespace

void share_attachments(Archive& source) {
  for (Attachment& file : source.attachments) {
    file.open = [open = std::move(file.open), last = std::make_shared<std::weak_ptr<const Source>>()] {
      std::shared_ptr<const Source> shared = last->lock();
      if (!shared) *last = shared = open();
      return shared;
    };
  }
}

void share_sources_of_layers(std::span<Plan> plans) {
  std::unordered_map<std::string, std::vector<OutputTensor*>> by_name;
  for (Plan& plan : plans) {
    for (OutputFile& file : plan.files) {
      for (OutputTensor& output : file.layout.tensors) {
        if (!output.is_dependent) by_name[output.name()].push_back(&output);
      }
    }
  }
  for (const auto& [name, outputs] : by_name) share_copy(outputs);
}

}  // namespace ferry

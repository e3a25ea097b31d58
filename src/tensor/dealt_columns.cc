#include "tensor/dealt_columns.h"

#include <algorithm>
#include <deque>
#include <mutex>

#include "tensor/runs.h"
#include "tensor/views.h"

namespace ferry {
namespace {

constexpr uint64_t kValuesOfPass = 2 << 20;
constexpr size_t kPassesKept = 4;

using HeldFloats = std::shared_ptr<const std::vector<float>>;

class HeldReader final : public TensorReader {
 public:
  HeldReader(HeldFloats values, uint64_t first) : values_(std::move(values)), first_(first) {}

  void read(const Box& box, std::span<std::byte> out) override {
    std::ranges::copy(std::as_bytes(std::span(*values_).subspan(first_ + box.start[0], box.shape[0])), out.begin());
  }

 private:
  HeldFloats values_;
  uint64_t first_;
};

// Returns an f32 tensor of the values from the index `first` on. Each reader calls `values` once, as it is opened.
TensorDataPtr held_view(const Shape& shape, uint64_t first,
                        std::function<HeldFloats(const ReadContext& context)> values) {
  auto open = [first, values = std::move(values)](const ReadContext& context) {
    return std::make_unique<HeldReader>(values(context), first);
  };
  return reshape_view(computed_data({element_count(shape)}, DType::kF32, std::move(open)), shape);
}

// The views that one pass over a matrix serves: `taken` of all `count`, from the index `first` on.
struct DealingPass {
  Tensor matrix;
  uint64_t count;
  uint64_t first;
  uint64_t taken;

  // Returns the views' values, one view after another.
  HeldFloats run(const ReadContext& context) const {
    const uint64_t columns = matrix.shape()[1];
    const uint64_t size = matrix.size() / count;
    const uint64_t step = std::max<uint64_t>((64 << 10) / columns, 1) * columns;
    const RunReader reader(matrix, context);
    std::vector<float> dealt(taken * size);
    std::vector<float> rows;
    for (uint64_t done = 0; done < matrix.size(); done += rows.size()) {
      if (context.poll) context.poll();
      rows.resize(std::min(step, matrix.size() - done));
      reader.read_floats(done, rows.size(), rows.data());
      for (uint64_t view = 0; view < taken; ++view) {
        float* out = &dealt[view * size + done / count];
        for (uint64_t at = first + view; at < rows.size(); at += count) *out++ = rows[at];
      }
    }
    return std::make_shared<const std::vector<float>>(std::move(dealt));
  }
};

}  // namespace

struct ColumnDealer::Cache {
  using Entry = std::pair<std::shared_ptr<const DealingPass>, HeldFloats>;

  HeldFloats values_of(const std::shared_ptr<const DealingPass>& pass, const ReadContext& context) {
    const std::lock_guard lock(mutex);
    if (const auto found = std::ranges::find(newest, pass, &Entry::first); found != newest.end()) return found->second;
    if (newest.size() == kPassesKept) newest.pop_front();
    return newest.emplace_back(pass, pass->run(context)).second;
  }

  std::mutex mutex;
  std::deque<Entry> newest;
};

ColumnDealer::ColumnDealer() : cache_(std::make_shared<Cache>()) {}

std::vector<Tensor> ColumnDealer::deal(const Tensor& matrix, uint64_t count) const {
  const uint64_t size = matrix.size() / count;
  const uint64_t per_pass = std::max<uint64_t>(kValuesOfPass / size, 1);
  const Shape shape = {matrix.shape()[0], matrix.shape()[1] / count};
  std::vector<Tensor> views;
  std::shared_ptr<const DealingPass> pass;
  for (uint64_t i = 0; i < count; ++i) {
    if (i % per_pass == 0)
      pass = std::make_shared<DealingPass>(DealingPass{matrix, count, i, std::min(per_pass, count - i)});
    const auto values = [cache = cache_, pass](const ReadContext& context) { return cache->values_of(pass, context); };
    views.emplace_back(matrix.name(), held_view(shape, i % per_pass * size, values));
  }
  return views;
}

}  // namespace ferry

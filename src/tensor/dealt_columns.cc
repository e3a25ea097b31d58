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

using DealtValues = std::shared_ptr<const std::vector<float>>;

// The views that one pass over a matrix serves: `taken` of all `count`, from the index `first` on.
struct DealingPass {
  Tensor matrix;
  uint64_t count;
  uint64_t first;
  uint64_t taken;

  // Returns the views' values, one view after another.
  DealtValues run(const ReadContext& context) const {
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

class DealtReader final : public TensorReader {
 public:
  DealtReader(DealtValues values, uint64_t start) : values_(std::move(values)), start_(start) {}

  void read(const Box& box, std::span<std::byte> out) override {
    std::ranges::copy(std::as_bytes(std::span(*values_).subspan(start_ + box.start[0], box.shape[0])), out.begin());
  }

 private:
  DealtValues values_;
  uint64_t start_;
};

}  // namespace

struct ColumnDealer::Cache {
  using Entry = std::pair<std::shared_ptr<const DealingPass>, DealtValues>;

  DealtValues values_of(const std::shared_ptr<const DealingPass>& pass, const ReadContext& context) {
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
  std::vector<Tensor> views;
  std::shared_ptr<const DealingPass> pass;
  for (uint64_t i = 0; i < count; ++i) {
    if (i % per_pass == 0)
      pass = std::make_shared<DealingPass>(DealingPass{matrix, count, i, std::min(per_pass, count - i)});
    const auto open = [cache = cache_, pass, start = i % per_pass * size](const ReadContext& context) {
      return std::make_unique<DealtReader>(cache->values_of(pass, context), start);
    };
    const TensorDataPtr flat = computed_data({size}, DType::kF32, open);
    views.emplace_back(matrix.name(), reshape_view(flat, {matrix.shape()[0], matrix.shape()[1] / count}));
  }
  return views;
}

}  // namespace ferry

// `diff` runs the engine over one tensor of each pair, with no output. An observer sees each piece, reads the same
// values of the other tensor, and adds up the differences in the order of the pieces.
#include "tensorferry/diff.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/scratch.h"
#include "checks/pairing.h"
#include "load/memory.h"
#include "open/formats.h"
#include "tensor/runs.h"
#include "transform/filter.h"
#include "transform/renaming.h"

namespace ferry {
namespace {

class Comparer final : public Observer {
 public:
  Comparer(Tensor other, bool sees_a, Tolerance tolerance, Diff::Entry& entry)
      : other_(std::move(other)), sees_a_(sees_a), tolerance_(tolerance), entry_(entry) {}

  bool in_order() const override { return other_.data()->sequential(); }

  void start(const Poll& poll) override {
    work_ = std::make_unique<Work>(other_, ReadContext{poll}, RunReader::Options{.in_order = in_order()});
  }

  void see(const Piece& piece) override {
    // Read few enough values at a time to stay in the cache, unless each read has a high fixed cost.
    const uint64_t most = (other_.data()->random_access() || in_order() ? 32 : 512) * kValueStep;
    const RunReader& reader = work_->reader;
    const Scratch elements(reader.encoding().nbytes(std::min(most, element_count(piece.box.shape))));
    const Values theirs{reader.encoding(), elements.bytes().data()};
    Deviation deviation;
    piece.for_each_stretch(most, [&](uint64_t first, uint64_t count, const Values& own) {
      reader.read_elements(first, count, elements.bytes().data());
      deviation += sees_a_ ? compare(own, theirs, count, tolerance_) : compare(theirs, own, count, tolerance_);
    });
    work_->deviation.add(piece.number, deviation);
  }

  void finish(const Poll& poll) override {
    work_->reader.verify(poll);
    const Deviation& total = work_->deviation.total();
    entry_.errors = {total.beyond + total.unlike, total.unlike != 0 ? HUGE_VAL : total.largest_error,
                     total.rmse(total.finite), total.relative(), total.cosine()};
    work_.reset();
  }

 private:
  struct Work {
    Work(const Tensor& tensor, const ReadContext& context, RunReader::Options options)
        : reader(tensor, context, options) {}

    RunReader reader;
    OrderedSum<Deviation> deviation;
  };

  Tensor other_;
  bool sees_a_;
  Tolerance tolerance_;
  Diff::Entry& entry_;
  std::unique_ptr<Work> work_;
};

// Ranks how costly it is to read a tensor in runs that another tensor dictates. The engine reads its tensor in the best
// order, so it gets the costlier tensor of a pair.
int cost_of_runs(const Tensor& tensor) {
  if (Pass(tensor, tensor.data()->encoding(), Pass::Order::kRowMajor).reorders()) return 3;
  return tensor.data()->sequential() ? 2 : tensor.data()->random_access() ? 0 : 1;
}

// A skipped entry that holds values is a difference if the other side lacks it. Renaming applies only to tensors, so
// after a renaming the skipped entries are matched by their kind instead of their names.
void add_unmatched_values(const Archive& own, const Archive& other, bool is_renamed, NameFilter& names,
                          std::vector<std::string>& only_own) {
  const auto key = is_renamed ? &Skipped::reason : &Skipped::name;
  std::unordered_set<std::string_view> others;
  for (const Skipped& entry : other.skipped) others.insert(entry.*key);
  for (const Skipped& entry : own.skipped) {
    if (entry.holds_values && !others.contains(entry.*key) && other.tensors.find(entry.name) == nullptr &&
        names.selects(entry.name))
      only_own.push_back(entry.name);
  }
}

void check_options(const DiffOptions& options) {
  for (const auto& [flag, value] : {std::pair("--atol", options.atol), std::pair("--rtol", options.rtol)}) {
    if (!(value >= 0 && std::isfinite(value)))
      fail<std::invalid_argument>("{} must be finite and at least 0, not {}", flag, value);
  }
  const Renaming renaming(options);  // The constructor checks the patterns.
}

auto badness(const Diff::Entry& entry) {
  const Diff::Errors errors = entry.errors.value_or(Diff::Errors());
  return std::tuple(!entry.errors, !entry.equal(), errors.max_abs, errors.rmse);
}

}  // namespace

bool Diff::equal() const {
  return only_in_a.empty() && only_in_b.empty() && std::ranges::all_of(tensors, &Entry::equal);
}

Diff diff(const Archive& a, const Archive& b, const DiffOptions& options) {
  check_options(options);
  const Pairing pairing = paired(a, b, options);
  const TensorList& first = pairing.a;
  const TensorList& second = pairing.b;
  NameFilter names(options.include, options.exclude);
  const auto is_selected = [&](const Tensor& tensor) {
    const auto old = pairing.old_names.find(tensor.name());
    return old == pairing.old_names.end() ? names.selects(tensor.name()) : names.selects(tensor.name(), old->second);
  };
  Diff result;
  std::vector<Observed> observed;
  ReadList other_reads;
  result.tensors.reserve(first.size());  // The comparers hold references to the entries.
  for (const Tensor& own : first) {
    if (!is_selected(own)) continue;
    const Tensor* match = second.find(own.name());
    if (match == nullptr) {
      result.only_in_a.push_back(own.name());
      continue;
    }
    result.tensors.push_back({own.name(), own.shape(), match->shape(), own.encoding(), match->encoding()});
    check_decodable(own);
    check_decodable(*match);
    if (own.shape() != match->shape()) continue;
    const bool sees_a = cost_of_runs(own) >= cost_of_runs(*match);
    const Tensor& other = sees_a ? *match : own;
    list_all_reads(*other.data(), other_reads);
    observed.emplace_back(
        sees_a ? own : *match,
        std::make_shared<Comparer>(other, sees_a, Tolerance{options.atol, options.rtol}, result.tensors.back()));
  }
  for (const Tensor& own : second) {
    if (first.find(own.name()) == nullptr && is_selected(own)) result.only_in_b.push_back(own.name());
  }

  std::unordered_set<std::string_view> seen;
  for (const Archive* archive : {&a, &b}) {
    std::ranges::copy_if(archive->skipped, std::back_inserter(result.skipped), [&](const Skipped& other) {
      return first.find(other.name) == nullptr && names.selects(other.name) && seen.insert(other.name).second;
    });
  }
  const bool is_renamed = !Renaming(options).empty();
  add_unmatched_values(a, b, is_renamed, names, result.only_in_a);
  add_unmatched_values(b, a, is_renamed, names, result.only_in_b);
  names.warn_of_unmatched(options.on_warning);
  if (result.tensors.empty() && result.equal()) {
    if (!first.empty() || !second.empty()) fail_as_none_selected((first.empty() ? second : first).begin()->name());
    if (!result.skipped.empty())
      fail<Error>("there are no tensors to compare: {} is {}", quote(result.skipped[0].name),
                  printable(result.skipped[0].reason));
  }
  if (result.tensors.empty() && !options.raw && is_runtime_model(a) != is_runtime_model(b))
    warn(options.on_warning,
         "no name is in both; a Hugging Face model is matched to its GGUF only if you give its folder");

  const ReadAhead ahead(other_reads);
  observe(observed, {options.threads, options.on_warning, options.on_progress});
  std::ranges::stable_sort(result.tensors, std::greater(), badness);
  return result;
}

}  // namespace ferry

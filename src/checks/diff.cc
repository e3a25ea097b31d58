// `diff` runs the engine over one tensor of each pair, with no output. An observer sees each piece, reads the same
// values of the other tensor, and adds up the differences in the order of the pieces.
#include "tensorferry/diff.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/scratch.h"
#include "checks/metadata_diff.h"
#include "checks/pairing.h"
#include "load/memory.h"
#include "open/formats.h"
#include "tensor/archive_details.h"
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

// Ranks how costly it is to read a tensor in an order that is not its own, from 0 (random access) to 3 (it must first
// be copied into row-major order). The engine reads one tensor of a pair in that tensor's best order, and the Comparer
// reads the other to match. So the engine is given the tensor with the higher rank.
int cost_of_runs(const Tensor& tensor) {
  if (Pass(tensor, tensor.data()->encoding(), Pass::Order::kRowMajor).reorders()) return 3;
  return tensor.data()->sequential() ? 2 : tensor.data()->random_access() ? 0 : 1;
}

// Some entries cannot be read as tensors, such as an NPZ's arrays of strings. If both archives have such an entry, this
// adds its stored bytes to `pairing` as a u8 tensor on each side. Returns the names of the added entries, both before
// and after renaming.
std::unordered_set<std::string> pair_skipped_bytes(const Archive& a, const Archive& b, const Renaming& renaming,
                                                   Pairing& pairing) {
  std::unordered_set<std::string> names;
  for (const Tensor& own : details_of(a).skipped_bytes) {
    TensorList alone;
    alone.add(own);
    const Tensor renamed = *renaming.apply(alone, {}).begin();
    const std::vector<Tensor>& others = details_of(b).skipped_bytes;
    const auto match = std::ranges::find(others, renamed.name(), &Tensor::name);
    if (match == others.end() || pairing.a.find(match->name()) != nullptr || pairing.b.find(match->name()) != nullptr)
      continue;
    pairing.a.add(renamed);
    pairing.b.add(*match);
    pairing.old_names[renamed.name()].push_back(own.name());
    names.insert({own.name(), renamed.name()});
  }
  return names;
}

// Adds `own`, the skipped entries of one archive, to `result.skipped`. An entry that holds values and is missing from
// the `other` archive is a difference, and also goes into `only_own`. Renaming does not apply to skipped entries, so
// with `is_renamed` they are matched by the reason that they were skipped, and not by name.
void add_skipped(std::span<const Skipped> own, const Archive& other, bool is_renamed, Diff& result,
                 std::vector<std::string>& only_own) {
  const auto key = is_renamed ? &Skipped::reason : &Skipped::name;
  std::unordered_set<std::string_view> others;
  for (const Skipped& entry : other.skipped) others.insert(entry.*key);
  std::unordered_set<std::string> listed;
  for (const Skipped& entry : result.skipped) listed.insert(entry.name);
  for (const Skipped& entry : own) {
    if (!listed.contains(entry.name)) result.skipped.push_back(entry);
    if (entry.holds_values && !others.contains(entry.*key) && other.tensors.find(entry.name) == nullptr)
      only_own.push_back(entry.name);
  }
}

// Throws if no difference was found, but too little was compared to say that there is none.
void check_equality_is_known(const Diff& result, const TensorList& a, const TensorList& b) {
  if (!result.equal()) return;
  if (result.tensors.empty() && !(a.empty() && b.empty())) fail_as_none_selected((a.empty() ? b : a).begin()->name());
  for (const Skipped& entry : result.skipped) {
    if (result.tensors.empty())
      fail<Error>("there are no tensors to compare: {} is {}", quote(entry.name), printable(entry.reason));
    if (entry.holds_values) {
      fail<UnsupportedError>("all else is equal, but {} cannot be compared, as it is {}; --exclude it to do without",
                             quote(entry.name), printable(entry.reason));
    }
  }
}

void check_tolerances(const DiffOptions& options) {
  for (const auto& [flag, value] : {std::pair("--atol", options.atol), std::pair("--rtol", options.rtol)}) {
    if (!(value >= 0 && std::isfinite(value)))
      fail<std::invalid_argument>("{} must be finite and at least 0, not {}", flag, value);
  }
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
  check_tolerances(options);
  const Renaming renaming(options);
  Pairing pairing = paired(a, b, renaming, options);
  const std::unordered_set<std::string> as_bytes = pair_skipped_bytes(a, b, renaming, pairing);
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
    const bool is_bytes = as_bytes.contains(own.name()) || pairing.as_bytes.contains(own.name());
    const Tolerance tolerance = is_bytes ? Tolerance{0, 0} : Tolerance{options.atol, options.rtol};
    observed.emplace_back(sees_a ? own : *match,
                          std::make_shared<Comparer>(other, sees_a, tolerance, result.tensors.back()));
  }
  for (const Tensor& own : second) {
    if (first.find(own.name()) == nullptr && is_selected(own)) result.only_in_b.push_back(own.name());
  }

  const auto selected_skips = [&](const Archive& archive) {
    std::vector<Skipped> entries = archive.skipped;
    std::erase_if(entries,
                  [&](const Skipped& entry) { return as_bytes.contains(entry.name) || !names.selects(entry.name); });
    return entries;
  };
  add_skipped(selected_skips(a), b, !renaming.empty(), result, result.only_in_a);
  add_skipped(selected_skips(b), a, !renaming.empty(), result, result.only_in_b);
  std::erase_if(result.skipped, [&](const Skipped& entry) { return first.find(entry.name) != nullptr; });
  compare_metadata(a, b, pairing, names, result);
  pairing.keys.reset();
  names.warn_of_unmatched(options.on_warning);
  if (result.tensors.empty() && !result.equal() && !options.raw && is_runtime_model(a) != is_runtime_model(b))
    warn(options.on_warning,
         "no name is in both; a Hugging Face model is matched to its GGUF only if you give its folder");

  const ReadAhead ahead(other_reads);
  observe(observed, {options.threads, options.on_warning, options.on_progress});
  check_equality_is_known(result, first, second);
  std::ranges::stable_sort(result.tensors, std::greater(), badness);
  return result;
}

}  // namespace ferry

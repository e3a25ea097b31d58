/// One conversion, on several machines that share a file system.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tensorferry/convert.h"

namespace ferry {

/// Writes the same bytes as `convert`, but divides the job into parts that any process may write. A part is one output
/// file that holds tensors, such as a shard.
///
/// Every process constructs a DividedConversion from the same source, destination and options. One process leads: it
/// calls `begin`, has some process call `write` for each part, and calls `commit`. Until then the finished parts wait
/// in "<destination>.partial/", where the same job finds them again after an exception or a kill.
class DividedConversion {
 public:
  struct Part {
    size_t index;
    /// The size of the part's tensor data.
    uint64_t nbytes;
    /// Whether an earlier run has already written the part.
    bool finished;
  };
  struct Outcome {
    std::vector<std::string> warnings;
    /// Each tensor's name and error, if the option `report` is on.
    std::vector<std::pair<std::string, Report::Difference>> errors;
  };

  /// Plans the job, and writes nothing. `source` must be as `open` returned it. The option `dry_run` is refused.
  DividedConversion(const Archive& source, const std::string& destination, const ConvertOptions& options = {});
  ~DividedConversion();
  DividedConversion(const DividedConversion&) = delete;
  DividedConversion& operator=(const DividedConversion&) = delete;

  /// Returns what a dry run would report. With the option `fit`, each process measures the model anew, unless the rules
  /// of `plan().fit` from one of them are given to the others as `tensor_type`.
  const Report& plan() const;

  /// Locks the destination until `commit` or `abandon`. The parts of an earlier run are kept only if the options, the
  /// library and the source's `version` are unchanged, and that `version` is not empty.
  std::vector<Part> begin();

  /// Writes one part. Any number of threads and processes may call this at once, even for the same part. A finished
  /// part is not written again, but the option `report` still measures it. `poll` runs often on the calling thread, and
  /// may throw.
  Outcome write(size_t index, const std::function<void()>& poll = {}) const;

  /// Writes the files that hold no tensors, ending with the shard index, and moves all files into place. The report's
  /// entries have no `error`, since `write` returns those measurements.
  Report commit();

  /// Unlocks the destination, and leaves the finished parts. The destructor does so too.
  void abandon();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ferry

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

/// Gives the bytes of `convert`, with each output file a part that any process may write.
///
/// Every process makes one from the same source, destination and options. One of them leads: it calls `begin`, has each
/// part written, and calls `commit`. Until then the finished parts wait in "<destination>.partial/", where the same job
/// finds them again after an exception or a kill.
class DividedConversion {
 public:
  struct Part {
    size_t index;
    /// Of tensor data.
    uint64_t nbytes;
    /// An earlier run wrote it.
    bool finished;
  };
  struct Outcome {
    std::vector<std::string> warnings;
    /// With the option `report`, by the tensor's name.
    std::vector<std::pair<std::string, Report::Difference>> errors;
  };

  /// Plans, and writes nothing. `source` is as `open` gave it. The option `dry_run` is refused.
  DividedConversion(const Archive& source, const std::string& destination, const ConvertOptions& options = {});
  ~DividedConversion();
  DividedConversion(const DividedConversion&) = delete;
  DividedConversion& operator=(const DividedConversion&) = delete;

  /// Takes the destination, until `commit` or `abandon`. It keeps the parts of an earlier run only if the
  /// options, the library and the source's `version` are the same, and that is not empty.
  std::vector<Part> begin();

  /// Any number of threads and processes may call it at once, even for the same part. A finished part is left alone;
  /// with the option `report` it is measured. `poll` runs often on the calling thread, and may throw.
  Outcome write(size_t index, const std::function<void()>& poll = {}) const;

  /// Writes the files that hold no tensors, the index last, and moves all into place. The report has no errors.
  Report commit();

  /// Gives the destination up, and leaves the finished parts. The destructor does so too.
  void abandon();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ferry

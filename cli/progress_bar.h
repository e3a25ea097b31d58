#pragma once

#include <tensorferry/convert.h>

#include <chrono>
#include <memory>
#include <utility>

#include "process.h"

namespace ferry::cli {

// One line on standard error, redrawn in place. It appears only on a terminal, and only after the job's first 0.1 s.
class ProgressBar {
 public:
  explicit ProgressBar(bool wanted);
  ~ProgressBar() { clear(); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void update(const Progress& progress);
  // Erases the line. Call this before printing anything else.
  void clear();
  double elapsed_seconds() const;

 private:
  bool enabled_;
  bool visible_ = false;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Returns `options` with the callbacks that print warnings and draw the progress bar.
template <class Options>
Options shown_on(ProgressBar& bar, Options options) {
  options.on_warning = [&bar](const std::string& message) {
    bar.clear();
    print_warning(message);
  };
  options.on_progress = [&bar](const Progress& progress) { bar.update(progress); };
  return options;
}

// Does what `shown_on` does, for a job that writes files. A signal makes its progress callback throw, so that the job
// can clean up.
template <class Options>
Options interruptible_on(ProgressBar& bar, const Options& given) {
  Options options = shown_on(bar, given);
  // The library copies the callback, and all copies must share the flag.
  options.on_progress = [&bar, writing = std::make_shared<bool>(false)](const Progress& progress) {
    // Until the writing starts there is nothing to clean up, so a signal may simply end the process.
    if (!std::exchange(*writing, true)) defer_interrupts();
    throw_if_interrupted();
    bar.update(progress);
  };
  return options;
}

}  // namespace ferry::cli

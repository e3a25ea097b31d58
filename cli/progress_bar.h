#pragma once

#include <tensorferry/convert.h>

#include <chrono>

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

}  // namespace ferry::cli

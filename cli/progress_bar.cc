#include "progress_bar.h"

#include <fmt/core.h>
#include <tensorferry/text.h>

#include <algorithm>
#include <cmath>

#include "process.h"

namespace ferry::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

std::string format_duration(double seconds) {
  const auto whole = static_cast<uint64_t>(std::ceil(seconds));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

ProgressBar::ProgressBar(bool wanted) : enabled_(wanted && terminal_width() > 0) {}

double ProgressBar::elapsed_seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void ProgressBar::update(const Progress& progress) {
  constexpr double kQuietSeconds = 0.1;
  constexpr size_t kTextWidth = 56;
  const double seconds = elapsed_seconds();
  if (!enabled_ || progress.total == 0 || seconds < kQuietSeconds) return;

  const double fraction = static_cast<double>(progress.done) / static_cast<double>(progress.total);
  const double rate = static_cast<double>(progress.done) / seconds;
  std::string line =
      fmt::format("{:3.0f}%  {} of {}  {}/s  {} left", std::floor(100 * fraction), format_size(progress.done),
                  format_size(progress.total), format_size(static_cast<uint64_t>(rate)),
                  fraction > 0 ? format_duration(seconds / fraction - seconds) : "?");
  const size_t width = std::max<size_t>(terminal_width(), 2);
  if (width >= kTextWidth + 10) {
    const size_t cells = std::min<size_t>(width - kTextWidth, 40);
    line = fmt::format("[{:<{}}] {}", std::string(static_cast<size_t>(fraction * static_cast<double>(cells)), '='),
                       cells, line);
  }
  print_message(std::string(kEraseLine) + line.substr(0, width - 1));
  visible_ = true;
}

void ProgressBar::clear() {
  if (visible_) print_message(kEraseLine);
  visible_ = false;
}

}  // namespace ferry::cli

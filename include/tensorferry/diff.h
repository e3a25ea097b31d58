/// Comparing the values of two archives, of any formats, in constant memory.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorferry/convert.h"

namespace ferry {

struct DiffOptions {
  /// Two values differ if |a - b| > atol + rtol * |b|. NaN equals NaN, and -0 equals +0.
  double atol = 0;
  double rtol = 0;
  /// A Hugging Face model is compared with a GGUF or SBS model in that one's names and layout. This pairs the tensors
  /// by their own names instead.
  bool raw = false;
  /// These three are applied to the names of A, as in ConvertOptions.
  std::vector<std::string> strip_prefix = {};
  std::vector<Rename> rename = {};
  std::vector<Rename> rename_regex = {};
  /// Globs, as in ConvertOptions. They may match the name that a tensor has in the result, or in its source.
  std::vector<std::string> include = {};
  std::vector<std::string> exclude = {};

  /// These three are as in ConvertOptions.
  unsigned threads = 0;
  WarningHandler on_warning = {};
  std::function<void(const Progress&)> on_progress = {};
};

struct Diff {
  /// All but the first two are over the pairs in which both values are finite.
  struct Errors {
    /// How many values are beyond the tolerances.
    uint64_t differing = 0;
    /// Infinite if a NaN or an infinity meets any other value.
    double max_abs = 0;
    double rmse = 0;
    /// `rmse` over the root mean square of A's values.
    double relative = 0;
    /// 1 if both are all zeros, and 0 if just one is.
    double cosine = 1;
  };
  struct Entry {
    std::string name;
    Shape shape_a;
    Shape shape_b;
    Encoding encoding_a;
    Encoding encoding_b;
    /// Empty if the shapes differ.
    std::optional<Errors> errors = {};

    bool equal() const { return errors && errors->differing == 0; }
  };

  std::vector<std::string> only_in_a;
  std::vector<std::string> only_in_b;
  /// Those in both, worst first: the shapes that differ, then the values that do, by `max_abs`.
  std::vector<Entry> tensors;
  /// What either holds besides, which is not compared and does not count. A raster's mask or further page is compared
  /// if both have it.
  std::vector<Skipped> skipped;

  bool equal() const;
};

/// Compares decoded values; metadata does not count. Throws FormatError if either is damaged. The result is the same on
/// any number of threads.
Diff diff(const Archive& a, const Archive& b, const DiffOptions& options = {});

}  // namespace ferry

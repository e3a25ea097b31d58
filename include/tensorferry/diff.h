/// Comparing the values and the metadata of two archives, of any formats, in constant memory.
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
  /// Pairs the tensors by their stored names. Otherwise a Hugging Face model that is compared with a GGUF or SBS model
  /// is first translated to that format's names and layout.
  bool raw = false;
  /// These three rename the tensors of A, as in ConvertOptions.
  std::vector<std::string> strip_prefix = {};
  std::vector<Rename> rename = {};
  std::vector<Rename> rename_regex = {};
  /// Globs, as in ConvertOptions. A glob may match a tensor's name in the result, or its name in its source. The globs
  /// also pick the metadata keys and the files that are compared.
  std::vector<std::string> include = {};
  std::vector<std::string> exclude = {};

  /// These three are as in ConvertOptions.
  unsigned threads = 0;
  WarningHandler on_warning = {};
  std::function<void(const Progress&)> on_progress = {};
};

struct Diff {
  /// `rmse`, `relative` and `cosine` count only the pairs in which both values are finite.
  struct Errors {
    /// How many values are beyond the tolerances.
    uint64_t differing = 0;
    /// The largest difference. It is infinite if a NaN or an infinity is paired with any other value.
    double max_abs = 0;
    double rmse = 0;
    /// `rmse` divided by the root mean square of A's values.
    double relative = 0;
    /// The cosine similarity. It is 1 if both tensors are all zeros, and 0 if just one is.
    double cosine = 1;
  };
  struct Entry {
    std::string name;
    Shape shape_a;
    Shape shape_b;
    Encoding encoding_a;
    Encoding encoding_b;
    /// Empty if the shapes differ, since the values are then not compared.
    std::optional<Errors> errors = {};

    bool equal() const { return errors && errors->differing == 0; }
  };
  /// A run of an array's items, or of a text's lines, that B has in place of a run of A's. The starts count from 0. One
  /// count is 0 if the other side's run was inserted.
  struct Change {
    uint64_t start_a = 0;
    uint64_t count_a = 0;
    uint64_t start_b = 0;
    uint64_t count_b = 0;

    bool operator==(const Change& other) const = default;
  };
  /// A key that only one side has, or whose two values differ in type or contents. NaN equals NaN.
  struct MetadataEntry {
    /// In a JSON file, a path such as "rope_scaling.factor". It is empty if the entry is about a whole file.
    std::string key;
    /// The attachment that has the key, such as "config.json". It is empty for the archive's own metadata.
    std::string file = {};
    /// A name that Value::type_name gives, or empty if that side lacks the key. An attachment adds four types. "null"
    /// has no value. For "object", "array" and "file", the value is a count of items or bytes, if it is known.
    std::string type_a = {};
    std::string type_b = {};
    std::optional<Value> a = {};
    std::optional<Value> b = {};
    /// Whether a value looks like a credential. Both values are then left out.
    bool hidden = false;
    /// Where two arrays, or two texts of several lines, differ. The 100,000th change covers all further ones.
    std::vector<Change> changes = {};

    bool only_in_a() const { return type_b.empty(); }
    bool only_in_b() const { return type_a.empty(); }
  };

  std::vector<std::string> only_in_a;
  std::vector<std::string> only_in_b;
  /// The tensors that both archives have, worst first: differing shapes, then differing values by `max_abs`.
  std::vector<Entry> tensors;
  /// The items that either archive lists as skipped, which are not compared. The exception is a raster's mask or
  /// further TIFF page, which is compared if both archives have it.
  std::vector<Skipped> skipped;
  /// The differences in the metadata, and then those in the other files of two folders.
  std::vector<MetadataEntry> metadata = {};
  /// The metadata that could not be compared, such as a GGUF's keys if the other archive is an NPZ.
  std::vector<Skipped> metadata_skipped = {};

  /// Whether the tensors are equal. Metadata does not count.
  bool equal() const;
};

/// Compares decoded values, and lists the metadata that differs. Throws FormatError if either archive is damaged. The
/// result is the same on any number of threads.
Diff diff(const Archive& a, const Archive& b, const DiffOptions& options = {});

}  // namespace ferry

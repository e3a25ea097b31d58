/// The contents of a file, or of a set of shards.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tensorferry/io.h"
#include "tensorferry/metadata.h"
#include "tensorferry/tensor.h"

namespace ferry {

/// Tensors with distinct names, in the order in which they were added.
class TensorList {
 public:
  /// Throws std::invalid_argument if the name is taken.
  void add(Tensor tensor);
  /// Returns null if no tensor has that name. The pointer is valid until the next `add`.
  const Tensor* find(std::string_view name) const;

  size_t size() const { return tensors_.size(); }
  bool empty() const { return tensors_.empty(); }
  auto begin() const { return tensors_.begin(); }
  auto end() const { return tensors_.end(); }

 private:
  using Positions = std::unordered_map<std::string, size_t>;

  std::vector<Tensor> tensors_;
  std::shared_ptr<Positions> positions_;  // Copies of the list share it until one of them changes. Null if it is empty.
};

/// Something in a file that is not among its tensors, such as an array of strings in an NPZ.
struct Skipped {
  std::string name;
  std::string reason;
  /// Whether the item holds values that a conversion would lose, as an array of strings or a tensor of an unknown kind
  /// does. If so, `convert` throws InexactError unless its options `include` and `exclude` leave the item out.
  bool holds_values = false;
};

/// A file that travels with the weights in a folder: a config, a tokenizer, a licence.
struct Attachment {
  /// A path within the folder, such as "config.json" or "1_Pooling/config.json".
  std::string name;
  std::function<std::shared_ptr<const Source>()> open;
};

/// What `open` returns and `convert` takes. Build or edit one to write tensors of your own.
struct Archive {
  /// "safetensors", "gguf", "npz", "npy", "pytorch", "sbs", "coreml" or "tiff". Only `open` sets it.
  std::string format = {};
  /// The tensors are in file order.
  TensorList tensors = {};
  Metadata metadata = {};
  std::vector<Attachment> attachments = {};
  std::vector<Skipped> skipped = {};
  /// If the source is a folder, the names of its entries that are neither weights nor attachments.
  std::vector<std::string> unread_files = {};
  /// The paths or URLs that the tensors are read from. `convert` will not write over any of them.
  std::vector<std::string> files = {};
  /// A text that changes whenever one of `files` changes, or a config file that was read with them does. It is empty if
  /// changes cannot be detected.
  std::string version = {};
  /// For the library's own use.
  std::shared_ptr<struct ArchiveDetails> details = {};

  /// Throws std::out_of_range, with the nearest name, if there is no such tensor.
  const Tensor& at(std::string_view name) const;
};

}  // namespace ferry

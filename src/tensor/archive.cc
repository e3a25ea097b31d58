#include "tensorferry/archive.h"

#include "base/fail.h"
#include "base/names.h"
#include "tensor/archive_details.h"

namespace ferry {

void TensorList::add(Tensor tensor) {
  if (positions_.use_count() != 1) positions_ = std::make_shared<Positions>(positions_ ? *positions_ : Positions());
  if (!positions_->emplace(tensor.name(), tensors_.size()).second) {
    fail<std::invalid_argument>("there is already a tensor named {}", quote(tensor.name()));
  }
  tensors_.push_back(std::move(tensor));
}

const Tensor* TensorList::find(std::string_view name) const {
  if (!positions_) return nullptr;
  const auto found = positions_->find(std::string(name));
  return found == positions_->end() ? nullptr : &tensors_[found->second];
}

const Tensor& Archive::at(std::string_view name) const {
  if (const Tensor* tensor = tensors.find(name)) return *tensor;
  for (const Skipped& other : skipped) {
    if (other.name == name)
      fail<std::out_of_range>("there is no tensor named {}: that is {}", quote(name), printable(other.reason));
  }
  NearestName nearest(name);
  for (const Tensor& tensor : tensors) nearest.consider(tensor.name());
  fail<std::out_of_range>("there is no tensor named {}{}", quote(name), nearest.hint());
}

const ArchiveDetails& details_of(const Archive& archive) {
  static const ArchiveDetails none;
  return archive.details ? *archive.details : none;
}

ArchiveDetails& edit_details(Archive& archive) {
  if (archive.details.use_count() != 1) archive.details = std::make_shared<ArchiveDetails>(details_of(archive));
  return *archive.details;
}

TensorList open_other_parts(const Archive& archive) {
  TensorList parts;
  if (const auto& open_parts = details_of(archive).other_parts) {
    for (Tensor& part : open_parts()) parts.add(std::move(part));
  }
  return parts;
}

const Value* Metadata::find(std::string_view key) const {
  const auto found = positions_.find(std::string(key));
  return found == positions_.end() ? nullptr : &entries_[found->second].second;
}

const Value& Metadata::at(std::string_view key) const {
  if (const Value* value = find(key)) return *value;
  NearestName nearest(key);
  for (const Entry& entry : entries_) nearest.consider(entry.first);
  fail<std::out_of_range>("there is no metadata key {}{}", quote(key), nearest.hint());
}

void Metadata::set(std::string key, Value value) {
  if (const auto [found, added] = positions_.emplace(key, entries_.size()); added) {
    entries_.emplace_back(std::move(key), std::move(value));
  } else {
    entries_[found->second].second = std::move(value);
  }
}

void Metadata::erase(std::string_view key) {
  const auto erased = positions_.extract(std::string(key));
  if (!erased) return;
  entries_.erase(entries_.begin() + static_cast<ptrdiff_t>(erased.mapped()));
  for (auto& [other, position] : positions_) position -= position > erased.mapped() ? 1U : 0U;
}

}  // namespace ferry

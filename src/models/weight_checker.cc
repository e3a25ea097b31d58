#include "models/weight_checker.h"

#include <algorithm>

#include "base/fail.h"
#include "encodings/spec.h"
#include "tensor/pass.h"

namespace ferry::models {

void check_holds_floats(const Tensor& tensor, const Context& context) {
  check_conversion(tensor, DType::kF32);
  if (!is_floating(tensor.encoding())) {
    fail<FormatError>("{}: tensor {} is {}, where the model needs floats; is it a part of a quantized layer?",
                      printable(context.where), quote(tensor.name()), tensor.encoding().name());
  }
}

std::optional<Tensor> WeightChecker::take(const std::string& name, const Shape& shape) {
  constexpr size_t kMostMissing = 10'000;  // Fails early, since a config may claim a million tensors.
  const Tensor* tensor = tensors_.find(name);
  if (tensor == nullptr) {
    missing_.push_back(name);
    if (missing_.size() == kMostMissing) report(false);
    return std::nullopt;
  }
  taken_.insert(name);
  check_holds_floats(*tensor, context_);
  if (tensor->shape() == shape) return *tensor;
  if (context_.unmatched != nullptr) context_.unmatched->push_back(*tensor);
  if (mismatches_++ == 0) {
    first_mismatch_ = fmt::format("tensor {} has the shape {}, but the config makes it {}", quote(name),
                                  format_shape(tensor->shape()), format_shape(shape));
  }
  return std::nullopt;
}

std::set<std::string> WeightChecker::leave_out(std::span<const LeftOut> rules) {
  std::set<std::string> warnings;
  for (const Tensor& tensor : tensors_) {
    if (has_taken(tensor.name())) continue;
    const auto rule = std::ranges::find_if(rules, [&](const LeftOut& one) { return one.matches(tensor.name()); });
    if (rule == rules.end()) continue;
    if (!rule->warning.empty()) warnings.insert(rule->warning);
    if (rule->warning.empty() || context_.unmatched == nullptr) ignore(tensor.name());
  }
  return warnings;
}

void WeightChecker::finish() const {
  if (context_.unmatched == nullptr) return report(true);
  for (const Tensor& tensor : tensors_) {
    if (!taken_.contains(tensor.name())) context_.unmatched->push_back(tensor);
  }
}

void WeightChecker::report(bool has_asked_for_all) const {
  std::vector<std::string> unexpected;
  for (const Tensor& tensor : tensors_) {
    if (has_asked_for_all && !taken_.contains(tensor.name())) unexpected.push_back(tensor.name());
  }
  std::string faults;
  const auto add = [&](const std::string& fault) { faults += (faults.empty() ? "" : "; ") + fault; };
  if (mismatches_ != 0)
    add(first_mismatch_ + (mismatches_ > 1 ? fmt::format(", and {} more differ", mismatches_ - 1) : ""));
  if (!missing_.empty()) add("missing: " + quote_some(missing_) + (has_asked_for_all ? "" : " at least"));
  if (!unexpected.empty()) add("unexpected: " + quote_some(unexpected));
  if (faults.empty()) return;
  if (!hint_.empty()) add(hint_);
  if (hint_.empty() && mismatches_ == 0 && missing_.empty())
    add("if the model runs without them, leave them out with --exclude");
  fail<FormatError>(
      "{}: the tensors are not those of the {} model that the config describes (--raw moves them as they are): {}",
      printable(context_.where), model_type_, faults);
}

}  // namespace ferry::models

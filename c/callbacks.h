// Calls the caller's callbacks, and wraps them as the library's own.
#pragma once

#include <tensorferry/load.h>

#include <cstddef>
#include <functional>
#include <utility>

#include "boundary.h"

namespace ferry::c {

// Runs `call`, which calls the callback `name`. Throws CallbackStop if that throws, or returns anything but 0.
void call_back(std::string_view name, const std::function<int32_t()>& call);

// Holds what the caller has lent, and ends the loan when it is destroyed. Making one cannot fail, so a function that
// starts with it ends the loan whatever else goes wrong.
class Loan {
 public:
  Loan(ferry_release release, void* user_data) noexcept : release_(release), user_data_(user_data) {}
  ~Loan();
  Loan(Loan&& other) noexcept : release_(std::exchange(other.release_, nullptr)), user_data_(other.user_data_) {}

  // Passes the loan on to an owner that tensors can share.
  std::shared_ptr<void> share() { return std::make_shared<Loan>(std::move(*this)); }

 private:
  ferry_release release_;
  void* user_data_;
};

// Returns the loan that a struct with the members `release` and `user_data` makes, even if the struct is refused later.
template <class Struct>
Loan loan_of(const Struct* theirs) noexcept {
  if (theirs == nullptr || !holds_member(theirs, alignof(Struct), offsetof(Struct, release) + sizeof(ferry_release)))
    return {nullptr, nullptr};
  return {theirs->release, theirs->user_data};
}

// Each of these returns an empty function if it has no callback to call.
WarningHandler warning_handler(ferry_on_warning on_warning, void* user_data);
std::function<void()> cancellation_poll(ferry_should_cancel should_cancel, void* user_data);
std::function<void(const Progress&)> progress_handler(ferry_on_progress on_progress, ferry_should_cancel should_cancel,
                                                      void* user_data);

ReadOptions read_options_from(const ferry_read_options* theirs);

}  // namespace ferry::c

#pragma once

#include <cstdint>
#include <map>
#include <mutex>

namespace ferry {

// Adds numbered terms in the order 0, 1, 2, ..., whichever threads deliver them, so that rounding never varies.
template <class Term>
class OrderedSum {
 public:
  void add(uint64_t number, const Term& term) {
    const std::lock_guard lock(mutex_);
    early_.emplace(number, term);
    for (; !early_.empty() && early_.begin()->first == next_; ++next_) {
      total_ += early_.begin()->second;
      early_.erase(early_.begin());
    }
  }

  // Call this only after every term has been added.
  const Term& total() const { return total_; }

 private:
  std::mutex mutex_;
  std::map<uint64_t, Term> early_;
  uint64_t next_ = 0;
  Term total_;
};

}  // namespace ferry

#pragma once

#include <memory>

#include "devices/cuda/driver.h"
#include "tensorferry/error.h"

namespace ferry::cuda {

using Memory = std::shared_ptr<std::byte>;
using Event = std::shared_ptr<CUevent_st>;

// A reference to a device's primary context, which is the one that frameworks use. Whatever is made here holds the
// context, and frees itself on any thread. Thread-safe. Failures throw DeviceError.
class Context : public std::enable_shared_from_this<Context> {
 public:
  explicit Context(int index);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const Driver& driver() const { return driver_; }
  Device device() const { return Device::cuda(index_); }

  // Calls with the context current, and returns the status.
  template <class... Args>
  int attempt(const Function<Args...>& function, std::type_identity_t<Args>... args) const {
    check(Driver::get().push_context(handle_), driver_.push_context.name());
    const int status = function(args...);
    pop();
    return status;
  }

  template <class... Args>
  void call(const Function<Args...>& function, std::type_identity_t<Args>... args) const {
    check(attempt(function, args...), function.name());
  }

  // For destructors, which have nobody to tell. At exit, the driver may be gone already.
  template <class... Args>
  void call_quietly(const Function<Args...>& function, std::type_identity_t<Args>... args) const noexcept {
    if (Driver::was_forked()) return;
    const bool pushed = driver_.push_context(handle_) == kSuccess;
    function(args...);
    if (pushed) pop();
  }

  void check(int result, const char* function) const;

  // Nothing tells which streams still use memory, so freeing it first waits for them all. Null for 0 bytes.
  Memory allocate(uint64_t size) const;
  Memory allocate_pinned(uint64_t size) const;
  std::shared_ptr<CUstream_st> create_stream() const;
  Event create_event() const;

  // Takes over a handle. `destroy` must outlive the result.
  template <class Handle>
  std::shared_ptr<Handle> own(Handle* handle, const Function<Handle*>& destroy) const {
    return {handle, [self = shared_from_this(), &destroy](Handle* owned) { self->call_quietly(destroy, owned); }};
  }

 private:
  void pop() const noexcept;

  const Driver& driver_;
  int index_;
  int device_ = 0;
  CUctx_st* handle_ = nullptr;
};

using ContextPtr = std::shared_ptr<const Context>;

}  // namespace ferry::cuda

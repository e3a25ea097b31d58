#pragma once

#include <memory>

#include "devices/cuda/driver.h"
#include "tensorferry/error.h"

namespace ferry::cuda {

using Memory = std::shared_ptr<std::byte>;
using Event = std::shared_ptr<CUevent_st>;

// A reference to a device's primary CUDA context, which frameworks such as PyTorch also use. Each resource made here
// keeps the context alive, and may be freed on any thread. The class is thread-safe, and its failures throw
// DeviceError.
class Context : public std::enable_shared_from_this<Context> {
 public:
  explicit Context(int index);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const Driver& driver() const { return driver_; }
  Device device() const { return Device::cuda(index_); }

  // Calls `function` with the context current, and returns its status. `call` throws if that status is an error.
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

  // Calls `function` and ignores errors, for destructors. At exit, the driver may have shut down already.
  template <class... Args>
  void call_quietly(const Function<Args...>& function, std::type_identity_t<Args>... args) const noexcept {
    if (Driver::was_forked()) return;
    const bool pushed = driver_.push_context(handle_) == kSuccess;
    function(args...);
    if (pushed) pop();
  }

  void check(int result, const char* function) const;

  // Returns null for 0 bytes. Freeing the memory waits for all streams, because any of them may still use it.
  Memory allocate(uint64_t size) const;
  Memory allocate_pinned(uint64_t size) const;
  std::shared_ptr<CUstream_st> create_stream() const;
  Event create_event() const;

  // Takes ownership of a handle. `destroy` must outlive the result.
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

// Sources over Python's objects.
#include "bindings.h"

namespace ferry::python {
namespace {

// Reads by calling Python's `read(offset, size)`, which must return exactly `size` bytes.
class CallbackSource final : public Source {
 public:
  CallbackSource(std::string name, uint64_t size, nb::callable read)
      : name_(std::move(name)), size_(size), read_(std::move(read)) {}

  std::string name() const override { return name_; }
  uint64_t size() const override { return size_; }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    const WithGil gil;
    const Buffer bytes(read_(offset, out.size()), PyBUF_SIMPLE);
    if (static_cast<size_t>(bytes.view().len) != out.size()) {
      throw TruncatedError(printable(name_) + ": truncated while it was being read: it had " + std::to_string(size_) +
                           " bytes");
    }
    std::copy_n(static_cast<const std::byte*>(bytes.view().buf), out.size(), out.data());
  }

 private:
  std::string name_;
  uint64_t size_;
  nb::callable read_;
};

}  // namespace

void bind_sources(nb::module_& module) {
  const nb::class_<SourceHandle> handle(module, "Source");
  module.def("buffer_source", [](nb::handle object) {
    const auto buffer = make_shared_with_gil<const Buffer>(object, PyBUF_SIMPLE);
    const std::span bytes(static_cast<const std::byte*>(buffer->view().buf), static_cast<size_t>(buffer->view().len));
    return SourceHandle{memory_source(bytes, buffer)};
  });
  module.def("descriptor_source", [](int descriptor, nb::handle name) {
    return SourceHandle{descriptor_source(descriptor, text_from(name))};
  });
  module.def("callback_source", [](nb::handle name, uint64_t size, nb::callable read) {
    return SourceHandle{make_shared_with_gil<const CallbackSource>(text_from(name), size, std::move(read))};
  });
}

}  // namespace ferry::python

// Callbacks and argument readers for the calls that release the GIL.
#pragma once

#include <chrono>
#include <variant>

#include "bindings.h"

namespace ferry::python {

// Passes a job's warnings and progress to Python, and checks for Ctrl-C. The library calls these methods on the calling
// thread, which has released the GIL.
class Callbacks {
 public:
  explicit Callbacks(nb::handle on_progress = nb::none()) : on_progress_(on_progress) {}

  static void warn(const std::string& message) {
    const WithGil gil;
    nb::module_::import_("tensorferry._errors").attr("warn")(to_python(message));
  }

  // Checks for signals at most every 20 ms, and first after 20 ms, since taking the GIL may wait for another thread.
  void poll() {
    if (Clock::now() < next_poll_) return;
    const WithGil gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    next_poll_ = Clock::now() + kInterval;
  }

  std::function<void(const Progress&)> progress() {
    return [this](const Progress& now) {
      poll();
      if (on_progress_.is_none()) return;
      const WithGil gil;
      on_progress_(now.done, now.total);
    };
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kInterval{20};
  nb::handle on_progress_;
  Clock::time_point next_poll_ = Clock::now() + kInterval;
};

inline std::optional<DType> dtype_from(nb::handle name) {
  return name.is_none() ? std::nullopt : std::optional(parse_dtype(text_from(name)));
}

inline CudaStream stream_from(nb::handle handle) {
  return reinterpret_cast<CudaStream>(nb::cast<uintptr_t>(handle));  // NOLINT(performance-no-int-to-ptr)
}

// Returns `options` with the device, stream and `gpu_decode` of a tensorferry._devices.Place.
template <class Options>
Options placed(Options options, nb::handle place) {
  options.device = Device::parse(text_from(place.attr("device")));
  if (const nb::object stream = place.attr("stream"); !stream.is_none()) options.stream = stream_from(stream);
  options.gpu_decode = nb::cast<bool>(place.attr("gpu_decode"));
  return options;
}

inline Limits limits_from(nb::handle limits) {
  const auto get = [&](const char* name) { return nb::cast<uint64_t>(limits.attr(name)); };
  return {get("max_header_size"), get("max_metadata_size"), get("max_tensors"), get("max_nesting"),
          get("max_expansion")};
}

using PathOrSource = std::variant<std::string, std::shared_ptr<const Source>>;

inline PathOrSource source_from(nb::handle from) {
  return nb::isinstance<SourceHandle>(from) ? PathOrSource(nb::cast<SourceHandle>(from).source) : text_from(from);
}

// Runs `open` with the GIL released, and with the options of a tensorferry._origin.Opener.
template <class Open>
auto run_open(nb::handle opener, Open open) {
  Callbacks callbacks;
  const OpenOptions options{.limits = limits_from(opener.attr("limits")),
                            .on_warning = Callbacks::warn,
                            .poll = [&] { callbacks.poll(); },
                            .allow_inexact = is_set(opener, "allow_inexact"),
                            .verify = is_set(opener, "verify")};
  return without_gil([&] { return open(options); });
}

}  // namespace ferry::python

// Opening, reading, quantizing and converting. Each call releases the GIL, and stops on Ctrl-C.
#include <tensorferry/detail/frontend.h>
#include <tensorferry/detail/gguf_view.h>
#include "callbacks.h"

namespace ferry::python {
namespace {

using namespace nb::literals;

// Writes straight into a bytes object if the size is known in advance, and otherwise collects the output first.
class BytesSink final : public Sink {
 public:
  void reserve(uint64_t size) override {
    const WithGil gil;
    bytes_ = nb::steal(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
    if (!bytes_.is_valid()) throw nb::python_error();
    data_ = reinterpret_cast<std::byte*>(PyBytes_AsString(bytes_.ptr()));
  }
  void write(uint64_t offset, std::span<const std::byte> bytes) override {
    if (data_ == nullptr) return unsized_.write(offset, bytes);
    std::copy(bytes.begin(), bytes.end(), data_ + offset);
  }
  void commit() override { unsized_.commit(); }

  nb::object take() {
    const std::vector<std::byte> collected = unsized_.take();
    return data_ != nullptr ? bytes_ : nb::bytes(collected.data(), collected.size());
  }

 private:
  nb::object bytes_;
  std::byte* data_ = nullptr;
  MemorySink unsized_;
};

// Reads a tensorferry._convert.Options.
ConvertOptions convert_options_from(nb::handle from) {
  auto options = options_from<ConvertOptions>(nb::cast<nb::dict>(from.attr("keywords")));
  for (const nb::handle entry : from.attr("importance")) options.importance.push_back(nb::cast<Tensor>(entry));
  for (const nb::handle edit : from.attr("metadata")) options.metadata.push_back(nb::cast<MetadataEdit>(edit));
  options.limits = limits_from(from.attr("limits"));
  options.on_warning = Callbacks::warn;
  return options;
}

ReadOptions read_options(unsigned threads, nb::handle place, bool verify, Callbacks& callbacks) {
  return placed(
      ReadOptions{
          .threads = threads, .on_warning = Callbacks::warn, .on_progress = callbacks.progress(), .verify = verify},
      place);
}

nb::tuple difference_to_python(const Report::Difference& error) {
  return nb::make_tuple(error.rmse, error.relative, error.max_abs);
}

nb::object fit_to_python(const Report& report) {
  if (!report.fit) return nb::none();
  nb::dict losses;
  for (const Report::Entry& entry : report.tensors) {
    if (entry.expected_loss) losses[to_python(entry.name)] = *entry.expected_loss;
  }
  return nb::make_tuple(report.fit->limit, report.fit->basis, to_python(report.fit->tensor_types), losses);
}

nb::tuple report_to_python(const Report& report) {
  nb::list tensors;
  nb::dict fallbacks;
  nb::dict errors;
  for (const Report::Entry& entry : report.tensors) {
    const nb::str name = to_python(entry.name);
    tensors.append(nb::make_tuple(name, to_python(entry.shape), entry.from.name(), entry.to.name(), entry.nbytes));
    if (entry.fallback_from) fallbacks[name] = entry.fallback_from->name();
    if (entry.error) errors[name] = difference_to_python(*entry.error);
  }
  nb::dict files;
  for (const Report::File& file : report.files) files[to_python(file.path)] = file.size;
  return nb::make_tuple(report.format, tensors, files, report.bits_per_weight(), fallbacks, errors,
                        to_python(report.quantize), list_of(report.members, report_to_python), fit_to_python(report));
}

// Returns the fields of the report, and the output's bytes if there is no destination.
nb::tuple run_convert(const Archive& archive, nb::handle destination, nb::handle from, nb::handle on_progress) {
  Callbacks callbacks(on_progress);
  ConvertOptions options = convert_options_from(from);
  options.on_progress = callbacks.progress();
  options.poll = [&] { callbacks.poll(); };
  BytesSink sink;
  const std::optional<std::string> path = destination.is_none() ? std::nullopt : std::optional(text_from(destination));
  const Report report =
      without_gil([&] { return path ? convert(archive, *path, options) : convert(archive, sink, options); });
  return nb::make_tuple(report_to_python(report), sink.take());
}

// Binds a conversion that is divided among a cluster's processes. Each process makes the same plan and meets the same
// warnings, so only the leader, for which `leads` is true, reports them.
void bind_divided(nb::module_& module) {
  nb::class_<DividedConversion>(module, "DividedConversion")
      .def("__init__",
           [](DividedConversion* self, const Archive& archive, nb::handle destination, nb::handle from, bool leads) {
             ConvertOptions options = convert_options_from(from);
             if (!leads) options.on_warning = nullptr;
             options.poll = [callbacks = Callbacks()]() mutable { callbacks.poll(); };
             const std::string path = text_from(destination);
             without_gil([&] { new (self) DividedConversion(archive, path, options); });
           })
      .def("fit", [](const DividedConversion& self) { return fit_to_python(self.plan()); })
      .def("begin",
           [](DividedConversion& self) {
             return list_of(without_gil([&] { return self.begin(); }), [](const DividedConversion::Part& part) {
               return nb::make_tuple(part.index, part.nbytes, part.finished);
             });
           })
      .def("write",
           [](const DividedConversion& self, size_t index) {
             Callbacks callbacks;
             const auto outcome = without_gil([&] { return self.write(index, [&] { callbacks.poll(); }); });
             nb::dict errors;
             for (const auto& [name, error] : outcome.errors) errors[to_python(name)] = difference_to_python(error);
             return nb::make_tuple(to_python(outcome.warnings), errors);
           })
      .def("commit",
           [](DividedConversion& self) { return report_to_python(without_gil([&] { return self.commit(); })); })
      .def("abandon", [](DividedConversion& self) { without_gil([&] { self.abandon(); }); });
}

}  // namespace

void bind_jobs(nb::module_& module) {
  bind_divided(module);
  const nb::class_<MetadataEdit> edit(module, "MetadataEdit");
  module.def("text_edit", [](nb::handle key, nb::handle text) {
    return MetadataEdit{text_from(key), text_from(text)};
  });
  module.def("typed_edit", [](nb::handle key, const std::string& type, nb::handle value) {
    return MetadataEdit{.key = text_from(key), .text = {}, .value = value_from(type, value)};
  });

  module.def(
      "loaded_dtype",
      [](const Tensor& tensor, nb::handle dtype) { return dtype_name(loaded_dtype(tensor, dtype_from(dtype))); },
      "tensor"_a, "dtype"_a.none());
  module.def("open_archive", [](nb::handle from, nb::handle opener) {
    const PathOrSource place = source_from(from);
    const bool parts = nb::cast<bool>(opener.attr("parts"));
    const bool reads_all = nb::cast<bool>(opener.attr("reads_all"));
    const std::string quantization_config = text_from(opener.attr("quantization_config"));
    return run_open(opener, [&](OpenOptions options) {
      options.parts = parts;
      options.reads_all = reads_all;
      options.quantization_config = quantization_config;
      return std::visit([&](const auto& source) { return open(source, options); }, place);
    });
  });
  module.def("convert_placeholders", [] {
    ConvertOptions options;
    nb::dict placeholders;
    for (const OptionRow& row : option_table(options)) placeholders[to_python(row.keyword)] = row.placeholder;
    return placeholders;
  });
  module.def("convert", run_convert, "archive"_a, "destination"_a.none(), "options"_a, "on_progress"_a.none());
  // Translates the folder's model as if its tensors were those of `stand_ins`.
  module.def("gguf_view", [](Archive folder, const Archive& stand_ins) {
    folder.tensors = stand_ins.tensors;
    return without_gil([&] { return gguf_view(folder); });
  });

  module.def(
      "read",
      [](const Tensor& tensor, nb::handle dtype, unsigned threads, nb::handle place, bool verify) {
        Callbacks callbacks;
        const std::optional<DType> wanted = dtype_from(dtype);
        const ReadOptions options = read_options(threads, place, verify, callbacks);
        return without_gil([&] { return read(tensor, wanted, options); });
      },
      "tensor"_a, "dtype"_a.none(), "threads"_a, "place"_a, "verify"_a = true);

  module.def(
      "quantize",
      [](const Tensor& tensor, std::string_view name, const std::optional<Tensor>& importance, unsigned threads) {
        Callbacks callbacks;
        const Encoding as = Encoding::parse(name);
        return without_gil([&] {
          return quantize(tensor, as, importance, {threads, Callbacks::warn, callbacks.progress()});
        });
      },
      "tensor"_a, "encoding"_a, "importance"_a.none(), "threads"_a);

  module.def("dequantize", [](const Tensor& blocks, std::string_view name, std::string_view dtype, unsigned threads) {
    Callbacks callbacks;
    const Encoding from = Encoding::parse(name);
    const DType wanted = parse_dtype(dtype);
    return without_gil([&] {
      return dequantize(blocks, from, wanted, {threads, Callbacks::warn, callbacks.progress()});
    });
  });

  // Returns the tensors that the globs select, both under their stored names and under their new ones.
  module.def("select", [](const Archive& archive, const nb::dict& keywords) {
    const auto options = options_from<ConvertOptions>(keywords);
    return without_gil([&] {
      refuse_partial_load(archive, options.include, options.exclude, options.allow_inexact, Callbacks::warn);
      Archive chosen = filter(archive, options.include, options.exclude, Callbacks::warn);
      chosen.attachments.clear();  // `load` would refuse an adapter a second time.
      Archive renamed = rename(chosen, options.strip_prefix, options.rename, options.rename_regex, Callbacks::warn);
      return std::pair(std::move(chosen), std::move(renamed));
    });
  });

  module.def(
      "load",
      [](const Archive& archive, nb::handle dtype, unsigned threads, nb::handle place, bool verify,
         nb::handle on_progress) {
        Callbacks callbacks(on_progress);
        const std::optional<DType> wanted = dtype_from(dtype);
        const ReadOptions options = read_options(threads, place, verify, callbacks);
        nb::dict arrays;
        for (auto& [name, array] : without_gil([&] { return load(archive, wanted, options); }))
          arrays[to_python(name)] = std::move(array);
        return arrays;
      },
      "archive"_a, "dtype"_a.none(), "threads"_a, "place"_a, "verify"_a, "on_progress"_a.none());
}

}  // namespace ferry::python

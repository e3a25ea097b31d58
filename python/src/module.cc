#include <tensorferry/detail/frontend.h>
#include "bindings.h"

namespace ferry::python {
namespace {

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def_prop_ro("name", [](const Tensor& tensor) { return to_python(tensor.name()); })
      .def_prop_ro("shape", [](const Tensor& tensor) { return to_python(tensor.shape()); })
      .def_prop_ro("dtype", [](const Tensor& tensor) { return dtype_name(tensor.dtype()); })
      .def_prop_ro("encoding", [](const Tensor& tensor) { return tensor.encoding().name(); })
      .def_prop_ro("nbytes", &Tensor::nbytes)
      .def_prop_ro("scale", &Tensor::scale)
      .def_prop_ro("ggml_type", &Tensor::ggml_type)
      .def_prop_ro("file_offset", &Tensor::file_offset)
      .def_prop_ro("file", [](const Tensor& tensor) { return to_python(tensor.file()); })
      .def_prop_ro("scheme",
                   [](const Tensor& tensor) -> nb::object {
                     const std::optional<Scheme> scheme = tensor.scheme();
                     if (!scheme) return nb::none();
                     return nb::make_tuple(scheme->bits, scheme->group_size, scheme->description);
                   })
      .def("renamed", [](const Tensor& tensor, nb::handle name) { return tensor.renamed(text_from(name)); })
      .def("reshape", &Tensor::reshape)
      .def("slice",
           [](const Tensor& tensor, const std::vector<std::tuple<uint64_t, uint64_t, int64_t>>& triples) {
             std::vector<Range> ranges;
             ranges.reserve(triples.size());
             for (const auto& [start, count, step] : triples) ranges.push_back({start, count, step});
             return tensor.slice(std::move(ranges));
           })
      .def("map", [](const Tensor& tensor, bool verify) { return without_gil([&] { return map(tensor, verify); }); })
      .def("map_bytes",
           [](const Tensor& tensor, bool verify) { return without_gil([&] { return map_bytes(tensor, verify); }); });
}

void bind_archive(nb::module_& module) {
  nb::class_<Archive>(module, "Archive")
      .def(nb::init<>())
      .def_ro("format", &Archive::format)
      .def("__len__", [](const Archive& archive) { return archive.tensors.size(); })
      .def("add", [](Archive& archive, const Tensor& tensor) { archive.tensors.add(tensor); })
      .def("has",
           [](const Archive& archive, nb::handle name) { return archive.tensors.find(text_from(name)) != nullptr; })
      .def("at", [](const Archive& archive, nb::handle name) -> Tensor { return archive.at(text_from(name)); })
      .def("names",
           [](const Archive& archive) {
             return list_of(archive.tensors, [](const Tensor& tensor) { return to_python(tensor.name()); });
           })
      .def("metadata", [](const Archive& archive) { return to_python(archive.metadata); })
      .def("metadata_type",
           [](const Archive& archive, nb::handle key) {
             const Value* value = archive.metadata.find(text_from(key));
             return value == nullptr ? std::nullopt : std::optional(value->type_name());
           })
      .def("skipped", [](const Archive& archive) { return to_python(archive.skipped); })
      .def("attachment_names",
           [](const Archive& archive) {
             return list_of(archive.attachments,
                            [](const Attachment& attachment) { return to_python(attachment.name); });
           })
      .def("attachment",
           [](const Archive& archive, size_t index) {
             const std::shared_ptr<const Source> contents = without_gil(archive.attachments.at(index).open);
             return Tensor(archive.attachments[index].name, DType::kU8, {contents->size()}, contents);
           })
      .def_ro("version", &Archive::version)
      .def("add_origins", [](Archive& archive, nb::handle paths) { add_origins(archive, texts_from(paths)); })
      .def("files", [](const Archive& archive) { return to_python(archive.files); })
      .def("describe_html", [](const Archive& archive) { return without_gil([&] { return describe_html(archive); }); })
      .def("describe", [](const Archive& archive) { return without_gil([&] { return describe(archive); }); });
}

}  // namespace
}  // namespace ferry::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace ferry;
  using namespace ferry::python;
  nb::set_leak_warnings(false);  // A framework may rightly hold an array until the process ends.
  watch_for_exit();
  register_errors();
  bind_tensor(module);
  bind_archive(module);
  bind_arrays(module);
  bind_sources(module);
  bind_jobs(module);
  bind_edit(module);
  bind_checks(module);
  bind_rasters(module);
  bind_sbs(module);
  module.def("version", version);
  module.def("is_url", [](nb::handle path) { return is_url(text_from(path)); });
  module.def("without_secrets", [](nb::handle path) { return to_python(without_secrets(text_from(path))); });
  module.def("set_simd_target", set_simd_target);
  module.def("check_device", [](nb::handle name) {
    const Device device = Device::parse(text_from(name));
    if (!device.is_cpu()) without_gil([&] { check_device(device); });
    return device.name();
  });
  module.def("cuda_device_count", [] { return without_gil(cuda_device_count); });
  module.def("release_device_caches", [] { without_gil(release_device_caches); });
  module.def("parse_size", parse_size);
  module.def("format_size", format_size);
  module.def("canonical_dtype", [](std::string_view name) { return dtype_name(parse_dtype(name)); });
}

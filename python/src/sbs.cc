// The SBS writer. A model's config passes between Python and C++ as metadata keys.
#include "callbacks.h"

namespace ferry::python {
namespace {

using namespace nb::literals;

sbs::ModelConfig config_from(nb::handle edits) {
  Metadata metadata;
  for (const nb::handle item : edits) {
    const auto& edit = nb::cast<const MetadataEdit&>(item);
    metadata.set(edit.key, edit.value.value_or(edit.text));
  }
  return sbs::config_from_metadata(metadata);
}

// This class needs no lock, since tensorferry.sbs lets only one thread call it at a time.
class SbsWriter {
 public:
  template <class Target>
  SbsWriter(const Target& target, unsigned threads)
      : callbacks_(nb::none()), writer_(target, {threads, Callbacks::warn, callbacks_.progress()}) {}

  template <class Work>
  void run(Work work) {
    without_gil([&] { work(writer_); });
  }
  size_t blob_count() const { return writer_.debug_num_blobs_added(); }

 private:
  Callbacks callbacks_;
  sbs::Writer writer_;
};

}  // namespace

void bind_sbs(nb::module_& module) {
  nb::class_<SbsWriter>(module, "SbsWriter")
      .def(
          "__init__",
          [](SbsWriter* self, nb::handle path, std::optional<uint8_t> mode, unsigned threads) {
            if (!path.is_none()) {
              new (self) SbsWriter(text_from(path), threads);
            } else {
              new (self)
                  SbsWriter(mode ? std::optional(static_cast<sbs::CompressorMode>(*mode)) : std::nullopt, threads);
            }
          },
          "path"_a.none(), "mode"_a.none(), "threads"_a)
      .def(
          "insert",
          [](SbsWriter& self, const Tensor& tensor, uint32_t type, std::optional<float> scale, bool fold_columns) {
            self.run([&](sbs::Writer& writer) {
              writer.insert(tensor, static_cast<sbs::Type>(type), {scale, fold_columns});
            });
          },
          "tensor"_a, "type"_a, "scale"_a.none(), "fold_columns"_a)
      .def("set_allow_inexact",
           [](SbsWriter& self, bool allow) { self.run([&](sbs::Writer& writer) { writer.set_allow_inexact(allow); }); })
      .def("insert_row",
           [](SbsWriter& self, const Tensor& tensor, uint32_t type) {
             self.run([&](sbs::Writer& writer) { writer.insert_row(tensor, static_cast<sbs::Type>(type)); });
           })
      .def("add_scales",
           [](SbsWriter& self, const std::vector<float>& scales) {
             self.run([&](sbs::Writer& writer) { writer.add_scales(scales); });
           })
      .def("add_tokenizer",
           [](SbsWriter& self, nb::handle path) {
             self.run([file = text_from(path)](sbs::Writer& writer) { writer.add_tokenizer(file); });
           })
      .def("blob_count", &SbsWriter::blob_count)
      .def("write",
           [](SbsWriter& self, nb::handle path) {
             self.run([file = text_from(path)](sbs::Writer& writer) { writer.write(file); });
           })
      .def("write_with_config",
           [](SbsWriter& self, nb::handle path, nb::handle edits, bool legacy) {
             self.run([file = text_from(path), config = config_from(edits), legacy](sbs::Writer& writer) {
               writer.write_with_config(file, config, legacy ? sbs::FileLayout::kLegacy : sbs::FileLayout::kCurrent);
             });
           })
      .def("finish", [](SbsWriter& self, nb::handle edits) {
        self.run([config = config_from(edits)](sbs::Writer& writer) { writer.finish(config); });
      });
  module.def("sbs_config", [](uint32_t model, bool legacy) {
    const auto id = static_cast<sbs::Model>(model);
    return to_python(sbs::to_metadata(legacy ? sbs::config_from_model(id) : sbs::model_config(id)));
  });
  module.def("interleave_nuq", [](const nb::bytes& split, uint64_t count) {
    const std::vector<std::byte> blocks =
        sbs::interleave_nuq({static_cast<const std::byte*>(split.data()), split.size()}, count);
    return nb::bytes(blocks.data(), blocks.size());
  });
}

}  // namespace ferry::python

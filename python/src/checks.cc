// diff, verify and show. Each returns a tuple of its result's fields, followed by the result as text.
#include "callbacks.h"

namespace ferry::python {
namespace {

nb::object text_or_none(std::string_view text) { return text.empty() ? nb::none() : nb::object(to_python(text)); }

// Runs `job` with the GIL released, and with options that hold Python's keywords and callbacks.
template <class Options, class Job>
auto run_check(const nb::dict& keywords, nb::handle on_progress, Job job) {
  Callbacks callbacks(on_progress);
  auto options = options_from<Options>(keywords);
  options.on_warning = Callbacks::warn;
  options.on_progress = callbacks.progress();
  return without_gil([&] { return job(options); });
}

nb::tuple metadata_entry_to_python(const Diff::MetadataEntry& entry) {
  const auto value = [](const std::optional<Value>& one) { return one ? value_to_python(*one) : nb::none(); };
  const nb::list changes = list_of(entry.changes, [](const Diff::Change& change) {
    return nb::make_tuple(change.start_a, change.count_a, change.start_b, change.count_b);
  });
  return nb::make_tuple(to_python(entry.key), text_or_none(entry.file), text_or_none(entry.type_a),
                        text_or_none(entry.type_b), value(entry.a), value(entry.b), entry.hidden, changes);
}

nb::tuple run_diff(const Archive& a, const Archive& b, const nb::dict& keywords, nb::handle on_progress) {
  const Diff result =
      run_check<DiffOptions>(keywords, on_progress, [&](const DiffOptions& options) { return diff(a, b, options); });
  const nb::list tensors = list_of(result.tensors, [](const Diff::Entry& entry) {
    const auto field = [&](auto member) { return entry.errors ? nb::cast(*entry.errors.*member) : nb::none(); };
    return nb::make_tuple(to_python(entry.name), entry.equal(), field(&Diff::Errors::max_abs),
                          field(&Diff::Errors::rmse), field(&Diff::Errors::relative), field(&Diff::Errors::cosine),
                          field(&Diff::Errors::differing), to_python(entry.shape_a), to_python(entry.shape_b),
                          entry.encoding_a.name(), entry.encoding_b.name());
  });
  return nb::make_tuple(result.equal(), to_python(result.only_in_a), to_python(result.only_in_b), tensors,
                        to_python(result.skipped), list_of(result.metadata, metadata_entry_to_python),
                        to_python(result.metadata_skipped), describe(result));
}

nb::tuple run_verify(const Archive& archive, bool sha256, const nb::dict& keywords, nb::handle on_progress) {
  const Verification result = run_check<VerifyOptions>(keywords, on_progress, [&](VerifyOptions& options) {
    options.sha256 = sha256;
    return verify(archive, options);
  });
  const nb::list tensors = list_of(result.tensors, [](const Verification::Entry& entry) {
    return nb::make_tuple(to_python(entry.name), to_python(entry.shape), entry.encoding.name(), entry.nans,
                          entry.infinities, text_or_none(entry.sha256), text_or_none(entry.decoded_sha256),
                          text_or_none(entry.error));
  });
  return nb::make_tuple(result.ok(), text_or_none(result.format), text_or_none(result.error), tensors,
                        to_python(result.skipped), describe(result));
}

nb::tuple run_show(const Archive& archive, nb::handle name, bool picture, const nb::dict& keywords,
                   nb::handle on_progress) {
  const std::string wanted = text_from(name);
  const Summary result = run_check<ShowOptions>(keywords, on_progress, [&](ShowOptions& options) {
    options.picture = picture;
    return show(archive, wanted, options);
  });
  const Summary::Histogram& histogram = result.histogram;
  return nb::make_tuple(to_python(result.name), to_python(result.shape), result.encoding.name(), result.corners,
                        result.corner_rows, result.corner_columns, result.nans, result.infinities, result.nodata,
                        result.count, result.zeros, result.min, result.max, result.mean, result.std,
                        nb::make_tuple(histogram.counts, histogram.edges),
                        result.png.empty() ? nb::none() : nb::object(nb::bytes(result.png.data(), result.png.size())),
                        text_or_none(result.legend), describe(result));
}

}  // namespace

void bind_checks(nb::module_& module) {
  const nb::arg one;
  const auto or_none = nb::arg().none();
  module.def("diff", run_diff, one, one, one, or_none);
  module.def("verify", run_verify, one, one, one, or_none);
  module.def("show", run_show, one, one, one, one, or_none);
}

}  // namespace ferry::python

// Editing a file's metadata. The call releases the GIL, and stops on Ctrl-C.
#include "callbacks.h"

namespace ferry::python {
namespace {

// Returns the fields of a tensorferry.EditReport.
nb::tuple run_edit(nb::handle path, const nb::dict& keywords, nb::handle edits, nb::handle limits,
                   nb::handle on_progress) {
  Callbacks callbacks(on_progress);
  auto options = options_from<EditOptions>(keywords);
  for (const nb::handle one : edits) options.metadata.push_back(nb::cast<MetadataEdit>(one));
  options.limits = limits_from(limits);
  options.on_warning = Callbacks::warn;
  options.on_progress = callbacks.progress();
  const std::string file = text_from(path);
  const EditReport report = without_gil([&] { return edit(file, options); });
  const auto or_none = [](const std::optional<Value>& value) { return value ? value_to_python(*value) : nb::none(); };
  nb::dict changes;
  for (const auto& [key, before, after] : report.changes)
    changes[to_python(key)] = nb::make_tuple(or_none(before), or_none(after));
  return nb::make_tuple(report.format, changes, report.size, report.shared, to_python(describe(report)));
}

}  // namespace

void bind_edit(nb::module_& module) {
  using namespace nb::literals;
  module.def("edit", run_edit, "path"_a, "keywords"_a, "edits"_a, "limits"_a, "on_progress"_a.none());
}

}  // namespace ferry::python

// Rasters. Python passes a window as the tuple (row, column, height, width).
#include <nanobind/stl/variant.h>

#include <algorithm>

#include "callbacks.h"

namespace ferry::python {
namespace {

using WindowTuple = std::tuple<int64_t, int64_t, uint64_t, uint64_t>;
using SizePair = std::pair<uint64_t, uint64_t>;

Window window_from(const WindowTuple& window) {
  const auto [row, column, height, width] = window;
  return {row, column, height, width};
}

Size size_from(const SizePair& size) { return {size.first, size.second}; }

nb::object transform_to_python(const std::optional<Transform>& t) {
  return t ? nb::object(nb::make_tuple(t->a, t->b, t->c, t->d, t->e, t->f)) : nb::none();
}

Array array_of(const std::vector<double>& values) {
  Array array = Array::allocate(DType::kF64, {values.size()});
  std::ranges::copy(values, array.values<double>().begin());
  return array;
}

// Runs `read` with the options of a tensorferry._windows.ReadOptions, and with the GIL released.
template <class Read>
Array run_read(nb::handle from, Read read) {
  Callbacks callbacks;
  RasterOptions options{
      .bands = nb::cast<std::optional<std::vector<uint32_t>>>(from.attr("bands")),
      .dtype = dtype_from(from.attr("dtype")),
      .scale = is_set(from, "scale"),
      .nodata_to_nan = is_set(from, "nodata_to_nan"),
      .fill_value = nb::cast<std::optional<Number>>(from.attr("fill_value"), false),
      .step = size_from(nb::cast<SizePair>(from.attr("step"))),
      .verify = is_set(from, "verify"),
      .out = nb::cast<std::optional<Array>>(from.attr("out")),
      .threads = nb::cast<unsigned>(from.attr("threads")),
      .on_warning = Callbacks::warn,
      .poll = [&] { callbacks.poll(); },
  };
  options = placed(std::move(options), from.attr("place"));
  return without_gil([&] { return read(options); });
}

void bind_headers(nb::class_<Raster>& raster_class) {
  raster_class.def_prop_ro("shape", [](const Raster& raster) { return to_python(raster.shape()); })
      .def_prop_ro("dtype", [](const Raster& raster) { return dtype_name(raster.dtype()); })
      .def_prop_ro("compression", &Raster::compression)
      .def_prop_ro("tile_size",
                   [](const Raster& raster) { return SizePair(raster.tile_size().height, raster.tile_size().width); })
      .def_prop_ro("version", [](const Raster& raster) { return to_python(raster.version()); })
      .def_prop_ro("page_count", &Raster::page_count)
      .def_prop_ro("mask_source",
                   [](const Raster& raster) {
                     constexpr const char* kNames[] = {"mask", "nodata", "alpha"};
                     const MaskSource source = raster.mask_source();
                     return source == MaskSource::kNone ? std::nullopt
                                                        : std::optional(kNames[static_cast<size_t>(source)]);
                   })
      .def_prop_ro("epsg", &Raster::epsg)
      .def_prop_ro("nodata", &Raster::nodata)
      .def("band_nodata", &Raster::band_nodata)
      .def("as_archive",
           [](const Raster& raster) {
             Archive archive{.format = "tiff", .metadata = raster.metadata()};
             archive.tensors.add(raster.tensor());
             return archive;
           })
      .def("metadata", [](const Raster& raster) { return to_python(raster.metadata()); })
      .def("tiles",
           [](const Raster& raster) {
             return list_of(raster.tiles(),
                            [](const Window& w) { return WindowTuple(w.row, w.column, w.height, w.width); });
           })
      .def("transform", [](const Raster& raster) { return transform_to_python(raster.transform()); })
      .def("window_transform",
           [](const Raster& raster, const WindowTuple& window, const SizePair& step) {
             return transform_to_python(raster.window_transform(window_from(window), size_from(step)));
           })
      .def("xy_coords",
           [](const Raster& raster) {
             const auto [x, y] = raster.xy_coords();
             return std::pair(array_of(x), array_of(y));
           })
      .def("gcps",
           [](const Raster& raster) {
             return list_of(raster.gcps(),
                            [](const ControlPoint& p) { return std::tuple(p.row, p.column, p.x, p.y, p.z); });
           })
      .def("scales", &Raster::scales)
      .def("offsets", &Raster::offsets)
      .def("band_names", [](const Raster& raster) { return to_python(raster.band_names()); })
      .def("overviews",
           [](const Raster& raster) {
             return list_of(without_gil([&] { return raster.overviews(); }),
                            [](Size size) { return SizePair(size.height, size.width); });
           })
      .def("overview",
           [](const Raster& raster, size_t index) { return without_gil([&] { return raster.overview(index); }); });
}

void bind_reads(nb::class_<Raster>& raster_class) {
  for (const auto& [name, method] : {std::pair("read", &Raster::read), std::pair("read_mask", &Raster::read_mask)}) {
    raster_class.def(name, [read = method](const Raster& raster, const WindowTuple& window, nb::handle from) {
      return run_read(from, [&](const RasterOptions& options) { return (raster.*read)(window_from(window), options); });
    });
  }
  raster_class.def("read_windows", [](const Raster& raster, const std::vector<WindowTuple>& tuples, nb::handle from) {
    std::vector<Window> windows(tuples.size());
    std::ranges::transform(tuples, windows.begin(), window_from);
    return run_read(from, [&](const RasterOptions& options) { return raster.read_windows(windows, options); });
  });
}

}  // namespace

void bind_rasters(nb::module_& module) {
  nb::class_<Raster> raster_class(module, "Raster");
  bind_headers(raster_class);
  bind_reads(raster_class);
  module.def("open_raster", [](nb::handle from, nb::handle opener, uint64_t page) {
    const PathOrSource place = source_from(from);
    return run_open(opener, [&](const OpenOptions& options) {
      return std::visit([&](const auto& source) { return open_raster(source, page, options); }, place);
    });
  });
  module.def("read_windows", [](const std::vector<std::pair<Raster, WindowTuple>>& pairs, nb::handle from) {
    std::vector<RasterWindow> windows;
    windows.reserve(pairs.size());
    for (const auto& [raster, window] : pairs) windows.push_back({raster, window_from(window)});
    return run_read(from, [&](const RasterOptions& options) { return read_windows(windows, options); });
  });
  module.def("set_tile_cache_size", set_tile_cache_size);
}

}  // namespace ferry::python

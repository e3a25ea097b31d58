// Opens a Raster, and answers the questions that need no pixels.
#include "tensorferry/raster.h"

#include "base/fail.h"
#include "base/workers.h"
#include "formats/tiff/geo/geo.h"
#include "formats/tiff/tiff.h"
#include "open/formats.h"
#include "open/open.h"
#include "raster/cache.h"
#include "raster/image_tensor.h"
#include "raster/sample.h"
#include "raster_io/state.h"
#include "remote/locate.h"

namespace ferry {
namespace {

using OvrFiles = tiff::Pages::OvrFiles;

template <class T>
std::vector<T> per_band(const Raster& raster, std::string_view key, const T& usual) {
  return raster.metadata().get<std::vector<T>>(key).value_or(std::vector<T>(raster.shape()[0], usual));
}

Raster open_page(const std::shared_ptr<const Source>& source, const std::optional<Place>& place, uint64_t page,
                 const OpenOptions& options, OvrFiles ovr_files) {
  if (const Format& format = detect_format(*source); &format != &tiff::kFormat)
    fail_in(*source, "this is a {} file, not a TIFF; use open for it", format.name);
  const auto file = std::make_shared<Raster::State::File>();
  file->limits = options.limits;
  file->version = source->version();
  const auto open_beside = [&](const std::string& name) {
    std::shared_ptr<const Source> sidecar = (place->parent() / name).open();
    if (!file->version.empty()) file->version += fmt::format("; {} {}", name, sidecar->version());
    return sidecar;
  };
  tiff::Pages pages(source, options, place ? tiff::Sidecars(*place, open_beside, options) : tiff::Sidecars(),
                    tiff::Damage::Policy::kNote);
  if (page >= pages.count()) {
    if (!pages.is_count_certain()) throw FormatError(pages.first_damage());
    fail_in<std::invalid_argument>(*source, "there is no page {}; it has {}, counted from 0", page,
                                   count_of(pages.count(), "page"));
  }
  const auto contents = std::make_shared<const tiff::Page>(pages.read(page, ovr_files));
  file->page_count = pages.count();
  file->is_count_certain = pages.is_count_certain();
  if (!options.allow_inexact) file->damage = pages.first_damage();
  if (contents->ovr_is_deferred) {
    // The caller's callbacks may be gone by the time that this runs.
    const OpenOptions later{.limits = options.limits, .allow_inexact = options.allow_inexact, .verify = options.verify};
    file->open_with_ovr = [=] { return open_page(source, place, page, later, OvrFiles::kRead); };
  }
  return Raster(std::make_shared<Raster::State>(Raster::State{file, contents, 0, std::nullopt}));
}

// Opens a remote TIFF, and in parallel requests the sidecars that opening almost any TIFF looks for.
std::shared_ptr<const Source> open_with_usual_sidecars(const Place& place, const OpenOptions& options) {
  using tiff::Suffix;
  std::shared_ptr<const Source> source;
  const auto request_sidecars = [&] {
    try {
      tiff::Sidecars(place, {}, options)
          .expect({{Suffix::kName, ".aux.xml"}, {Suffix::kStem, ".xml"}, {Suffix::kName, ".msk"}});
    } catch (const RemoteError&) {  // NOLINT(bugprone-empty-catch): a sidecar that is needed is requested again.
    }
  };
  std::atomic<int> next_job = 0;
  run_workers(2, options.poll, [&](const Poll&) {
    for (int job = next_job++; job < 2; job = next_job++) {
      if (job == 0) source = place.open();
      if (job == 1) request_sidecars();
    }
  });
  return source;
}

// Returns a state whose page lists all overviews. For a remote TIFF with no overviews inside it, the first call looks
// for a .ovr file.
const Raster::State& with_overviews(const Raster::State& state) {
  const Raster::State::File& file = *state.file;
  if (!file.open_with_ovr) return state;
  const Raster* known = file.with_ovr;
  if (known == nullptr) {
    auto opened = std::make_unique<const Raster>(file.open_with_ovr());
    if (file.with_ovr.compare_exchange_strong(known, opened.get())) known = opened.release();
  }
  return known->state();
}

void refuse_if_damaged(const Raster::State& state, std::string_view unknown) {
  if (!state.file->damage.empty())
    inexact(Leniency(), "{} cannot be told, since a directory is damaged: {}", unknown, state.file->damage);
}

}  // namespace

Raster open_raster(const std::string& path, uint64_t page, const OpenOptions& options) {
  const PollScope scope(options.poll);
  const Place place = remote::locate(path, options);
  if (place.is_local()) return open_page(place.open(), place, page, options, OvrFiles::kRead);
  return open_page(open_with_usual_sidecars(place, options), place, page, options, OvrFiles::kDefer);
}

Raster open_raster(const std::shared_ptr<const Source>& source, uint64_t page, const OpenOptions& options) {
  if (!source) throw std::invalid_argument("the source is null");
  const PollScope scope(options.poll);
  return open_page(source, place_of(*source), page, options, OvrFiles::kRead);
}

raster::Mask Raster::State::mask(MaskSource source) const {
  const tiff::Level& own = page->levels[level];
  if (source == MaskSource::kAlpha) return {own.image.get(), own.image->grid().bands - 1};
  return {(own.mask ? own.mask : own.color_key).get()};
}

Shape Raster::shape() const { return state_->image().grid().shape(); }
DType Raster::dtype() const { return state_->image().dtype(); }
std::string Raster::compression() const { return state_->image().storage().compression_name(); }
std::string Raster::version() const { return state_->file->version; }
Size Raster::tile_size() const { return state_->image().grid().chunk; }

uint64_t Raster::page_count() const {
  if (!state_->file->is_count_certain) refuse_if_damaged(*state_, "the number of pages");
  return state_->file->page_count;
}

std::vector<Window> Raster::tiles() const {
  const raster::Grid& grid = state_->image().grid();
  std::vector<Window> windows(grid.down() * grid.across());
  for (size_t i = 0; i < windows.size(); ++i) windows[i] = grid.place(i);
  return windows;
}

const Metadata& Raster::metadata() const { return state_->metadata ? *state_->metadata : state_->page->metadata; }
std::optional<Transform> Raster::transform() const { return tiff::transform_of(metadata()); }
std::vector<ControlPoint> Raster::gcps() const { return tiff::gcps_of(metadata()); }
std::optional<uint32_t> Raster::epsg() const { return metadata().get<uint32_t>(tiff::key::kEpsg); }
std::optional<Number> Raster::nodata() const { return state_->image().nodata(0); }

std::vector<std::optional<Number>> Raster::band_nodata() const {
  const raster::BandNodata& values = state_->image().band_nodata();
  return values.size() > 1 ? values : raster::BandNodata(shape()[0], nodata());
}

std::vector<double> Raster::scales() const { return per_band(*this, tiff::key::kScales, 1.0); }
std::vector<double> Raster::offsets() const { return per_band(*this, tiff::key::kOffsets, 0.0); }
std::vector<std::string> Raster::band_names() const { return per_band(*this, tiff::key::kBandNames, std::string()); }

// A read with a step gives pixels that are `step` times as large. Each is centred on the source pixel that was read.
std::optional<Transform> Raster::window_transform(const Window& window, Size step) const {
  const std::optional<Transform> whole = transform();
  if (!whole) return std::nullopt;
  const auto down = static_cast<double>(step.height);
  const auto across = static_cast<double>(step.width);
  return tiff::scaled(tiff::translated(*whole, static_cast<double>(window.row) - (down - 1) / 2,
                                       static_cast<double>(window.column) - (across - 1) / 2),
                      down, across);
}

std::pair<std::vector<double>, std::vector<double>> Raster::xy_coords() const {
  const std::optional<Transform> t = transform();
  if (!t || t->b != 0 || t->d != 0) {
    fail_in<UnsupportedError>(*state_->image().storage().source, "{}, so its rows and columns have no coordinates",
                              t ? "the raster is rotated" : "the raster has no transform");
  }
  const auto centres = [](uint64_t count, double corner, double step) {
    std::vector<double> values(count);
    for (size_t i = 0; i < count; ++i) values[i] = corner + (static_cast<double>(i) + 0.5) * step;
    return values;
  };
  const Size size = state_->image().grid().size;
  state_->check_output((size.height + size.width) * sizeof(double));
  return {centres(size.width, t->c, t->a), centres(size.height, t->f, t->e)};
}

MaskSource Raster::mask_source() const {
  const tiff::Level& full = state_->page->levels[0];
  if (full.mask) return MaskSource::kMask;
  refuse_if_damaged(*state_, "whether the raster has a mask");
  const auto can_match = [&](const std::optional<Number>& value) {
    return raster::nodata_sample(value, dtype()).has_value();
  };
  if (full.color_key || std::ranges::any_of(full.image->band_nodata(), can_match)) return MaskSource::kNodata;
  return tiff::alpha_band_of(metadata(), shape()[0], dtype()) ? MaskSource::kAlpha : MaskSource::kNone;
}

std::vector<Size> Raster::overviews() const {
  const State& state = with_overviews(*state_);
  refuse_if_damaged(state, "which overviews the raster has");
  std::vector<Size> sizes;
  const std::vector<tiff::Level>& levels = state.page->levels;
  for (size_t i = state.level + 1; i < levels.size(); ++i) sizes.push_back(levels[i].image->grid().size);
  return sizes;
}

Raster Raster::overview(size_t index) const {
  if (const size_t count = overviews().size(); index >= count) {
    fail_in<std::invalid_argument>(*state_->image().storage().source,
                                   "there is no overview {}; it has {}, counted from 0", index,
                                   count_of(count, "overview"));
  }
  const State& state = with_overviews(*state_);
  const size_t level = state.level + 1 + index;
  const auto [down, across] = state.page->reduction(level);
  return Raster(std::make_shared<State>(
      State{state.file, state.page, level, tiff::overview_metadata(state.page->metadata, down, across)}));
}

Tensor Raster::tensor() const {
  Tensor image = raster::image_tensor(tiff::kImageName, state_->page->levels[state_->level].image);
  state_->check_output(image.nbytes());
  return image;
}

void set_tile_cache_size(uint64_t bytes) { raster::ChunkCache::shared().set_capacity(bytes); }

}  // namespace ferry

"""show, against NumPy, with its pictures decoded by GDAL; and files in a notebook."""

import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tensorferry as ferry
from judges import rasters
from judges.arrays import gaussian
from judges.programs import error_of, peak_memory, run
from judges.safetensors_files import write_arrays
from judges.samples import SOURCES

PNG = Path("out.png")


def drawn(source, *arguments, **options):
    """(height, width, RGBA)"""
    ferry.show(source, *arguments, png=PNG, **options)
    return rasters.read(PNG).transpose(1, 2, 0).astype(int)


def assert_describes(summary, values):
    flat = values.astype("f8").ravel()
    finite = flat[np.isfinite(flat)]
    assert (summary.nans, summary.infinities) == (np.isnan(flat).sum(), np.isinf(flat).sum())
    assert (summary.count, summary.zeros) == (finite.size, (finite == 0).sum())
    rows = values.reshape(-1, values.shape[-1])
    np.testing.assert_array_equal(summary.corners, rows[summary.corner_rows][:, summary.corner_columns])
    if finite.size:
        assert (summary.min, summary.max) == (finite.min(), finite.max())
        close = {"rel": 1e-9, "abs": 1e-12 * abs(finite).max()}
        assert (summary.mean, summary.std) == pytest.approx((finite.mean(), finite.std()), **close)
        counts, edges = summary.histogram
        assert np.array_equal(counts, np.histogram(finite, edges)[0])
        assert counts.sum() == finite.size
        assert len(counts) <= 24
        assert min(counts[0], counts[-1]) > 0


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source(kind):
    source = SOURCES[kind]()
    for name, values in ferry.load(source, dtype="f32").items():
        assert_describes(ferry.show(source, name), values)


@given(
    st.sampled_from(["f2", "f4", "i1", "u2", "i4", "?"]).flatmap(
        lambda t: arrays.arrays(t, arrays.array_shapes(max_side=12))
    )
)
def test_any_values(values):
    assert_describes(ferry.show(values), values)


def test_a_range_that_widens_from_piece_to_piece_on_any_threads():
    values = gaussian(3_000_000) * np.geomspace(1e-20, 1e5, 3_000_000, dtype="f4")
    values[::100_003] = np.nan
    first = ferry.show(values, threads=1)
    assert_describes(first, values)
    assert len(first.histogram.counts) >= 12
    again = ferry.show(values, threads=5)
    assert (again.mean, again.std, again.text, again.png) == (first.mean, first.std, first.text, first.png)


def test_the_ends_of_the_dtypes():
    for size in (1.7e308, 1e-310):
        summary = ferry.show(np.array([size, -size, size, -size]))
        assert (summary.mean, summary.std) == (0, pytest.approx(size, rel=1e-9, abs=0))
        assert summary.histogram.counts.sum() == 4
        assert np.isfinite(summary.histogram.edges).all()
    assert ferry.show(np.arange(1000) + 2**56).std == pytest.approx(288.7, abs=0.1)
    rasters.write("wide.tif", np.int64([[[2**53, 2**53 + 1]]]), nodata=2**53)
    assert ferry.show("wide.tif").nodata == 1
    assert "18446744073709551615" in str(ferry.show(np.uint64([2**64 - 1, 0])))
    assert ferry.show(np.array([3 + 4j, np.nan])).max == 5
    assert "3+4j" in str(ferry.show(np.array(3 + 4j)))
    assert ferry.show(np.zeros((4, 0))).count == 0
    with pytest.raises(ferry.Error, match="no values"):
        ferry.show(np.zeros((4, 0)), png=PNG)


def test_the_command():
    path = write_arrays(Path("in.safetensors"), {"w": np.arange(240, dtype="i2").reshape(3, 8, 10), "b": gaussian(3)})
    lines = [" ".join(line.split()) for line in run("show", path, "w").stdout.splitlines()]
    assert lines[0] == "w: [3, 8, 10], i16, 240 values"
    for line in (
        "[0, 0] 0 1 2 ... 7 8 9",
        "[2, 7] 230 231 232 ... 237 238 239",
        "mean 119.5",
        "16 to 31 16 " + "█" * 40,
    ):
        assert line in lines
    assert json.loads(run("show", path, "w", "--json").stdout)["histogram"] == {
        "edges": list(range(0, 241, 16)),
        "counts": [16] * 15,
    }
    assert "wrote out.png: a heat map" in run("show", path, "w", "--png", PNG).stderr
    assert PNG.read_bytes() == ferry.show(path, "w").png

    assert 'the nearest is "w"' in error_of("show", path, "ww")
    assert "name a tensor" in error_of("show", path, status=2)
    assert "for a raster" in error_of("show", path, "w", "--bands", 0, status=2)
    assert "is not a PNG" in error_of("show", path, "w", "--png", path)
    assert "No such file" in error_of("show", path, "w", "--png", "absent/out.png")


def test_a_small_heat_map_has_a_colour_for_each_sign():
    pixels = drawn(np.float32([[-1, 0], [1, np.nan]]))
    assert pixels.shape == (512, 512, 4)
    blue, white, red, magenta = pixels[::256, ::256, :3].reshape(4, 3)
    assert (blue.argmax(), red.argmax(), list(magenta)) == (2, 0, [255, 0, 255])
    assert white.min() > 240


def test_a_large_heat_map_keeps_a_lone_outlier():
    values = np.ones((3000, 2050), "f4")
    values[1501, 1000] = -9
    pixels = drawn(values)
    assert pixels.shape == (1000, 684, 4)
    assert np.argwhere((pixels != pixels[0, 0]).any(2)).tolist() == [[500, 333]]
    values = gaussian(3000, 3000)
    values[30, 60] = 1000
    assert np.argwhere((drawn(values) == [255, 0, 0, 255]).all(2)).tolist() == [[10, 20]]


def test_a_preview_is_stretched_and_leaves_nodata_clear():
    pixels = np.random.default_rng(0).integers(1000, 3000, (4, 1300, 2100), "u2")
    pixels[:, :300] = 0
    pixels[:, 400, 3] = 60000
    path = rasters.write("in.tif", pixels, 256, nodata=0)
    summary = ferry.show(path)
    assert (summary.nodata, summary.nans, summary.min) == (4 * 300 * 2100, 0, 1000)
    for bands in (None, [3, 2, 1], 2):
        picture = drawn(path, bands=bands)
        chosen = pixels[[bands] * 3 if bands == 2 else bands or [0, 1, 2], 300::3, ::3].astype("f8")
        low, high = np.percentile(chosen, [2, 98], axis=(1, 2), keepdims=True)
        expected = 255 * np.clip((chosen - low) / (high - low), 0, 1).transpose(1, 2, 0)
        assert abs(picture[100:, :, :3] - expected).max() < 1
        assert (picture[..., 3] == 255 * (pixels[0, ::3, ::3] != 0)).all()
    assert ferry.show(ferry.open_raster(path)).png == summary.png
    assert "the raster has 4" in error_of("show", path, "--bands", "1,2,4", status=2)


def test_a_preview_follows_a_palette_a_mask_and_alpha():
    with rasters.create("palette.tif", (1, 1, 3), "u1") as file:
        file.write(np.uint8([[[2, 1, 1]]]))
        file.write_colormap(1, {1: (10, 20, 30), 2: (200, 100, 0)})
        file.write_mask(np.array([[True, True, False]]))
    assert drawn("palette.tif").tolist() == [[[200, 100, 0, 255], [10, 20, 30, 255], [0, 0, 0, 0]]]
    assert ferry.show("palette.tif", "mask").zeros == 1
    rasters.write("alpha.tif", np.uint8([[[5, 9, 200]]] * 3 + [[[255, 255, 0]]]), photometric="rgb", alpha="yes")
    assert drawn("alpha.tif").tolist() == [[[0, 0, 0, 255], [255] * 4, [0] * 4]]


def test_it_streams():
    np.savez_compressed("in.npz", w=np.zeros((8192, 8192), "f4"))
    assert peak_memory("show", "in.npz", "w", "--png", PNG, "--threads", 2) < 64 << 20


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_a_notebook_gets_names_as_text():
    name = "<script>alert('x')</script> &amp; \"$a$\""
    file = ferry.open(ferry.save(None, {name: np.eye(2), "\x1b": np.eye(2)}, {name: "<img src=x>"}))
    page = Page(file._repr_html_())
    assert page.tags == {"div", "p", "b", "details", "summary", "table", "tr", "th", "td"}
    assert page.texts.count(name) == 2
    assert {'"<img src=x>"', "\\x1b", "[2, 2]", "f64"} <= set(page.texts)
    assert Page(ferry.show(file, name)._repr_html_()).tags == {"pre", "figure", "img", "figcaption"}
    file.close()
    assert file._repr_html_() is None


def test_a_notebook_gets_no_endless_table():
    page = ferry.open(ferry.save(None, {f"w{i}": np.eye(1) for i in range(2000)}))._repr_html_()
    assert page.count("<tr>") < 510
    assert "and 1,500 more" in page

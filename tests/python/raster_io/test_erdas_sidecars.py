"""Erdas Imagine's .aux files, judged by GDAL."""

import struct
from pathlib import Path

import pytest

import tensorferry as ferry
from judges import rasters
from judges.programs import convert, error_of
from judges.sidecars import PIXELS, assert_as_in_gdal, described_by_gdal, write_plain

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def test_georeferencing_in_an_erdas_file_is_not_dropped():
    write_plain()
    rasters.write("in.aux", PIXELS, driver="HFA", AUX="YES", DEPENDENT_FILE="in.tif")
    assert "Erdas" in error_of("convert", "in.tif", "out.tif")


def test_an_erdas_file_counts_only_if_gdal_would_take_its_georeferencing():
    rasters.write("in.tif", PIXELS)
    options = {"driver": "HFA", "AUX": "YES"}
    rasters.write("in.aux", PIXELS, DEPENDENT_FILE="in.tif", crs="EPSG:32610", **options)
    with pytest.raises(ferry.InexactError, match="Erdas"):
        ferry.open_raster("in.tif")
    rasters.write("in.aux", PIXELS, DEPENDENT_FILE="in.tif", crs=None, transform=None, **options)
    assert ferry.open_raster("in.tif").epsg == described_by_gdal("in.tif")[0]["epsg"] == 32633
    write_plain("in.tiff")
    rasters.write("in.aux", PIXELS, DEPENDENT_FILE="in.tiff", crs="EPSG:32610", **options)
    assert_as_in_gdal("in.tif")


def write_erdas(pixels=PIXELS, **options):
    options = {"driver": "HFA", "AUX": "YES", "DEPENDENT_FILE": "in.tif", "crs": None, "transform": None, **options}
    rasters.write("in.aux", pixels, **options)
    Path("in.aux.aux.xml").unlink(missing_ok=True)


@pytest.mark.parametrize("rows", [40, 39], ids=["its own", "of another size"])
def test_band_names_and_nodata_in_an_erdas_file(rows, here):
    rasters.write("in.tif", PIXELS, nodata=5)
    write_erdas(PIXELS[:, :rows], nodata=3)
    with rasters.open_gdal("in.aux", "r+") as file:
        file.descriptions = "red", "green"
    assert_as_in_gdal("in.tif")
    assert ferry.open_raster("in.tif").nodata == (3 if rows == 40 else 5)
    assert_as_in_gdal("in.tif", convert("in.tif", here / "out.tif"))


@pytest.mark.parametrize("damage", ["loop", "no known type"])
def test_a_damaged_erdas_file_is_refused(damage):
    write_plain()
    write_erdas(nodata=3)
    data = bytearray(Path("in.aux").read_bytes())
    node = data.index(b"Eimg_NonInitializedValue\0") - 24
    if damage == "loop":
        struct.pack_into("<I", data, node, node)
    else:
        struct.pack_into("<H", data, struct.unpack_from("<I", data, node + 16)[0] + 16, 13)
    Path("in.aux").write_bytes(data)
    with pytest.raises(ferry.FormatError, match=damage):
        ferry.open_raster("in.tif")


def test_an_erdas_file_neither_hides_a_palette_nor_overrides_a_new_tiff():
    write_erdas(nodata=3)
    with pytest.raises(ferry.InexactError, match="another nodata value"):
        ferry.save_raster("in.tif", PIXELS)
    ferry.save_raster("in.tif", PIXELS, nodata=3)
    with rasters.open_gdal("in.aux", "r+") as file:
        file.write_colormap(1, {0: (1, 2, 3, 255), 1: (200, 100, 50, 255)})
    with pytest.raises(ferry.InexactError, match="colour table"):
        ferry.open_raster("in.tif")

"""Coordinate systems that sidecars give as WKT, judged by GDAL."""

from pathlib import Path
from xml.sax.saxutils import escape

import pyproj
import pytest
import xarray as xr
from rasterio.crs import CRS

import tensorferry as ferry
from judges import rasters
from judges.rasters import TRANSFORM
from judges.sidecars import ESRI_UTM, PIXELS, described_by_gdal, pam
from tensorferry.xarray_backend import TensorferryBackend

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.mark.parametrize(
    "text",
    [
        ESRI_UTM.replace("-117.0", "-116.0"),
        CRS.from_epsg(32611).to_wkt().replace('"metre",1,AUTHORITY["EPSG","9001"]', '"foot",0.3048'),
        CRS.from_epsg(32611).to_wkt(version="WKT2_2019").replace("500000", "400000"),
    ],
    ids=["meridian", "unit", "easting"],
)
def test_an_edited_system_is_not_reduced_to_its_code(text):
    rasters.write("in.tif", PIXELS, crs="EPSG:32611")
    Path("in.tif.aux.xml").write_text(pam(f"<SRS>{text}</SRS>"))
    assert ferry.open_raster("in.tif").epsg is None
    ferry.convert("in.tif", "out.tif")
    with rasters.open_gdal("in.tif") as before, rasters.open_gdal("out.tif") as after:
        assert after.crs.to_proj4() == before.crs.to_proj4() != CRS.from_epsg(32611).to_proj4()


@pytest.mark.parametrize("code", [27700, 28992, 2154, 3035, 2056, 5070, 3577, 2193, 28355, 4283])
def test_esris_spelling_of_the_tiffs_own_system_keeps_its_code(code):
    rasters.write("in.tif", PIXELS, crs=f"EPSG:{code}")
    Path("in.tif.aux.xml").write_text(pam(f"<SRS>{CRS.from_epsg(code).to_wkt(version='WKT1_ESRI')}</SRS>"))
    assert ferry.open_raster("in.tif").epsg == code


@pytest.mark.parametrize("code", [7415, 5498, 9518])
def test_a_compound_system_keeps_its_vertical_part(code):
    text = CRS.from_epsg(code).to_wkt(version="WKT2_2019")
    ferry.save_raster("text.tif", PIXELS, TRANSFORM, metadata={"geo.wkt": text})
    ferry.save_raster("array.tif", xr.DataArray(PIXELS, attrs={"crs": text}), TRANSFORM)
    for path in "text.tif", "array.tif":
        with rasters.open_gdal(path) as file:
            assert file.crs.to_epsg() == code


EDITS = {
    "a state plane's parallel": (2263, "WKT1_GDAL", "41.0333333333333", "42"),
    "a national grid's easting": (27700, "WKT2_2019", "400000", "410000"),
    "Esri's name for a grid": (27700, "WKT1_ESRI", "400000", "410000"),
    "Esri's spelling of a citation": (28355, "WKT1_ESRI", "298.257222101", "297.0"),
    "the ellipsoid": (4326, "WKT1_GDAL", "6378137", "6378000"),
    "a zone's ellipsoid": (32611, "WKT1_GDAL", "298.257223563", "297"),
    "a zone's method": (32611, "WKT1_GDAL", "Transverse_Mercator", "Oblique_Stereographic"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_any_edit_of_a_system_reaches_the_output(edit):
    code, version, old, new = EDITS[edit]
    text = CRS.from_epsg(code).to_wkt(version=version).replace(old, new)
    rasters.write("in.tif", PIXELS, crs=f"EPSG:{code}")
    Path("in.tif.aux.xml").write_text(pam(f"<SRS>{escape(text)}</SRS>"))
    ferry.convert("in.tif", "out.tif")
    ferry.convert("out.tif", "again.tif")
    ferry.save_raster("array.tif", xr.open_dataarray("out.tif", engine=TensorferryBackend))
    for path in "in.tif", "out.tif", "again.tif", "array.tif":
        with rasters.open_gdal(path) as file:
            assert pyproj.CRS(file.crs.to_wkt()).equals(text, ignore_axis_order=True), path
            assert not pyproj.CRS(file.crs.to_wkt()).equals(code, ignore_axis_order=True), path
    ferry.convert("in.tif", "told.tif", metadata={"geo.epsg": code})
    assert code in ferry.open_raster("told.tif").metadata["geo.key_directory"]


@pytest.mark.parametrize("version", ["WKT1_GDAL", "WKT2_2019", "WKT1_ESRI"])
@pytest.mark.parametrize("code", [4326, 3857, 32733, 26911, 26711, 25832, 2193])
def test_a_system_that_is_not_edited_keeps_its_code(code, version):
    text = CRS.from_epsg(code).to_wkt(version=version)
    ferry.convert(rasters.write("in.tif", PIXELS), "out.tif", metadata={"geo.wkt": text})
    raster = ferry.open_raster("out.tif")
    assert raster.epsg == described_by_gdal("out.tif")[0]["epsg"] == code
    assert (code in raster.metadata["geo.key_directory"]) == (code != 2193)  # Only pyproj can verify that one.
    if version != "WKT1_ESRI":
        written = ferry.save_raster(None, xr.DataArray(PIXELS, attrs={"crs": text}), TRANSFORM)
        assert code in ferry.open_raster(written).metadata["geo.key_directory"]

"""The files beside a TIFF, judged by GDAL."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.crs import CRS
from rasterio.rpc import RPC

import tensorferry as ferry
from judges import rasters
from judges.programs import convert, error_of
from judges.rasters import TRANSFORM
from judges.sidecars import ESRI_UTM, PIXELS, assert_as_in_gdal, pam, write_plain
from tensorferry.xarray_backend import TensorferryBackend

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
WORLD = "2\n0.5\n0.25\n-3\n100\n200\n"
LAEA = CRS.from_proj4("+proj=laea +lat_0=3 +lon_0=7 +ellps=GRS80 +units=ft")
GCPS = "".join(f'<GCP Id="" Pixel="{i}" Line="{i * i}" X="{9 - i}" Y="{i}.5" Z="1"/>' for i in range(3))


def tab(last, system):
    points = f'(10,50) (0,0) Label "a",\n(16,50) (60,0) Label "b",\n(16,46) (60,40) Label "c",\n{last} (0,40) Label "d"'
    return f'!table\nDefinition Table\nFile "in.tif"\nType "RASTER"\n{points}\nCoordSys Earth Projection {system}\n'


def esri(contents):
    return pam(f'<Metadata domain="xml:ESRI" format="xml"><GeodataXform>{contents}</GeodataXform></Metadata>')


def doubles(name, *numbers):
    return f"<{name}>{''.join(f'<Double>{number}</Double>' for number in numbers)}</{name}>"


BAND = "<NoDataValue>3</NoDataValue><Scale>0.5</Scale><Description>a &amp; b</Description>"
SIDECARS = {
    "tfw": {"in.tfw": WORLD},
    "any case": {"IN.TfW": WORLD.replace("\n", "\r\n\r\n").replace(".", ",")},
    "text after the numbers": {"in.tfw": "2.0,\n0,\n0m\n-3.5,\n100\n200\x1a"},
    "a well-known name": {"in.tif.aux.xml": pam("<SRS>WGS84</SRS>")},
    "tifw before wld": {"in.tifw": WORLD, "in.wld": "1\n0\n0\n-1\n5\n5\n"},
    "tab before tfw": {"in.tab": tab("(10,46)", '8, 104, "m", 15, 0, 0.9996, 500000, 0'), "in.tfw": WORLD},
    "tab of control points": {"in.tab": tab("(11,45)", "1, 104")},
    "a table of vectors": {"in.tab": "!table\nDefinition Table\nType NATIVE\n", "in.wld": WORLD},
    "Esri's metadata": {
        "in.tfw": WORLD,
        "in.xml": '<metadata><refSysInfo><RefSystem><refSysID><identCode code="25832"/></refSysID></RefSystem>'
        "</refSysInfo></metadata>",
    },
    "aux.xml before tfw": {"in.tif.aux.xml": pam("<GeoTransform>9, 2, 0.5, 8, 0, -4</GeoTransform>"), "in.tfw": WORLD},
    "a system": {"in.tif.aux.xml": pam(f"<SRS>{CRS.from_epsg(2263).to_wkt()}</SRS>")},
    "a system with no code": {"in.tif.aux.xml": pam(f"<SRS>{LAEA.to_wkt(version='WKT2_2019')}</SRS>")},
    "control points": {"in.tif.aux.xml": pam(f'<GCPList Projection="EPSG:4326">{GCPS}</GCPList>')},
    "bands": {"in.tif.aux.xml": pam("".join(f'<PAMRasterBand band="{n}">{BAND}</PAMRasterBand>' for n in (1, 2)))},
    "alpha": {"in.tif.aux.xml": pam('<PAMRasterBand band="2"><ColorInterp>Alpha</ColorInterp></PAMRasterBand>')},
    "a colour": {"in.tif.aux.xml": pam('<Metadata><MDI key="NODATA_VALUES">3 4</MDI></Metadata>')},
    "Esri's points": {
        "in.tif.aux.xml": esri(
            doubles("SourceGCPs", 1, -2, 30, -4, 5, -36)
            + doubles("TargetGCPs", 7, 8, 9, 10, 11, 12)
            + f"<SpatialReference><WKT>{CRS.from_epsg(4326).to_wkt()}</WKT></SpatialReference>"
        )
    },
    "Esri's polynomial": {
        "in.tif.aux.xml": esri(
            "<PolynomialOrder>1</PolynomialOrder>" + doubles("CoeffX", 100, 2, 1) + doubles("CoeffY", 50, 1, 3)
        )
    },
}


@pytest.mark.parametrize("placed", [False, True], ids=["plain", "georeferenced"])
@pytest.mark.parametrize("kind", SIDECARS)
def test_sidecars_count_as_in_gdal_and_move_into_the_output(kind, placed):
    rasters.write("in.tif", PIXELS) if placed else write_plain()
    for name, text in SIDECARS[kind].items():
        Path(name).write_text(text)
    assert_as_in_gdal("in.tif")
    ferry.convert("in.tif", "between.safetensors")
    ferry.convert("between.safetensors", "out.tif")
    assert_as_in_gdal("in.tif", "out.tif")
    with rasters.open_gdal("in.tif") as before, rasters.open_gdal("out.tif") as after:
        assert before.crs == after.crs


def test_every_entry_point_reads_them(web):
    write_plain()
    Path("in.tfw").write_text(WORLD)
    Path("in.tif.aux.xml").write_text(pam(f"<SRS>{ESRI_UTM}</SRS>"))
    transform = ferry.open_raster("in.tif").transform
    with Path("in.tif").open("rb") as file:
        for source in "in.tif", file, f"{web.url}/in.tif":
            raster = pickle.loads(pickle.dumps(ferry.open_raster(source)))
            assert (raster.transform, raster.epsg) == (transform, 32611)
            assert tuple(pickle.loads(pickle.dumps(ferry.open(source))).metadata["geo.transform"]) == transform
    image = xr.open_dataarray("in.tif", engine=TensorferryBackend)
    assert CRS.from_wkt(image.spatial_ref.attrs["spatial_ref"]).to_epsg() == 32611
    assert ferry.open_raster(Path("in.tif").read_bytes()).transform is None

    pickled = pickle.dumps(ferry.open_raster("in.tif"))
    Path("in.tfw").write_text("1" + WORLD)
    with pytest.raises(ferry.Error, match="has changed"):
        pickle.loads(pickled)


def test_a_cog_on_a_server_costs_three_more_requests(web):
    ferry.save_raster("in.tif", PIXELS, TRANSFORM, 32633, tile_size=32)
    ferry.open_raster(f"{web.url}/in.tif")
    assert sorted(request.path for request in web.requests) == ["/in.tif", "/in.tif.aux.xml", "/in.tif.msk", "/in.xml"]


def test_a_server_is_asked_for_overviews_when_they_are_first_wanted(web):
    rasters.write("in.tif", PIXELS)
    with rasterio.Env(TIFF_USE_OVR=True), rasters.open_gdal("in.tif", "r+") as file:
        file.build_overviews([2, 4])
    raster = ferry.open_raster(f"{web.url}/in.tif")
    assert "/in.tif.ovr" not in [request.path for request in web.requests]
    web.reset()
    assert raster.overviews == [(20, 30), (10, 15)]
    assert_array_equal(raster.read(overview=1), rasters.read("in.tif", 1))
    assert {request.path for request in web.requests} == {"/in.tif.ovr"}
    assert ferry.open_raster(f"{web.url}/in.tif", overview=0).overviews == [(10, 15)]


def test_in_a_large_folder():
    for number in range(1001):
        Path(str(number)).touch()
    write_plain()
    Path("in.TFW").write_text(WORLD)
    assert_as_in_gdal("in.tif")
    assert ferry.open_raster("in.tif").transform


def test_a_large_folder_is_not_taken_for_the_next_working_folder(monkeypatch):
    for number in range(1001):
        Path(str(number)).touch()
    ferry.save_raster("a.tif", PIXELS)
    Path("small").mkdir()
    monkeypatch.chdir("small")
    Path("a.tif.Msk").write_text("stale")
    ferry.save_raster("a.tif", PIXELS)
    assert not Path("a.tif.Msk").exists()


def test_bands_that_differ_in_their_nodata():
    rasters.write("in.tif", PIXELS, nodata=1)
    Path("in.tif.aux.xml").write_text(pam(f'<PAMRasterBand band="2">{BAND}</PAMRasterBand>'))
    assert_as_in_gdal("in.tif")
    assert_array_equal(np.isnan(ferry.open_raster("in.tif").read(nodata_to_nan=True)), PIXELS == [[[1]], [[3]]])
    assert "differ in their nodata" in error_of("convert", "in.tif", "out.tif")


@pytest.mark.parametrize("external_overviews", [False, True])
def test_a_mask_and_overviews(external_overviews, here):
    valid = np.random.default_rng(0).random((10, 15)).repeat(4, 0).repeat(4, 1) > 0.5
    rasters.write("in.tif", PIXELS)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False, TIFF_USE_OVR=external_overviews):
        with rasters.open_gdal("in.tif", "r+") as file:
            file.build_overviews([2, 4])
        with rasters.open_gdal("in.tif", "r+") as file:
            file.write_mask(valid)
    assert (Path("in.tif.msk").exists(), Path("in.tif.ovr").exists()) == (True, external_overviews)
    assert_as_in_gdal("in.tif")
    raster = ferry.open_raster("in.tif")
    assert_array_equal(raster.read(overview=1), rasters.read("in.tif", 1))
    assert_array_equal(raster.read_mask(overview=0).numpy()[1], valid[::2, ::2])
    assert_as_in_gdal("in.tif", convert("in.tif", here / "out.tif"))
    assert ferry.verify("in.tif").ok


@pytest.mark.parametrize("option", ["RPB", "RPCTXT"])
def test_rpcs(option, here):
    terms = {f"{a}_{b}_coeff": list(np.linspace(0.5, len(a + b), 20)) for a in ("line", "samp") for b in ("num", "den")}
    axes = "height", "lat", "long", "line", "samp"
    terms |= {f"{axis}_{kind}": 2.0 + i + len(kind) for i, axis in enumerate(axes) for kind in ("off", "scale")}
    rasters.write("in.tif", PIXELS, crs=None, transform=None, rpcs=RPC(**terms), PROFILE="BASELINE", **{option: "YES"})
    Path("in.tif.aux.xml").unlink(missing_ok=True)
    with rasters.open_gdal(convert("in.tif", here / "out.tif")) as file:
        for name, value in terms.items():
            assert_allclose(getattr(file.rpcs, name), value)


@pytest.mark.parametrize(
    ("name", "text"),
    [("in.tfw", "1\n0\n0\n"), ("in.tif.aux.xml", "<PAMDataset><GeoTr"), ("in_rpc.txt", "LINE_OFF: 3 pixels")],
)
def test_a_damaged_sidecar_is_refused(name, text):
    write_plain()
    Path(name).write_text(text)
    with pytest.raises(ferry.InexactError, match=name):
        ferry.open_raster("in.tif")
    with pytest.warns(ferry.ConversionWarning, match=name):
        assert ferry.open_raster("in.tif", allow_inexact=True).shape == PIXELS.shape


STALE = {"a.tif.aux.xml", "a.tif.MSK", "a.tif.ovr", "a.tif.ovr.aux.xml", "a.tif.msk.ovr"}
BY_STEM = {"a.tfw", "a.wld", "a.RPB", "a_rpc.txt"}


@pytest.mark.parametrize(
    ("others", "kept"),
    [
        ({"a.tif"}, set()),
        (set(), BY_STEM),
        ({"a.tif", "a.tiff"}, BY_STEM),
        *(({"a.tif", other}, BY_STEM - {"a.tfw"}) for other in ("a.jpg", "a.j2k", "A.hdr")),
    ],
)
def test_writing_removes_only_what_described_the_old_file(others, kept):
    unrelated = {"a.xml", "a.tab", "a.aux", "a.prj", "ab.tfw"}
    for name in STALE | BY_STEM | unrelated | others:
        Path(name).write_text("text")
    ferry.save_raster("a.tif", PIXELS)
    assert {path.name for path in Path().iterdir()} == {"a.tif"} | unrelated | others | kept


def esri_metadata(code):
    system = f'<RefSystem><refSysID><identCode code="{code}"/></refSysID></RefSystem>'
    return f"<metadata><refSysInfo>{system}</refSysInfo></metadata>"


def test_a_name_in_another_case_keeps_its_sidecars():
    names = {"A.TIF", "A.TIF.ovr", "A.TIF.msk", "A.tif.other"}
    for name in names:
        Path(name).write_text("text")
    if Path("a.tif").exists():
        pytest.skip("the file system ignores case")
    for new in "A.tif", "a.tif", "a.tif":
        ferry.save_raster(new, PIXELS)
    assert {path.name for path in Path().iterdir()} == names | {"A.tif", "a.tif"}


@pytest.mark.parametrize(
    ("files", "placing"),
    [
        ({"a.xml": esri_metadata(32610)}, (TRANSFORM, 32633)),
        ({"a.xml": esri_metadata(32610), "a.tif": "old"}, ()),
        ({"a.wld": WORLD, "a.png": "text", "a.tif": "old"}, ()),
        ({"a.tfw": WORLD, "a.tiff": "text"}, ()),
    ],
)
def test_a_sidecar_that_stays_may_not_override_the_output(files, placing):
    for name, text in files.items():
        Path(name).write_text(text)
    with pytest.raises(ferry.InexactError, match="same stem"):
        ferry.save_raster("a.tif", PIXELS, *placing)
    assert {path.name: path.read_text() for path in Path().iterdir()} == files


def test_a_sidecar_that_does_no_harm_stays():
    files = {"a.xml": esri_metadata(102100), "a.wld": WORLD, "a.png": "text"}
    for name, text in files.items():
        Path(name).write_text(text)
    for _ in range(2):
        ferry.save_raster("a.tif", PIXELS, TRANSFORM, 3857)
    assert all(Path(name).exists() for name in files)
    assert (ferry.open_raster("a.tif").transform, ferry.open_raster("a.tif").epsg) == (tuple(TRANSFORM)[:6], 3857)


@pytest.mark.parametrize(("name", "world"), [("a.TIF", "a.tfw"), ("a.tif", "a.TFW")])
def test_a_server_gives_what_the_folder_gives(name, world, web):
    write_plain(name)
    Path(world).write_text(WORLD)
    assert_as_in_gdal(f"{web.url}/{name}", name)
    rasters.write(f"b{name}", PIXELS)
    Path("ba.xml").write_text(esri_metadata(32610))
    assert_as_in_gdal(f"{web.url}/b{name}", f"b{name}")


def test_control_points_in_an_aux_xml_replace_the_transform():
    """rasterio still shows the TIFF's transform, but GDAL no longer counts it, as its copy shows."""
    rasters.write("in.tif", PIXELS)
    Path("in.tif.aux.xml").write_text(pam(f'<GCPList Projection="EPSG:4326">{GCPS}</GCPList>'))
    rasterio.shutil.copy("in.tif", "copy.vrt", driver="VRT")
    assert "GeoTransform" not in Path("copy.vrt").read_text()
    assert ferry.open_raster("in.tif").transform is None


@pytest.mark.parametrize("sidecar", ["A.tif.msk", "A.tif.ovr", "A.tfw"])
def test_a_sidecar_whose_stem_is_in_another_case(sidecar):
    write_plain("A.tif")
    if Path("a.tif").exists():
        pytest.skip("the file system ignores case")
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False, TIFF_USE_OVR=True), rasters.open_gdal("A.tif", "r+") as file:
        if sidecar == "A.tfw":
            Path(sidecar).write_text(WORLD)
        elif sidecar == "A.tif.msk":
            file.write_mask(PIXELS[0] > 3)
        else:
            file.build_overviews([2])
    with pytest.raises(ferry.InexactError, match="another case"):
        ferry.save_raster("a.tif", PIXELS)
    write_plain("a.tif")
    with pytest.raises(ferry.InexactError, match="another case"):
        ferry.open_raster("a.tif")
    assert_as_in_gdal("A.tif", "A.tif")

    Path("A.tif").unlink()
    assert_as_in_gdal("a.tif", "a.tif")
    with rasters.open_gdal("a.tif") as file:
        assert len(ferry.open_raster("a.tif").overviews) == len(file.overviews(1))


@pytest.mark.parametrize(
    ("tiff", "name", "text"),
    [("IMG_a_1_R1C2.TIF", "RPC_a_1.XML", "<Dimap_Document/>"), ("a.TIF", "a.XML", "<isd><RPB></RPB></isd>")],
)
def test_rpcs_in_a_vendors_xml_are_not_dropped(tiff, name, text):
    write_plain(tiff)
    Path(name).write_text(text)
    with pytest.raises(ferry.InexactError, match=f"{name}: the raster's RPCs"):
        ferry.open_raster(tiff)
    rasters.write("placed.tif", PIXELS).replace(tiff)
    assert ferry.open_raster(tiff).transform == TRANSFORM


def test_the_description_of_a_satellite_image(here):
    write_plain()
    group = 'BEGIN_GROUP = IMAGE_1\n\tsatId = "WV02";\n\tcloudCover = 0.027;\nEND_GROUP = IMAGE_1\n'
    Path("in.IMD").write_text(f'version = "28.3";\nnumRows = 40;\n{group}END;\n')
    with rasters.open_gdal("in.tif") as before, rasters.open_gdal(convert("in.tif", here / "out.tif")) as after:
        assert after.tags(ns="IMD") == before.tags(ns="IMD")
        assert after.tags(ns="IMD")["IMAGE_1.cloudCover"] == "0.027"


def test_each_page_has_its_own_part_of_an_aux_xml():
    """GDAL writes the second page's part. Version 3.10 does not read it back, so the values are the judge."""
    tifffile.imwrite("in.tif", PIXELS + np.uint8([[[0]], [[50]]]), photometric="minisblack")
    with rasters.open_gdal("GTIFF_DIR:2:in.tif") as file:
        file.stats()
    pages = [ferry.open_raster("in.tif", page=page).metadata for page in (0, 1)]
    assert [page.get("geo.band.0.STATISTICS_MAXIMUM") for page in pages] == [None, "58"]
    assert ferry.open("in.tif").metadata["page.1.geo.band.0.STATISTICS_MINIMUM"] == "50"


def test_a_colour_table_in_an_aux_xml(here):
    rasters.write("in.tif", PIXELS[:1])
    entries = "".join(f'<Entry c1="{i}" c2="{20 * i}" c3="{255 - i}" c4="255"/>' for i in range(9))
    Path("in.tif.aux.xml").write_text(
        pam(f'<PAMRasterBand band="1"><ColorTable>{entries}</ColorTable></PAMRasterBand>')
    )
    with rasters.open_gdal("in.tif") as before, rasters.open_gdal(convert("in.tif", here / "out.tif")) as after:
        assert len(before.colormap(1)) == 9
        assert before.colormap(1).items() <= after.colormap(1).items()

"""Every format over HTTP, and what that costs in requests and bytes."""

import filecmp
import json
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import tensorferry as ferry
from judges import checkpoints, rasters, torch_files
from judges.arrays import assert_identical, gaussian
from judges.coreml_files import Compiled
from judges.folders import write_adapter, write_folder
from judges.mock_server import Reply
from judges.models import random_importance, write_imatrix
from judges.programs import convert, inspect, peak_memory
from judges.safetensors_files import write_arrays
from tensorferry.compat.cog3pio import read_geotiff
from tensorferry.xarray_backend import TensorferryBackend

MIB = 1 << 20
TENSORS = {f"w{i}": gaussian(300, 256, seed=i) for i in range(6)} | {"empty": np.zeros((0, 3), "f4")}


def assert_same_as_local(web, path, **options):
    assert_identical(ferry.load(f"{web.url}/{path}", **options), ferry.load(path, **options))


def round_trips(web, job):
    """How many times in a row the job waits for the server, which takes 50 ms over each request."""
    arrivals = []

    def late(request):
        arrivals.append(time.monotonic())
        time.sleep(0.05)
        return web.usual(request)

    web.answer = late
    job()
    waves, end = 0, 0
    for arrival in sorted(arrivals):
        waves, end = (waves + 1, arrival + 0.05) if arrival >= end else (waves, end)
    return waves


def write_cog(pixels, tile=256):
    with rasters.create("in.tif", pixels.shape, pixels.dtype, driver="COG", blocksize=tile, compress="deflate") as file:
        file.write(pixels)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("in.safetensors", {}),
        ("in.npz", {}),
        ("in.npz", {"compress": True}),
        ("in.gguf", {"quantize": "Q4_K"}),
        ("in.sbs", {"quantize": "nuq"}),
        ("in.safetensors", {"quantize": "nf4"}),
    ],
)
@pytest.mark.filterwarnings("ignore::tensorferry.ConversionWarning")
def test_a_file_reads_as_it_does_locally(web, name, options):
    ferry.save(name, {f"{key}.weight": value for key, value in TENSORS.items() if value.size}, **options)
    assert_same_as_local(web, name)
    assert inspect(f"{web.url}/{name}") == inspect(name)
    remote, local = ferry.open(f"{web.url}/{name}")["w3.weight"], ferry.open(name)["w3.weight"]
    for index in np.s_[7], np.s_[::-3, 5:99], np.s_[250:, ::7]:
        assert np.array_equal(remote[index].numpy(), local[index].numpy())
    assert {request.method for request in web.requests} == {"GET"}


@pytest.mark.parametrize("form", ["zip", "deflated", "legacy"])
def test_the_headers_of_a_checkpoint_are_fetched_together(web, form):
    values = {f"w{i}": gaussian(200, 256, seed=i) for i in range(40)}
    Path("in.pt").write_bytes(torch_files.checkpoint({k: torch_files.tensor(v) for k, v in values.items()}, form))
    assert round_trips(web, lambda: ferry.open(f"{web.url}/in.pt")) < 15
    assert web.bytes_sent < Path("in.pt").stat().st_size / 10
    assert_identical(ferry.load(f"{web.url}/in.pt"), values)


@pytest.mark.parametrize(
    ("name", "first"), [("m.safetensors", "m.safetensors.index.json"), ("m.gguf", "m-00001-of-00030.gguf")]
)
def test_shards_are_opened_together(web, name, first):
    values = {f"w{i}": gaussian(200, 256, seed=i) for i in range(30)}
    ferry.save(name, values, max_shard_size=1)
    assert round_trips(web, lambda: ferry.open(f"{web.url}/{first}")) < 10
    assert len(web.requests) <= 31
    assert_identical(ferry.load(f"{web.url}/{first}"), values)


def test_a_folder_with_no_listing_converts_as_a_model(web):
    write_adapter(folder := write_folder(hidden_size=256, intermediate_size=256))
    adapter = next(Path().glob("*/adapter_config.json")).parent
    imatrix = write_imatrix(Path("imatrix.gguf"), random_importance(convert(folder, Path("plain.gguf"))))
    for root, name in (".", "local.gguf"), (web.url, "remote.gguf"):
        convert(f"{root}/hf/", name, "--lora", f"{root}/{adapter}/", "--quantize", "Q4_K_M")
        convert(
            f"{root}/hf/",
            f"i-{name}",
            "--imatrix",
            f"{root}/{imatrix}" + "?secret" * (root != "."),
            "--quantize",
            "Q4_K_M",
        )
    assert filecmp.cmp("local.gguf", "remote.gguf", shallow=False)
    assert_identical(ferry.load("i-remote.gguf"), ferry.load("i-local.gguf"))
    assert b"secret" not in Path("i-remote.gguf").read_bytes()


@pytest.mark.parametrize(
    ("absent", "tells"),
    [
        (Reply(404), True),
        (Reply(200, {"Content-Type": "text/html"}, b"\n<!DOCTYPE html><p>Home"), True),
        (Reply(403), False),
    ],
)
def test_a_folder_has_the_usual_files_that_its_server_gives(web, recwarn, absent, tells):
    folder = write_folder()
    (folder / "LICENSE").write_text("terms")

    def answer(request):
        reply = Reply(403) if request.path.endswith("/tokenizer.json") else web.usual(request)
        return absent if reply.status == 404 else reply

    web.answer = answer
    if tells:
        with pytest.raises(ferry.InexactError, match=r"tokenizer\.json: the server answered 403"):
            ferry.convert(f"{web.url}/hf/", "out/")
    ferry.convert(f"{web.url}/hf/", "out/", allow_inexact=tells)
    assert set(os.listdir("out")) == set(os.listdir(folder)) - {"tokenizer.json"}
    assert ["tokenizer.json" in str(warning.message) for warning in recwarn] == [True] * tells


def test_a_quantized_file_finds_the_config_beside_it(web):
    layer = checkpoints.gptq(64, 256, v2=True, sym=False)
    layer.write()
    assert_same_as_local(web, "model/model.safetensors")
    assert any(request.path == "/model/config.json" for request in web.requests)


def test_a_compiled_core_ml_model(web):
    model = Compiled()
    model.const("w", model.blob("fp16", gaussian(40, 50).astype("f2")))
    assert_same_as_local(web, model.write())


def test_plain_cuts_and_odd_names(web):
    contents = ferry.save(None, TENSORS)
    Path("ü #1.bin.part1of2").write_bytes(contents[:700_000])
    Path("ü #1.bin.part2of2").write_bytes(contents[700_000:])
    assert_identical(ferry.load(f"{web.url}/ü %231.bin.part1of2#fragment"), TENSORS)


@pytest.mark.parametrize("count", [1, 2000])
def test_inspecting_takes_at_most_two_requests(web, count):
    write_arrays(Path("in.safetensors"), {f"layer.{i}.weight": np.ones(1000, "f4") for i in range(count)})
    assert len(inspect(f"{web.url}/in.safetensors")["tensors"]) == count
    assert len(web.requests) == (1 if count == 1 else 2)
    assert web.bytes_sent < 200_000


def test_a_raster_and_its_sidecars_are_requested_together(web):
    rasters.write("in.tif", rasters.random_pixels((1, 64, 64), "u1"))
    all_four = threading.Barrier(4, timeout=10)

    def once_all_have_come(request):
        all_four.wait()
        return web.usual(request)

    web.answer = once_all_have_come
    assert ferry.open_raster(f"{web.url}/in.tif").epsg == 32633
    assert len(web.requests) == 4


@pytest.mark.parametrize(("bands", "dtype"), [(1, "u1"), (3, "u1"), (4, "f4")])
def test_a_window_takes_at_most_three_requests(web, bands, dtype):
    write_cog(pixels := rasters.random_pixels((bands, 2048, 2048), dtype))
    window = ferry.open_raster(f"{web.url}/in.tif").read(((512, 1024), (256, 1024)))
    assert np.array_equal(window, pixels[:, 512:1024, 256:1024])
    assert len([request for request in web.requests if request.path == "/in.tif"]) <= 3
    assert web.bytes_sent < 1.4 * pixels[:, :512, :768].nbytes


def test_a_tile_that_starts_in_the_header_takes_one_more_request(web):
    pixels = rasters.random_pixels((1, 1024, 2048), "u2")
    ferry.save_raster("in.tif", pixels, tile_size=1024, overviews=0)
    window = ferry.open_raster(f"{web.url}/in.tif").read(((0, 9), (0, 9)))
    assert np.array_equal(window, pixels[:, :9, :9])
    assert len([request for request in web.requests if request.path == "/in.tif"]) == 2


def test_many_windows_are_in_flight_at_once_on_kept_connections(web):
    write_cog(pixels := rasters.random_pixels((1, 2048, 4096), "u2"))
    raster = ferry.open_raster(f"{web.url}/in.tif")
    windows = [((row, row + 9), (col, col + 9)) for row in range(0, 2048, 256) for col in range(0, 4096, 512)]
    chips = []
    assert round_trips(web, lambda: chips.extend(raster.read_windows(windows, threads=1).numpy())) < 16
    assert all(
        np.array_equal(chip, pixels[:, slice(*r), slice(*c)]) for chip, (r, c) in zip(chips, windows, strict=True)
    )
    assert len({request.port for request in web.requests}) <= 34 < len(web.requests)


@pytest.mark.parametrize("options", [{}, {"tile": 64, "interleave": "band", "compress": "lzw"}, {"compress": "zstd"}])
def test_any_window_of_any_layout(web, options):
    pixels = rasters.random_pixels((3, 500, 700), "u2")
    rasters.write("in.tif", pixels, **options)

    @given(st.integers(0, 499), st.integers(0, 699), st.integers(1, 500), st.integers(1, 3))
    def check(row, column, size, step):
        window = (row, min(row + size, 500)), (column, min(column + size, 700))
        found = ferry.open_raster(f"{web.url}/in.tif").read(window, [2, 0], step=step)
        assert np.array_equal(found, pixels[[2, 0], row : row + size : step, column : column + size : step])

    check()
    assert ferry.convert(f"{web.url}/in.tif", None, to="tif") == ferry.convert("in.tif", None, to="tif")
    assert np.array_equal(read_geotiff(f"{web.url}/in.tif"), pixels)
    assert np.array_equal(xr.open_dataarray(f"{web.url}/in.tif?a=b", engine=TensorferryBackend, chunks={}), pixels)


def test_a_slice_costs_its_own_bytes(web):
    values = np.arange(16 * MIB, dtype="f4").reshape(512, -1)
    ferry.save("in.safetensors", {"w": values})
    for index in np.s_[100:102], np.s_[::64], np.s_[:, 7:9]:
        web.reset()
        assert np.array_equal(ferry.open(f"{web.url}/in.safetensors")["w"][index].numpy(), values[index])
        assert web.bytes_sent < values[index].nbytes + 100_000


def test_many_threads_fetch_each_byte_once(web):
    values = np.arange(48 * MIB, dtype="f4")
    ferry.save("in.safetensors", {"w": values})
    assert np.array_equal(ferry.load(f"{web.url}/in.safetensors", threads=32)["w"], values)
    assert web.bytes_sent < 1.05 * values.nbytes


@pytest.mark.parametrize("case", ["plain", "transposed", "deflated", "scaled", "gptq", "raster"])
def test_a_large_job_fetches_each_byte_once_in_bounded_memory(web, case):
    values = np.tile(gaussian(512, 8192), (8 if case != "plain" else 24, 1))
    source, output, options = Path("in.npz"), "out.safetensors", []
    if case == "gptq":
        parts = checkpoints.gptq(8192, 256).tensors()
        write_arrays(
            source := Path("in.safetensors"),
            {
                name: np.arange(16384, dtype="i4") // 128 if "g_idx" in name else np.tile(part, (64, 1))
                for name, part in parts.items()
            },
        )
        output, options = "out.gguf", ["--dtype", "f16"]
    elif case == "raster":
        source = rasters.write("in.tif", values[None], 512)
    elif case == "deflated":
        ferry.save(source, {"a": values[:2048], "b": values[2048:]}, compress=True)
    else:
        np.savez(source, w=np.asfortranarray(values) if case == "transposed" else values)
        output, options = ("out.sbs", ["--quantize", "sfp"]) if case == "scaled" else (output, options)
    assert peak_memory("convert", f"{web.url}/{source}", output, "--threads", 2, *options) < 256 * MIB
    assert web.bytes_sent < 1.15 * source.stat().st_size
    assert len(web.requests) < 100
    assert filecmp.cmp(output, convert(source, Path(f"local-{output}"), *options), shallow=False)


def test_handles_pickle_as_their_urls(web):
    ferry.save("in.safetensors", TENSORS)
    rasters.write("in.tif", TENSORS["w0"][None])
    pickles = [
        pickle.dumps(ferry.open(f"{web.url}/in.safetensors?secret")["w1"]),
        pickle.dumps(ferry.open_raster(f"{web.url}/in.tif")),
    ]
    assert max(map(len, pickles)) < 1000
    assert np.array_equal(pickle.loads(pickles[0]).numpy(), TENSORS["w1"])
    assert np.array_equal(pickle.loads(pickles[1]).read().numpy()[0], TENSORS["w0"])
    for name, pickled in zip(["in.safetensors", "in.tif"], pickles, strict=True):
        os.utime(name, (0, 0))
        with pytest.raises(ferry.Error, match="has changed") as caught:
            pickle.loads(pickled)
        assert "secret" not in str(caught.value)


def test_threads_share_a_handle(web):
    ferry.save("in.safetensors", TENSORS)
    file = ferry.open(f"{web.url}/in.safetensors")
    with ThreadPoolExecutor(8) as pool:
        rows = list(pool.map(lambda i: file[f"w{i % 6}"][i:].numpy(), range(200)))
    assert all(np.array_equal(part, TENSORS[f"w{i % 6}"][i:]) for i, part in enumerate(rows))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_takes_over_reads_that_were_in_flight(web):
    ferry.save("in.safetensors", TENSORS)
    file = ferry.open(f"{web.url}/in.safetensors")
    asked, forked = threading.Event(), threading.Event()

    def held(request):
        asked.set()
        forked.wait()
        return web.usual(request)

    web.answer = held
    with ThreadPoolExecutor(1) as pool:
        parents = pool.submit(file["w3"].numpy)
        asked.wait()
        if (child := os.fork()) == 0:
            try:
                os._exit(not np.array_equal(file["w3"].numpy(), TENSORS["w3"]))
            finally:
                os._exit(2)
        forked.set()
        assert os.waitpid(child, 0)[1] == 0
        assert np.array_equal(parents.result(), TENSORS["w3"])


@pytest.mark.parametrize(
    "shard",
    [
        "../outside.safetensors",
        "/outside.safetensors",
        "//{host}/outside.safetensors",
        "a\\..\\..\\outside.safetensors",
        "http://{host}/outside.safetensors",
        "%2e%2e/outside.safetensors",
        "?/../../outside.safetensors",
    ],
)
def test_an_index_cannot_lead_out_of_its_folder(web, shard):
    ferry.save("outside.safetensors", {"w": TENSORS["w0"]})
    Path("model").mkdir()
    Path("model/index.json").write_text(json.dumps({"weight_map": {"w": shard.format(host=web.url[7:])}}))
    with pytest.raises(ferry.Error):
        ferry.open(f"{web.url}/model/index.json")
    assert all(request.path.startswith("/model/") and "/../" not in request.path for request in web.requests)

"""Conversions and xarray on a Dask cluster of two processes."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import tensorferry as ferry
from judges import checkpoints, rasters
from judges.arrays import gaussian
from judges.calibrations import write_calibration
from judges.folders import write_adapter, write_folder
from judges.mock_server import Reply
from judges.programs import ROOT, run
from tensorferry import _core
from tensorferry._convert import Options
from tensorferry.xarray_backend import TensorferryBackend

TENSORS = {f"w{i}": gaussian(256, 256, seed=i) for i in range(6)}
LAST_SHARD = 5 * TENSORS["w0"].nbytes


@pytest.fixture(scope="module")
def client():
    environment = {"PYTHONPATH": str(ROOT / "python"), "no_proxy": "127.0.0.1"}
    listening = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, env=environment, scheduler_kwargs={"dashboard": False}, **listening
        ) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def assert_as_on_one_machine(client, source, name, **options):
    reports = []
    for folder, more in ("one", {}), ("many", {"client": client}):
        Path(folder).mkdir(exist_ok=True)
        reports.append(ferry.convert(source, f"{folder}/{name}", **options, **more))
    inner = name if name.endswith("/") else ""
    assert files_in(f"many/{inner}") == files_in(f"one/{inner}")
    assert {path.replace("many", "one", 1): size for path, size in reports[1].files.items()} == reports[0].files
    assert (reports[1].tensors, reports[1].errors) == (reports[0].tensors, reports[0].errors)
    assert not list(Path().rglob("*.partial"))


@pytest.mark.filterwarnings("ignore::tensorferry.ConversionWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "out/",
            {
                "max_shard_size": 200_000,
                "dtype": np.float16,
                "rename": {"layers": "blocks"},
                "report": True,
                "raw": True,
            },
        ),
        ("out/", {"max_shard_size": 100_000, "quantize": "nf4", "report": True}),
        ("m.safetensors", {"max_shard_size": "200KB", "metadata": {"a": 1}}),
        ("m.gguf", {"max_shard_size": 100_000, "quantize": "Q4_K_M", "lora": "adapter"}),
        ("m.gguf", {"quantize": "IQ4_XS", "imatrix": {"blk.0.ffn_up.weight": np.arange(1, 257, dtype="f4")}}),
        ("m.gguf", {"max_shard_size": 100_000, "fit": "5bpw", "tensor_type": {"attn_v": "q8_0"}}),
        ("m.npz", {"compress": True, "include": "*.0.*"}),
    ],
)
def test_the_bytes_are_those_of_one_machine(client, name, options):
    write_adapter(write_folder(hidden_size=256, intermediate_size=256))
    assert_as_on_one_machine(client, "hf", name, **options)
    if name != "out/":
        assert_as_on_one_machine(client, "hf", name, **options)  # Over the old output.


def test_every_worker_uses_the_calibration(client):
    ferry.convert(write_folder(), "whole.gguf")
    write_calibration(Path("calibration.gguf"), Path("whole.gguf"))
    options = {"quantize": "Q4_0", "calibration": "calibration.gguf", "max_shard_size": 50_000, "report": True}
    assert_as_on_one_machine(client, "hf", "m.gguf", **options)


def test_progress_and_warnings_reach_the_caller(client):
    ferry.save("in.safetensors", {name: values * 1e9 for name, values in TENSORS.items()})
    seen = []
    job = {"dtype": "f16", "client": client, "max_shard_size": 1}
    with pytest.raises(ferry.InexactError, match="overflowed"):
        ferry.convert("in.safetensors", "out/", **job)
    with pytest.warns(ferry.ConversionWarning, match="overflowed"):
        ferry.convert("in.safetensors", "out/", allow_inexact=True, progress=lambda *now: seen.append(now), **job)
    assert seen == [(i * 131072, 6 * 131072) for i in range(7)]


def test_wrong_calls(client):
    ferry.save("in.safetensors", TENSORS)
    for source, destination in ("in.safetensors", None), (Path("in.safetensors").read_bytes(), "out/"):
        with pytest.raises(ValueError, match="workers can reach"):
            ferry.convert(source, destination, client=client)
    with pytest.raises(TypeError, match="Client"):
        ferry.convert("in.safetensors", "out/", client="tcp://127.0.0.1:1")
    with pytest.raises(ferry.Error, match="is the source"):
        ferry.convert("in.safetensors", "in.safetensors", client=client)
    assert len(ferry.convert("in.safetensors", "out/", client=client, dry_run=True).tensors) == 6
    assert os.listdir() == ["in.safetensors"]


def test_a_killed_worker_is_survived(client, web):
    ferry.save("in.safetensors", TENSORS)
    pids, killed = client.run(os.getpid).values(), threading.Event()

    def answer(request):
        if request.range[0] > 0 and not killed.is_set() and Path("many/out.partial").exists():
            killed.set()
            for pid in pids:
                os.kill(pid, signal.SIGKILL)
        return web.usual(request)

    web.answer = answer
    assert_as_on_one_machine(client, f"{web.url}/in.safetensors", "out/", max_shard_size=1)
    client.wait_for_workers(2)
    assert killed.is_set()
    assert not set(pids) & set(client.run(os.getpid).values())


def fail_at_the_last_shard(client, web, **options):
    """Returns the inode of each finished shard."""
    ferry.save("in.safetensors", TENSORS)

    def answer(request):
        if request.range[0] < LAST_SHARD:
            return web.usual(request)
        deadline = time.monotonic() + 10
        while len(list(Path("out.partial").glob("model-*"))) < 5 and time.monotonic() < deadline:
            time.sleep(0.01)
        return Reply(403)

    web.answer = answer
    with pytest.raises(PermissionError):
        ferry.convert(f"{web.url}/in.safetensors", "out/", client=client, max_shard_size=1, **options)
    web.answer = web.usual
    web.reset()
    assert not Path("out").exists()
    assert not list(Path("out.partial").glob("*.json"))
    return {path.name: path.stat().st_ino for path in Path("out.partial").glob("model-*")}


def test_running_again_skips_the_finished_shards(client, web):
    finished = fail_at_the_last_shard(client, web)
    assert len(finished) == 5
    ferry.convert(f"{web.url}/in.safetensors", "out/", client=client, max_shard_size=1, threads=1)
    assert {name: Path("out", name).stat().st_ino for name in finished} == finished
    assert all(request.range[0] == 0 or request.range[0] >= LAST_SHARD for request in web.requests)
    ferry.convert("in.safetensors", "one/", max_shard_size=1)
    assert files_in("out") == files_in("one")


@pytest.mark.parametrize("change", ["source", "metadata", "swapped names", "no cluster"])
def test_another_job_takes_none_of_them(client, web, change):
    fail_at_the_last_shard(client, web, metadata={"run": "1"})
    options = {"metadata": {"run": "2" if change == "metadata" else "1"}, "max_shard_size": 1}
    if change == "source":
        ferry.save("in.safetensors", {name: -values for name, values in TENSORS.items()})
    if change == "swapped names":
        options["rename"] = [("w0", "x"), ("w1", "w0"), ("x", "w1")]
    ferry.convert(f"{web.url}/in.safetensors", "out/", client=None if change == "no cluster" else client, **options)
    ferry.convert("in.safetensors", "one/", **options)
    assert files_in("out") == files_in("one")
    assert not Path("out.partial").exists()


def begin(source, **options):
    """The leader, and for each shard whether it was finished before. Then it writes them all."""
    archive = ferry.open(source, **options)._origin.opened
    leader = _core.DividedConversion(archive, "out/", Options(archive, dtype="f32"), True)
    parts = leader.begin()
    for index, _, _ in parts:
        leader.write(index)
    return leader, [finished for _, _, finished in parts]


def test_shards_are_kept_only_for_the_same_settings():
    checkpoints.gptq(64, 256, v2=True).write()
    for layout, kept in ("gptq", False), ("gptq_v2", False), ("gptq_v2", True):
        leader, finished = begin("model", quantization_config={"checkpoint_format": layout})
        leader.abandon()
        assert finished == [kept]


def test_shards_are_kept_for_a_new_signature_but_not_for_another_query(web):
    ferry.save("in.safetensors", TENSORS)
    for query, kept in ("id=1&X-Amz-Date=1", False), ("id=1&X-Amz-Date=2&sig=3", True), ("id=2", False):
        leader, finished = begin(f"{web.url}/in.safetensors?{query}")
        leader.abandon()
        assert finished == [kept]


def test_a_shard_that_was_cut_is_written_again():
    ferry.save("in.safetensors", TENSORS)
    begin("in.safetensors")[0].abandon()
    os.truncate("out.partial/model.safetensors", 1000)
    leader, finished = begin("in.safetensors")
    leader.commit()
    ferry.convert("in.safetensors", "one/")
    assert (finished, files_in("out")) == ([False], files_in("one"))


def test_shards_outlive_a_failure_to_move_them():
    ferry.save("in.safetensors", TENSORS)
    leader, _ = begin("in.safetensors")
    Path("out/other").mkdir(parents=True)
    with pytest.raises(OSError, match="out"):
        leader.commit()
    leader.abandon()
    Path("out/other").rmdir()
    leader, finished = begin("in.safetensors")
    leader.commit()
    ferry.convert("in.safetensors", "one/")
    assert (finished, files_in("out")) == ([True], files_in("one"))


def test_a_part_may_be_written_twice_at_once_and_too_late():
    ferry.save("in.safetensors", TENSORS)
    archive = ferry.open("in.safetensors")._origin.opened
    leader, worker = (
        _core.DividedConversion(archive, "out/", Options(archive, max_shard_size=1), True) for _ in range(2)
    )
    indexes = [index for index, _, _ in leader.begin()]
    assert "another process is writing" in run("convert", "in.safetensors", "out/", status=1).stderr
    with pytest.raises(ferry.Error, match="has not been written"):
        leader.commit()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(worker.write, sorted(indexes * 4)))
    leader.commit()
    with pytest.raises(ferry.Error, match="does not hold this job"):
        worker.write(indexes[0])
    ferry.convert("in.safetensors", "one/", max_shard_size=1)
    assert files_in("out") == files_in("one")


def test_chunks_of_a_remote_raster_compute_there(client, web):
    pixels = rasters.random_pixels((2, 1024, 1024), "u1")
    rasters.write("in.tif", pixels, 256, compress="deflate")
    image = xr.open_dataarray(f"{web.url}/in.tif?SECRET", engine=TensorferryBackend, chunks={})
    assert (image.data.numblocks, image.encoding["source"]) == ((1, 4, 4), f"{web.url}/in.tif")
    assert xr.open_dataset(f"{web.url}/in.tif?SECRET", engine=TensorferryBackend).encoding["source"].endswith(".tif")
    assert np.array_equal(client.compute(image.sum("x")).result(), pixels.sum(2))

    unread = xr.open_dataarray(f"{web.url}/in.tif", engine=TensorferryBackend, chunks={})
    rasters.write("in.tif", pixels // 2, 256, compress="deflate")
    with pytest.raises(ferry.RemoteError, match="changed"):
        client.compute(unread.sum()).result()

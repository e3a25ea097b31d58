"""What a machine without a GPU is told. tests/gpu has the rest."""

import json
import subprocess
import sys

import numpy as np
import pytest

import tensorferry as ferry
from judges.programs import BUILD, error_of, run, run_python
from tensorferry.compat.cog3pio import CudaCogReader

without_gpu = pytest.mark.skipif(ferry.cuda_device_count() > 0, reason="there is a GPU")
SHAPES = [[64], [256, 256], [512, 512], [1024, 1024], [2048, 1024], [1, 3, 512, 512], [32, 128, 768]]


@without_gpu
def test_each_way_to_a_gpu_says_what_is_missing():
    ferry.save_raster("in.tif", np.eye(3))
    tensor = ferry.open("in.tif")["image"]
    for read in [
        lambda: ferry.load("in.tif", device="cuda"),
        lambda: tensor.read(device="cuda:1"),
        lambda: tensor.read().to("cuda"),
        lambda: ferry.open_raster("in.tif").read(device="cuda"),
        CudaCogReader("in.tif", 0).__dlpack__,
    ]:
        with pytest.raises(ferry.DeviceError, match=r"^no CUDA (driver|device)"):
            read()


@pytest.mark.skipif(sys.platform != "linux", reason="CUDA is loaded only on Linux")
@pytest.mark.parametrize(
    ("status", "message"),
    [(100, "no CUDA device"), (34, "no CUDA driver: libcuda.so.1 is the toolkit's stub"), (803, "CUDA error 803")],
)
def test_a_driver_that_does_not_start(status, message):
    subprocess.run(
        ["cc", "-shared", "-o", "libcuda.so.1", "-xc", "-"],
        input=f"int cuInit() {{ return {status}; }}",
        text=True,
        check=True,
    )
    code = """
import tensorferry as ferry
ferry.load(ferry.save(None, {}))
assert "libcuda" not in open("/proc/self/maps").read()  # A process that forks later can still use CUDA.
try:
    ferry.load(ferry.save(None, {}), device="cuda")
except ferry.DeviceError as error:
    print(ferry.cuda_device_count(), error)
"""
    printed = run_python(code, env={"LD_LIBRARY_PATH": "."})
    assert printed.startswith("0 ")
    assert message in printed


def test_wrong_devices_and_streams():
    tensor = ferry.open(ferry.save(None, {"w": np.ones(3)}))["w"]
    for device in "gpu", "cuda:", "cuda:-1", "cuda:x", "mps":
        with pytest.raises(ferry.DeviceError, match="is not a device"):
            tensor.read(device=device)
    with pytest.raises(ValueError, match="a stream is for a CUDA device"):
        tensor.read(stream=1)
    with pytest.raises(TypeError, match="stream is a CUDA stream"):
        tensor.read(stream="default")
    array = tensor.read()
    assert (array.device, array.decoder, array.fallback_reason) == ("cpu", "cpu", None)


@without_gpu
def test_bench_handoff_measures_each_route_or_says_why_not():
    report = json.loads(run("bench", "handoff", "--json").stdout)
    skipped = {entry["route"]: entry["reason"] for entry in report["skipped"]}
    assert skipped["cuda"].startswith("no CUDA")
    for route in {"baseline", "memcpy", "dlpack", "dense", "dense-copy", "padded", "mlmultiarray"} - set(skipped):
        rows = [row for row in report["results"] if row["route"] == route]
        assert [row["shape"] for row in rows] == SHAPES
        for row in rows:
            assert (row["elements"], row["mb"]) == (np.prod(row["shape"]), np.prod(row["shape"]) * 4 / 1e6)
            assert row["round_trip_us"] == pytest.approx(row["out_us"] + row["back_us"], rel=1e-4)
            assert row["us_per_mb"] == pytest.approx(row["round_trip_us"] / row["mb"], rel=1e-4)
    assert "--help" in error_of("bench", status=2)


@pytest.mark.skipif(
    not (BUILD / "tests/coreml/tensorferry_on_stand_in").exists(), reason="there is no stand-in for Core ML"
)
def test_bench_handoff_has_core_ml_where_there_is_one():
    table = subprocess.check_output([BUILD / "tests/coreml/tensorferry_on_stand_in", "bench", "handoff"], text=True)
    assert "[32, 128, 768]" in table.partition("\nmlmultiarray: makes")[2]

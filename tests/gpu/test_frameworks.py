"""PyTorch, CuPy and JAX, which run only on a real GPU."""

import numpy as np
import pytest

import tensorferry as ferry
from judges.arrays import assert_identical, gaussian

VALUES = gaussian(512, 1024)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


def test_torch_gets_what_safetensors_gives(torch):
    theirs = pytest.importorskip("safetensors.torch")
    ours = pytest.importorskip("tensorferry.compat.safetensors.torch")
    dtypes = [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int64, torch.bool]
    tensors = {str(dtype): torch.from_numpy(VALUES).to(dtype) for dtype in dtypes} | {"empty": torch.empty(0, 3)}
    theirs.save_file(tensors, "in.safetensors")
    expected = theirs.load_file("in.safetensors", device="cuda")
    for loaded in ferry.load("in.safetensors", "torch", device="cuda"), ours.load_file("in.safetensors", device=0):
        for name, tensor in expected.items():
            assert (loaded[name].device, loaded[name].dtype) == (tensor.device, tensor.dtype)
            assert torch.equal(loaded[name].view(torch.uint8), tensor.view(torch.uint8))
        assert ferry.save(None, loaded) == theirs.save(tensors)


def test_work_stays_in_order_behind_a_busy_stream(torch):
    tensor = ferry.open(ferry.save(None, {"w": VALUES}))["w"]
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
    doubled = tensor.torch(device="cuda", stream=side) * 2  # On the default stream.
    assert np.array_equal(doubled.cpu().numpy(), VALUES * 2)
    with torch.cuda.stream(side):
        side.wait_stream(torch.cuda.default_stream())
        torch.cuda._sleep(200_000_000)
        saved = ferry.save(None, {"w": (doubled + 1).T[::2]})
    assert_identical(ferry.load(saved), {"w": (VALUES * 2 + 1).T[::2]})


def test_a_raster_goes_into_a_torch_tensor(torch):
    out = torch.empty(1, *VALUES.shape, device="cuda")
    ferry.open_raster(ferry.save_raster(None, VALUES, predictor=1)).read(out=out)
    assert np.array_equal(out.cpu().numpy()[0], VALUES)


def test_cupy_both_ways():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = cupy.from_dlpack(ferry.load(ferry.save(None, {"w": VALUES}), device="cuda", stream=stream)["w"])
        saved = ferry.save(None, {"w": (array + 1)[::-1, ::-3]})
    assert_identical(ferry.load(saved), {"w": (VALUES + 1)[::-1, ::-3]})


def test_jax_both_ways(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if pytest.importorskip("jax").default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    array = ferry.load(ferry.save(None, {"w": VALUES}), "jax", device="cuda")["w"]
    assert array.device.platform == "gpu"
    assert_identical(ferry.load(ferry.save(None, {"w": array + 1})), {"w": VALUES + 1})

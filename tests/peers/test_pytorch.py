"""Files that PyTorch wrote, judged by PyTorch."""

import argparse
import collections
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint
from torch import nn

import tensorferry as ferry
from judges.programs import convert, error_of, resident_bytes
from tensorferry.compat import safetensors as compat

DTYPES = [
    *[
        torch.bool,
        torch.uint8,
        torch.int8,
        torch.int16,
        torch.int32,
        torch.int64,
        torch.uint16,
        torch.uint32,
        torch.uint64,
    ],
    *[torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128],
    *[torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, torch.float8_e8m0fnu],
]
FORMS = {"zip": {}, "legacy": {"_use_new_zipfile_serialization": False}, "protocol 5": {"pickle_protocol": 5}}
pytestmark = pytest.mark.filterwarnings("ignore")


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name, tensor in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (tensor.shape, tensor.dtype), name
        flat = [
            t.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format).reshape(-1)
            for t in (actual[name], tensor)
        ]
        assert tensor.numel() == 0 or torch.equal(flat[0].view(torch.uint8), flat[1].view(torch.uint8)), name


def reloaded(value, **options):
    torch.save(value, "saved.pt", **options)
    return ferry.load("saved.pt", "torch")


def awkward_tensors():
    torch.manual_seed(0)
    base, z = torch.randn(6, 8, 4, 5), torch.randn(3, 2, dtype=torch.complex64)
    attributed = torch.ones(2)
    attributed.note = "x"
    return {str(dtype): (base[0].abs() * 9).to(dtype)[1:, :, ::2] for dtype in DTYPES} | {
        "base": base,
        "tied": base,
        "permuted": base.permute(2, 0, 3, 1),
        "channels_last": base.contiguous(memory_format=torch.channels_last),
        "expanded": base[1, 2, :, :1].expand(3, 4, 7),
        "diagonal": base.diagonal(),
        "windows": base.flatten().unfold(0, 5, 2),
        "scalar": base[1, 1, 1, 1],
        "empty": base[:0],
        "parameter": nn.Parameter(base[2]),
        "attributed": attributed,
        "conjugate": z.conj(),
        "negated": z.clone().conj().imag,
    }


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(2, 2, 1, bias=False), nn.BatchNorm1d(2), nn.Linear(3, 3))
        self.head = nn.Linear(3, 3)
        self.head.weight = self.layers[2].weight
        self.scales = nn.ParameterList([nn.Parameter(torch.randn(3))])
        self.register_buffer("cache", torch.ones(3), persistent=False)

    def forward(self, x):
        return self.head(self.layers(x)) * self.scales[0]


@pytest.mark.parametrize("form", FORMS)
def test_dtypes_and_views(form):
    tensors = awkward_tensors()
    assert_same(reloaded(tensors, **FORMS[form]), tensors)


def test_save_takes_the_same():
    tensors = {name: t for name, t in awkward_tensors().items() if t.dtype != torch.complex128}
    loaded = ferry.load(ferry.save(None, tensors), "torch")
    assert_same({name: loaded[name] for name in tensors}, tensors)
    dense = {name: t.clone() for name, t in loaded.items()}
    assert ferry.save(None, tensors) == safetensors.torch.save(dense)


def test_fp4_pairs():
    pairs = {"w": torch.arange(6, dtype=torch.uint8).reshape(2, 3).view(torch.float4_e2m1fn_x2)}
    assert_same(reloaded(pairs), pairs)
    assert ferry.save(None, pairs) == ferry.convert("saved.pt", to="safetensors") == safetensors.torch.save(pairs)
    with pytest.raises(ferry.FormatError, match="CRC"):
        ferry.convert(Path("saved.pt").read_bytes().replace(bytes(range(6)), b"damage"), to="safetensors")


@pytest.mark.parametrize("form", FORMS)
def test_a_whole_module_gives_its_state_dict(form):
    net = Net()
    assert_same(reloaded(net, **FORMS[form]), net.state_dict())
    assert list(ferry.open("saved.pt").skipped) == ["cache"]


def test_a_training_checkpoint():
    net = Net()
    optimizer = torch.optim.AdamW(net.parameters())
    net(torch.randn(4, 2, 3)).sum().backward()
    optimizer.step()
    others = {"args": argparse.Namespace(out=Path("x"), device=torch.device("cpu"), size=torch.Size([1])), "epoch": 3}
    others |= {
        "meta": torch.empty(2, device="meta"),
        "counts": collections.Counter("aab"),
    }
    loaded = reloaded({"model": net.state_dict(), "optimizer": optimizer.state_dict(), **others})

    expected = {f"model.{name}": t for name, t in net.state_dict().items()}
    expected |= {
        f"optimizer.state.{i}.{k}": t for i, own in optimizer.state_dict()["state"].items() for k, t in own.items()
    }
    assert_same(loaded, expected)
    assert list(ferry.open("saved.pt").skipped) == ["args", "meta", "counts"]


@pytest.mark.parametrize("compile_", [torch.jit.script, lambda net: torch.jit.trace(net, torch.randn(4, 2, 3))])
def test_torchscript(compile_):
    net = Net().eval()
    compile_(net).save("script.pt")
    loaded = ferry.load("script.pt", "torch")
    assert_same({name: loaded[name] for name in net.state_dict()}, net.state_dict())


def test_frozen_torchscript_has_constants():
    linear = nn.Linear(3, 2, bias=False).eval()
    torch.jit.freeze(torch.jit.script(linear)).save("frozen.pt")
    assert_same(ferry.load("frozen.pt", "torch"), {"constants.0": linear.weight})


def test_quantized_tensors_are_dequantized():
    values = torch.randn(5, 40, 30)
    tensors = {
        "whole": torch.quantize_per_tensor(values, 0.0123, 3, torch.qint8),
        "channels": torch.quantize_per_channel(values, torch.rand(40).double() / 9, torch.arange(40), 1, torch.quint8),
    }
    assert_same(reloaded(tensors), {name: t.dequantize() for name, t in tensors.items()})


@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint8, torch.qint32])
def test_quantized_tensors_round_as_in_pytorch(dtype):
    values = torch.randn(5, 40, 30) * (1e7 if dtype == torch.qint32 else 1)
    scales = torch.rand(40).double() / 9 + 0.05
    tensors = {
        "whole": torch.quantize_per_tensor(values, 0.0623, 3, dtype),
        "scalar": torch.quantize_per_tensor(values[0, 0, 0].clone(), 0.0623, 3, dtype),
        "channels": torch.quantize_per_channel(values, scales, torch.arange(40), 1, dtype),
        "last axis": torch.quantize_per_channel(values, scales[:30], torch.arange(30), 2, dtype),
        "one channel": torch.quantize_per_channel(values[:1], scales[:1], torch.tensor([3]), 0, dtype),
    }
    if dtype != torch.qint32:
        tensors["float zero points"] = torch.quantize_per_channel(values, scales.float(), torch.rand(40) * 9, 1, dtype)
    expected = {name: tensor.dequantize() for name, tensor in tensors.items()}
    assert_same(reloaded(tensors), expected)
    part = ferry.open("saved.pt")["last axis"][1:3, 5:, 7:20].torch()
    assert torch.equal(part, expected["last axis"][1:3, 5:, 7:20])


def test_a_file_zipped_again_or_without_checksums():
    tensors = awkward_tensors()
    torch.serialization.set_crc32_options(False)
    try:
        assert_same(reloaded(tensors), tensors)
    finally:
        torch.serialization.set_crc32_options(True)
    torch.save(tensors, "saved.pt")
    with zipfile.ZipFile("saved.pt") as old, zipfile.ZipFile("again.ckpt", "w", zipfile.ZIP_DEFLATED) as new:
        for name in reversed(old.namelist()):
            new.writestr(name, old.read(name))
    assert_same(ferry.load("again.ckpt", "torch"), tensors)


def test_the_program_converts_and_names_what_is_cut():
    tensors = {name: torch.randn(1000).bfloat16() for name in "abc"}
    torch.save(tensors, "saved.pt")
    assert convert("saved.pt", Path("out.safetensors")).read_bytes() == safetensors.torch.save(tensors)
    data = Path("saved.pt").read_bytes()
    end = data.index(tensors["b"].view(torch.uint8).numpy().tobytes()) + 2000
    with pytest.raises(ferry.TruncatedError, match=f'"b" needs the first {end} bytes'):
        ferry.open(data[: end - 5])


@pytest.mark.parametrize("copy", [True, False])
def test_torch_shares_the_memory_and_may_write_to_it(copy):
    ferry.save(
        "w.safetensors",
        {"w": torch.ones(4, 4), "h": torch.ones(4).bfloat16(), "q": torch.ones(4).to(torch.float8_e4m3fn)},
    )
    for tensor in ferry.open("w.safetensors").values():
        array = tensor.read(copy=copy)
        assert torch.from_dlpack(array).data_ptr() == array.torch().data_ptr() == array.numpy().ctypes.data
        torch.from_dlpack(array.__dlpack__()).zero_()
        assert not array.numpy().any()
        assert tensor.torch(torch.float32).all()


def test_nothing_leaks_over_100_000_exports():
    tensor = ferry.open(ferry.save(None, {"w": torch.ones(16, 16)}))["w"]
    tensor.torch()
    before = resident_bytes()
    for _ in range(100_000):
        torch.from_dlpack(tensor.read())
    assert resident_bytes() - before < 1 << 20


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_an_absent_device_is_a_device_error():
    with pytest.raises(ferry.DeviceError):
        ferry.load(ferry.save(None, {}), "torch", device="cuda")


def test_the_safetensors_drop_in():
    net, other = Net(), Net()
    compat.torch.save_model(net, "ours.safetensors")
    assert safetensors.torch.load_model(other, "ours.safetensors") == (set(), [])
    assert_same(other.state_dict(), net.state_dict())
    safetensors.torch.save_model(net := Net(), "theirs.safetensors")
    assert compat.torch.load_model(other, "theirs.safetensors") == ([], [])
    assert_same(other.state_dict(), net.state_dict())

    with compat.safe_open("theirs.safetensors", "pt") as a, safetensors.safe_open("theirs.safetensors", "pt") as b:
        for index in [(..., slice(1, None)), [2, 0], (None, -1)]:
            assert torch.equal(a.get_slice("head.weight")[index], b.get_slice("head.weight")[index])


def sparse_tensors():
    generator = torch.Generator().manual_seed(0)
    dense = torch.randn(2, 6, 8, 3, generator=generator) * (torch.rand(1, 6, 8, 1, generator=generator) < 0.3) + 0.0
    matrix = dense[0, :, :, 0]
    tensors = {f"coo{axes}": dense.to_sparse(axes) for axes in range(1, 5)}
    tensors |= {"empty": torch.zeros(3, 4).to_sparse(), "scalar": torch.tensor(2.0).to_sparse()}
    for layout in (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc):
        block = (3, 2) if layout in (torch.sparse_bsr, torch.sparse_bsc) else None
        tensors[f"{layout}"] = matrix.to_sparse(layout=layout, blocksize=block)
        tensors[f"{layout} of a batch"] = dense.to_sparse(layout=layout, blocksize=block, dense_dim=1)
    repeated = torch.randint(0, 3, (2, 40), generator=generator)
    for dtype in (torch.bool, torch.int8, torch.int64, torch.bfloat16, torch.float32, torch.complex64):
        values = (100 * torch.rand(40, generator=generator)).to(dtype)
        tensors[f"repeats of {dtype}"] = torch.sparse_coo_tensor(repeated, values, (4, 3))
    return tensors


@pytest.mark.parametrize("form", FORMS)
def test_sparse_tensors_are_what_to_dense_gives(form):
    tensors = sparse_tensors()
    torch.save(tensors | {"parameter": nn.Parameter(tensors["coo4"])}, "a.pt", **FORMS[form])
    dense = {name: tensor.to_dense() for name, tensor in (tensors | {"parameter": tensors["coo4"]}).items()}
    assert_same(ferry.load("a.pt", "torch"), dense)
    for name in (name for name, tensor in dense.items() if tensor.ndim == 4):
        assert torch.equal(ferry.open("a.pt")[name][1, 1:5, ::3, 1:].torch(), dense[name][1, 1:5, ::3, 1:])


@pytest.mark.parametrize("sizes", [(4, 4), (4, 300, 5), (300, 4)])
def test_a_distributed_checkpoint_is_called_what_it_is(sizes):
    tensors = {str(i): torch.ones(size) for i, size in enumerate(sizes)}
    torch.distributed.checkpoint.save(tensors, checkpoint_id="ck", no_dist=True)
    for source in ("ck", *Path("ck").glob("*.distcp")):
        assert "dcp_to_torch" in error_of("convert", source, "out.safetensors")


@pytest.mark.parametrize("wrap", [torch.compile, torch.fx.symbolic_trace])
def test_a_wrapped_module_has_the_names_of_its_state_dict(wrap):
    module = wrap(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)))
    assert_same(reloaded(module), module.state_dict())

"""verify, against hashlib, NumPy and gguf-py."""

import hashlib
import json
from pathlib import Path

import gguf
import numpy as np
import pytest
from ml_dtypes import bfloat16

import tensorferry as ferry
from judges import gguf_files, rasters
from judges.arrays import FP8_DTYPES, NUMPY_DTYPES, gaussian, random_bits
from judges.programs import CORPUS, peak_memory, run
from judges.safetensors_files import write_arrays
from judges.samples import SOURCES


def sha256(array):
    return hashlib.sha256(array.tobytes()).hexdigest()


def flip(path, at):
    data = bytearray(Path(path).read_bytes())
    data[at] ^= 0x10
    Path(path).write_bytes(data)


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_is_sound_and_hashed(kind):
    source = SOURCES[kind]()
    assert run("verify", source).stdout.startswith("ok: ")
    result = json.loads(run("verify", source, "--json", "--threads", 3).stdout)
    assert (result["ok"], result["error"]) == (True, None)
    hashes = {t["name"]: t["decoded_sha256"] or t["sha256"] for t in result["tensors"]}
    assert hashes == {name: sha256(array) for name, array in ferry.load(source).items()}
    assert [t.sha256 for t in ferry.verify(source).tensors] == [t["sha256"] for t in result["tensors"]]


@pytest.mark.parametrize("dtype", [*NUMPY_DTYPES, bfloat16, *FP8_DTYPES.values()])
def test_counts_of_any_bits(dtype):
    values = random_bits(dtype, (300, 1001))
    if values.dtype.kind in "fc":
        values[3, :5] = np.inf
    with np.errstate(invalid="ignore"):
        nans, infinities = np.isnan(values), np.isinf(values)
    entry = ferry.verify(ferry.save(None, {"w": values}, to="npz" if dtype == "c16" else "safetensors")).tensors[0]
    assert (entry.nans, entry.infinities, entry.sha256) == (nans.sum(), (infinities & ~nans).sum(), sha256(values))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("encoding", ["q4_0", "q4_k", "iq2_xs", "tq2_0"])
def test_every_block_is_decoded(encoding):
    blocks = gguf_files.random_blocks(Path("in.gguf"), encoding, 8192)
    values = gguf.dequantize(blocks, gguf.GGMLQuantizationType[encoding.upper()])
    entry = ferry.verify("in.gguf").tensors[0]
    assert (entry.sha256, entry.nans, entry.infinities) == (
        sha256(blocks),
        np.isnan(values).sum(),
        np.isinf(values).sum(),
    )


def test_a_nan_is_damage_only_on_request():
    path = write_arrays(Path("in.safetensors"), {"mask": np.float32([0, -np.inf, np.nan]), "w": gaussian(5)})
    assert run("verify", path).stdout.startswith("ok: 2 tensors, 8 values, 1 NaN, 1 infinite\n")
    assert '"mask" holds a NaN' in run("verify", path, "--finite", status=1).stderr
    assert ferry.verify(path, finite=True, exclude="mask")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_it_goes_on_after_a_damaged_tensor(save, flags):
    arrays = {name: gaussian(500, 1000, seed=seed) for seed, name in enumerate("abcd")}
    save("in.npz", **arrays, labels=["x"])
    size = Path("in.npz").stat().st_size
    flip("in.npz", size // 8)
    flip("in.npz", size * 5 // 8)
    failed = run("verify", "in.npz", *flags, status=1)
    assert failed.stderr.startswith("error: in.npz")
    assert json.loads(failed.stdout)["ok"] is False if flags else failed.stdout.startswith("failed: 2 of 4 tensors")
    result = ferry.verify("in.npz", threads=4)
    assert not result
    assert [t.sha256 for t in result.tensors] == [None, sha256(arrays["b"]), None, sha256(arrays["d"])]
    assert [t.name for t in result.tensors if t.error] == ["a", "c"]
    assert list(result.skipped) == ["labels"]


@pytest.mark.parametrize("kind", [kind for kind in SOURCES if kind not in ("shards", "coreml", "gptq", "model")])
def test_a_cut_file_is_damaged(kind):
    source = SOURCES[kind]()
    source.write_bytes(source.read_bytes()[:-70000])
    assert "truncated" in run("verify", source, status=1).stderr
    assert "truncated" in json.loads(run("verify", source, "--json", status=1).stdout)["error"]
    assert "truncated" in ferry.verify(source).error


@pytest.mark.parametrize("level", [None, 0, 1])
def test_the_last_byte_of_a_tile_in_any_overview(level):
    path = rasters.write("in.tif", rasters.random_pixels((2, 300, 300), "u1"), 64, compress="deflate")
    with rasters.open_gdal(path, "r+") as file:
        file.build_overviews([2, 4])
    assert [t.name for t in ferry.verify(path).tensors] == ["image", "overview.0.image", "overview.1.image"]
    last = {None: 4, 0: 1, 1: 0}[level]
    with rasters.open_gdal(path) as file:
        offset, size = (
            int(file.get_tag_item(f"BLOCK_{x}_{last}_{last}", "TIFF", 1, level)) for x in ("OFFSET", "SIZE")
        )
    flip(path, offset + size - 1)
    failed = [t.name for t in ferry.verify(path, sha256=False).tensors if t.error]
    assert failed == ["image" if level is None else f"overview.{level}.image"]


def test_a_tensor_that_cannot_be_decoded_fails():
    data = gguf_files.handmade([("new", (32,), 999, bytes(32)), ("old", (8,), 0, bytes(32))])
    new, old = ferry.verify(data).tensors
    assert "999" in new.error
    assert old.sha256 == sha256(np.zeros(8, "f4"))


@pytest.mark.skipif(not (CORPUS / "sbs").exists(), reason="there is no corpus")
def test_the_hashes_of_gemma_cpps_values():
    for file in json.loads((CORPUS / "sbs/manifest.json").read_text())["files"]:
        ours = {t.name: t.decoded_sha256 for t in ferry.verify(CORPUS / "sbs" / file["file"]).tensors}
        for tensor in file["tensors"]:
            assert tensor["type"] in ("f32", "bf16") or ours[tensor["name"]] == tensor["sha256"]


def test_it_streams():
    np.savez_compressed("in.npz", w=np.zeros(1 << 26, "f4"))
    assert peak_memory("verify", "in.npz", "--json", "--threads", 2) < 32 << 20

"""A tensor's ggml type, and its offset, which is judged by reading the file there."""

from pathlib import Path

import gguf
import numpy as np
import pytest

import tensorferry as ferry
from judges import gguf_files, sbs_files
from judges.arrays import gaussian
from judges.programs import inspect
from judges.samples import ARRAYS, SOURCES

STORED_PLAINLY = ["safetensors", "shards", "gguf", "npz", "pytorch", "legacy pytorch", "sbs", "model"]


def bytes_at(tensor):
    return Path(tensor.file).read_bytes()[tensor.file_offset :][: tensor.nbytes]


def has_no_place(tensor):
    return (tensor.file, tensor.file_offset) == (None, None)


@pytest.mark.parametrize("kind", STORED_PLAINLY)
def test_the_bytes_lie_at_the_offset(kind):
    archive = ferry.open(path := SOURCES[kind]())
    for listed in inspect(path)["tensors"]:
        tensor = archive[listed["name"]]
        assert (listed["file"], listed["file_offset"]) == (Path(tensor.file).name, tensor.file_offset)
        for view in [tensor, tensor[1:], tensor[None], tensor[1:][1:2], tensor[2:3][..., 32:]]:
            if view.size and view.encoding == tensor.encoding:
                assert bytes_at(view) == np.asarray(view.raw()).tobytes()
        assert all(map(has_no_place, [tensor[::2], tensor[::-1], tensor[:0]]))
    if "a" in archive:
        assert has_no_place(archive["a"][:, :256])
        assert kind == "gguf" or bytes_at(archive["a"][5:9]) == ARRAYS["a"][5:9].tobytes()


@pytest.mark.parametrize("kind", ["npy", "deflated npz", "tiff", "gptq"])
def test_tensors_that_are_stored_otherwise_have_no_offset(kind):
    archive = ferry.open(path := SOURCES[kind]())
    assert all(has_no_place(tensor) and has_no_place(tensor[1:2]) for tensor in archive.values())
    assert not any({"file", "file_offset"} & listed.keys() for listed in inspect(path)["tensors"])


@pytest.mark.parametrize(("dtype", "is_plain"), [("<f4", True), (">f4", False), ("u1", True)])
def test_only_little_endian_npy_has_an_offset(dtype, is_plain):
    np.save("a.npy", array := np.arange(12).reshape(3, 4).astype(dtype))
    (tensor,) = ferry.open("a.npy").values()
    assert bytes_at(tensor) == array.tobytes() if is_plain else has_no_place(tensor)


def test_big_endian_blocks_a_scale_and_a_cut_block_leave_no_offset():
    Path("big.gguf").write_bytes(gguf_files.handmade([("w", (1, 32), 8, bytes(34))], order=">"))
    toc = sbs_files.toc({"w": sbs_files.Entry("sfp", (2, 3), 1.75)})
    Path("scaled.sbs").write_bytes(sbs_files.container({"w": bytes(6), "toc": toc}))
    assert has_no_place(ferry.open("big.gguf")["w"])
    assert has_no_place(ferry.open("scaled.sbs")["w"])
    cut = ferry.open(SOURCES["gguf"]())["a"][0, 16:48]
    assert has_no_place(cut)
    assert cut.ggml_type == gguf.GGMLQuantizationType.F32


def test_memory_and_a_file_in_pieces_have_no_offset():
    contents = SOURCES["gguf"]().read_bytes()
    Path("m.gguf.part1of2").write_bytes(contents[:5000])
    Path("m.gguf.part2of2").write_bytes(contents[5000:])
    for source in (contents, "m.gguf.part1of2"):
        assert all(map(has_no_place, ferry.open(source).values()))


def test_a_url_has_the_offsets_of_its_file_and_keeps_its_secret(web):
    local = ferry.open(path := SOURCES["gguf"]())
    remote = ferry.open(f"{web.url}/{path}?token=secret")
    assert [tensor.file_offset for tensor in remote.values()] == [tensor.file_offset for tensor in local.values()]
    assert remote["a"].file.startswith(f"{web.url}/{path}")
    assert "secret" not in remote["a"].file


def test_ggml_types_are_gguf_pys():
    kinds = [kind for kind in gguf.GGMLQuantizationType if kind.name != "Q8_1"]  # gguf-py has its size wrong.
    sizes = gguf.GGML_QUANT_SIZES
    Path("a.gguf").write_bytes(gguf_files.handmade([(k.name, sizes[k][:1], k, bytes(sizes[k][1])) for k in kinds]))
    found = {name: (tensor.encoding, tensor.ggml_type) for name, tensor in ferry.open("a.gguf").items()}
    assert found == {kind.name: (kind.name.lower(), kind.value) for kind in kinds}

    ferry.save("a.safetensors", {"half": gaussian(2).astype("f2"), "unsigned": np.zeros(2, "u1")})
    assert {name: tensor.ggml_type for name, tensor in ferry.open("a.safetensors").items()} == {
        "half": 1,
        "unsigned": None,
    }
    assert [tensor.ggml_type for tensor in ferry.open(SOURCES["gptq"]()).values()] == [None]

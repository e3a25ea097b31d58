"""ggml as the weight loader's backend, and file offsets as gguf-py and PyTorch have them."""

import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch

import tensorferry as ferry
from judges.models import write_model
from judges.programs import BUILD, inspect, run_peer

VECTOR = "output_norm.weight"
UP, GATE = "blk.0.ffn_up.weight", "blk.0.ffn_gate.weight"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    run_peer("llama-quantize", write_model(folder / "m.gguf", width=512), folder / "q.gguf", "Q4_K_M")
    return folder / "q.gguf"


def ggml_matmul(*arguments):
    return subprocess.run([BUILD / "examples/ggml_matmul", *map(str, arguments)], capture_output=True, text=True)


def product(model, matrix, *options):
    result = ggml_matmul(model, matrix, VECTOR, *options)
    assert result.returncode == 0, result.stderr
    return np.array(result.stdout.split(), "f4"), f"{matrix} is mapped" in result.stderr


@pytest.mark.parametrize("matrix", [UP, "output.weight"])
def test_ggml_multiplies_from_a_copy_and_from_a_mapping(model, matrix):
    (copied, is_mapped), (mapped, is_really_mapped) = product(model, matrix), product(model, matrix, "map")
    assert (is_mapped, is_really_mapped) == (False, True)
    np.testing.assert_array_equal(mapped, copied)
    weights = ferry.load(model)
    np.testing.assert_allclose(copied, weights[matrix] @ weights[VECTOR], atol=0.01)  # ggml rounds the vector.


@pytest.mark.parametrize("mode", ["copy", "map"])
@pytest.mark.parametrize("order", [(GATE, UP), (UP, GATE)])
def test_a_fused_matrix_gives_the_products_of_its_parts(model, order, mode):
    expected = np.concatenate([product(model, part)[0] for part in order])
    np.testing.assert_array_equal(product(model, ",".join(order), mode)[0], expected)


def test_the_products_of_the_ranks_add_up(model):
    fused = f"{GATE},{UP}"
    shares = [product(model, fused, "map", rank, 2)[0] for rank in range(2)]
    np.testing.assert_allclose(sum(shares), product(model, fused)[0], atol=2e-5)


def test_a_cut_inside_a_block_and_mixed_types_are_refused(model):
    assert "cuts through its blocks of 256 values" in ggml_matmul(model, UP, VECTOR, "copy", 0, 4).stderr
    assert "cannot be joined as it is stored" in ggml_matmul(model, f"{UP},output.weight", VECTOR).stderr


def test_types_and_offsets_of_a_split_gguf_are_gguf_pys(model):
    run_peer("llama-gguf-split", "--split-max-tensors", 7, model, "part")
    shards = sorted(Path().glob("part-*.gguf"))
    assert len(shards) > 1
    expected = {
        tensor.name: (int(tensor.tensor_type), shard.name, tensor.data_offset)
        for shard in shards
        for tensor in gguf.GGUFReader(shard).tensors
    }
    archive = ferry.open(shards[0])
    assert {n: (t.ggml_type, Path(t.file).name, t.file_offset) for n, t in archive.items()} == expected
    assert {t["name"]: (t["ggml_type"], t["file"], t["file_offset"]) for t in inspect(shards[0])["tensors"]} == expected


@pytest.mark.parametrize("zipped", [True, False])
def test_offsets_of_pytorchs_views(zipped):
    whole = torch.arange(6000, dtype=torch.float32).reshape(60, 100)
    contiguous = {"whole": whole, "rows": whole[7:20], "run": whole[3, 5:9], "scalar": whole[9, 9], "f16": whole.half()}
    others = {"columns": whole[:, 5:9], "transposed": whole.T, "repeated": whole[0].expand(3, 100)}
    others |= {"negated": torch._neg_view(whole), "conjugate": (whole * 1j).conj()}
    torch.save(contiguous | others, "a.pt", _use_new_zipfile_serialization=zipped)
    archive, contents = ferry.open("a.pt"), Path("a.pt").read_bytes()
    for name, expected in contiguous.items():
        assert contents[archive[name].file_offset :][: archive[name].nbytes] == expected.numpy().tobytes(), name
    assert {name: archive[name].file_offset for name in others} == dict.fromkeys(others)

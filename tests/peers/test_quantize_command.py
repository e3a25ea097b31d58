"""`tensorferry quantize` and llama-quantize get the same words, and must leave the same files."""

import os
import shlex
import shutil
from pathlib import Path

import gguf
import pytest

from judges import llama_cpp, tiny_models
from judges.gguf_files import read_keys
from judges.models import random_importance, write_imatrix, write_model
from judges.programs import convert, error_of, run, run_peer


@pytest.fixture
def inputs(here):
    folder = Path("inputs")
    (folder / "sub").mkdir(parents=True)
    write_model(folder / "in.gguf", layers=12, rows=4)
    write_model(folder / "moe.gguf", layers=10, rows=2, experts=8)
    shutil.copy(folder / "in.gguf", folder / "sub")
    write_imatrix(folder / "imatrix.gguf", random_importance(folder / "in.gguf"))
    write_imatrix(folder / "moe.dat", random_importance(folder / "moe.gguf"))
    (folder / "a.txt").write_text("attn_q=q8_0\nattn_k=q5_0 ")
    (folder / "b.txt").write_text("attn_[qkv]=q6_k ffn_up=q5_1")
    run_peer("llama-gguf-split", "--split-max-tensors", 40, folder / "in.gguf", folder / "split")
    return folder


def files_after(program, inputs, name):
    shutil.copytree(inputs, name)
    os.chdir(name)
    try:
        program()
        return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    finally:
        os.chdir("..")


SPLIT = "split-00001-of-00003.gguf"


@pytest.mark.parametrize(
    "line",
    [
        "in.gguf out.gguf Q4_K_M",
        "in.gguf q4_k",
        "sub/in.gguf 15 1",
        "in.gguf 0",
        "in.gguf 14 0",
        "in.gguf bF16 -1",
        "in.gguf copy",
        "in.gguf out.safetensors 7 2",
        "in.gguf no-ending Q5_0",
        "--dry-run in.gguf Q4_0",
        "--dry-run in.gguf out.gguf Q4_0",
        "--dry-run in.gguf /dev/null Q4_0",
        "--pure --pure --leave-output-tensor --allow-requantize in.gguf Q3_K_M",
        "--output-tensor-type q4_0 --output-tensor-type Q8_0 --token-embedding-type f16 in.gguf Q4_0",
        "--imatrix absent --imatrix imatrix.gguf --include-weights attn --include-weights up in.gguf Q4_K_S",
        "--imatrix imatrix.gguf --exclude-weights ffn in.gguf IQ4_XS",
        "--imatrix '' --include-weights attn in.gguf Q4_0",
        "--tensor-type-file a.txt --tensor-type attn_[kv]=q4_1 --tensor-type-file b.txt in.gguf Q4_K_M",
        "--tensor-type-file b.txt --tensor-type-file a.txt in.gguf Q4_K_M",
        "--keep-split in.gguf Q4_0",
        "--keep-split in.gguf in.gguf Q4_0",
        f"--keep-split {SPLIT} Q4_K_M",
        f"--keep-split {SPLIT} out.gguf Q4_K_M",
        f"--keep-split {SPLIT} in.gguf Q4_K_M",
        f"--keep-split {SPLIT} sub COPY",
        f"--keep-split {SPLIT} a.txt COPY",
        f"{SPLIT} out.gguf COPY",
        "--override-kv a.b=int:7 --override-kv a.c=float:0.1 --override-kv a.d=bool:true in.gguf Q8_0",
        "--override-kv general.name=str:a=b:c --override-kv general.url=str: --override-kv x=str:1 in.gguf COPY",
        "--override-kv llama.context_length=int:64 --override-kv x=int:1 --override-kv llama.context_length=int:32 "
        "--imatrix imatrix.gguf in.gguf Q4_0",
        "--override-kv general.sampling.top_k=int:5 --override-kv general.sampling.temp=float:.6 in.gguf Q8_0",
        "--override-kv general.file_type=int:3 --override-kv general.tags=str:x in.gguf Q8_0",
        "--override-kv llama.expert_used_count=int:1 moe.gguf Q2_K",
        "--prune-layers 11,9 --prune-layers '10, 9' in.gguf Q4_K_M",
        "moe.gguf 38",
    ],
)
def test_the_same_words_give_the_same_files(inputs, line):
    words = shlex.split(line)
    theirs = files_after(lambda: run_peer("llama-quantize", *words), inputs, "theirs")
    ours = files_after(lambda: run("quantize", *words), inputs, "ours")
    assert sorted(ours) == sorted(theirs)
    assert [name for name in ours if ours[name] != theirs[name]] == []


def move_kept_layers_forward(paths, pruned):
    """llama-quantize renames a tensor and then reads the data of the new name, so it needs the kept layers there."""
    arrays = {tensor.name: tensor.data for path in paths for tensor in gguf.GGUFReader(path, "r+").tensors}
    for name in sorted(name for name in arrays if name.startswith("blk.0.")):
        layers = [arrays[key] for layer in range(99) if (key := name.replace("0", str(layer), 1)) in arrays]
        for new, array in enumerate(array for old, array in enumerate(layers) if old not in pruned):
            layers[new][...] = array


@pytest.mark.parametrize(
    ("pruned", "line"),
    [
        ([2, 5], "in.gguf Q4_K_M"),
        ([11, 0], "in.gguf COPY"),
        ([0, 1, 9], "--imatrix imatrix.gguf --tensor-type blk.3.=q8_0 in.gguf Q3_K_M"),
        ([3], "--imatrix moe.dat --override-kv llama.expert_used_count=int:1 moe.gguf Q4_K_M"),
        ([3, 4], "--override-kv llama.block_count=int:10 --override-kv x=int:1 in.gguf Q5_K_M"),
        ([1, 4], f"--keep-split {SPLIT} Q4_K_M"),
    ],
)
def test_pruning_gives_llama_quantizes_types_keys_and_importance_to_the_right_layers(inputs, pruned, line):
    words = ["--prune-layers", ",".join(map(str, pruned)), *line.split()]
    ours = files_after(lambda: run("quantize", *words), inputs, "ours")
    misread = files_after(lambda: run_peer("llama-quantize", *words), inputs, "misread")
    for source in "in.gguf", "moe.gguf", "split-*":
        move_kept_layers_forward(inputs.glob(source), pruned)
    theirs = files_after(lambda: run_peer("llama-quantize", *words), inputs, "theirs")
    outputs = [name for name in theirs if name.startswith("ggml-model-")]
    assert sorted(ours) == sorted(theirs)
    assert [name for name in outputs if ours[name] != theirs[name]] == []
    assert [name for name in outputs if ours[name] != misread[name]] != []


def test_an_override_that_would_break_the_model_gets_the_type_that_llama_cpp_reads():
    tiny_models.write_model("Llama", "llama-bpe", {})
    overrides = ["llama.rope.freq_base=int:500000", "llama.context_length=float:256", "general.name=int:5"]
    overrides += ["below=int:-3", "above=int:5000000000", "general.sampling.top_k=int:5"]
    run("quantize", *(f"--override-kv={text}" for text in overrides), "hf", "out.gguf", "F32")
    keys = read_keys(Path("out.gguf"))
    assert [keys[text.partition("=")[0]] for text in overrides] == [500000, 256, "5", -3, 5000000000, 5]
    assert len(llama_cpp.last_logits("out.gguf", "Hello")[1]) == 608
    assert "llama.context_length" in error_of(
        "quantize", "--override-kv", "llama.context_length=int:-1", "out.gguf", "COPY", status=2
    )


def test_an_override_steers_the_mix_but_must_fit_the_tensors(inputs):
    words = ["--override-kv", "llama.attention.head_count_kv=int:1", inputs / "in.gguf"]
    run_peer("llama-quantize", *words, "theirs.gguf", "Q2_K")
    assert "head_count_kv" in error_of("quantize", *words, "ours.gguf", "Q2_K")
    run("quantize", *words, "ours.gguf", "Q2_K", "--allow-inexact")
    assert Path("ours.gguf").read_bytes() == Path("theirs.gguf").read_bytes()


def test_a_folder_gets_its_output_inside_and_can_be_quantized_again():
    tiny_models.write_model("Llama", "llama-bpe", {})
    for name in "Q8_0", "Q4_0":
        assert run("quantize", "hf", name, "--metadata", "general.author=me", "-q").stderr == ""
        expected = convert("hf", Path("out.gguf"), "--quantize", name, "--metadata", "general.author=me")
        assert Path(f"hf/ggml-model-{name}.gguf").read_bytes() == expected.read_bytes()

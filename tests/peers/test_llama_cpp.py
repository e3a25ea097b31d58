"""Whole files against llama.cpp's tools."""

import filecmp
from pathlib import Path

import numpy as np
import pytest

from judges.gguf_files import read_keys, read_tensors
from judges.models import random_importance, write_imatrix, write_model
from judges.programs import convert, error_of, run, run_peer
from judges.quantize_library import Job, listed_types, quantize_all, write_importance

OURS, THEIRS = Path("ours.gguf"), Path("theirs.gguf")


@pytest.fixture
def model():
    return write_model(Path("model.gguf"), layers=11)


# ggml builds tables before it writes these, so they are judged through its library, which does that once for all jobs.
GRID_MIXES = [name for name in listed_types() if name.startswith(("IQ1", "IQ2", "IQ3"))]
ALIASES = ["Q3_K", "Q4_K", "Q5_K"]
MODELS = {
    "llama": {"layers": 17},
    "llama, grouped and tied": {"layers": 9, "heads": 8, "tied": True},
    "llama, rows of 576": {"layers": 9, "width": 576, "hidden": 1536, "heads": 9, "kv_heads": 3, "tied": True},
    "llama, rows of 320 and 864": {"layers": 9, "width": 320, "hidden": 864, "kv_heads": 1},
    "llama 70B": {"layers": 80, "heads": 8, "kv_heads": 1, "rows": 2},
    "llama 65B": {"layers": 80, "kv_heads": 4, "rows": 2},
    "qwen2 72B": {"architecture": "qwen2", "layers": 80, "kv_heads": 4, "rows": 2},
    "mixtral": {"layers": 9, "experts": 8, "heads": 8, "rows": 3},
    "shared experts": {"architecture": "qwen2moe", "layers": 16, "experts": 3, "rows": 3},
    "phi-3": {"architecture": "phi3", "layers": 16, "kv_heads": 4},
    "bert": {"architecture": "bert", "layers": 12, "width": 384, "hidden": 1536, "kv_heads": 4},
    "falcon": {"architecture": "falcon", "layers": 17, "kv_heads": 1},
    "falcon with experts": {"architecture": "falcon", "layers": 3, "experts": 8, "rows": 2},
}


def assert_equal_files(theirs_path, label):
    if not filecmp.cmp(OURS, theirs_path, shallow=False):
        ours, theirs = read_tensors(OURS), read_tensors(theirs_path)
        different = {name: (ours[name][0], theirs[name][0]) for name in theirs if ours[name] != theirs[name]}
        pytest.fail(f"{label}: {different or 'the headers differ'}")
    OURS.unlink()


def assert_same_file(source, mix, *flags):
    run_peer("llama-quantize", *flags, source, THEIRS, mix, 2)
    convert(source, OURS, "--quantize", mix, *flags)
    assert_equal_files(THEIRS, f"{mix} {flags}")


def write_shape(kind, path="model.gguf"):
    return write_model(Path(path), **{"rows": 5, **MODELS[kind]})


def test_every_listed_name_and_number_is_taken():
    source = write_model(Path("model.gguf"), layers=1, rows=2)
    flags = ["--imatrix", write_importance(source)]
    assert {"Q1_0", "MXFP4_MOE", "IQ2_M", "F32", "COPY"} <= listed_types().keys()
    for name, number in listed_types().items():
        by_name = convert(source, OURS, "--quantize", name.lower(), *flags).read_bytes()
        if number is not None:
            assert read_keys(OURS)["general.file_type"] == number
            assert convert(source, OURS, "--quantize", number, *flags).read_bytes() == by_name


@pytest.mark.parametrize("imatrix", [None, "imatrix.gguf"])
@pytest.mark.parametrize("kind", MODELS)
def test_every_mix_gives_llama_quantizes_file(kind, imatrix):
    source = write_shape(kind)
    flags = ["--imatrix", write_imatrix(Path(imatrix), random_importance(source))] if imatrix else []
    refused = [] if imatrix else ["Q2_K_S"]
    if MODELS[kind].get("width", 256) % 128:
        refused.append("Q1_0")  # llama-quantize has no fallback for it.
    for mix in listed_types():
        if mix not in GRID_MIXES + ALIASES + refused:
            assert_same_file(source, mix, *flags)


def grid_option_jobs(source, imatrix):
    types = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "q1_0"]
    unweighted = [name for name in types if name not in ("iq1_s", "iq2_xxs", "iq2_xs")]  # ggml aborts on those.
    outer = {"output_tensor_type": "q8_0", "token_embedding_type": "q8_0"}
    jobs = [Job(source, mix, imatrix, pure=True, **outer) for mix in GRID_MIXES]
    jobs += [Job(source, mix, imatrix, pure=True) for mix in ("IQ1_M", "IQ2_M", "IQ3_XXS", "IQ3_XS", "Q1_0")]
    jobs += [Job(source, "Q4_0", output_tensor_type=name) for name in unweighted]
    jobs += [Job(source, "Q4_0", token_embedding_type=name) for name in unweighted]
    for matrix in (imatrix, None):
        jobs += [Job(source, "Q4_0", matrix, tensor_types=(("ffn_up", name),)) for name in types]
    # A tensor that a pattern matches is not counted, which shifts the rules for the later ones.
    jobs += [Job(source, mix, imatrix, tensor_types=((r"blk\.[01]\.ffn", "q4_0"),)) for mix in GRID_MIXES]
    # With these overrides, IQ3_XXS needs no importance matrix, and shows the rules that it has for that case.
    return [*jobs, Job(source, "IQ3_XXS", tensor_types=(("attn_[qk]|ffn_(up|gate)", "iq3_s"),))]


def test_every_grid_mix_gives_llama_quantizes_file_or_its_refusal():
    jobs = []
    for index, kind in enumerate(MODELS):
        source = write_shape(kind, f"model-{index}.gguf")
        jobs += [Job(source, mix, imatrix) for imatrix in (write_importance(source), None) for mix in GRID_MIXES]
    for name, shape in {"tied": {"tied": True}, "experts": {"experts": 4}}.items():
        source = write_model(Path(f"{name}.gguf"), layers=9, rows=2, **shape)
        jobs += grid_option_jobs(source, write_importance(source))

    for job, theirs in zip(jobs, quantize_all(jobs), strict=True):
        arguments = ["convert", job.source, OURS, "--quantize", job.mix, *job.flags()]
        if theirs is None:
            assert not job.imatrix, job
            assert "needs an importance matrix" in error_of(*arguments), job
        else:
            run(*arguments)
            assert_equal_files(theirs, job)


@pytest.mark.parametrize(("mix", "form"), [("IQ2_XXS", "gguf"), ("IQ2_XXS", "dat"), ("IQ3_M", "dat")])
def test_experts_that_were_never_used(mix, form):
    """The GGUF form gives the second expert a count of zero. The older form has only its zeros."""
    source = write_model(Path("model.gguf"), layers=2, rows=3, experts=4)
    sums = random_importance(source)
    for name in filter(lambda name: "_exps" in name, sums):
        sums[name][1] = np.float32(0)
    assert_same_file(source, mix, "--imatrix", write_imatrix(Path(f"imatrix.{form}"), sums))


@pytest.mark.parametrize("mix", ["BF16", "Q8_0", "Q4_K_M", "MXFP4_MOE", "Q1_0"])
def test_copy_keeps_the_file_type_or_guesses_it_as_llama_quantize_does(mix):
    source = convert(write_model(Path("model.gguf"), rows=2, experts=4), Path("q.gguf"), "--quantize", mix)
    assert_same_file(source, "COPY", "--pure", "--token-embedding-type", "q4_0")
    key = b"general.file_type"
    source.write_bytes(source.read_bytes().replace(key, key.upper()))
    assert_same_file(source, "COPY")
    assert read_keys(THEIRS)["general.file_type"] >= 1024


@pytest.mark.parametrize(
    "options",
    [
        "Q4_K --pure",
        "Q3_K --pure --imatrix imatrix.dat",
        "MXFP4_MOE --pure",
        "Q5_K --imatrix imatrix.dat",
        "15 --imatrix imatrix.gguf --include-weights attn_v --include-weights blk.1",
        "Q4_0 --imatrix imatrix.gguf --exclude-weights ffn",
        "Q4_0 --imatrix imatrix.gguf --exclude-weights blk",
        "Q4_K_M --leave-output-tensor",
        "Q4_K_M --output-tensor-type q5_1",
        "Q4_K_M --pure --output-tensor-type Q8_0",
        "Q4_K_M --token-embedding-type f16 --output-tensor-type bf16",
        "BF16 --token-embedding-type q4_k",
        r"Q4_K_M --tensor-type blk\.[0-2]\.ATTN_V=q4_k --tensor-type attn_v|ffn_up=q2_k --tensor-type 3.ffn_down=f32",
        "Q4_K_M --tensor-type output=q3_k --tensor-type token_embd=iq4_xs --output-tensor-type q4_0",
        "Q4_K_M --tensor-type-file types.txt",
        "Q4_K_M --pure --tensor-type attn_q=q8_0",
    ],
)
@pytest.mark.parametrize("shape", [{"experts": 4}, {"tied": True}], ids=str)
def test_options_give_llama_quantizes_file(shape, options):
    source = write_model(Path("model.gguf"), layers=11, rows=4, **shape)
    for name in ("imatrix.dat", "imatrix.gguf"):
        write_imatrix(Path(name), random_importance(source), dataset="long-" * 40)
    Path("types.txt").write_text("attn_k=q6_k attn_q=q5_0\r\n\r\n1.ffn_down=iq4_nl\n")
    assert_same_file(source, *options.split())


def test_matrices_of_many_pieces_take_each_experts_importance():
    source = write_model(Path("model.gguf"), layers=1, hidden=1312, experts=3)
    for mix in ("Q4_0", "Q5_K_M"):
        assert_same_file(source, mix, "--imatrix", write_imatrix(Path("imatrix.gguf"), random_importance(source)))


def test_metadata_goes_where_llama_quantize_puts_overridden_keys():
    source = write_model(Path("model.gguf"), rows=2)
    flags = ["--imatrix", write_imatrix(Path("imatrix.dat"), random_importance(source))]
    overrides = ["--override-kv", "general.name=str:Mine", "--override-kv", "llama.context_length=int:99"]
    run_peer("llama-quantize", *flags, *overrides, source, THEIRS, "Q4_0")
    edits = ["--metadata", "general.name=Mine", "--metadata", "llama.context_length=99"]
    assert filecmp.cmp(convert(source, OURS, "--quantize", "Q4_0", *flags, *edits), THEIRS, shallow=False)


def test_requantizing_gives_llama_quantizes_file():
    run_peer("llama-quantize", write_model(Path("model.gguf"), layers=9, rows=8), "q.gguf", "Q5_K_M")
    assert_same_file("q.gguf", "Q4_K_M", "--allow-requantize")


def test_keeping_the_split_gives_llama_quantizes_files():
    run_peer("llama-gguf-split", "--split-max-tensors", 40, write_model(Path("model.gguf"), layers=11, rows=8), "in")
    run_peer("llama-quantize", "--keep-split", "in-00001-of-00003.gguf", THEIRS, "Q4_K_M")
    run("convert", "in-00001-of-00003.gguf", OURS, "--quantize", "Q4_K_M", "--keep-split")
    for part in (1, 2, 3):
        assert filecmp.cmp(f"ours-0000{part}-of-00003.gguf", f"theirs-0000{part}-of-00003.gguf", shallow=False)
    assert_same_file("in-00001-of-00003.gguf", "Q4_K_M")
    assert_same_file("in-00001-of-00003.gguf", "COPY")


@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
def test_dequantizing_gives_llama_quantizes_file(model, dtype):
    run_peer("llama-quantize", model, "q.gguf", "Q4_K_M")
    run_peer("llama-quantize", "--allow-requantize", "q.gguf", THEIRS, dtype)
    assert filecmp.cmp(convert("q.gguf", OURS, "--dtype", dtype), THEIRS, shallow=False)


def test_each_merges_the_others_splits(model):
    run_peer("llama-gguf-split", "--split-max-tensors", 40, model, "theirs")
    assert filecmp.cmp(convert("theirs-00001-of-00003.gguf", OURS), model, shallow=False)

    run("convert", model, OURS, "--max-shard-size", "5MB")
    run_peer("llama-gguf-split", "--merge", "ours-00001-of-00003.gguf", THEIRS)
    assert read_tensors(THEIRS) == read_tensors(model)
    assert filecmp.cmp(convert(THEIRS, OURS), THEIRS, shallow=False)


def test_llama_cpp_runs_our_split_model(model):
    run("convert", model, OURS, "--quantize", "Q4_K_M", "--max-shard-size", "3MB")
    assert "tg4" in run_peer("llama-bench", "-m", "ours-00001-of-00002.gguf", "-p", 0, "-n", 4, "-r", 1, "-t", 1)

"""--fit: the size, the choice, its replay and the refusals. tests/cpp/base holds the solver to brute force."""

import re
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from judges import diffusion
from judges.arrays import gaussian
from judges.calibrations import (
    calibration_parts,
    losses_of,
    matrices_of,
    random_moments,
    write_calibration,
    write_parts,
)
from judges.folders import write_folder, write_multimodal
from judges.gguf_files import finish, read_keys, read_tensors
from judges.models import random_importance, write_imatrix, write_model
from judges.programs import convert, error_of, inspect, peak_memory, run, simd_targets

IN, OUT, RULES = Path("in.gguf"), Path("out.gguf"), Path("types.txt")
IMATRIX, CALIBRATION = Path("imatrix.gguf"), Path("calibration")
V = "blk.1.attn_v.weight"


def fit(size, *options, source=IN, **keywords):
    """Returns the size of all the files that the job writes."""
    for old in Path().glob("out*.gguf"):
        old.unlink()
    result = run("convert", source, OUT, "--fit", size, *options, **keywords)
    assert "warning" not in result.stderr
    return sum(path.stat().st_size for path in Path().glob("out*.gguf"))


def refusal(size, *options, status=1, source=IN, destination=OUT):
    before = sorted(Path().iterdir())
    message = error_of("convert", source, destination, "--fit", size, *options, status=status)
    assert sorted(Path().iterdir()) == before
    return message


def least_size(*options, source=IN):
    return int(re.search(r"can take is (\d+) bytes", refusal(1, *options, source=source))[1])


def types(path=OUT):
    return {tensor["name"]: tensor["encoding"] for tensor in inspect(path)["tensors"]}


def bits_of(name):
    tensor = next(tensor for tensor in gguf.GGUFReader(OUT).tensors if tensor.name == name)
    return 8 * tensor.n_bytes / tensor.n_elements


def guidance(basis):
    if basis == "imatrix":
        return ["--imatrix", write_imatrix(IMATRIX, random_importance(IN))]
    if basis == "calibration":
        write_calibration(CALIBRATION, IN)
        return ["--calibration", CALIBRATION]
    return []


def true_loss(moments, path=OUT):
    return sum(losses.sum() for losses in losses_of(path, IN, moments).values())


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ({}, []),
        ({"width": 96, "hidden": 250, "tied": True}, ["--metadata", "general.description=" + "long " * 999]),
        ({"architecture": "qwen2moe", "experts": 5}, ["--metadata", "general.alignment=512"]),
        ({"layers": 4}, ["--max-shard-size", "9kB", "--prune-layers", "1"]),
    ],
)
def test_the_output_never_exceeds_the_size_and_nearly_fills_it(shape, options):
    write_model(IN, rows=7, **shape)
    least, most = least_size(*options), fit("1GB", *options)
    assert fit(least, *options) == least
    assert str(least) in refusal(least - 1, *options)
    assert fit(most, *options) == most
    for size in [most - 1, *np.random.default_rng(0).integers(least, most, 25)]:
        assert 0.9 * size < fit(size, *options) <= size


@pytest.mark.parametrize("basis", ["weights", "imatrix", "calibration"])
def test_each_form_of_the_least_size_works(basis):
    write_model(IN, layers=1, rows=16)
    options = guidance(basis)
    message = refusal("1kB", *options)
    assert ("need --calibration or --imatrix" in message) == (basis == "weights")
    for size in re.search(r"is (\d+) bytes \((.+), or (.+bpw)\)", message).groups():
        fit(size, *options)
        assert bits_of("blk.0.ffn_up.weight") < (3 if basis == "weights" else 2)


def test_the_sources_shards_are_kept_and_counted():
    convert(write_model(IN, rows=8), Path("split.gguf"), "--max-shard-size", "30kB")
    shards = sorted(Path().glob("split-*"))
    assert 29_000 < fit(30_000, "--keep-split", source=shards[0]) <= 30_000
    assert len(list(Path().glob("out-*"))) == len(shards) > 1


def test_units():
    write_model(IN, rows=32)
    weights = inspect(IN)["parameters"]
    sizes = {"100kB": 100_000, "0.1M": 100_000, "100 KiB": 102_400, "4.25BPW": weights * 17 // 32, "99000.0": 99_000}
    for text, size in sizes.items():
        assert f"fitted within {size} bytes" in run("convert", IN, OUT, "--fit", text).stderr
        assert OUT.stat().st_size <= size


@pytest.mark.parametrize("text", ["4.5", "4.5B", "0", "0bpw", "bpw", "-4GB", "4,5GB", "1e9", "50%", "9" * 30])
def test_what_is_no_size_is_wrong_usage(text):
    assert "--fit" in error_of("convert", IN, OUT, f"--fit={text}", status=2)


def test_a_size_above_the_models_keeps_every_value():
    write_model(IN, rows=8)
    fit("33bpw")
    assert OUT.read_bytes() == convert(IN, Path("bf16.gguf"), "--quantize", "BF16").read_bytes()
    wide = convert(IN, Path("f32.gguf"), "--quantize", "F32")
    fit("1GB", source=wide)
    assert OUT.read_bytes() == wide.read_bytes()
    fit("24bpw", source=wide)
    run("diff", IN, OUT)


@pytest.mark.parametrize("basis", ["weights", "imatrix", "calibration"])
def test_the_choice_is_the_same_everywhere_and_names_its_basis(basis):
    write_model(IN, layers=1, experts=6, rows=48)
    options = ["--fit", "3.9bpw", *guidance(basis)]
    words = {"weights": "by the weights alone", "imatrix": "by the importance", "calibration": "by the calibration"}
    assert words[basis] in run("convert", IN, OUT, *options).stderr
    for threads, simd in enumerate(simd_targets(), 1):
        assert (
            convert(IN, Path("again.gguf"), *options, "--threads", threads, simd=simd).read_bytes() == OUT.read_bytes()
        )


@pytest.mark.parametrize("basis", ["weights", "imatrix", "calibration"])
def test_a_dry_run_prints_rules_that_give_the_same_file(basis):
    write_model(IN, hidden=480, layers=11, rows=8)
    options = [*guidance(basis), "--rename-regex", r"2\.attn_q=2.é (a)+", "--allow-inexact"]
    plan = run("convert", IN, OUT, "--fit", "5.5bpw", "--output-tensor-type", "q5_1", "--dry-run", *options)
    assert not OUT.exists()
    RULES.write_text(plan.stdout)
    fitted = convert(IN, OUT, "--fit", "5.5bpw", "--output-tensor-type", "q5_1", *options).read_bytes()
    assert f"({len(fitted)} bytes)" in plan.stderr
    for same in ["--fit", "5.5bpw"], ["--quantize", re.search(r"nearest in size to (\w+)", plan.stderr)[1]]:
        assert convert(IN, Path("again.gguf"), *same, "--tensor-type-file", RULES, *options).read_bytes() == fitted
    convert(IN, Path("again.gguf"), "--quantize", "Q4_0", "--tensor-type-file", RULES, *options)
    assert read_tensors(Path("again.gguf")) == read_tensors(OUT)


def test_the_nearest_mix_replays_a_choice_that_quantizes_few_tensors():
    write_model(IN, rows=8)
    plan = run("convert", IN, OUT, "--fit", fit("1GB") - 3000, "--dry-run")
    RULES.write_text(plan.stdout)
    convert(IN, OUT, "--quantize", re.search(r"nearest in size to (\w+)", plan.stderr)[1], "--tensor-type-file", RULES)
    assert f"({OUT.stat().st_size} bytes)" in plan.stderr


def test_rules_for_whole_names_keep_their_order_and_ignore_case():
    write_model(IN, rows=2)
    rules = [r"0\.attn_v=q4_0", r"^blk\.0\.attn_v\.weight$=q4_1", r"^BLK\.1\.attn_v\.weight$=q5_0", r"^blk\.0$=q2_k"]
    RULES.write_text(" ".join([*rules, r"^blk.0.attn_k.weight$=q5_1", "attn=q6_k"]))
    convert(IN, OUT, "--quantize", "Q8_0", "--tensor-type-file", RULES)
    names = "blk.0.attn_v.weight", V, "blk.0.attn_k.weight", "blk.0.attn_q.weight"
    assert [types()[name] for name in names] == ["q4_0", "q5_0", "q5_1", "q6_k"]


@pytest.mark.parametrize(("mix", "number"), [("Q3_K_M", 12), ("Q4_K_M", 15), ("Q6_K", 18), ("Q8_0", 7)])
def test_the_file_type_is_that_of_the_mix_of_the_same_size(mix, number):
    write_model(IN, layers=8, rows=8)
    fit(convert(IN, Path("mix.gguf"), "--quantize", mix).stat().st_size)
    assert read_keys(OUT)["general.file_type"] == number


def test_a_model_with_no_two_bit_tensor_is_not_labelled_q2_k():
    write_model(IN, layers=1, rows=4, vocab=256, tied=True)  # The mix Q2_K would give this large embedding six bits.
    fit("1GB", "--tensor-type", "blk=q3_k", "--token-embedding-type", "q4_k")
    assert read_keys(OUT)["general.file_type"] in (11, 12)


@pytest.mark.parametrize("experts", [0, 6])
def test_the_true_loss_falls_with_the_size_and_is_as_expected(experts):
    write_model(IN, layers=1, experts=experts, rows=96 if experts else 256, hidden=256)
    moments = write_calibration(CALIBRATION, IN)
    losses = []
    for bits in 3, 3.5, 4, 4.5, 5, 6:
        message = run("convert", IN, OUT, "--fit", f"{bits}bpw", "--calibration", CALIBRATION).stderr
        losses.append(true_loss(moments))
        assert 0.6 < float(re.search(r"divergence of (\S+)", message)[1]) / losses[-1] < 1.5
    assert losses == sorted(losses, reverse=True)


def test_the_choice_is_as_good_as_the_best_of_all_by_brute_force():
    write_model(IN, layers=1, width=96, hidden=160, vocab=128, tied=True)
    weights = matrices_of(IN)
    moments = random_moments(weights)
    for own, factor in zip(moments.values(), np.random.default_rng(0).lognormal(0, 1.5, len(moments)), strict=True):
        own.inputs *= factor
    write_parts(CALIBRATION, calibration_parts(weights, moments, span_rows=0))
    tables = []
    for name in "q4_0", "iq4_nl", "q4_1", "q5_0", "q5_1", "q8_0":
        convert(IN, OUT, "--quantize", "Q8_0", "--tensor-type", f".={name}", "--calibration", CALIBRATION)
        stored, losses = read_tensors(OUT), losses_of(OUT, IN, moments)
        tables.append([(len(stored[tensor][1]), losses[tensor].sum()) for tensor in weights])
    sizes, losses = np.zeros(1), np.zeros(1)
    for options in np.array(tables).transpose(1, 2, 0):
        sizes, losses = np.add.outer(sizes, options[0]).ravel(), np.add.outer(losses, options[1]).ravel()
    rest = OUT.stat().st_size - sizes.max()
    for size in np.linspace(sizes.min(), 0.85 * sizes.max(), 8):
        fit(int(size + rest), "--calibration", CALIBRATION)
        assert true_loss(moments) < 1.05 * losses[sizes <= size].min()


def test_a_calibration_moves_the_bits_to_one_sensitive_expert():
    write_model(IN, layers=1, experts=24, rows=16, width=64, hidden=64)
    weights = matrices_of(IN)
    moments = random_moments(weights)
    moments["blk.0.ffn_up_exps.weight"].inputs[23] *= 10_000
    write_parts(CALIBRATION, calibration_parts(weights, moments))
    fit("7bpw", "--calibration", CALIBRATION)
    assert bits_of("blk.0.ffn_up_exps.weight") > 2 + bits_of("blk.0.ffn_gate_exps.weight")


def test_a_tensor_that_the_calibration_lacks_is_not_starved():
    write_model(IN, rows=32)
    weights = {name: weight for name, weight in matrices_of(IN).items() if name != V}
    write_parts(CALIBRATION, calibration_parts(weights, random_moments(weights)))
    convert(IN, OUT, "--fit", "4.5bpw", "--calibration", CALIBRATION)
    assert bits_of(V) > 4.5


def test_without_a_calibration_small_and_shared_matrices_get_more_bits_than_experts():
    write_model(IN, "qwen2moe", experts=16, hidden=256, heads=8, kv_heads=1)
    fit("4.5bpw")
    assert bits_of(V) > bits_of("blk.1.attn_q.weight")
    for role in "up", "down":
        assert bits_of(f"blk.1.ffn_{role}_shexp.weight") > 1 + bits_of(f"blk.1.ffn_{role}_exps.weight")
    assert types()["blk.1.ffn_gate_inp.weight"] == "bf16"


def test_options_set_some_types_and_the_rest_is_fitted():
    write_model(IN, hidden=480, rows=16)
    RULES.write_text("ffn_down=q4_k")
    pins = ["--tensor-type", "attn_v=q2_k", "--tensor-type-file", RULES, "--token-embedding-type", "q8_0"]
    for head, head_type in (["--leave-output-tensor"], "bf16"), (["--output-tensor-type", "q3_k"], "q3_k"):
        assert 58_000 < fit(60_000, *pins, *head) <= 60_000
        names = V, "blk.0.ffn_down.weight", "token_embd.weight", "output.weight"
        assert [types()[name] for name in names] == ["q2_k", "q5_0", "q8_0", head_type]
    assert "types that the other options set" in refusal(60_000, "--tensor-type", "blk=q8_0")
    assert "--fit needs an importance matrix" in refusal(60_000, "--tensor-type", "attn_v=iq2_xs")


def test_the_heads_type_applies_to_a_tied_embedding():
    write_model(IN, rows=16, tied=True)
    fit("6bpw", "--output-tensor-type", "q2_k")
    assert types()["token_embd.weight"] == "q2_k"


def test_quantized_tensors_keep_their_types_unless_they_may_change():
    source = convert(write_model(IN, rows=16), Path("q.gguf"), "--quantize", "Q5_K_M")
    size = source.stat().st_size
    assert "--allow-requantize" in refusal(size - 1, source=source)
    assert fit("1GB", source=source) == size
    assert read_tensors(OUT) == read_tensors(source)
    assert fit(size - 500, "--allow-requantize", source=source) <= size - 500
    before, after = read_tensors(source), read_tensors(OUT)
    assert 1 <= sum(before[name] != after[name] for name in before) <= 2


def test_a_folder_is_translated_and_its_mmproj_counts_toward_bytes():
    source = write_multimodal()
    options = ["--mmproj", "out-mmproj.gguf"]
    least = least_size(*options, source=source)
    assert fit(least, *options, source=source) == least > OUT.stat().st_size
    bits = re.search(r"or (\S+bpw)", refusal(1, *options, source=source))[1]
    fit(bits, *options, source=source)
    assert OUT.stat().st_size <= float(bits[:-3]) * inspect(OUT)["parameters"] / 8
    assert "mmproj" in refusal("1GB", source="out-mmproj.gguf")


def test_a_folder_and_its_gguf_get_the_same_types():
    source = write_folder(hidden_size=256, intermediate_size=512)
    plain = convert(source, IN)
    rules = [run("convert", path, OUT, "--fit", "5bpw", "--dry-run").stdout for path in (source, plain)]
    assert rules[0] == rules[1]
    assert len(set(re.findall("=(.+)", rules[0]))) > 1


def test_zeros_are_cheap_and_other_bad_values_are_refused():
    write_model(IN, rows=8)
    data = next(tensor for tensor in gguf.GGUFReader(IN, "r+").tensors if tensor.name == V).data
    data[:] = 0
    fit("6bpw")
    assert types()[V] == "q2_k"
    data[3] = 0xFF
    assert V in refusal("6bpw")


@pytest.mark.parametrize(
    ("destination", "options", "cause"),
    [
        (OUT, "--quantize Q4_K_M", "leave out --quantize"),
        (OUT, "--pure", "leave out --pure"),
        (OUT, "--dtype f16", "leave out --dtype"),
        (OUT, "--base model", "adapter"),
        (OUT, "--imatrix a --calibration b", "leave out --imatrix"),
        ("{quant}.gguf", "", "one model"),
        ("{quant}.gguf", "--quantize Q4_0,Q8_0", "one model"),
        ("out.safetensors", "", "for GGUF"),
        ("out.sbs", "", "for GGUF"),
        ("out/", "", "for GGUF"),
    ],
)
def test_wrong_usage(destination, options, cause):
    assert cause in refusal("1GB", *options.split(), status=2, destination=destination)


@pytest.mark.parametrize("options", [[], ["--metadata", "general.alignment=1024"]])
def test_matrices_that_are_no_model_are_fitted_and_replayed(options):
    source = Path("in.safetensors")
    matrices = {"a": gaussian(32, 256), "b.weight": gaussian(2, 9, 96), "odd": gaussian(5, 7), "row": gaussian(1, 256)}
    others = {"bias": gaussian(256), "ids": np.arange(64, dtype="i4").reshape(2, 32), "none": np.zeros((3, 0), "f4")}
    save_file(matrices | others, source)
    least, most = least_size(*options, source=source), fit("1GB", *options, source=source)
    run("diff", source, OUT)
    assert fit(least, *options, source=source) == least
    assert [types()[name] for name in ("a", "bias", "ids")] == ["q2_k", "f32", "i32"]
    for size in np.random.default_rng(0).integers(least, most, 6):
        assert fit(size, *options, source=source) <= size
    RULES.write_text(run("convert", source, OUT, "--fit", size, "--dry-run", *options).stdout)
    again = convert(source, Path("again.gguf"), "--quantize", "Q8_0", "--tensor-type-file", RULES, *options)
    assert again.read_bytes() == OUT.read_bytes()


def test_a_diffusion_model_and_the_calibration_of_another_model_are_refused():
    save_file(diffusion.random_weights(diffusion.flux()), "in.safetensors")
    assert "diffusion model" in refusal("1GB", source="in.safetensors")
    write_calibration(CALIBRATION, write_model(Path("other.gguf"), rows=16))
    write_model(IN, rows=32)
    assert "calibration" in refusal("5bpw", "--calibration", CALIBRATION)


def test_memory_does_not_grow_with_the_tensors():
    writer = gguf.GGUFWriter(IN, "llama")
    writer.add_block_count(1)
    values = np.resize(gaussian(999, 1001).astype("f2"), 1 << 24)
    for name, shape in enumerate([(4096, 4096), (2, 1 << 23), (1 << 19, 32), (256, 256, 256)]):
        writer.add_tensor(f"blk.0.w{name}.weight", values.reshape(shape))
    finish(writer)
    assert peak_memory("convert", IN, OUT, "--fit", "5bpw", "--dry-run", "--threads", 2) < 40 << 20

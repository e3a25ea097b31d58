"""--calibration, with files that NumPy makes from docs/calibration-file.md."""

import zipfile
from pathlib import Path

import gguf
import numpy as np
import pytest

from judges.calibrations import (
    VOCABULARY,
    calibration_parts,
    identity_parts,
    losses_of,
    matrices_of,
    random_moments,
    write_calibration,
    write_parts,
)
from judges.folders import edit_weights, inexact_cause, weights_of, write_adapter, write_folder
from judges.gguf_files import ONLY_WEIGHTED, WEIGHTED, finish, read_keys, read_tensors
from judges.models import random_importance, write_imatrix, write_model
from judges.programs import convert, error_of, peak_memory, run, simd_targets

CALIBRATION = Path("calibration.gguf")
CALIBRATED = ("--calibration", CALIBRATION)
DOWN = "blk.0.ffn_down.weight"
OUT = Path("out.gguf")


def small_model(path="model.gguf", architecture="llama", **changes):
    return write_model(Path(path), architecture, **{"layers": 1, "vocab": 70, "rows": 80} | changes)


@pytest.fixture
def model():
    """A model, beside its calibration. The last span of rows, and of a long row's strips, is shorter than the rest."""
    path = small_model()
    write_calibration(CALIBRATION, path, span_strips=6, span_rows=32)
    return path


def parts_for(model, **spans):
    weights = matrices_of(model)
    return calibration_parts(weights, random_moments(weights), **spans)


def calibrated(source, *options, mix="Q4_K_M", **running):
    """Returns the tensors of a conversion that must give no warning."""
    result = run("convert", source, OUT, "--quantize", mix, *CALIBRATED, *options, **running)
    assert "warning" not in result.stderr
    return read_tensors(OUT)


def refusal(source, *options, mix="Q4_0", calibration=CALIBRATION):
    message = error_of("convert", source, "refused.gguf", "--quantize", mix, "--calibration", calibration, *options)
    assert not Path("refused.gguf").exists()
    return message


def write_weights(path, weights, layers=1, drafting_layers=0):
    """Writes a Llama that has only the given matrices, in their own dtypes."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    if drafting_layers:
        writer.add_nextn_predict_layers(drafting_layers)
    for name, weight in weights.items():
        writer.add_tensor(name, weight[0])
    finish(writer)
    return Path(path)


def loss_ratios(model, moments, *options):
    """Returns each matrix's loss with --calibration over its loss with the same file as --imatrix."""
    ours = losses_of(convert(model, OUT, *options, *CALIBRATED), model, moments)
    plain = losses_of(convert(model, Path("plain.gguf"), *options, "--imatrix", CALIBRATION), model, moments)
    return {name: ours[name] / plain[name] for name in moments if plain[name].all()}


@pytest.mark.parametrize("encoding", [*WEIGHTED, "q8_0"])
def test_the_true_loss_falls_in_every_tensor(encoding):
    model = small_model(rows=48)
    moments = write_calibration(CALIBRATION, model)
    outer = "q2_k" if encoding in ONLY_WEIGHTED else encoding
    types = ["--tensor-type", f"blk={encoding}", "--token-embedding-type", outer, "--output-tensor-type", outer]
    ratios = loss_ratios(model, moments, "--quantize", "Q4_0", *types)
    assert len(ratios) == 9
    assert {name: ratio for name, ratio in ratios.items() if ratio.max() > 0.5} == {}


def test_feedback_across_rows_and_wider_spans_each_lower_the_loss():
    model, totals = small_model(rows=160), []
    for span_strips, span_rows in [(1, 0), (3, 0), (128, 0), (128, 48), (128, 1024)]:
        moments = write_calibration(CALIBRATION, model, span_strips=span_strips, span_rows=span_rows)
        calibrated(model, "--pure", mix="Q4_0")
        totals.append(sum(loss.sum() for loss in losses_of(OUT, model, moments).values()))
    assert (np.array(totals[1:]) < 0.97 * np.array(totals[:-1])).all(), totals


@pytest.mark.parametrize(("rows", "span_strips"), [(7, 3), (40, 8), (530, 5)])
def test_each_expert_is_rounded_by_its_own_moments(rows, span_strips):
    weights = {"blk.0.ffn_up_exps.weight": np.random.default_rng(0).standard_normal((1, 3, rows, 256), "f4")}
    model = write_weights("model.gguf", weights)
    moments = write_calibration(CALIBRATION, model, span_strips=span_strips)
    (ratios,) = loss_ratios(model, moments, "--quantize", "Q4_K", "--pure").values()
    assert ratios.shape == (3,)
    assert ratios.max() < 0.7


def rounded_to(encoding, weight):
    if encoding == "ternary":
        return np.sign(weight) * (abs(weight) > 0.5) / np.float32(32)
    kind = gguf.GGMLQuantizationType[encoding]
    return gguf.dequantize(gguf.quantize(weight, kind), kind)


@pytest.mark.parametrize(
    ("trained", "mix"),
    [*((name, name) for name in ("Q4_0", "Q4_1", "Q8_0")), *(("ternary", name) for name in ("Q2_K", "Q3_K", "Q4_K"))],
)
def test_weights_that_a_type_holds_stay_exact(trained, mix):
    """The second span's last row is not held, so that span still gets feedback."""
    ordinary = np.random.default_rng(0).standard_normal((1, 64, 512), "f4")
    weight = rounded_to(trained, ordinary)
    weight[0, -1] = ordinary[0, -1]
    model = write_weights("model.gguf", {DOWN: weight})
    moments = write_calibration(CALIBRATION, model, span_rows=32)[DOWN]
    calibrated(model, "--pure", mix=mix)
    errors = (matrices_of(OUT)[DOWN] - weight)[0]
    assert np.std(errors[:32]) < (1e-2 if trained == "ternary" else 1e-3) * np.std(weight[0, :32])
    plain = matrices_of(convert(model, OUT, "--quantize", mix, "--pure", "--imatrix", CALIBRATION))[DOWN] - weight
    assert errors[-1] @ moments.inputs[0] @ errors[-1] < 0.5 * plain[0, -1] @ moments.inputs[0] @ plain[0, -1]


@pytest.mark.parametrize("mix", ["Q4_0", "Q2_K", "Q4_K", "IQ4_XS"])
def test_zero_rows_pruning_and_uneven_blocks_still_gain(mix):
    random = np.random.default_rng(0)
    factors = {
        "attn_q": np.arange(64)[:, None] % 2,
        "attn_k": random.random((64, 512)) < 0.1,
        "ffn_up": random.lognormal(0, 2, (64, 1)),
        "ffn_gate": random.lognormal(0, 2, 16).repeat(32),
    }
    values = random.standard_normal((1, 64, 512))
    model = write_weights("model.gguf", {f"blk.0.{n}.weight": (values * f).astype("f4") for n, f in factors.items()})
    ratios = loss_ratios(model, write_calibration(CALIBRATION, model), "--quantize", mix, "--pure")
    assert len(ratios) == 4
    assert max(ratios.values()) < 0.5


@pytest.mark.parametrize("mix", ["Q4_0", "Q3_K_M", "IQ4_XS", "IQ3_XXS"])
def test_types_and_keys_are_those_of_the_importance_matrix(mix):
    model = small_model(layers=8, rows=2)
    write_calibration(CALIBRATION, model, span_strips=1)
    plain = convert(model, Path("plain.gguf"), "--quantize", mix, "--imatrix", CALIBRATION)
    types = {name: kind for name, (kind, _) in calibrated(model, mix=mix).items()}
    assert types == {name: kind for name, (kind, _) in read_tensors(plain).items()}
    assert read_keys(OUT) == read_keys(plain)
    assert read_keys(OUT)["quantize.imatrix.file"] == CALIBRATION.name


def test_as_an_importance_matrix_only_its_sums_count(model):
    whole = convert(model, Path("whole.gguf"), "--quantize", "Q4_K_M", "--imatrix", CALIBRATION)
    sums = {name: part for name, part in parts_for(model).items() if name.endswith((".in_sum2", ".counts"))}
    write_parts(CALIBRATION, sums, architecture="other", version=9)
    assert convert(model, OUT, "--quantize", "Q4_K_M", "--imatrix", CALIBRATION).read_bytes() == whole.read_bytes()


def test_a_weight_without_moments_uses_its_importance(model):
    kept = tuple(f"{DOWN}.{suffix}" for suffix in ("in_sum2", "counts", "sample"))
    write_parts(CALIBRATION, {n: part for n, part in parts_for(model).items() if n in kept or not n.startswith(DOWN)})
    ours = calibrated(model)
    plain = read_tensors(convert(model, OUT, "--quantize", "Q4_K_M", "--imatrix", CALIBRATION))
    assert [name for name in ours if ours[name] == plain[name] and "norm" not in name] == [DOWN]


def test_moments_serve_a_type_that_needs_importance(model):
    options = ["--token-embedding-type", "iq2_xxs", "--output-tensor-type", "iq1_s"]
    assert [calibrated(model, *options)[name][0] for name in VOCABULARY] == ["iq2_xxs", "iq1_s"]
    assert "needs an importance matrix" in error_of(
        "convert", model, OUT, "--quantize", "Q4_0", "--imatrix", CALIBRATION, *options
    )
    message = refusal(model, "--tensor-type", "ffn_down=iq2_xs", "--exclude-weights", "ffn_down")
    assert "keep --include-weights and --exclude-weights from dropping them" in message


def test_rows_that_fit_no_block_need_no_moments():
    model = small_model(hidden=80)
    write_calibration(CALIBRATION, model)
    assert calibrated(model)[DOWN][0] == "f16"


@pytest.mark.parametrize("mix", ["Q4_0", "Q3_K_M"])
def test_same_bytes_on_any_threads_and_instruction_set(model, mix):
    expected = calibrated(model, "--threads", 1, mix=mix)
    for threads, simd in enumerate(simd_targets(), 2):
        assert calibrated(model, "--threads", threads, mix=mix, simd=simd) == expected


def test_members_of_a_set_have_the_bytes_and_errors_of_their_own_runs():
    model = small_model(rows=None, hidden=768, vocab=1100)
    write_calibration(CALIBRATION, model, span_strips=2, span_rows=720)
    names = ["F16", "Q4_0", "COPY", "Q4_K_S", "Q4_K_M", "TQ2_0", "F32", "Q8_0"]
    together = run("convert", model, "{quant}.gguf", "--quantize", ",".join(names), *CALIBRATED, "--report").stdout
    for name in names:
        own = run("convert", model, OUT, "--quantize", name, *CALIBRATED, "--report").stdout
        assert OUT.read_bytes() == Path(f"{name}.gguf").read_bytes(), name
        assert set(own.splitlines()[1:]) <= set(together.splitlines())


def test_the_report_gives_the_errors_of_the_written_values(model):
    report = run("convert", model, OUT, "--quantize", "Q4_0", *CALIBRATED, "--report").stdout
    (rmse,) = (line.split()[-2] for line in report.splitlines() if line.split()[:1] == [DOWN])
    errors = matrices_of(OUT)[DOWN] - matrices_of(model)[DOWN]
    assert float(rmse) == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-2)


def test_shards_and_the_quantize_command(model):
    expected = calibrated(model)
    run("quantize", *CALIBRATED, model, "command.gguf", "Q4_K_M")
    assert Path("command.gguf").read_bytes() == OUT.read_bytes()
    run("convert", model, "part.gguf", "--quantize", "Q4_K_M", *CALIBRATED, "--max-shard-size", "50kB")
    shards = [read_tensors(shard) for shard in Path().glob("part-*.gguf")]
    assert len(shards) > 1
    assert {name: tensor for shard in shards for name, tensor in shard.items()} == expected


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_a_folder_gives_the_bytes_of_its_gguf_in_any_exact_type(family):
    folder = write_folder(family, tokenizer="llama-bpe")
    write_calibration(CALIBRATION, convert(folder, Path("bf16.gguf")), span_rows=48)
    expected = calibrated("bf16.gguf", mix="Q4_0")
    assert calibrated(folder, mix="Q4_0") == expected
    assert calibrated(convert(folder, Path("f32.gguf"), "--dtype", "f32"), mix="Q4_0") == expected


@pytest.mark.parametrize(("order", "dtype"), [("C", "f2"), ("F", "f2"), ("F", "f8")])
def test_deflated_and_transposed_sources(order, dtype):
    """The embedding is larger than a tile, so that its transposed form has to be reordered."""
    folder = write_folder(dtype="f2", num_hidden_layers=1, hidden_size=512, vocab_size=4200, tie_word_embeddings=True)
    weights = matrices_of(convert(folder, Path("f16.gguf")))
    parts = identity_parts(VOCABULARY[0], weights[VOCABULARY[0]], 4, 0)
    query = {"blk.0.attn_q.weight": weights["blk.0.attn_q.weight"]}
    write_parts(CALIBRATION, parts | calibration_parts(query, random_moments(query), span_rows=48))
    expected = calibrated(folder, mix="Q8_0")
    with zipfile.ZipFile(folder / "model.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in weights_of(folder).items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, np.asarray(array, dtype, order))
    (folder / "model.safetensors").unlink()
    assert calibrated(folder, mix="Q8_0") == expected


def test_a_merged_adapter_is_another_model_than_its_base():
    folder = write_folder()
    merging = ("--lora", write_adapter())
    write_calibration(CALIBRATION, convert(folder, Path("base.gguf")))
    cause = inexact_cause(folder, "tuned.gguf", "--quantize", "Q4_0", *CALIBRATED, *merging)
    assert "14 of 16 weights have other values" in cause
    assert "tensorferry-calibrate" in cause

    write_calibration(CALIBRATION, convert(folder, Path("merged.gguf"), *merging, "--dtype", "f32"))
    assert calibrated(folder, *merging, mix="Q4_0") == calibrated("merged.gguf", mix="Q4_0")


@pytest.mark.parametrize("stored", ["F16", "BF16", "Q8_0", "Q6_K", "Q4_0", "Q2_K"])
def test_rounding_of_the_source_is_no_other_model(stored):
    folder = write_folder(dtype="f4", hidden_size=256, intermediate_size=256, num_hidden_layers=1)
    write_calibration(CALIBRATION, convert(folder, Path("f32.gguf")))
    for guide in ([], CALIBRATED):
        source = convert(folder, Path("source.gguf"), "--quantize", stored, "--pure", *guide)
        assert calibrated(source, "--allow-requantize", "--pure", mix="Q4_1")[DOWN][0] == "q4_1"


@pytest.mark.parametrize(("stored", "change"), [("BF16", 0.01), ("Q8_0", 0.05)])
def test_a_small_change_of_one_weight_is_another_model(stored, change):
    folder, name = write_folder(), "model.layers.1.mlp.up_proj.weight"
    write_calibration(CALIBRATION, convert(folder, Path("base.gguf")))
    weight = weights_of()[name]
    noise = np.random.default_rng(5).standard_normal(weight.shape) * 0.02 * change
    edit_weights({name: (weight + noise).astype(weight.dtype)})
    source = convert(folder, Path("tuned.gguf"), "--quantize", stored)
    cause = inexact_cause(source, OUT, "--quantize", "Q4_0", "--allow-requantize", *CALIBRATED)
    assert "1 of 16 weights has other values" in cause
    assert '"blk.1.ffn_up.weight"' in cause


@pytest.mark.parametrize(
    ("changes", "difference"),
    [
        ({"architecture": "qwen2"}, 'its architecture is "llama", and this model\'s is "qwen2"'),
        ({"layers": 2}, "it has 1 layer, and this model has 2"),
        ({"hidden": 256}, f'"{DOWN}" has the shape [80, 256] here, and [80, 512] there'),
        ({"vocab": 71}, "has the shape [71, 256] here, and [70, 256] there"),
    ],
)
@pytest.mark.usefixtures("model")
def test_another_kind_of_model_is_refused_whatever_the_options(changes, difference):
    for options in (["--allow-inexact"], ["--dry-run"], ["--exclude-weights", "weight"]):
        message = refusal(small_model("other.gguf", **changes), *options)
        assert f"{CALIBRATION}: the calibration was made for another model" in message
        assert difference in message


@pytest.mark.usefixtures("model")
def test_loose_tensors_are_refused():
    np.savez("loose.npz", **{DOWN: np.ones((80, 512), "f4")})
    assert "a calibration is for a language model" in refusal("loose.npz")


def test_only_the_layers_that_draft_tokens_may_lack_moments():
    first, last = np.random.default_rng(0).standard_normal((2, 1, 32, 256), "f4")
    write_calibration(CALIBRATION, write_weights("trunk.gguf", {DOWN: first}))
    expected = calibrated("trunk.gguf", "--pure")[DOWN]
    weights = {DOWN: first, "blk.1.ffn_down.weight": last}
    model = write_weights("model.gguf", weights, layers=2, drafting_layers=1)
    result = run("convert", model, OUT, "--quantize", "Q4_K_M", "--pure", *CALIBRATED)
    assert "blk.1.ffn_down.weight" in result.stderr
    assert read_tensors(OUT)[DOWN] == expected
    longer = write_weights("longer.gguf", weights, layers=3, drafting_layers=1)
    assert "it has 1 layer, and this model has 3" in refusal(longer)


def test_pruned_layers_keep_their_moments():
    model = small_model(layers=3, rows=32)
    write_calibration(CALIBRATION, model, span_strips=2)
    whole, pruned = calibrated(model, "--pure"), calibrated(model, "--pure", "--prune-layers", 0)
    assert pruned[DOWN] == whole["blk.1.ffn_down.weight"]
    assert pruned["blk.1.attn_q.weight"] == whole["blk.2.attn_q.weight"]
    assert "--prune-layers" in refusal(convert(model, Path("pruned.gguf"), "--prune-layers", 0))


@pytest.mark.parametrize("part", ["ffn_down", "token_embd"])
def test_included_and_excluded_weights(model, part):
    whole = calibrated(model, "--pure")
    plain = read_tensors(convert(model, OUT, "--quantize", "Q4_K_M", "--pure"))
    for option, keeps in [("--include-weights", True), ("--exclude-weights", False)]:
        result = run("convert", model, OUT, "--quantize", "Q4_K_M", "--pure", *CALIBRATED, option, part)
        assert "changes no tensor" not in result.stderr
        assert read_tensors(OUT) == {name: (whole if (part in name) == keeps else plain)[name] for name in whole}
        assert read_keys(OUT)["quantize.imatrix.file"] == CALIBRATION.name


def test_a_head_that_copies_the_embedding_shares_its_moments():
    embedding, head = VOCABULARY
    values, other = np.random.default_rng(0).standard_normal((2, 1, 40, 256), "f4")
    layer = {DOWN: other}
    tied = write_weights("tied.gguf", layer | {embedding: values})
    copied = write_weights("copied.gguf", layer | {embedding: values, head: values})
    untied = write_weights("untied.gguf", layer | {embedding: values, head: other})

    write_calibration(CALIBRATION, tied)
    assert calibrated(copied, "--pure")[head] == calibrated(tied, "--pure")[embedding]
    assert (
        calibrated(untied, "--pure")[head] == read_tensors(convert(untied, OUT, "--quantize", "Q4_K", "--pure"))[head]
    )
    write_calibration(CALIBRATION, copied)
    assert calibrated(tied, "--pure")[embedding] == calibrated(copied, "--pure")[head]


def test_other_files_are_refused_with_the_cure(model):
    for name in ("imatrix.gguf", "imatrix.dat"):
        message = refusal(model, calibration=write_imatrix(Path(name), random_importance(model)))
        assert "not a calibration" in message
        assert "--imatrix" in message
    Path("empty").touch()
    Path("text.txt").write_text("Some text to calibrate on.")
    for other in (model, "empty", "text.txt"):
        assert f"{other}: this is not a calibration; tensorferry-calibrate makes one" in refusal(
            model, calibration=other
        )
    write_parts(CALIBRATION, parts_for(model), version=2)
    assert "the calibration has version 2, and this tensorferry reads version 1" in refusal(model)


def with_value(index, value):
    def change(part):
        part = part.copy()
        part.flat[index] = value
        return part

    return change


@pytest.mark.parametrize(
    ("suffix", "change", "fault"),
    [
        *((suffix, None, "is missing") for suffix in ("sample", "spans", "in_order", "in_feedback", "out_moments")),
        ("sample", with_value(3, np.nan), "finite f32 values"),
        ("sample", lambda part: np.tile(part, 3), "1 to 256"),
        ("spans", with_value(0, 0), "0 strips"),
        ("spans", with_value(0, 129), "129 strips"),
        *(("spans", with_value(1, rows), f"{rows} rows") for rows in (-32, 16, 40, 1040)),
        ("in_order", lambda part: part.astype("f4"), "is f32 [1, 3], but must be i32 [1, 3]"),
        ("in_order", np.ravel, "is no matrix"),
        *(("in_order", with_value(2, index), "is no permutation") for index in (-1, 3)),
        ("in_order", np.zeros_like, "is no permutation"),
        ("in_moments", lambda part: part[:, 1:], "must be f32 [1, 3, 32, 32]"),
        ("in_moments", with_value(-2, np.inf), "has the value inf"),
        ("in_moments", with_value(-1, -1), "negative variance"),
        *(("in_moments", with_value(index, 1e3), "correlation beyond 1") for index in (1, -2)),
        ("in_feedback", with_value(-1, np.nan), "has the value nan"),
        ("in_feedback", with_value(0, 1e30), "has the value 1"),
        ("in_feedback", lambda part: part.astype("f2"), "must be bf16"),
        ("out_order", with_value(-1, 16), "is no permutation"),
        ("out_feedback", with_value(-1, -np.inf), "has the value inf"),
        ("out_feedback", lambda part: np.tile(part, (2, 1, 1)), "must be bf16 [1, 16, 16]"),
    ],
)
def test_a_damaged_calibration_is_named(suffix, change, fault):
    """The weight has the shape of the fuzzer's, since these files are its seeds."""
    model = write_weights("model.gguf", {DOWN: np.random.default_rng(0).standard_normal((1, 48, 96), "f4")})
    parts, name = parts_for(model, span_strips=2, span_rows=32), f"{DOWN}.{suffix}"
    part = parts.pop(name)
    write_parts(CALIBRATION, parts | ({name: change(part)} if change else {}))
    message = refusal(model)
    assert f'{CALIBRATION}: the calibration is damaged: tensor "{name}" ' in message
    assert fault in message


@pytest.mark.parametrize("mix", ["Q4_0", "Q4_K"])
def test_an_overflow_is_blamed_on_the_factors_only_if_the_weights_are_modest(mix):
    weight = np.random.default_rng(0).standard_normal((1, 32, 256), "f4")
    parts = identity_parts(DOWN, weight, 8, 32)
    parts[f"{DOWN}.in_feedback"][:] = 4e9
    write_parts(CALIBRATION, parts)
    assert "the calibration is damaged" in refusal(write_weights("model.gguf", {DOWN: weight}), "--pure", mix=mix)
    weight[0, 0, 0] = 1e9
    write_parts(CALIBRATION, identity_parts(DOWN, weight, 8, 32))
    assert "has values too large" in refusal(write_weights("model.gguf", {DOWN: weight}), "--pure", mix=mix)


def test_a_truncated_calibration_is_refused(model):
    whole = CALIBRATION.read_bytes()
    for size in (2, 30, 3000, len(whole) - 100):
        CALIBRATION.write_bytes(whole[:size])
        assert CALIBRATION.name in refusal(model)


@pytest.mark.parametrize("mix", ["Q4_0", "Q4_1", "Q3_K", "Q4_K", "IQ4_XS"])
def test_singular_moments_give_ordinary_errors(mix):
    weight = np.random.default_rng(0).standard_normal((1, 32, 256), "f4")
    weight[0, 3] = 0
    model, parts = write_weights("model.gguf", {DOWN: weight}), identity_parts(DOWN, weight, 8, 32)
    plain = matrices_of(convert(model, OUT, "--quantize", mix, "--pure"))[DOWN] - weight
    for block in (np.zeros((32, 32)), np.diag(np.arange(32) % 2), np.eye(32) * 1e-44, np.eye(32) * 1e38):
        parts[f"{DOWN}.in_moments"][:] = block
        write_parts(CALIBRATION, parts)
        calibrated(model, "--pure", mix=mix)
        assert np.std(matrices_of(OUT)[DOWN] - weight) < 2 * np.std(plain)


@pytest.mark.parametrize("place", [(0, 16, 0), (0, 31, 255)])
def test_a_weight_that_is_not_finite_is_blamed_on_the_model(place):
    weight = np.ones((1, 32, 256), "f4")
    write_parts(CALIBRATION, identity_parts(DOWN, weight, 8, 32))
    weight[place] = np.nan
    message = refusal(write_weights("model.gguf", {DOWN: weight}))
    assert f'tensor "{DOWN}" holds a NaN' in message


def test_a_remote_calibration_is_downloaded_once(web):
    weight = np.random.default_rng(0).standard_normal((1, 96, 8192), "f4")
    model = write_weights("model.gguf", {DOWN: weight})
    parts = identity_parts(DOWN, weight, 128, 32)
    parts[f"{DOWN}.in_feedback"][0, ::7] = 0.001
    write_parts(CALIBRATION, parts)
    expected = calibrated(model, mix="Q8_0")
    remote = [f"{web.url}/{model}", OUT, "--quantize", "Q8_0", "--calibration", f"{web.url}/{CALIBRATION}?key=hidden"]
    assert read_tensors(convert(*remote)) == expected
    assert web.bytes_sent < 1.2 * (model.stat().st_size + CALIBRATION.stat().st_size)
    assert b"hidden" not in OUT.read_bytes()


def test_memory_with_the_matrices_of_an_8b_model():
    """The matrices are cut to a few pieces, which have the full size."""
    values = np.random.default_rng(0).standard_normal(1 << 22, "f4")
    spans = {DOWN: (14336, 112, 144), "blk.0.ffn_up.weight": (4096, 128, 512), "token_embd.weight": (4096, 128, 0)}
    weights, parts = {}, {}
    for name, (columns, span_strips, span_rows) in spans.items():
        weights[name] = values[: 2 * (span_rows or 512) * columns].reshape(1, -1, columns)
        parts |= identity_parts(name, weights[name], span_strips, span_rows)
    write_parts(CALIBRATION, parts)
    model = write_weights("model.gguf", weights)
    assert (
        peak_memory("convert", model, "{quant}.gguf", "--quantize", "Q8_0,F16", *CALIBRATED, "--threads", 2) < 64 << 20
    )

"""What quantizing says, and what it refuses. tests/peers holds its bytes to llama-quantize's."""

import re
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from judges.arrays import gaussian
from judges.folders import write_folder
from judges.gguf_files import finish, read_keys, read_tensors
from judges.models import random_importance, write_imatrix, write_model
from judges.programs import convert, error_of, inspect, peak_memory, run

IN, OUT, ST = Path("in.gguf"), Path("out.gguf"), Path("in.safetensors")
V = "blk.1.attn_v.weight"


def quantize(*options, source=IN):
    return run("convert", source, OUT, "--quantize", *options)


def refusal(*options, status=1):
    before = sorted(Path().iterdir())
    message = error_of("convert", IN, OUT, "--quantize", *options, status=status)
    assert sorted(Path().iterdir()) == before
    return message


def types(path=OUT):
    return {tensor["name"]: tensor["encoding"] for tensor in inspect(path)["tensors"]}


def poke(name, value):
    tensor = next(tensor for tensor in gguf.GGUFReader(IN, "r+").tensors if tensor.name == name)
    tensor.data.reshape(-1).view("u1")[-4:] = np.array([value], "f4").view("u1")  # Its top half is the last bf16.


def test_a_mix_raises_some_layers():
    write_model(IN, layers=16, rows=2)
    quantize("q4_k_m")
    found = types()
    assert [i for i in range(16) if found[f"blk.{i}.ffn_down.weight"] == "q6_k"] == [0, 1, 4, 7, 10, 13, 14, 15]
    assert (found["output.weight"], found["token_embd.weight"], found["output_norm.weight"]) == ("q6_k", "q4_k", "f32")
    assert read_keys(OUT)["general.file_type"] == 15


def test_a_run_ends_with_size_bits_and_fallbacks():
    write_model(IN, width=320, hidden=500, rows=8)
    summary, fallbacks = quantize("Q4_K_M").stderr.splitlines()
    facts = inspect(OUT)
    assert f"kB, {8 * facts['nbytes'] / facts['parameters']:.2f} bits per weight" in summary
    assert "12 tensors from q4_k to q5_0" in fallbacks
    assert "1 tensor from q6_k to f16" in fallbacks


@pytest.mark.parametrize("options", ["Q8_0", "Q4_K --pure", "Q4_0 --tensor-type down=q6_k"])
def test_rows_on_which_llama_quantize_aborts_become_f16(options):
    write_model(IN, hidden=500, rows=2)
    quantize(*options.split())
    assert types()["blk.0.ffn_down.weight"] == "f16"
    quantize(*options.split(), "--dtype", "bf16")
    assert (types()["blk.0.ffn_down.weight"], types()["blk.0.ffn_norm.weight"]) == ("bf16", "f32")


def test_a_dry_run_gives_each_type_and_the_exact_size():
    write_model(IN, width=320, rows=8)
    plan = quantize("Q5_K_M", "--dry-run").stdout
    assert not OUT.exists()
    quantize("Q5_K_M")
    assert f"({OUT.stat().st_size} bytes)" in plan
    assert "bits per weight" in plan
    for name, encoding in types().items():
        assert re.search(rf" {re.escape(name)} +\[.*\] +\w+ +{encoding} ", plan)


def test_the_report_gives_each_error_worst_first():
    write_model(IN, hidden=2048)
    report = quantize("Q2_K", "--report", "--threads", 3).stdout
    before, after = (load_file(convert(path, Path("f.safetensors"), "--dtype", "f64")) for path in (IN, OUT))
    rows = [line.split() for line in report.splitlines()[2:]]
    assert sorted(row[0] for row in rows) == sorted(name for name, encoding in types().items() if encoding != "f32")
    for name, _, _, relative, rmse, largest in rows:
        error = after[name] - before[name]
        assert float(relative[:-1]) == pytest.approx(100 * np.linalg.norm(error) / np.linalg.norm(before[name]), 1e-3)
        assert (float(rmse), float(largest)) == pytest.approx((np.sqrt(np.mean(error**2)), np.abs(error).max()), 1e-2)
    relatives = [float(row[3][:-1]) for row in rows]
    assert relatives == sorted(relatives, reverse=True)

    OUT.unlink()
    assert report in quantize("Q2_K", "--report", "--dry-run", "--threads", 1).stdout
    assert not OUT.exists()


@pytest.mark.parametrize("options", ["NVFP4", "q2_0", "Q4_K_M --tensor-type up=q8_k"])
def test_a_type_with_no_encoder_is_named_as_such(options):
    message = refusal(*options.split(), status=2).lower()
    assert "that type is only read" in message
    assert "iq2_xxs" in message


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        (V, "Q4_K_M"),
        (V, "IQ4_NL"),
        (V, "IQ3_S"),
        (V, "Q1_0"),
        (V, "F16"),
        (V, "COPY"),
        ("output_norm.weight", "Q8_0"),
        ("output.weight", "Q8_0 --leave-output-tensor"),
    ],
)
def test_a_weight_that_is_not_finite_stops_the_job(name, options, value):
    write_model(IN, rows=4)
    poke(name, value)
    assert f'"{name}" holds a NaN or an infinity' in refusal(*options.split())


@pytest.mark.parametrize("mix", ["Q4_K_M", "Q4_1", "TQ2_0", "IQ4_XS", "IQ3_S", "Q1_0", "F16"])
def test_a_weight_that_is_too_large_stops_the_job(mix):
    write_model(IN, rows=4)
    poke(V, 9e8)
    assert V in refusal(mix)


@pytest.mark.parametrize("path", [Path("imatrix.gguf"), Path("imatrix.dat")], ids=str)
def test_a_bad_importance_matrix_stops_the_job(path):
    importance = random_importance(write_model(IN, rows=4))
    for bad, cause in [
        (importance[V][:, :-1], "255 values"),
        (np.tile(importance[V], 2), "512 values"),
        (importance[V] * np.float32("nan"), "nan"),
        (importance[V] * np.float32("inf"), "inf"),
        (-importance[V], "value -"),
    ]:
        message = refusal("Q4_K_M", "--imatrix", write_imatrix(path, importance | {V: np.ascontiguousarray(bad)}))
        assert V in message
        assert cause in message

    whole = write_imatrix(path, importance).read_bytes()
    for size in [0, 3, 4, 9, 40, 1000, len(whole) // 2, len(whole) - 33]:
        path.write_bytes(whole[:size])
        assert str(path) in refusal("Q4_K_M", "--imatrix", path)


def test_other_files_are_not_taken_for_an_importance_matrix():
    write_model(IN, rows=4)
    Path("wiki.txt").write_text("The calibration text, given by mistake.\n" * 100)
    assert "not an importance matrix" in refusal("Q4_K_M", "--imatrix", "wiki.txt")
    assert "not an importance matrix" in refusal("Q4_K_M", "--imatrix", IN)
    assert "missing.dat" in refusal("Q4_K_M", "--imatrix", "missing.dat")
    write_imatrix(OUT, random_importance(IN))
    assert "will not be overwritten" in refusal("Q4_K_M", "--imatrix", OUT)


def test_the_importance_matrix_is_recorded_and_its_gaps_are_named():
    importance = random_importance(write_model(IN, rows=4))
    del importance[V]
    path = write_imatrix(Path("imatrix.dat").resolve(), importance, dataset="C:\\private\\" + "é" * 100)
    assert f'quantized without one: "{V}"' in quantize("Q4_K_M", "--imatrix", path).stderr
    assert {key: value for key, value in read_keys(OUT).items() if key.startswith("quantize.")} == {
        "quantize.imatrix.file": "imatrix.dat",
        "quantize.imatrix.dataset": "é" * 63,
        "quantize.imatrix.entries_count": 13,
        "quantize.imatrix.chunks_count": 5,
    }
    assert V in refusal("Q2_K_S", "--imatrix", path)
    assert "--imatrix" in refusal("Q2_K_S")
    assert "would fail" in quantize("Q2_K_S", "--imatrix", path, "--dry-run").stderr


@pytest.mark.parametrize(
    ("mix", "count"),
    [("IQ1_S", 18), ("IQ1_M", 18), ("IQ2_XXS", 18), ("IQ2_S", 15), ("IQ2_M", 15), ("IQ3_XXS", 12), ("Q2_K_S", 21)],
)
def test_a_missing_importance_matrix_is_refused_with_all_its_tensors(mix, count):
    write_model(IN, layers=3, rows=2)
    poke("output.weight", np.nan)  # This tensor is written first, so any work would stop at it.
    message = refusal(mix)
    assert f"{mix} needs an importance matrix for {count} tensors" in message
    assert '"blk.0.attn_q.weight"' in message
    assert f"and {count - 6} more" in message
    assert "give one with --imatrix" in message
    assert refusal(mix, "--dry-run", "--report") == message
    assert refusal(mix, "--allow-inexact") == message

    plan = quantize(mix, "--dry-run")
    assert f"would fail: {mix} needs an importance matrix for {count} tensors" in plan.stderr
    assert "bits per weight" in plan.stdout
    assert not OUT.exists()


def test_gaps_in_the_importance_matrix_are_refused_where_the_type_needs_it():
    importance = random_importance(write_model(IN, rows=2))
    whole = write_imatrix(Path("whole.gguf"), importance)
    del importance["blk.1.ffn_up.weight"], importance["blk.1.attn_output.weight"], importance[V]
    path = write_imatrix(Path("imatrix.gguf"), importance)
    message = refusal("IQ1_S", "--imatrix", path)
    assert '2 tensors in iq1_s or iq2_xxs: "blk.1.attn_output.weight", "blk.1.ffn_up.weight"; ' in message
    assert "--tensor-type" in message
    assert V in quantize("IQ1_S", "--imatrix", path, "--tensor-type", "1.(ffn_up|attn_output)=q4_k").stderr
    OUT.unlink()
    assert "--include-weights" in refusal("IQ2_XS", "--imatrix", whole, "--include-weights", "attn")
    assert "for 12 tensors" in refusal("IQ2_XS", "--imatrix", whole, "--exclude-weights", "blk")


@pytest.mark.parametrize("encoding", ["iq1_s", "iq2_xxs", "iq2_xs"])
def test_the_head_and_the_embedding_need_an_entry_for_a_type_with_no_other_encoder(encoding):
    importance = random_importance(write_model(IN, rows=2))
    flags = ["--imatrix", write_imatrix(Path("imatrix.dat"), importance)]
    message = refusal(encoding, "--pure", *flags)
    assert '"output.weight", "token_embd.weight"; ' in message
    assert "--token-embedding-type" in message
    assert '"output.weight"' in refusal("Q4_0", "--output-tensor-type", encoding)
    assert '"token_embd.weight"' in refusal("Q4_0", "--token-embedding-type", encoding, *flags)

    write_imatrix(Path("imatrix.dat"), importance | {"token_embd.weight": np.ones((1, 255), "f4")})
    assert "255 values" in refusal("Q4_0", "--token-embedding-type", encoding, *flags)
    write_imatrix(Path("imatrix.dat"), importance | {"token_embd.weight": np.ones((1, 256), "f4")})
    quantize("Q4_0", "--token-embedding-type", encoding, *flags)
    assert types()["token_embd.weight"] == encoding


def test_loose_tensors_get_the_named_type_and_need_importance_only_where_the_encoder_does():
    save_file({"w": gaussian(2, 256), "output.weight": gaussian(2, 256)}, ST)
    for name in ["iq1_m", "iq2_s", "iq3_xxs", "iq3_s", "q1_0"]:
        assert "warning" not in quantize(name, source=ST).stderr
        assert set(types().values()) == {name}
    for name in ["iq1_s", "iq2_xxs", "iq2_xs"]:
        assert f"2 tensors in {name}" in error_of("convert", ST, "other.gguf", "--quantize", name)


def test_q1_0_falls_back_where_llama_quantize_stops():
    write_model(IN, width=320, rows=2)
    quantize("Q1_0")
    assert (types()[V], types()["blk.0.ffn_down.weight"]) == ("q4_0", "q1_0")


def write_newer_model(architecture, shapes):
    writer = gguf.GGUFWriter(IN, architecture)
    writer.add_block_count(1)
    for name, shape in shapes.items():
        writer.add_tensor(name, gaussian(*shape, 256))
    finish(writer)


@pytest.mark.parametrize("architecture", ["glm5-next", "glm-dsa"])
def test_newer_architectures_keep_their_small_tensors(architecture):
    kept = ["blk.0.indexer.q_proj.weight", "blk.0.indexer.k_proj.weight", "a.rvq.codebook.weight"]
    in_glm5 = ["blk.0.hc_attn_fn.weight", "blk.0.indexer.proj.weight", "blk.0.ssm_beta.weight"]
    query = "blk.0.attn_q_a.weight"
    write_newer_model(architecture, dict.fromkeys([*kept, *in_glm5, query, V], (2,)))
    quantize("Q4_0")
    expected = dict.fromkeys([*in_glm5, query, V], "q4_0") | dict.fromkeys(kept, "f32")
    if architecture == "glm5-next":
        expected |= dict.fromkeys(in_glm5, "f32") | {query: "q8_0"}
    assert types() == expected


@pytest.mark.parametrize(("architecture", "attention"), [("bailingmoe3", "q8_0"), ("deepseek2", "mxfp4")])
def test_which_stacks_of_matrices_count_as_experts(architecture, attention):
    write_newer_model(architecture, {"blk.0.attn_k_b.weight": (2, 2), "blk.0.ffn_up_exps.weight": (2, 2)})
    quantize("MXFP4_MOE")
    assert types() == {"blk.0.attn_k_b.weight": attention, "blk.0.ffn_up_exps.weight": "mxfp4"}


def test_copy_changes_no_tensor():
    write_model(IN, rows=2)
    assert "warning" not in quantize("copy").stderr
    assert read_tensors(OUT) == read_tensors(IN)
    assert "COPY changes no tensor" in quantize("COPY", "--tensor-type", "attn=q4_0").stderr
    assert read_tensors(OUT) == read_tensors(IN)
    assert "--dtype" in refusal("COPY", "--dtype", "f16", status=2)
    assert "leave out --quantize" in error_of("convert", IN, ST, "--quantize", "COPY", status=2)

    save_file({"w": gaussian(2, 256), "mask": np.full(2, -np.inf, "f2")}, ST)
    quantize("COPY", source=ST)
    assert OUT.read_bytes() == convert(ST, Path("plain.gguf")).read_bytes()


def test_copy_gives_a_folder_the_types_of_a_plain_conversion():
    write_folder()
    quantize("COPY", source="hf")
    plain = convert("hf", Path("plain.gguf"))
    assert (read_tensors(OUT), read_keys(OUT)) == (read_tensors(plain), read_keys(plain))


def test_importance_gives_the_same_bytes_however_the_rows_are_stored():
    values = gaussian(2, 700, 1056)
    path = write_imatrix(Path("imatrix.dat"), {"w": np.exp(gaussian(2, 1056))})
    save_file({"w": values}, ST)
    quantize("Q4_0", "--imatrix", path, "--threads", 1, source=ST)
    expected = OUT.read_bytes()
    for save in (np.savez, np.savez_compressed):
        for array in (values, np.asfortranarray(values), values.astype(">f8")):
            save("in.npz", w=array)
            quantize("Q4_0", "--imatrix", path, "--threads", 3, source="in.npz")
            assert OUT.read_bytes() == expected


def test_a_large_importance_matrix_is_not_held_in_memory():
    values = np.ones((2048, 1, 8192), "f2")
    save_file({"w": values}, ST)
    path = write_imatrix(Path("imatrix.dat"), {"w": values.astype("f4")})
    assert peak_memory("convert", ST, OUT, "--quantize", "Q4_0", "--imatrix", path, "--threads", 2) < 32 << 20


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ("Q4_K_M --tensor-type attn_z=q8_0", '"attn_z"'),
        ("Q4_K_M --pure --tensor-type attn_q=q8_0", "--tensor-type has no effect"),
        ("Q4_K_M --pure --output-tensor-type q8_0", "--output-tensor-type gave no tensor"),
        ("Q4_K_M --leave-output-tensor", "--leave-output-tensor has no effect"),
        ("Q4_K_M --dtype f16", "--dtype has no effect"),
        ("Q8_0 --imatrix imatrix.dat", "--imatrix changes no tensor"),
        ("Q4_0 --imatrix imatrix.dat --exclude-weights fnn", 'has "fnn" in its name'),
        ("MXFP4", "no tensor of this source the type mxfp4"),
    ],
)
def test_an_option_that_does_nothing_is_named(options, warning):
    write_imatrix(Path("imatrix.dat"), random_importance(write_model(IN, rows=2, tied=True)))
    assert warning in quantize(*options.split()).stderr


@pytest.mark.parametrize(
    "options",
    [
        "--tensor-type up",
        "--tensor-type =q8_0",
        "--tensor-type up=",
        "--tensor-type (=q8_0",
        "--tensor-type up=q4_k_m",
        "--output-tensor-type i8",
        "--include-weights up",
        "--keep-split --max-shard-size 1MB",
    ],
)
def test_wrong_options_are_refused(options):
    assert options.split()[0] in refusal("Q4_K_M", *options.split(), status=2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_types_come_from_a_file_as_editors_save_it(encoding):
    write_model(IN, rows=2)
    Path("types.txt").write_bytes("^blk.1.attn_v=Q5_1\r\n\r\n\tattn=f16 \r\n".encode(encoding))
    quantize("Q4_K_M", "--tensor-type-file", "types.txt")
    assert (types()[V], types()["blk.0.attn_v.weight"]) == ("q5_1", "f16")


def test_loose_tensors_take_overrides():
    tensors = {"a": gaussian(2, 256), "b": gaussian(2, 64), "mask": np.full(32, -np.inf, "f4")}
    save_file(tensors, ST)
    quantize("Q4_K_M", "--tensor-type", "b=q5_1", source=ST)
    assert types() == {"a": "q4_k", "b": "q5_1", "mask": "f32"}
    assert read_tensors(OUT)["b"][1] == gguf.quantize(tensors["b"], gguf.GGMLQuantizationType.Q5_1).tobytes()


def test_keeping_the_split_of_safetensors():
    save_file({name: gaussian(100) for name in "abcde"}, ST)
    run("convert", ST, "first/", "--max-shard-size", 800)
    run("convert", "first", "second/", "--keep-split", "--dtype", "f16", "--exclude", "a", "--rename", "c=z")
    shards = sorted(Path("second").glob("*.safetensors"))
    assert [sorted(load_file(shard)) for shard in shards] == [["b"], ["d", "z"], ["e"]]


@pytest.mark.parametrize("weighted", [False, True])
def test_iq3_s_names_the_tensors_that_ggmls_encoder_damages(weighted):
    tensors = {name: gaussian(2, 512) for name in ("early", "late", "whole")}
    tensors["early"][0, 32:64] = tensors["late"][0, 192:256] = tensors["whole"][0] = 0
    save_file(tensors, ST)
    importance = {name: np.full((1, 512), 7, "f4") for name in tensors}
    options = ["--imatrix", write_imatrix(Path("imatrix.gguf"), importance)] * weighted
    assert re.search(r'iq3_s misplaces .* to "early"\n', quantize("IQ3_S", *options, source=ST).stderr)


def test_an_importance_matrix_from_before_pruning_gets_a_warning():
    write_model(IN)
    options = ["Q4_0", "--imatrix", write_imatrix(Path("imatrix.gguf"), random_importance(IN))]
    assert "more layers" not in quantize(*options, "--prune-layers", 0).stderr
    pruned = convert(IN, Path("pruned.gguf"), "--prune-layers", 0)
    assert "has more layers than the model's" in quantize(*options, source=pruned).stderr

"""What diff says about metadata, and about the other files of two folders."""

import json
import math
import pickle
import shutil
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorferry as ferry
from judges import gguf_files, rasters, torch_files
from judges.arrays import gaussian
from judges.folders import FAMILIES, edit_json, read_json, write_folder, write_multimodal
from judges.programs import convert, error_of, peak_memory, run
from judges.safetensors_files import write_arrays
from judges.vocabularies import write_large_tokenizer

W = {"w": gaussian(2, 32)}
HUB_TOKEN = "hf_" + "aB" * 17
T = gguf.GGUFValueType


def write_gguf(path, keys):
    """A value may be given as (value, type), or as (items, T.ARRAY, type)."""
    writer = gguf.GGUFWriter(path, "test")
    for key, value in keys.items():
        writer.add_key_value(key, *(value if isinstance(value, tuple) else (value, T.get_type(value))))
    writer.add_tensor("w", W["w"])
    gguf_files.finish(writer)
    return path


def ggufs(a, b):
    return write_gguf("a.gguf", a), write_gguf("b.gguf", b)


def text_of(*arguments):
    return run("diff", *arguments).stdout


def rows_of(*arguments):
    """Returns the text's lines, without their alignment."""
    return [" ".join(line.split()) for line in text_of(*arguments).splitlines()]


def found(a, b, **options):
    return {(e.file, e.key) if e.file else e.key: (e.a, e.b) for e in ferry.diff(a, b, **options).metadata}


def folders(a, b):
    """Writes the folders a/ and b/, with the same weights and the given further files."""
    for folder, files in {"a": a, "b": b}.items():
        for name, data in ({"config.json": "{}"} | files).items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(data.encode() if isinstance(data, str) else data)
        write_arrays(Path(folder, "model.safetensors"), W)
    return "a", "b"


def test_keys_are_listed_and_leave_the_exit_status_alone():
    files = ggufs({"kept": 1, "name": "old", "mine": True}, {"yours": [1, 2], "name": "new", "kept": 1})
    assert text_of(*files) == (
        "equal: 1 tensor, exactly; but the metadata differ\n"
        "\nMetadata only in A\n  mine  bool  true\n"
        "\nMetadata only in B\n  yours  i32[]  [1, 2]\n"
        '\nChanged metadata\n  name  A  "old"\n        B  "new"\n'
    )
    result, printed = ferry.diff(*files), json.loads(text_of(*files, "--json"))
    assert result.equal
    assert printed["equal"]
    assert result.metadata == [
        ("name", None, "str", "str", "old", "new", False, []),
        ("mine", None, "bool", None, True, None, False, []),
        ("yours", None, None, "i32[]", None, [1, 2], False, []),
    ]
    assert printed["metadata"] == [entry._asdict() for entry in result.metadata]
    assert pickle.loads(pickle.dumps(result)) == result
    assert text_of(*files, "-q") == ""
    ferry.save("c.gguf", {"w": -W["w"]}, metadata={"name": "third"})
    assert '"third"' in run("diff", "a.gguf", "c.gguf", status=3).stdout


def test_the_order_of_keys_and_nan_are_no_difference():
    keys = {"nan": math.nan, "nans": [1.0, math.nan], "nested": [[math.nan], [2.0]], "text": "x"}
    assert text_of(*ggufs(keys, dict(reversed(keys.items())))) == "equal: 1 tensor, exactly\n"


def test_the_smallest_differences_are_visible():
    eps = np.float32(1e-5)
    a = {"eps": float(eps), "count": (7, T.UINT32), "zero": 0.0, "nan": math.nan, "bytes": b"\xfe", "break": "a\\n"}
    b = {"eps": float(np.nextafter(eps, np.float32(1))), "count": 7, "zero": -0.0, "nan": 1.0, "bytes": b"\xff"}
    assert rows_of(*ggufs(a, b | {"break": "a\n"}))[3:] == [
        *("eps A 1e-05", "B 1.0000001e-05", "count A 7 (u32)", "B 7 (i32)", "zero A 0.0", "B -0.0"),
        *('nan A "NaN"', "B 1.0", r'bytes A "\xfe"', r'B "\xff"', r'break A line 1: "a\\n"', r'B line 1: "a\n"'),
    ]


def test_a_template_shows_the_lines_that_changed():
    lines = [f"{{% set line_{i} = {i} %}}\n" for i in range(200)]
    changed = [*lines[:50], "added\n", *lines[50:150], "{% set other = 1 %}\n", *lines[151:]]
    files = ggufs({"tokenizer.chat_template": "".join(lines)}, {"tokenizer.chat_template": "".join(changed)})
    assert rows_of(*files)[3:] == [
        r'tokenizer.chat_template B line 51: "added\n"',
        r'A line 151: "{% set line_150 = 150 %}\n"',
        r'B line 152: "{% set other = 1 %}\n"',
    ]


def test_a_long_line_shows_the_place_that_changed():
    files = ggufs(*({"t": "é" * 5000 + word + "€" * 5000} for word in ("user", "model")))
    assert rows_of(*files)[3:] == [f't A ..."{"é" * 15}user{"€" * 61}"...', f'B ..."{"é" * 15}model{"€" * 60}"...']
    assert text_of(*files, "--all").count("€") == 10_000


def test_a_vocabulary_shows_the_tokens_that_changed():
    tokens = ["--password", *(f"t{i}" for i in range(1, 150_000))]
    changed = [*tokens[:90_000], "<new>", *tokens[90_001:]]
    for name, items in {"a.gguf": tokens, "b.gguf": changed, "c.gguf": [*changed, "<pad>"]}.items():
        ferry.save(name, W, metadata={"tokenizer.ggml.tokens": items})
    pair = ['A [90000] "t90000"', 'B [90000] "<new>"']
    assert rows_of("a.gguf", "b.gguf")[3:] == ["tokenizer.ggml.tokens differs in 1 of 150,000 items", *pair]
    assert rows_of("a.gguf", "c.gguf")[4:] == ["B 150,001 items", *pair, 'B [150000] "<pad>"']
    assert peak_memory("diff", "a.gguf", "c.gguf", "--threads", 2) < 40 << 20


def test_arrays_of_two_types_are_compared_by_their_numbers():
    ids = list(range(100))
    a = {"ids": ids, "more": ids}
    b = {"ids": (ids, T.ARRAY, T.UINT32), "more": ([*ids[:-1], 7], T.ARRAY, T.UINT32)}
    assert rows_of(*ggufs(a, b))[3:] == [
        *("ids A 100 items (i32[])", "B 100 items (u32[])", "only the type differs"),
        *("more A 100 items (i32[])", "B 100 items (u32[])", "A [99] 99", "B [99] 7"),
    ]


def test_the_text_is_short_unless_all_is_asked_for():
    many = {f"key{i}": i for i in range(500)}
    files = ggufs(many | {"list": list(range(1000))}, {"list": [-i if i % 2 else i for i in range(1000)]})
    rows = rows_of(*files)
    assert len(rows) < 40
    assert {"and 480 more; --all lists them", "and 497 more items; --all lists them"} <= set(rows)
    assert {"key499 i32 499", "B [999] -999"} <= set(rows_of(*files, "--all"))


def common_length(a, b):
    """Returns the length of the longest common subsequence."""
    row = [0] * (len(b) + 1)
    for x in a:
        before = row.copy()
        for j, y in enumerate(b):
            row[j + 1] = before[j] + 1 if x == y else max(row[j], before[j + 1])
    return row[-1]


def changes_of(a, b):
    """Returns the changes between two lists of lines, after checking that they turn one into the other."""
    for name, lines in {"a.safetensors": a, "b.safetensors": b}.items():
        write_arrays(Path(name), W, {"text": "".join(lines)})
    changes = [c for entry in ferry.diff("a.safetensors", "b.safetensors").metadata for c in entry.changes]
    patched = list(a)
    for c in reversed(changes):
        patched[c.start_a : c.start_a + c.count_a] = b[c.start_b : c.start_b + c.count_b]
    assert patched == b
    return changes


@given(*[st.lists(st.sampled_from(["x\n", "y\n", "z\r\n", "\n"]), max_size=30)] * 2)
def test_changes_are_a_shortest_edit(a, b):
    assert sum(change.count_a for change in changes_of(a, b)) == len(a) - common_length(a, b)


def test_texts_that_differ_everywhere_are_not_aligned():
    a = [f"{i}\n" for i in range(300_000)]
    assert len(changes_of(a, [line if i % 2 else "x\n" for i, line in enumerate(a)])) == 100_000


def test_text_from_a_file_stays_text():
    odd = b"\x1b[2J\xff\r\xe2\x80\xae"
    for name, tail in {"a.gguf": b"1", "b.gguf": b"2"}.items():
        values = {odd: odd + tail, odd + tail: odd, b"lines": odd + b"\n" + odd + tail}
        keys = [gguf_files.key(key, 8, gguf_files.string(value)) for key, value in values.items()]
        keys.append(gguf_files.key("list", 9, struct.pack("<IQ", 8, 1) + gguf_files.string(odd + tail)))
        Path(name).write_bytes(gguf_files.handmade(keys=keys))
    for flags in ([], ["--all"], ["--json"]):
        assert text_of("a.gguf", "b.gguf", *flags).replace("\n", "").isprintable()
    assert len(json.loads(text_of("a.gguf", "b.gguf", "--json"))["metadata"]) == 5


def test_credentials_are_hidden():
    for name, secret in {"a.pt": "sesame1", "b.pt": "sesame2"}.items():
        settings = {"hub_token": secret, "argv": ["--api-key", secret], name: f"https://me:{secret}@host/"}
        Path(name).write_bytes(torch_files.checkpoint({"args": settings | {"eos_token": name}}))
    folders(
        {"tokenizer_config.json": json.dumps({"token": "sesame"}), "run.py": HUB_TOKEN, "x.yaml": "key: sesame"},
        {"tokenizer_config.json": "{}", "run.py": "", "x.yaml": ""},
    )
    for pair in (("a.pt", "b.pt"), ("a", "b")):
        said = "".join(text_of(*pair, *flags) for flags in ([], ["--all"], ["--json"]))
        assert "sesame" not in said
        assert HUB_TOKEN not in said
    hidden = [entry.key for entry in ferry.diff("a.pt", "b.pt").metadata if entry.hidden]
    assert hidden == ["args.hub_token", "args.argv", "args.a.pt", "args.b.pt"]
    assert found("a.pt", "b.pt")["args.eos_token"] == ("a.pt", "b.pt")


def test_globs_pick_keys_too():
    files = ggufs({"general.name": "a", "x.y": 1}, {"general.name": "b", "x.y": 2})
    assert list(found(*files, exclude="general.*")) == ["x.y"]
    assert list(found(*files, include=["w", "general.*"])) == ["general.name"]
    assert run("diff", *files, "--exclude", "x.y").stderr == ""


def test_a_value_equals_its_text_in_another_format():
    source = write_gguf("a.gguf", {"eps": 1e-5, "count": 7, "names": ["a", "é"], "nan": math.nan, "nested": [[1], [2]]})
    assert not found(source, convert(source, Path("same.safetensors")))
    other = convert(source, Path("b.safetensors"), "--metadata", "count:str=8", "--metadata", "eps:str=0.00001")
    assert found(source, other) == {"count": (7, "8")}
    assert found(source, write_gguf("b.gguf", {"count": "7"}))["count"] == (7, "7")


@pytest.mark.filterwarnings("ignore::tensorferry.ConversionWarning")
def test_metadata_of_different_kinds_is_not_listed():
    folder = write_folder("gemma2")
    model, sbs = convert(folder, Path("model.gguf")), convert(folder, Path("model.sbs"))
    for a, b, raw in [(model, sbs, False), (folder, sbs, False), (folder, model, True), (model, W, False)]:
        result = ferry.diff(a, b, raw=raw)
        assert (result.metadata, list(result.metadata_skipped)) == ([], ["all keys"])
    assert "all keys B has no place for metadata" in rows_of(model, convert(model, Path("model.npz")))


def test_the_georeferencing_of_rasters():
    pixels = rasters.random_pixels((1, 20, 30), "f4")
    for name, west in {"a.tif": 399960, "b.tif": 399970}.items():
        ferry.save_raster(name, pixels, transform=(10, 0, west, 0, -10, 5300040), epsg=32633, nodata=math.nan)
    assert list(found("a.tif", "b.tif")) == ["geo.transform"]
    assert "B [10.0, 0.0, 399970.0, 0.0, -10.0, 5300040.0]" in rows_of("a.tif", "b.tif")
    for copy in ("copy.tif", "copy.safetensors", "copy.gguf"):
        assert not found("a.tif", convert("a.tif", Path(copy)))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_folder_agrees_with_its_gguf(family):
    model = convert(write_folder(family), Path("model.gguf"), "--quantize", "Q8_0", "--metadata", "general.name=Mine")
    for result in (ferry.diff("hf", model), ferry.diff(model, "hf")):
        assert (result.metadata, result.metadata_skipped) == ([], {})


def test_a_gguf_that_is_behind_its_folder():
    edit_json(write_folder() / "tokenizer_config.json", chat_template="old")
    model, context = convert("hf", Path("model.gguf")), read_json("hf/config.json")["max_position_embeddings"]
    edit_json("hf/tokenizer_config.json", chat_template="new")
    edit_json(max_position_embeddings=4096)
    assert found(model, "hf") == {"llama.context_length": (context, 4096), "tokenizer.chat_template": ("old", "new")}
    Path("hf/tokenizer.json").write_text("{")
    assert found("hf", model) == {"llama.context_length": (4096, context)}
    assert list(ferry.diff("hf", model).metadata_skipped) == ["tokenizer.*"]
    assert text_of("hf", model).startswith("equal")


@pytest.mark.parametrize(("name", "skipped"), [("tokenizer.json", "tokenizer.*"), ("README.md", "all keys")])
def test_a_broken_link_only_leaves_keys_out(name, skipped):
    model = convert(write_folder(), Path("model.gguf"))
    Path("hf", name).unlink(missing_ok=True)
    Path("hf", name).symlink_to("nowhere")
    result = ferry.diff("hf", model)
    assert (result.equal, list(result.metadata_skipped)) == (True, [skipped])


def test_the_tokenizer_is_read_only_if_its_keys_may_be_selected():
    write_large_tokenizer(write_folder(tokenizer="none", vocab_size=64_000, hidden_size=32), 64_000)
    files = "hf", convert("hf", Path("model.gguf"), "--metadata", "tokenizer.chat_template=x")
    for include in ("*t*", ["blk.*", "tokenizer.chat_template"]):
        assert list(found(*files, include=include)) == ["tokenizer.chat_template"]
    whole = peak_memory("diff", *files, "--threads", 2)
    for glob in ("--exclude=tokenizer.*", "--include=blk.*"):
        said = run("diff", *files, glob)
        assert (said.stdout.count("\n"), said.stderr) == (1, "")
        assert peak_memory("diff", *files, glob, "--threads", 2) < whole - (10 << 20)


def test_a_folder_against_its_mmproj():
    convert(write_multimodal(), Path("model.gguf"), "--mmproj", "mmproj.gguf")
    assert not found("hf", "mmproj.gguf")
    edited = convert("mmproj.gguf", Path("edited.gguf"), "--metadata", "clip.vision.image_mean=[0, 0, 0]")
    assert list(found("hf", edited)) == ["clip.vision.image_mean"]


def test_configs_are_compared_key_by_key():
    a = '{"theta": 10000.0, "eps": 1e-05, "window": null, "rope": {"factor": 2}, "a.b": 1, "ids": [1, 2], "x": NaN}'
    b = '{"x": NaN, "ids": [1, 3], "a": {"b": 1}, "rope": {"factor": 2.5}, "eps": 0.00001,\n"theta": 1, "theta": 1e4}'
    files = folders({"config.json": a, "README.md": "hello"}, {"config.json": b, "generation_config.json": "{}"})
    assert rows_of(*files)[2:] == [
        *("Metadata only in A", "README.md file", "config.json: window null null", 'config.json: "a.b" i64 1', ""),
        *("Metadata only in B", "config.json: a.b i64 1", "generation_config.json file", ""),
        *("Changed metadata", "config.json: rope.factor A 2 (i64)", "B 2.5 (f64)"),
        *("config.json: ids A [1, 2]", "B [1, 3]"),
    ]
    assert list(found(*files, exclude=["config.json", "*.md"])) == [("generation_config.json", "")]
    assert ("config.json", "ids") not in found(*files, exclude="ids")
    assert not found("a", "b/model.safetensors")


JSON = st.recursive(
    st.none() | st.integers(2, 4) | st.sampled_from(["", "a", 0.5, True]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["", "a", "a.a", "[0]", "0"]), inner),
    max_leaves=5,
)


@given(JSON, JSON)
def test_json_files_differ_if_their_values_do(a, b):
    for other in (a, b):
        files = folders({"x.json": json.dumps(a)}, {"x.json": json.dumps(other, indent=1, sort_keys=True)})
        assert bool(found(*files)) == (a != other)


def test_a_large_tokenizer_is_compared_in_little_memory():
    def tokenizer(vocab, merges, regex):
        return {
            "tokenizer.json": json.dumps({"split": [{"Regex": regex}], "model": {"vocab": vocab, "merges": merges}})
        }

    vocab, merges = {f"t{i}": i for i in range(200_000)}, [["t", str(i)] for i in range(200_000)]
    files = folders(tokenizer(vocab, merges, "a+"), tokenizer(dict(reversed(vocab.items())), merges[::-1], "a*"))
    assert rows_of(*files)[3:] == [
        'tokenizer.json: split[0].Regex A "a+"',
        'B "a*"',
        "tokenizer.json: model.merges 200,000 items on each side, with different contents",
    ]
    assert peak_memory("diff", *files, "--threads", 2) < 40 << 20
    folders(tokenizer(vocab, [], ""), tokenizer(vocab | {"t5": 6, "t6": 5}, [], ""))
    assert list(found(*files)) == [("tokenizer.json", "model.vocab")]


def test_other_files_of_any_kind_leave_the_exit_status_alone():
    crowd = json.dumps([[[0] * 999] * 999])
    a = {"chat_template.jinja": "a\nb\n", "tokenizer.model": b"\0\1", "bad.json": "{", "crowd.json": crowd}
    b = {"chat_template.jinja": "a\nc\n", "tokenizer.model": b"\0\2", "bad.json": "[" * 5000, "crowd.json": "[]"}
    files = folders(a | {"notes.txt": ""}, b)
    Path("b/notes.txt").symlink_to("nowhere")
    *rows, skipped = rows_of(*files)[3:]
    assert rows == [
        *("bad.json A 1 byte", "B 5,000 bytes", r'chat_template.jinja A line 2: "b\n"', r'B line 2: "c\n"'),
        *(f"crowd.json A {len(crowd):,} bytes", "B 2 bytes"),
        "tokenizer.model 2 bytes on each side, with different contents",
        *("", "Metadata not compared"),
    ]
    assert skipped.endswith("b/notes.txt: No such file or directory")


def test_the_weights_of_dense_modules_are_compared():
    dense = gaussian(4, 8)
    files = folders({"2_Dense/config.json": "{}"}, {"2_Dense/config.json": "{}"})
    write_arrays(Path("a/2_Dense/model.safetensors"), {"linear.weight": dense})
    assert ferry.diff(*files).only_in_a == ["2_Dense/linear.weight"]
    stored = torch_files.view(torch_files.Storage(dense.ravel()), 0, (4, 8), (8, 1))
    Path("b/2_Dense/pytorch_model.bin").write_bytes(torch_files.checkpoint({"linear.weight": stored}))
    assert text_of(*files) == "equal: 2 tensors, exactly\n"
    write_arrays(Path("b/2_Dense/model.safetensors"), {"linear.weight": dense + 1e-3})
    assert "2_Dense/linear.weight" in run("diff", *files, status=3).stdout
    run("diff", *files, "--atol", "2e-3")
    run("diff", "a", "a/model.safetensors", status=3)
    assert run("diff", "a", "a/model.safetensors", "--exclude", "2_Dense/model.safetensors").stderr == ""
    Path("b/2_Dense/model.safetensors").write_bytes(b"damaged")
    assert "2_Dense/model.safetensors" in error_of("diff", *files)
    run("diff", *files, "--exclude", "2_Dense/*")


def test_a_head_that_is_no_file_of_tensors_is_compared_as_bytes():
    files = folders(*({"model_head.pkl": pickle.dumps({"intercept": value})} for value in (1, 2)))
    assert "model_head.pkl" in run("diff", *files, "--atol", 1000, status=3).stdout
    run("diff", "a", shutil.copytree("a", "copy"))


def test_a_head_that_the_gguf_lacks():
    model = convert(write_folder(), Path("model.gguf"))
    write_arrays(Path("hf/value_head.safetensors"), W)
    assert ferry.diff("hf", model).only_in_a == ["value_head/w"]


@pytest.mark.parametrize("activation", ["linear.Identity", "activation.ReLU"])
def test_a_dense_module_that_the_gguf_lacks(activation):
    width = read_json(write_folder() / "config.json")["hidden_size"]
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense"}
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in paths.items()]
    Path("hf/modules.json").write_text(json.dumps(modules))
    dense = {"in_features": width, "out_features": 4, "activation_function": f"torch.nn.modules.{activation}"}
    for path, config in {"1_Pooling": {"pooling_mode": "mean"}, "2_Dense": dense | {"bias": False}}.items():
        Path("hf", path).mkdir()
        edit_json(f"hf/{path}/config.json", **config)
    write_arrays(Path("hf/2_Dense/model.safetensors"), {"linear.weight": gaussian(4, width)})
    model = convert("hf", Path("model.gguf"), "--allow-inexact")
    assert ferry.diff("hf", model).only_in_a == ["2_Dense/linear.weight"]


def test_folders_on_a_server(web):
    folders({"config.json": '{"x": 1}'}, {"config.json": '{"x": 2}'})
    assert found(f"{web.url}/a/", "b") == {("config.json", "x"): (1, 2)}

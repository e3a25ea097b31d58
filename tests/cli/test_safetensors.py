import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save, save_file

from judges.arrays import FP8_DTYPES, NUMPY_DTYPES, assert_identical, gaussian, random_bits
from judges.programs import convert, error_of, inspect, run
from judges.safetensors_files import entry, handmade, read_metadata, read_raw

DTYPES = [*NUMPY_DTYPES[:-1], ml_dtypes.bfloat16, *FP8_DTYPES.values()]
IN, OUT = Path("in.safetensors"), Path("out.safetensors")
ONE = {"a": entry("U8", [2], 0, 2)}


def reversed_file(data):
    """The same tensors, stored in the opposite order."""
    size = int.from_bytes(data[:8], "little")
    header, body = json.loads(data[8 : 8 + size]), b""
    for name in reversed([name for name in header if name != "__metadata__"]):
        begin, end = header[name]["data_offsets"]
        header[name]["data_offsets"] = [len(body), len(body) + end - begin]
        body += data[8 + size + begin : 8 + size + end]
    return handmade(header, body)


@given(
    st.dictionaries(
        st.text(), st.tuples(st.sampled_from(DTYPES), st.lists(st.integers(0, 4), max_size=3).map(tuple)), max_size=12
    ),
    st.dictionaries(st.text(), st.text(), max_size=1),
)
def test_output_is_the_official_writers_whatever_the_input_order(layout, metadata):
    official = save({name: random_bits(*spec) for name, spec in layout.items()}, metadata or None)
    IN.write_bytes(reversed_file(official))
    OUT.unlink(missing_ok=True)
    assert convert(IN, OUT).read_bytes() == official


def test_every_dtype_and_awkward_name_is_ordered_as_the_official_writer_does():
    tensors = {f"{name}{i}": random_bits(d) for i, d in enumerate(DTYPES) for name in ["Z", "b", 'é/"\\\n\x01\x7f\x85']}
    IN.write_bytes(reversed_file(save(tensors)))
    assert convert(IN, OUT).read_bytes() == save(tensors)


def test_types_of_under_a_byte_are_copied():
    header = {"a": entry("F4", [2, 3], 0, 3), "b": entry("F6_E2M3", [4], 3, 6), "c": entry("F6_E3M2", [2, 2], 6, 9)}
    IN.write_bytes(handmade(header, bytes(range(0x21, 0x2A))))
    assert read_raw(convert(IN, OUT)) == read_raw(IN)
    assert np.load(convert(IN, Path("a.npy"), "--include", "a")).tolist() == [[0.5, 1, 1], [1, 1.5, 1]]
    assert "--exclude" in error_of("convert", IN, "b.npz")


def test_metadata_keys_are_sorted():
    save_file({}, IN, {key: key for key in "cab"})
    assert b'{"__metadata__":{"a":"a","b":"b","c":"c"}}' in convert(IN, OUT).read_bytes()


@pytest.mark.parametrize(
    ("data", "warning"),
    [
        (handmade(b' {"__metadata__":null,"a":{"x":[{}],"data_offsets":[0,2],"shape":[2],"dtype":"U8"}}', b"hi"), ""),
        (handmade(ONE, b"hi!!!"), "3 stray bytes"),
        (handmade({"a": entry("U8", [2], 1, 3)}, b".hi"), "gaps"),
        (handmade(json.dumps(ONE).encode() + b"\0\0", b"hi"), "NUL"),
        (handmade({**ONE, "__metadata__": {"epoch": 3}}, b"hi"), "epoch"),
    ],
)
def test_other_writers_variants_are_read(data, warning):
    IN.write_bytes(data)
    messages = run("convert", IN, OUT, "--quiet").stderr
    assert warning in messages
    assert bool(messages) == bool(warning)
    assert load_file(OUT)["a"].tobytes() == b"hi"


def test_misaligned_data_is_read():
    IN.write_bytes(
        handmade({"b": entry("F32", [1], 1, 5), "a": entry("U8", [], 0, 1)}, b"x" + np.float32(1.5).tobytes())
    )
    assert load_file(convert(IN, OUT, "--dtype", "f64"))["b"] == 1.5
    assert [t["name"] for t in inspect(IN)["tensors"]] == ["a", "b"]


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ({**ONE, "b": entry("U8", [2], 1, 3)}, '"a" and "b" overlap'),
        (json.dumps(ONE).encode()[:-1] + b"," + json.dumps(ONE).encode()[1:], 'two tensors are named "a"'),
        ({"a": entry("F32", [2], 0, 4)}, "8 bytes, but its data_offsets span 4"),
        ({"a": entry("U8", [2**63, 2**63, 0], 0, 0)}, "impossible shape"),
        ({"a": entry("F4", [3], 0, 2)}, "impossible shape"),
        ({"a": entry("U8", [-1], 0, 0)}, "shape"),
        ({"a": entry("U8", [1.0], 0, 1)}, "shape"),
        ({"a": entry("U8", [1], 1, 0)}, "data_offsets"),
        ({"a": entry("F128", [], 0, 4)}, '"F128"'),
        ({"a": 1}, "dtype"),
        (b'{"a": ', "JSON"),
        (b"{}\0{}", "JSON"),
    ],
)
def test_a_bad_header_is_explained(header, words):
    IN.write_bytes(handmade(header, bytes(4)))
    assert words in error_of("inspect", IN)


def test_the_reserved_name_is_refused():
    np.savez("in.npz", __metadata__=[1])
    assert "--rename" in error_of("convert", "in.npz", OUT)


LAYERS = {f"layer.{i}.weight": gaussian(10, 25, seed=i) for i in range(12)}


def write_sharded(folder, spell=json.dumps):
    folder.mkdir()
    weight_map = {name: f"part{i // 5}.safetensors" for i, name in enumerate(LAYERS)}
    for file in set(weight_map.values()):
        save_file({name: LAYERS[name] for name in LAYERS if weight_map[name] == file}, folder / file, {"format": "pt"})
    index = folder / "model.safetensors.index.json"
    text = spell({"metadata": {"total_size": 1}, "weight_map": weight_map})
    index.write_bytes(text if isinstance(text, bytes) else text.encode())
    return index


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_open_by_index_or_folder(encoding):
    index = write_sharded(Path("m"), lambda i: json.dumps(i, indent=2).replace("\n", "\r\n").encode(encoding))
    save_file({"second.copy": gaussian(2)}, "m/consolidated.safetensors")
    Path("m/part1.safetensors").rename("blob")
    Path("m/part1.safetensors").symlink_to("../blob")
    for source in (index, "m", "m/"):
        assert convert(source, OUT).read_bytes() == save(LAYERS, {"format": "pt"})


@pytest.mark.parametrize("path", ["../x.safetensors", "/etc/hostname", "a/../../x", "..\\x", ""])
def test_an_index_cannot_leave_its_folder(path):
    write_sharded(Path("m"), lambda _: json.dumps({"weight_map": {"a": path}}))
    assert "not a file inside" in error_of("inspect", "m")


def test_a_broken_set_of_shards_is_explained():
    index = write_sharded(Path("m"))
    save_file({}, "m/part2.safetensors")
    assert '"layer.10.weight" is not in "part2.safetensors"' in error_of("inspect", "m")
    Path("m/part1.safetensors").unlink()
    assert '"part1.safetensors" is missing' in error_of("inspect", "m")
    index.write_text(json.dumps({"weight_map": {"a": index.name}}))
    assert "cannot be an index" in error_of("inspect", "m")
    index.unlink()
    assert "several sets of weights" in error_of("inspect", "m")


def test_a_folder_is_written_as_the_hub_lays_it_out():
    write_sharded(Path("m"))
    Path("m/config.json").write_text('{"a": 1}')
    Path("m/pytorch_model.bin").write_text("other weights")
    Path("m/onnx").mkdir()
    assert '"onnx/", "pytorch_model.bin"' in run("convert", "m", "out/", "--max-shard-size", "5kB").stderr
    shards = [f"model-0000{i}-of-00003.safetensors" for i in (1, 2, 3)]
    assert sorted(p.name for p in Path("out").iterdir()) == ["config.json", *shards, "model.safetensors.index.json"]
    assert Path("out/config.json").read_text() == '{"a": 1}'
    index = json.loads(Path("out/model.safetensors.index.json").read_text())
    assert index == {"metadata": {"total_size": 12000}, "weight_map": {n: shards[i // 5] for i, n in enumerate(LAYERS)}}
    assert_identical({n: load_file(f"out/{file}")[n] for n, file in index["weight_map"].items()}, LAYERS)
    assert "config.json" in run("convert", "m", OUT).stderr


def test_a_folder_of_one_file_has_no_index():
    np.savez("in.npz", **LAYERS)
    run("convert", "in.npz", "out/", "--max-shard-size", "1GiB")
    assert [p.name for p in Path("out").iterdir()] == ["model.safetensors"]
    assert read_metadata("out/model.safetensors") == {"format": "pt"}


def test_shards_go_beside_a_file_name_and_can_be_replaced():
    save_file(LAYERS, IN)
    for dtype in ("f32", "f64"):
        run("convert", IN, OUT, "--max-shard-size", "1", "--dtype", dtype)
    assert len(list(Path().glob("out*"))) == 13
    merged = load_file(convert("out.safetensors.index.json", Path("merged.safetensors")))
    assert_identical(merged, {name: array.astype("f8") for name, array in LAYERS.items()})

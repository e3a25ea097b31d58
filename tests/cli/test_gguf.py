import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from judges.arrays import assert_identical, assert_same_floats, gaussian, random_bits
from judges.gguf_files import BLOCKS, finish, handmade, key, random_blocks, read_keys, read_tensors, string
from judges.models import write_model
from judges.programs import convert, error_of, inspect, run
from judges.safetensors_files import read_metadata

IN, OUT, ST = Path("in.gguf"), Path("out.gguf"), Path("out.safetensors")
PLAIN = {dtype: random_bits(dtype, (2, 3, 5)) for dtype in ["f2", "f4", "f8", "i1", "i2", "i4", "i8"]}
F32 = ("w", (2,), 0, np.array([1, 2], "f4").tobytes())


def write_sample(path, alignment=None, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for kind, value in [
        *[(f"uint{bits}", 2**bits - 1) for bits in (8, 16, 32, 64)],
        *[(f"int{bits}", -(2 ** (bits - 1))) for bits in (8, 16, 32, 64)],
        ("float32", 0.1),
        ("float64", 0.1),
        ("bool", True),
        ("string", "é\n"),
    ]:
        getattr(writer, f"add_{kind}")(kind, value)
    writer.add_array("tokens", ["a", "", "\0"])
    writer.add_array("scores", [0.5, -1.0])
    for name, array in PLAIN.items():
        writer.add_tensor(name, array)
    finish(writer)
    return path


@pytest.mark.parametrize("alignment", [None, 8, 4096])
def test_a_copy_is_gguf_pys_own_bytes(alignment):
    assert convert(write_sample(IN, alignment), OUT).read_bytes() == IN.read_bytes()


def test_big_endian_becomes_little():
    big = write_sample(Path("big.gguf"), endianess=gguf.GGUFEndian.BIG)
    assert convert(big, OUT).read_bytes() == write_sample(IN).read_bytes()


@pytest.mark.parametrize(
    ("encoding", "layout"),
    [
        ("q4_0", "H16B"),
        ("q5_1", "2HI16B"),
        ("q8_0", "H32B"),
        ("q4_k", "2H140B"),
        ("q6_k", "208BH"),
        ("q8_k", "I256B16H"),
        ("iq2_xs", "33H8B"),
        ("iq4_xs", "2H132B"),
        ("mxfp4", "17B"),
    ],
)
def test_big_endian_blocks_are_swapped_field_by_field(encoding, layout):
    block = BLOCKS[encoding]
    little = random_blocks(IN, encoding, 4).tobytes()
    big = b"".join(struct.pack(">" + layout, *fields) for fields in struct.iter_unpack("<" + layout, little))
    Path("big.gguf").write_bytes(handmade([("w", (2, 2 * block.values), block.code, big)], order=">"))
    assert convert("big.gguf", OUT).read_bytes() == IN.read_bytes()


def test_awkward_metadata_is_kept_exactly():
    def array(code, *items):
        return struct.pack("<IQ", code, len(items)) + b"".join(items)

    keys = [
        key("empty", 9, array(6)),
        key("nested", 9, array(9, array(0, b"\1"), array(8, string("x")), array(9))),
        key(b"\xff", 8, string(b"\xfe\0")),
        key("nan", 6, struct.pack("<I", 0x7FA00001)),
    ]
    IN.write_bytes(handmade([F32, ("scalar", (), 26, b"1234")], keys))
    assert convert(IN, OUT).read_bytes() == IN.read_bytes()
    assert inspect(IN)["metadata"] == {"empty": [], "nested": [[1], ["x"], []], "\ufffd": "\ufffd\0", "nan": "NaN"}
    assert "U+FFFD" in error_of("convert", IN, ST)
    assert "U+FFFD" in run("convert", IN, ST, "--allow-inexact").stderr


def test_typed_values_reach_safetensors_as_json():
    metadata = read_metadata(convert(write_sample(IN, 64), ST))
    expected = {"uint64": str(2**64 - 1), "float32": "0.1", "bool": "true", "string": "é\n", "scores": "[0.5, -1.0]"}
    assert expected.items() <= metadata.items()
    assert_identical(load_file(ST), PLAIN)
    assert read_keys(convert(ST, OUT))["general.alignment"] == 64


@pytest.mark.parametrize("alignment", ["../x", "24", str(1 << 32)])
def test_another_formats_bad_alignment_is_the_files_fault_and_can_be_set(alignment):
    save_file(PLAIN, ST, {"general.alignment": alignment})
    assert f'power of two, not "{alignment}"; set it' in error_of("convert", ST, OUT)
    assert read_keys(convert(ST, OUT, "--metadata", "general.alignment=64"))["general.alignment"] == 64


@pytest.mark.parametrize("encoding", sorted(set(BLOCKS) - {"q8_1", "q8_k", "q1_0", "q2_0", "mxfp4", "nvfp4"}))
def test_blocks_decode_as_in_gguf_py(encoding):
    data = random_blocks(IN, encoding)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(data, gguf.GGMLQuantizationType(BLOCKS[encoding].code))
    assert_same_floats(load_file(convert(IN, ST))["w"], expected)


@pytest.mark.parametrize("encoding", BLOCKS)
def test_blocks_are_listed_and_copied(encoding):
    data = random_blocks(IN, encoding, 4)
    shape = [2, 2 * BLOCKS[encoding].values]
    (listed,) = inspect(IN)["tensors"]
    assert listed.items() >= {"name": "w", "shape": shape, "dtype": "f32", "encoding": encoding}.items()
    assert (listed["nbytes"], listed["ggml_type"]) == (data.size, BLOCKS[encoding].code)
    assert convert(IN, OUT).read_bytes() == IN.read_bytes()


def test_missing_padding_at_the_end_is_fine():
    IN.write_bytes(handmade([F32])[:-24])
    assert load_file(convert(IN, ST))["w"].tolist() == [1, 2]
    IN.write_bytes(handmade(keys=[key("a", 0, b"\7")]).rstrip(b"\0"))
    assert inspect(IN)["metadata"] == {"a": 7}


def test_an_unknown_type_leaves_the_others_readable():
    IN.write_bytes(handmade([("forked", (4, 7), 139, b"?"), F32]))
    assert [t["encoding"] for t in inspect(IN)["tensors"]] == ["unknown", "f32"]
    assert '"forked" has the unknown type 139' in error_of("convert", IN, OUT)
    assert convert(IN, OUT, "--exclude", "forked").read_bytes() == handmade([F32])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (handmade([F32, F32]), 'two tensors are named "w"'),
        (handmade([("a", (9,), 0, bytes(32)), F32]), '"a" and "w" overlap'),
        (handmade(keys=[key("a", 0, b"\0")] * 2), '"a" appears twice'),
        (handmade(keys=[key("a", 13, b"\0")]), "unknown type 13"),
        (handmade(keys=[key("general.alignment", 4, struct.pack("<I", 24))]), "power of two"),
        (handmade([("w", (2, 16), 8, bytes(34))]), "multiple of 32"),
        (handmade([("w", (2**40, 2**40), 0, b"")]), "impossible shape"),
        (b"GGUF\1\0\0\0" + bytes(16), "version 1"),
        (b"GGUF\4\0\0\0" + bytes(16), "version 4"),
    ],
)
def test_a_bad_header_is_explained(data, words):
    IN.write_bytes(data)
    assert words in error_of("inspect", IN)


def test_an_empty_tensor_may_lie_anywhere():
    place = struct.pack("<I2QIQ", 2, 32, 0, 0, 2**64 - 4096)
    IN.write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 1, 0) + string("w") + place + bytes(31))
    assert_identical(load_file(convert(IN, ST)), {"w": np.zeros((0, 32), "f4")})


def test_what_ggml_refuses_is_written_on_request():
    save_file({"n" * 64: gaussian(1), "deep": gaussian(1, 2, 1, 2, 1)}, ST)
    messages = run("convert", ST, OUT, "--allow-inexact").stderr
    assert "63 bytes" in messages
    assert "4 dimensions" in messages
    assert_identical({t.name: t.data for t in gguf.GGUFReader(OUT).tensors}, load_file(ST))


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_gguf_pys_splits_are_merged(small_first_shard):
    write_sample(Path("split.gguf"), split_max_tensors=3, small_first_shard=small_first_shard)
    first, second, *_ = sorted(Path().glob("split-*"))
    assert convert(first, OUT).read_bytes() == write_sample(IN).read_bytes()
    assert first.name in error_of("inspect", second)
    second.write_bytes(first.read_bytes())
    assert "is not file 2" in error_of("inspect", first)
    second.unlink()
    assert f'"{second}" is missing' in error_of("inspect", first)


def test_our_splits_are_whole_ggufs():
    run("convert", write_sample(IN, 64), OUT, "--max-shard-size", 400)
    parts = sorted(Path().glob("out*"))
    assert [part.name for part in parts] == [f"out-0000{i}-of-00003.gguf" for i in (1, 2, 3)]
    assert read_keys(parts[2]) == {"general.alignment": 64, "split.no": 2, "split.count": 3, "split.tensors.count": 7}
    assert {name: t for part in parts for name, t in read_tensors(part).items()} == read_tensors(IN)
    assert convert(parts[0], OUT).read_bytes() == IN.read_bytes()


@pytest.mark.parametrize("names", [["m.gguf.part1of2", "m.gguf.part2of2"], ["m.gguf-split-a", "m.gguf-split-b"]])
def test_plain_cuts_are_joined(names):
    data = write_sample(IN).read_bytes()
    Path(names[0]).write_bytes(data[:-333])
    Path(names[1]).write_bytes(data[-333:])
    assert convert(names[0], OUT).read_bytes() == data


def test_quantize_takes_each_matrix_whose_rows_fit():
    tensors = {
        "fits": gaussian(3, 2, 64),
        "odd": gaussian(2, 48),
        "vector": gaussian(64),
        "ints": np.ones((2, 32), "i4"),
    }
    save_file(tensors, ST)
    assert '"odd"' in run("convert", ST, OUT, "--quantize", "q8_0", "--dtype", "f16").stderr
    assert read_tensors(OUT) == {
        "fits": ("q8_0", gguf.quantize(tensors["fits"], gguf.GGMLQuantizationType.Q8_0).tobytes()),
        "odd": ("f16", tensors["odd"].astype("f2").tobytes()),
        "vector": ("f16", tensors["vector"].astype("f2").tobytes()),
        "ints": ("i32", tensors["ints"].tobytes()),
    }


def test_a_model_keeps_its_norms_and_gets_its_label():
    convert(write_model(IN), OUT, "--dtype", "f16")
    assert {("norm" in name, kind) for name, (kind, _) in read_tensors(OUT).items()} == {(True, "f32"), (False, "f16")}
    assert read_keys(OUT)["general.file_type"] == 1


def test_requantizing_has_to_be_asked_for():
    convert(write_model(IN), OUT, "--quantize", "Q8_0")
    assert "--allow-requantize" in error_of("convert", OUT, "again.gguf", "--quantize", "Q4_K", "--pure")
    convert(OUT, Path("again.gguf"), "--quantize", "Q4_K", "--pure", "--allow-requantize")
    assert read_tensors(Path("again.gguf"))["output.weight"][0] == "q4_k"


def test_raw_moves_a_models_tensors_through_a_folder():
    run("convert", write_model(IN), "folder/", "--raw")
    Path("folder/config.json").write_text("{}")
    assert "--raw" in error_of("convert", "folder", OUT)
    assert read_tensors(convert("folder", OUT, "--raw")) == read_tensors(IN)


def test_a_label_is_never_left_wrong():
    IN.write_bytes(handmade([("w", (2, 32), 1, bytes(128))], [key("general.file_type", 4, struct.pack("<I", 1))]))
    assert read_keys(convert(IN, OUT, "--quantize", "Q8_0"))["general.file_type"] == 7
    assert read_keys(convert(IN, OUT, "--dtype", "f64")) == {}
    assert "no tensor to quantize" in run("convert", IN, OUT, "--quantize", "Q4_K").stderr

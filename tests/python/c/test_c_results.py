"""What the C API reads and writes, judged by gguf-py, safetensors and NumPy."""

import ctypes
import errno
import json
import re
from pathlib import Path

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load, load_file, save_file

from judges import checkpoints, sbs_files
from judges.arrays import NUMPY_DTYPES, assert_identical, gaussian, random_bits
from judges.c_api import CALLBACKS, CONSTANTS, ApiError, call, find, new, read, settings, shape_of, take
from judges.gguf_files import BLOCKS, finish, handmade, read_keys, read_tensors
from judges.models import random_importance, write_imatrix, write_model
from judges.programs import inspect, run

NO_RELEASE = CALLBACKS["ferry_release"]()
ITEM_DTYPES = {0: "u1", 1: "i1", 2: "u2", 3: "i2", 4: "u4", 5: "i4", 6: "f4", 7: "?", 10: "u8", 11: "i8", 12: "f8"}


def capsule_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((f"PyCapsule_{name}", ctypes.pythonapi))


def tensor_of(name, array, encoding="f32"):
    shape = np.array(array.shape, "u8")
    return call("tensor_from_memory", name, -1, encoding, shape, array.ndim, array, array.nbytes, NO_RELEASE, None)


def archive_of(tensors):
    archive = call("archive_new")
    for tensor in tensors:
        call("archive_add_tensor", archive, tensor)
    return archive


def contents(value):
    info = call("value_get_info", value)
    if info.item_type == CONSTANTS["TYPE_STRING"]:
        items = [ctypes.string_at(*call("value_string_at", value, i)).decode() for i in range(info.count)]
    else:
        dtype = np.dtype(ITEM_DTYPES[info.item_type])
        items = np.frombuffer(ctypes.string_at(info.items, info.count * dtype.itemsize), dtype).tolist()
    return items if info.is_array else items[0]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    run("convert", write_model(folder / "plain.gguf"), folder / "model.gguf", "--quantize", "Q4_K_M")
    return folder / "model.gguf"


def test_tensors_are_listed_and_read_as_gguf_py_does(model):
    archive, theirs = call("open", str(model), None), gguf.GGUFReader(model).tensors
    assert (call("archive_format", archive), call("archive_tensor_count", archive)) == (b"gguf", len(theirs))
    assert json.loads(take(call("archive_to_json", archive))) == inspect(model)
    for index, expected in enumerate(theirs):
        tensor = call("archive_tensor_at", archive, index)
        info = call("tensor_get_info", tensor)
        assert (info.name.decode(), info.encoding.decode()) == (expected.name, expected.tensor_type.name.lower())
        assert (shape_of(info), info.count) == (tuple(expected.shape[::-1]), expected.n_elements)
        assert (info.ggml_type, info.nbytes, info.scale) == (expected.tensor_type, expected.n_bytes, 1)
        assert (info.file.decode(), info.file_offset) == (str(model), expected.data_offset)
        stored = np.empty(info.nbytes, "u1")
        call("tensor_read", tensor, None, stored, stored.size, None)
        assert stored.tobytes() == expected.data.tobytes()
        assert np.array_equal(read(tensor), gguf.dequantize(expected.data, expected.tensor_type))


@given(st.slices(512), st.slices(256), st.integers(0, 3))
def test_any_box_is_that_of_numpy(model, rows, columns, threads):
    (stored,) = (tensor for tensor in gguf.GGUFReader(model).tensors if tensor.name == "token_embd.weight")
    expected = gguf.dequantize(stored.data, stored.tensor_type)[rows, columns].astype("f2")
    axes = [range(512)[rows], range(256)[columns]]
    ranges = np.array([(max(axis.start, 0), len(axis), axis.step) for axis in axes], "i8")
    archive, values = call("open", str(model), None), np.empty(expected.shape, "f2")
    tensor = find(archive, stored.name)
    call("archive_free", archive)
    call("tensor_read_box", tensor, ranges, 2, "f16", values, values.nbytes, new("read_options", threads=threads))
    call("tensor_free", tensor)
    assert values.tobytes() == expected.tobytes()


def test_metadata_of_every_type_is_that_of_gguf_py():
    writer = gguf.GGUFWriter("keys.gguf", "test")
    for code, dtype in ITEM_DTYPES.items():
        items, kind = np.array([1, 0, 100]).astype(dtype).tolist(), gguf.GGUFValueType(code)
        writer.add_key_value(f"one.{dtype}", items[2], kind)
        writer.add_key_value(f"many.{dtype}", items, gguf.GGUFValueType.ARRAY, kind)
    writer.add_string("nul\0key", "a\0b")
    writer.add_token_list([f"tök\0{i}" for i in range(2000)])
    finish(writer)

    archive, ours = call("open", "keys.gguf", None), {}
    for index in range(call("archive_key_count", archive)):
        key, length, value = call("archive_key_at", archive, index)
        ours[name := ctypes.string_at(key, length).decode()] = contents(value)
        assert json.loads(take(call("value_to_json", value))) == ours[name]
        if name.startswith(("one.", "many.")):
            assert ITEM_DTYPES[call("value_get_info", value).item_type] == name.partition(".")[2]
    assert list(ours.items()) == list(read_keys(Path("keys.gguf")).items())
    assert ctypes.string_at(*call("archive_get_string", archive, "nul\0key", 7)) == b"a\0b"


def test_an_archive_of_the_callers_own_is_read_by_gguf_py_and_safetensors():
    arrays = {"matrix": gaussian(4, 64), "vector": gaussian(7)}
    archive = archive_of(tensor_of(name, array) for name, array in arrays.items())
    call("archive_set_value", archive, "note", -1, call("value_parse", "str", "text", -1))
    address, size, _ = call("archive_write_memory", archive, settings("to=safetensors"))
    assert_identical(load(take(address, size)), arrays)
    call("archive_write", archive, "own.safetensors", None)
    assert safe_open("own.safetensors", "np").metadata()["note"] == "text"

    expected = {"note": "text", "tokens": ["a\0b", ""]}
    texts, lengths = (ctypes.c_char_p * 2)(b"a\0b", None), np.array([3, 0], "i8")
    call("archive_set_value", archive, "tokens", -1, call("value_from_strings", texts, lengths, 2))
    for code, dtype in ITEM_DTYPES.items():
        items = np.array([3, 0]).astype(dtype)
        expected |= {f"one.{code}": items[0], f"many.{code}": items.tolist()}
        call("archive_set_value", archive, f"one.{code}", -1, call("value_from_numbers", code, items, 1, 0))
        call("archive_set_value", archive, f"many.{code}", -1, call("value_from_numbers", code, items, 2, 1))
    call("archive_write", archive, "own.gguf", settings("quantize=Q8_0"))
    assert expected.items() <= read_keys(Path("own.gguf")).items()
    fields = gguf.GGUFReader("own.gguf").fields
    assert all(fields[f"one.{code}"].types + fields[f"many.{code}"].types == [code, 9, code] for code in ITEM_DTYPES)
    blocks = gguf.quantize(arrays["matrix"], gguf.GGMLQuantizationType.Q8_0)
    assert read_tensors(Path("own.gguf"))["matrix"] == ("q8_0", blocks.tobytes())


def test_an_output_of_borrowed_tensors_is_as_private_as_their_file():
    save_file({"w": gaussian(4)}, "secret.safetensors")
    Path("secret.safetensors").chmod(0o600)
    tensor = call("tensor_rename", find(call("open", "secret.safetensors", None), "w"), "v", -1)
    call("archive_write", archive_of([tensor]), "out.npz", None)
    assert Path("out.npz").stat().st_mode & 0o777 == 0o600


def test_the_settings_are_the_flags_of_the_command_line():
    rows = json.loads(take(call("convert_settings")))
    flags = set(re.findall(r"^  +(?:-\w, )?--([a-z-]+)", run("convert", "--help").stdout, re.MULTILINE))
    names = {flag.removeprefix("no-").replace("-", "_") for flag in flags}
    assert {row["name"] for row in rows} == names - {"help", "quiet"}


def test_a_conversion_writes_the_bytes_of_the_command_line_and_reports_them(model):
    source = model.with_name("plain.gguf")
    importance = random_importance(source)
    write_imatrix(Path("imatrix.gguf"), importance)
    texts = ["quantize=Q4_K_S", "imatrix=imatrix.gguf", "tensor_type=attn_v=q8_0", "metadata=a:u8=1", "metadata=b=x=y"]
    flags = [f"--{text.split('=')[0].replace('_', '-')}={text.split('=', 1)[1]}" for text in texts]
    run("convert", source, "expected.gguf", *flags)
    steps = []
    options = settings(*texts, "report", "dry_run=false", on_progress=lambda _, *step: steps.append(step))
    report = json.loads(take(call("convert", str(source), "out.gguf", options)))
    assert Path("out.gguf").read_bytes() == Path("expected.gguf").read_bytes()

    written = gguf.GGUFReader("out.gguf").tensors
    assert report["files"] == [{"path": "out.gguf", "size": Path("out.gguf").stat().st_size}]
    assert [(item["name"], item["to"], item["nbytes"], item["shape"][::-1]) for item in report["tensors"]] == [
        (tensor.name, tensor.tensor_type.name.lower(), tensor.n_bytes, tensor.shape.tolist()) for tensor in written
    ]
    assert all(0 < item["error"]["relative"] < 0.2 for item in report["tensors"] if item["from"] != item["to"])
    assert steps[-1] == (sum(tensor.n_bytes for tensor in written),) * 2

    entries = archive_of(tensor_of(name, array[0]) for name, array in importance.items())
    call("convert", str(source), "memory.gguf", settings("quantize=Q4_K_S", importance=entries))
    call("convert", str(source), "none.gguf", settings("quantize=Q4_K_S"))
    assert read_tensors(Path("memory.gguf")) != read_tensors(Path("none.gguf"))


def test_the_report_of_a_set_and_of_a_fit(model):
    source = str(model.with_name("plain.gguf"))
    report = json.loads(take(call("convert", source, "{quant}.gguf", settings("quantize=Q8_0,Q4_0", "dry_run"))))
    assert [member["destination"] for member in report["members"]] == ["Q8_0.gguf", "Q4_0.gguf"]
    report = json.loads(take(call("convert", source, "fit.gguf", settings("fit=8bpw", "dry_run"))))
    assert report["fit"]["basis"] == "weights"
    assert report["files"][0]["size"] <= report["fit"]["limit"]
    assert not list(Path().iterdir())


def test_a_quantized_checkpoint_is_read_only_as_a_dtype_and_has_its_config():
    layer = checkpoints.fp8_scaled(8, 32)
    archive = call("open", str(layer.write()), None)
    tensor = find(archive, checkpoints.WEIGHT)
    info = call("tensor_get_info", tensor)
    assert (info.encoding, info.ggml_type, info.file, info.file_offset) == (b"fp8", -1, b"", -1)
    assert np.array_equal(read(tensor), layer.decode())
    for encoding in (None, "fp8"):
        with pytest.raises(ApiError, match="UNSUPPORTED"):
            read(tensor, "u1", encoding)
    assert call("archive_attachment_count", archive) == 1
    name = ctypes.string_at(call("archive_attachment_at", archive, 0))
    assert take(*call("archive_read_attachment", archive, name)) == Path("model/config.json").read_bytes()
    parts = call("open", "model", new("open_options", flags=CONSTANTS["OPEN_PARTS"]))
    assert call("archive_tensor_count", parts) == len(layer.parts)


@pytest.mark.parametrize("encoding", ["f32", "bf16"])
@pytest.mark.parametrize("flags", [0, CONSTANTS["READ_NO_VERIFY"]])
def test_a_read_as_a_dtype_applies_the_scale_even_if_that_dtype_is_stored(encoding, flags):
    def encoded(values):
        return values.view("u4") if encoding == "f32" else (values.view("u4") >> 16).astype("u2")

    values, options = np.arange(8, dtype="f4").reshape(2, 4), new("read_options", flags=flags)
    stored, scaled = encoded(values), encoded(values / 2)
    toc = sbs_files.toc({"w": sbs_files.Entry(encoding, values.shape, 0.5)})
    Path("scaled.sbs").write_bytes(sbs_files.container({"w": stored.tobytes(), "toc": toc}))
    tensor = find(call("open", "scaled.sbs", None), "w")
    assert np.array_equal(read(tensor, stored.dtype, None, options), stored)
    assert np.array_equal(read(tensor, stored.dtype, encoding, options), scaled)
    row = np.empty_like(stored[1])
    call("tensor_read_box", tensor, np.array([1, 1, 1], "i8"), 1, encoding, row, row.nbytes, options)
    assert np.array_equal(row, scaled[1])


def test_skipped_items_are_listed_and_make_a_conversion_inexact():
    np.savez("mixed.npz", w=gaussian(3), labels=np.array(["a", "b"]))
    archive = call("open", "mixed.npz", None)
    info = call("archive_skipped_at", archive, 0)
    assert (call("archive_skipped_count", archive), info.name, info.holds_values) == (1, b"labels", 1)
    with pytest.raises(ApiError, match="INEXACT"):
        call("archive_write", archive, "out.safetensors", None)
    warnings = []
    options = settings("allow_inexact", on_warning=lambda _, message: warnings.append(message))
    call("archive_write", archive, "out.safetensors", options)
    assert list(load_file("out.safetensors")) == ["w"]
    assert b"labels" in warnings[0]


def test_a_url_is_read_and_a_refusal_has_its_http_status(web):
    save_file({"w": (values := gaussian(5, 3))}, "w.safetensors")
    assert np.array_equal(read(find(call("open", f"{web.url}/w.safetensors", None), "w")), values)
    for path, expected in {f"{web.url}/absent": ("REMOTE", 404), "absent": ("SYSTEM", errno.ENOENT)}.items():
        with pytest.raises(ApiError) as caught:
            call("open", path, None)
        assert (caught.value.status, caught.value.code) == expected


def test_each_block_type_has_the_numbers_of_gguf():
    for name, block in BLOCKS.items():
        info = call("encoding_get_info", name.upper())
        assert (info.name.decode(), info.ggml_type, info.block_values, info.block_bytes) == (name, *block)
        assert call("encoding_nbytes", name, 3 * block.values) == 3 * block.size
    Path("huge.gguf").write_bytes(handmade([(name, (1,), 0, bytes(4)) for name in "ab"]))
    with pytest.raises(ApiError, match="LIMIT"):
        call("open", "huge.gguf", new("open_options", max_tensors=1))


class Producer:
    """Offers NumPy a struct that the C API made."""

    def __init__(self, managed, name):
        self.managed, self.name = managed, name

    def __dlpack__(self, **_):
        make = capsule_function("New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
        return make(self.managed, self.name, None)

    def __dlpack_device__(self):
        return (1, 0)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
@pytest.mark.parametrize("kind", ["dlpack", "legacy_dlpack"])
def test_dlpack_from_numpy_and_back(dtype, kind):
    name = b"dltensor_versioned" if kind == "dlpack" else b"dltensor"
    array = random_bits(dtype, (4, 6))[::-1, 1::2].T
    capsule = array.__dlpack__(max_version=(1, 0) if kind == "dlpack" else None)
    managed = capsule_function("GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(capsule, name)
    used = b"used_dltensor_versioned" if kind == "dlpack" else b"used_dltensor"
    capsule_function("SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(capsule, used)
    tensor = call(f"tensor_from_{kind}", "w", -1, managed)
    back = np.from_dlpack(Producer(call(f"tensor_to_{kind}", tensor, None, None), name))
    call("tensor_free", tensor)
    assert_identical({"w": back}, {"w": array})


def test_dlpack_maps_a_tensor_if_asked():
    save_file({"w": (values := gaussian(64, 64))}, "mapped.safetensors")
    tensor = find(call("open", "mapped.safetensors", None), "w")
    path, options = str(Path("mapped.safetensors").resolve()), new("read_options", flags=CONSTANTS["READ_MAP"])
    for dtype, expected in {"f64": values.astype("f8"), None: values}.items():
        array = np.from_dlpack(Producer(call("tensor_to_dlpack", tensor, dtype, options), b"dltensor_versioned"))
        assert_identical({"w": array}, {"w": expected})
        assert (path in Path("/proc/self/maps").read_text()) == (dtype is None)


def test_fused_shards_keep_the_blocks_that_gguf_py_reads(model):
    stored = {tensor.name: tensor.data for tensor in gguf.GGUFReader(model).tensors}
    names = ["blk.0.attn_q.weight", "blk.0.attn_k.weight"]
    parts = [new("weight_part", name=name) for name in names]
    loader = call("loader_new", call("open", str(model), None))
    options = new("weight_options", shard=new("shard", rank=1, ranks=2, granularity=64))
    fused = call("loader_concatenate", loader, "qk", -1, (type(parts[0]) * 2)(*parts), 2, 0, options)
    whole = call("loader_request", loader, "token_embd.weight", -1, None)
    weights = call("loader_load", loader, call("backend_mapped", 32), None)
    expected = {fused: np.concatenate([np.split(stored[name], 2)[1] for name in names])}
    for weight, blocks in (expected | {whole: stored["token_embd.weight"]}).items():
        info = call("weights_get_info", weights, weight)
        assert ctypes.string_at(info.data, info.nbytes) == blocks.tobytes()
        buffer = call("weights_buffer_at", weights, info.buffer_index)
        assert buffer.file.decode() == (str(model) if weight == whole else "")
        if weight == whole:
            assert model.read_bytes()[buffer.file_offset + info.offset :].startswith(blocks.tobytes())

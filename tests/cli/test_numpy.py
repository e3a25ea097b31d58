import io
import struct
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save, save_file

from judges.arrays import NUMPY_DTYPES, assert_identical, gaussian, random_bits
from judges.programs import convert, error_of, inspect, peak_memory, run

IN, OUT, ST = Path("in.npz"), Path("out.npz"), Path("out.safetensors")


def npy_bytes(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), **options)
    return file.getvalue()


def npy_with_header(text, data):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode() + data


@given(
    st.sampled_from(NUMPY_DTYPES),
    st.lists(st.integers(0, 5), max_size=5).map(tuple),
    st.sampled_from("<>"),
    st.sampled_from("CF"),
    st.sampled_from([(1, 0), (2, 0), (3, 0)]),
)
def test_npy_output_is_numpys_own_bytes(dtype, shape, byte_order, order, version):
    array = random_bits(dtype, shape)
    stored = array.byteswap().view(array.dtype.newbyteorder()) if byte_order == ">" else array
    Path("in.npy").write_bytes(npy_bytes(np.asarray(stored, order=order), version=version))
    Path("out.npy").unlink(missing_ok=True)
    assert convert("in.npy", Path("out.npy")).read_bytes() == npy_bytes(array)


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("options", [[], ["--compress"]])
def test_every_dtype_in_every_layout(savez, options):
    arrays = {f"{order}{dtype}": random_bits(dtype, (3, 70, 65)) for dtype in NUMPY_DTYPES for order in "CF<>"}
    layouts = {"F": np.asfortranarray, ">": lambda a: a.byteswap().view(a.dtype.newbyteorder())}
    savez(IN, **{name: layouts.get(name[0], np.asarray)(array) for name, array in arrays.items()})
    assert_identical(np.load(convert(IN, OUT, *options)), arrays)
    assert list(np.load(OUT)) == list(arrays)


def test_to_safetensors_keeps_everything_and_adds_nothing():
    arrays = {name: gaussian(2, 3) for name in ["a.npy", "dir/b", "é 雪", "arr_0"]}
    arrays |= {"scalar": np.array(7), "empty": np.zeros((0, 5), "f2")}
    np.savez(IN, **arrays)
    assert convert(IN, ST).read_bytes() == save(arrays)
    assert inspect(ST)["metadata"] == {}


def test_bf16_is_v2():
    array = gaussian(4, 3).astype(ml_dtypes.bfloat16)
    np.savez(IN, w=array, untyped=array.view("V2"))
    assert convert(IN, ST).read_bytes() == save({"w": array, "untyped": array})
    assert "V2" in run("inspect", IN).stdout
    assert convert(ST, Path("w.npy"), "--include", "w").read_bytes() == npy_bytes(array)


def test_one_byte_ml_dtypes():
    np.savez(IN, e5m2=np.array([1.5], ml_dtypes.float8_e5m2), e4m3=np.array([1.5], ml_dtypes.float8_e4m3fn))
    Path("f1.npy").write_bytes(npy_with_header("{'descr': '<f1', 'fortran_order': False, 'shape': (1,)}", b"\x3e"))
    assert np.load(convert("f1.npy", OUT))["tensor"].tolist() == [1.5]
    assert "V1" in run("convert", IN, OUT, "--allow-inexact").stderr
    assert np.load(OUT)["e4m3"].tobytes() == b"\x3c"


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<i2', 'fortran_order': False, 'shape': (3L, 2L), }   \n",
        '{"shape":(3,2, ),"fortran_order":False,"descr":"=i2"}',
        "{u'descr': u'i2', u'fortran_order': False, u'shape': ( 3 , 2 )}\r\n",
    ],
)
def test_other_writers_headers(header):
    Path("in.npy").write_bytes(npy_with_header(header, np.arange(6, dtype="i2").tobytes()))
    assert load_file(convert("in.npy", ST))["tensor"].tolist() == [[0, 1], [2, 3], [4, 5]]


def test_arrays_that_are_not_tensors_are_named_and_skipped():
    others = {
        "objects": np.array([{}], object),
        "words": np.array(["a"]),
        "dates": np.array(["2020"], "M8[ns]"),
        "records": np.zeros(2, [("a]'", "f4", (2,)), ("b", [("c", "i1")])]),
    }
    np.savez(IN, w=gaussian(2), **others)
    assert [other["name"] for other in inspect(IN)["skipped"]] == list(others)
    messages = run("convert", IN, ST, "--allow-inexact").stderr
    assert all(f'"{name}"' in messages for name in others)
    assert list(load_file(ST)) == ["w"]


def test_an_empty_archive():
    np.savez(IN)
    assert convert(IN, ST).read_bytes() == save({})
    assert list(np.load(convert(ST, OUT))) == []


class Pipe(io.RawIOBase):
    """Makes zipfile put the sizes after the data."""

    def __init__(self):
        self.data = b""

    def write(self, data):
        self.data += data
        return len(data)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_rezipped_archive_with_stray_members(method):
    pipe = Pipe()
    with zipfile.ZipFile(pipe, "w", method) as archive:
        archive.comment = b"PK\x05\x06" + bytes(30)
        archive.writestr("weights/", "")
        archive.writestr("weights/a.npy", npy_bytes([1.0]))
        archive.writestr("__MACOSX/weights/._a.npy", "attributes")
        archive.writestr("README.txt", "hello", zipfile.ZIP_BZIP2)
        archive.writestr("bare", npy_bytes([2.0]))
        archive.writestr("cafX.npy", npy_bytes([3.0]))
    IN.write_bytes(pipe.data.replace(b"cafX", "café".encode("cp437")))
    assert "README.txt" in run("convert", IN, ST).stderr
    assert {name: a.item() for name, a in load_file(ST).items()} == {"weights/a": 1, "bare": 2, "café": 3}


def test_more_members_than_plain_zip_counts():
    tensors = {f"t{i}": np.array(i, "i4") for i in range(66_000)}
    save_file(tensors, "in.safetensors")
    with np.load(convert("in.safetensors", OUT)) as archive:
        assert len(archive.files) == len(tensors)
        assert archive["t65999"] == 65999
    assert convert(OUT, ST).read_bytes() == Path("in.safetensors").read_bytes()


def test_zip64_offsets_and_sizes_are_read(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    arrays = {"a": gaussian(9), "b": gaussian(7)}
    np.savez_compressed(IN, **arrays)
    assert b"PK\x06\x06" in IN.read_bytes()
    assert_identical(load_file(convert(IN, ST)), arrays)


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_a_flipped_bit_fails_the_crc(savez, order):
    savez(IN, fine=gaussian(3), w=np.asarray(random_bits("u4", (1200, 1000)), order=order))
    data = bytearray(IN.read_bytes())
    data[len(data) // 2] ^= 1
    IN.write_bytes(data)
    assert '"w.npy": CRC mismatch' in error_of("convert", IN, ST)
    assert not ST.exists()


@pytest.mark.parametrize(
    ("members", "method", "words"),
    [
        ({"a.npy": npy_bytes([1])}, zipfile.ZIP_LZMA, "LZMA"),
        ({"a.npy": npy_bytes([1]), "a": npy_bytes([2])}, zipfile.ZIP_STORED, 'two tensors are named "a"'),
        ({"a.npy": npy_bytes([1, 2])[:-1]}, zipfile.ZIP_DEFLATED, 'truncated: tensor "a"'),
        ({"a.npy": b"something else"}, zipfile.ZIP_STORED, "does not start as an NPY"),
        ({"photo.jpg": b"x"}, zipfile.ZIP_STORED, "no NPY arrays"),
    ],
)
def test_a_bad_archive_is_explained(members, method, words):
    with zipfile.ZipFile(IN, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    assert words in error_of("inspect", IN)


def test_overlapping_members_are_refused():
    with zipfile.ZipFile(IN, "w") as archive:
        archive.writestr("a.npy", npy_bytes([1]))
        archive.filelist.append(archive.filelist[0])
    assert "overlaps" in error_of("inspect", IN)


@pytest.mark.parametrize("name", ["../up", "a\\..\\b", "nul\0"])
def test_names_that_zip_cannot_safely_hold_are_refused(name):
    save_file({name: gaussian(1)}, ST)
    assert "--rename" in error_of("convert", ST, OUT)


def test_npy_takes_one_tensor():
    np.savez(IN, a=[1], b=[2])
    assert "--include" in error_of("convert", IN, "out.npy")


@pytest.mark.parametrize("shape", [(5000, 4099), (5, 4_000_001), (301, 7, 9001)])
def test_a_large_deflated_fortran_array_is_reordered_in_little_memory(shape):
    array = (np.arange(np.prod(shape), dtype="i4") % 1013).reshape(shape[::-1]).T
    with zipfile.ZipFile(IN, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("w.npy", npy_bytes(array))
    for options in ([], ["--compress"]):
        OUT.unlink(missing_ok=True)
        assert peak_memory("convert", IN, OUT, "--threads", 2, *options) < 64 << 20
        assert np.array_equal(np.load(OUT)["w"], array)


def test_a_source_with_nothing_but_objects_is_an_error():
    np.savez(IN, {"w": gaussian(2)})
    assert "pickled Python objects" in error_of("convert", IN, ST)


def test_of_archives_saved_end_to_end_the_last_is_read_as_in_numpy():
    files = [io.BytesIO(), io.BytesIO()]
    np.savez(files[0], a=[1])
    np.savez(files[1], b=[2])
    IN.write_bytes(files[0].getvalue() + files[1].getvalue())
    assert "only the last is read" in run("convert", IN, ST, "--allow-inexact").stderr
    assert_identical(load_file(ST), np.load(IN))

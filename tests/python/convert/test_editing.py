"""`edit` changes the keys that it is asked to, and no other byte."""

import fcntl
import json
import mmap
import os
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import tensorferry as ferry
from judges import safetensors_files
from judges.arrays import gaussian
from judges.folders import write_folder
from judges.gguf_files import finish, handmade, key, read_keys, read_tensors, string
from judges.safetensors_files import entry, read_metadata, read_raw

GGUF, SAFETENSORS = Path("m.gguf"), Path("m.safetensors")
TENSORS = {"b": gaussian(300, 257), "a": gaussian(3, 5)}
both_formats = pytest.mark.parametrize("path", [GGUF, SAFETENSORS], ids=str)


def saved(path):
    ferry.save(path, TENSORS, {"name": "old", "note.a": "1", "note.b": "2"})
    return path


def contents(path):
    """Returns the keys and the tensors, as the format's own library reads them."""
    is_gguf = path.read_bytes().startswith(b"GGUF")
    return (read_keys(path), read_tensors(path)) if is_gguf else (read_metadata(path) or {}, read_raw(path))


@both_formats
def test_keys_are_changed_added_and_removed(path):
    _, tensors = contents(saved(path))
    size = path.stat().st_size
    planned = ferry.edit(path, {"name": "new", "more": "x" * 5000}, remove_metadata="note.*", dry_run=True)
    assert path.stat().st_size == size
    report = ferry.edit(path, {"name": "new", "more": "x" * 5000}, remove_metadata="note.*")
    assert contents(path) == ({"name": "new", "more": "x" * 5000}, tensors)
    removed = {"note.a": ("1", None), "note.b": ("2", None)}
    assert report.changes == planned.changes == {"name": ("old", "new"), "more": (None, "x" * 5000)} | removed
    assert report.size == planned.size == path.stat().st_size
    assert str(report).startswith('change name: str "old" -> "new"\nremove note.a: str "1"\n')
    assert len(str(report)) < 300
    assert os.listdir() == [path.name]


texts = st.text(st.characters(codec="utf-8"), max_size=40)
names = st.sampled_from(["name", "note.a", "note.b", "x", 'q"\\', "é"])


@both_formats
@given(steps=st.lists(st.tuples(st.dictionaries(names, texts), st.sets(names), st.booleans()), max_size=4))
@pytest.mark.filterwarnings("ignore:.*matches no key")
def test_any_edits_agree_with_a_dict(path, steps):
    expected, tensors = contents(saved(path))
    for metadata, removed, pads in steps:
        ferry.edit(path, metadata, remove_metadata=removed, pad_header=pads)
        expected = {name: value for name, value in expected.items() if name not in removed} | metadata
        keys, now = contents(path)
        assert not keys.pop("general.tensorferry.padding", "").strip()
        assert (keys, now) == (expected, tensors)


@both_formats
def test_an_edit_that_changes_nothing_writes_nothing(path):
    before = saved(path).stat()
    with pytest.warns(ferry.ConversionWarning, match='"nothing.\\*" matches no key'):
        assert not ferry.edit(path, {"name": "old"}, remove_metadata=["nothing.*", "name"], pad_header=True).changes
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def odd_gguf(order, version, middle):
    """Returns a GGUF that no conversion could copy, with the packed keys `middle` between its others."""

    def packed(name, code, value):
        return string(name, order) + struct.pack(order + "I", code) + value

    nested = struct.pack(order + "IQ", 9, 2) + struct.pack(order + "IQh", 3, 1, -2) + struct.pack(order + "IQ", 8, 0)
    keys = [packed(b"\xff", 8, string(b"\xc3(\0", order)), packed("nested", 9, nested), packed("bool", 7, b"\x07")]
    keys += [packed(*one) for one in middle] + [packed("nan", 6, b"\x7f\x81\x81\x7f")]
    data = handmade([("z", (4,), 0, b"0123456789abcdef"), ("forked", (2, 256), 137, b"?" * 70)], keys, order)
    return data[:4] + struct.pack(order + "I", version) + data[8:] + b"trailing"


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("version", [2, 3])
def test_every_other_byte_of_a_gguf_stays(order, version):
    numbers = [("list", 9, struct.pack(order + "IQd", 12, 1, 1.5)), ("count", 2, struct.pack(order + "H", 1))]
    GGUF.write_bytes(odd_gguf(order, version, [*numbers, ("gone", 0, b"\1"), ("text", 8, string("a", order))]))
    ferry.edit(GGUF, {"list": [0.1, 2], "count": 258, "text": "b" * 50, "nan": "NaN"}, remove_metadata="gone")
    numbers = [("list", 9, struct.pack(order + "IQdd", 12, 2, 0.1, 2)), ("count", 2, struct.pack(order + "H", 258))]
    assert GGUF.read_bytes() == odd_gguf(order, version, [*numbers, ("text", 8, string("b" * 50, order))])


@pytest.mark.parametrize("alignment", [8, 64, 8192])
@pytest.mark.parametrize("pads", [False, True])
def test_a_ggufs_alignment_stays(alignment, pads):
    writer = gguf.GGUFWriter(GGUF, "other")
    writer.add_custom_alignment(alignment)
    for name, array in TENSORS.items():
        writer.add_tensor(name, array)
    finish(writer)
    tensors, start = read_tensors(GGUF), gguf.GGUFReader(GGUF).data_offset
    for length in (9000, 100, 5):
        ferry.edit(GGUF, {"text": "x" * length}, pad_header=pads)
        assert list(read_tensors(GGUF).items()) == list(tensors.items())
        assert not pads or (gguf.GGUFReader(GGUF).data_offset - start) % 4096 == 0
    assert ("general.tensorferry.padding" in read_keys(GGUF)) == (pads and alignment < 4096)
    for change in ({"metadata": {"general.alignment": 32}}, {"remove_metadata": "general.alignment"}):
        with pytest.raises(ferry.UnsupportedError, match="`convert` can change that key"):
            ferry.edit(GGUF, allow_inexact=True, **change)


def test_a_gguf_with_no_tensors_and_no_padding():
    GGUF.write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + key("a", 0, b"\1"))
    ferry.edit(GGUF, {"b": "text"})
    assert read_keys(GGUF) == {"a": 1, "b": "text"}


def test_safetensors_data_moves_by_whole_blocks_and_comes_back():
    save_file(TENSORS, SAFETENSORS, {"z": "1", "a": 'é\n"', "m": ""})
    original = SAFETENSORS.read_bytes()
    for length in (1, 4000, 9000, 3):
        ferry.edit(SAFETENSORS, {"text": "x" * length})
        assert (SAFETENSORS.stat().st_size - len(original)) % 4096 == 0
        assert SAFETENSORS.stat().st_size < len(original) + length + 4096 + 20
    ferry.edit(SAFETENSORS, remove_metadata="text")
    assert SAFETENSORS.read_bytes() == original
    ferry.edit(SAFETENSORS, remove_metadata="*")
    assert read_metadata(SAFETENSORS) is None


def test_a_safetensors_header_keeps_its_order_and_its_unknown_fields():
    header = {"z": entry("U8", [2], 2, 4) | {"extra": [1.5, None]}, "__metadata__": {"b": "1", "a": "2"}}
    header["y"] = entry("F8_E4M3", [2], 0, 2)
    SAFETENSORS.write_bytes(safetensors_files.handmade(header, b"abcd"))
    ferry.edit(SAFETENSORS, {"b": [1, 2], "c": True})
    header["__metadata__"] |= {"b": "[1, 2]", "c": "true"}
    data = SAFETENSORS.read_bytes()
    assert (json.dumps(json.loads(data[8:-4])), data[-4:]) == (json.dumps(header), b"abcd")
    with pytest.raises(ferry.InexactError, match="only UTF-8"):
        ferry.edit(SAFETENSORS, {"b": "\udcff"})


@pytest.mark.filterwarnings("ignore:only a folder can carry")
def test_a_quantized_checkpoint_stays_as_it_is_stored():
    ferry.convert(write_folder(hidden_size=128, intermediate_size=128), SAFETENSORS, quantize="fp8")
    keys, tensors = contents(SAFETENSORS)
    ferry.edit(SAFETENSORS, {"license": "mit"})
    assert contents(SAFETENSORS) == (keys | {"license": "mit"}, tensors)
    with pytest.raises(ferry.InexactError, match="quantization_config"):
        ferry.edit(SAFETENSORS, remove_metadata="*")


def test_a_folders_weights_keep_a_format_for_transformers():
    weights = write_folder() / "model.safetensors"
    with pytest.raises(ferry.InexactError, match='no key "format"'):
        ferry.edit(weights, {"a": "b"}, remove_metadata="format")
    ferry.edit(weights, remove_metadata="*")
    assert ferry.edit(weights, {"a": "b"}).changes == {"a": (None, "b"), "format": (None, "pt")}
    Path("t.jinja").write_text("{{ x }}")
    with pytest.raises(ferry.InexactError, match=r"chat_template\.jinja"):
        ferry.edit(weights, chat_template="t.jinja")


def test_a_new_coordinate_system_replaces_the_old_one():
    ferry.save_raster("a.tif", np.zeros((1, 4, 4), "u1"), transform=(10, 0, 0, 0, -10, 0), epsg=32633)
    ferry.convert("a.tif", SAFETENSORS)
    ferry.convert(SAFETENSORS, "converted.safetensors", metadata={"geo.epsg": 32634})
    ferry.edit(SAFETENSORS, {"geo.epsg": 32634})
    assert read_metadata(SAFETENSORS) == read_metadata("converted.safetensors")
    ferry.convert(SAFETENSORS, "b.tif")
    assert ferry.open_raster("b.tif").epsg == 32634


def test_the_first_file_of_a_split_gguf():
    ferry.save(GGUF, TENSORS, {"name": "old"}, max_shard_size=1)
    first, second = sorted(Path().iterdir())
    ferry.edit(first, {"name": "new"})
    assert (ferry.open(first).metadata, len(ferry.open(first))) == ({"name": "new"}, 2)
    with pytest.raises(ferry.UnsupportedError, match="edit the first"):
        ferry.edit(second, remove_metadata="name")
    for change in ({"metadata": {"split.count": 1}}, {"remove_metadata": "split.*"}):
        with pytest.raises(ferry.UnsupportedError, match="how the model is split"):
            ferry.edit(first, allow_inexact=True, **change)
    second.unlink()
    ferry.edit(first, {"name": "alone", "count": 1})
    assert read_keys(first)["name"] == "alone"


def test_a_shard_of_safetensors_is_edited_alone():
    ferry.save(SAFETENSORS, TENSORS, max_shard_size=1)
    with pytest.warns(ferry.ConversionWarning, match="only this shard"):
        ferry.edit("m-00001-of-00002.safetensors", {"a": "b"})
    assert ferry.open("m.safetensors.index.json").metadata == {"a": "b"}
    with pytest.raises(ferry.UnsupportedError, match=r"shard index.*`convert`"):
        ferry.edit("m.safetensors.index.json", {"a": "c"})


def test_what_only_convert_can_change(web):
    np.savez("a.npz", a=np.ones(1))
    for path in ("a.npz", "."):
        with pytest.raises(ferry.UnsupportedError, match="`convert`"):
            ferry.edit(path, {"a": 1})
    with pytest.raises(ValueError, match="is a URL") as refusal:
        ferry.edit(f"{web.url}/m.gguf?token=secret", {"a": 1})
    assert "secret" not in str(refusal.value)
    with pytest.raises(FileNotFoundError):
        ferry.edit("absent.gguf", {"a": 1})


@both_formats
def test_a_damaged_file_is_refused(path):
    os.truncate(saved(path), path.stat().st_size - 100)
    with pytest.raises(ferry.TruncatedError):
        ferry.edit(path, {"a": 1})


@both_formats
def test_a_reader_goes_on_reading_the_old_file(path):
    old = saved(path).read_bytes()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped, ferry.open(path) as lazy:
        ferry.edit(path, {"name": "much longer" * 100})
        assert file.read() == mapped[:] == old
        assert np.array_equal(lazy["b"].numpy(), TENSORS["b"])


@pytest.mark.parametrize("moment", ["first", "last"])
@pytest.mark.parametrize("how", ["written", "replaced"])
def test_another_programs_change_is_not_lost(moment, how):
    theirs = saved(GGUF).read_bytes().replace(b"old", b"odd")

    def interfere(done, total):
        if done == (0 if moment == "first" else total):
            Path("m.gguf" if how == "written" else "other").write_bytes(theirs)
            if how == "replaced":
                Path("other").replace(GGUF)

    with pytest.raises(ferry.Error, match="another program has changed"):
        ferry.edit(GGUF, {"name": "new"}, progress=interfere)
    assert (GGUF.read_bytes(), os.listdir()) == (theirs, [GGUF.name])


def test_two_edits_do_not_run_at_once():
    with saved(GGUF).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(ferry.Error, match="locked"):
            ferry.edit(GGUF, {"name": "new"})
    assert ferry.edit(GGUF, {"name": "new"}).changes


def test_cancelling_at_the_last_moment_changes_nothing():
    old = saved(GGUF).read_bytes()
    with pytest.raises(ZeroDivisionError):
        ferry.edit(GGUF, {"name": "new"}, progress=lambda done, total: 1 / (total - done))
    assert (GGUF.read_bytes(), os.listdir()) == (old, [GGUF.name])


def test_permissions_and_the_owner_stay():
    saved(GGUF).chmod(0o640)
    if os.geteuid() == 0:
        os.chown(GGUF, 1234, 5678)
    before = GGUF.stat()
    ferry.edit(GGUF, {"name": "new"})
    assert (GGUF.stat().st_mode, GGUF.stat().st_uid, GGUF.stat().st_gid) == (0o100640, before.st_uid, before.st_gid)


def test_extended_attributes_stay_and_none_is_inherited():
    # A folder's default access control list, which lets the user 1234 read each new file.
    rules = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *rule) for rule in rules)
    try:
        os.setxattr(saved(GGUF), "user.origin", b"\0hub")
        os.setxattr(saved(SAFETENSORS), "system.posix_acl_access", access)
        os.setxattr(".", "system.posix_acl_default", access)
    except (OSError, AttributeError):
        pytest.skip("there are no extended attributes here")
    for path in (GGUF, SAFETENSORS):
        before = {name: os.getxattr(path, name) for name in os.listxattr(path)}
        ferry.edit(path, {"name": "new"})
        assert {name: os.getxattr(path, name) for name in os.listxattr(path)} == before


@both_formats
def test_holes_stay_holes(path):
    size = 1 << 30
    head = safetensors_files.handmade({"w": entry("I8", [size], 0, size)})
    head = handmade([("w", (size,), 24, b"")]) if path == GGUF else head
    with path.open("wb") as file:
        file.write(head + b"\1")
        file.seek(len(head) + size // 2)
        file.write(b"\2")
        file.truncate(len(head) + size)
    ferry.edit(path, {"name": "x" * 77})
    assert path.stat().st_blocks * 512 < 1 << 24
    tensor = ferry.open(path)["w"]
    assert [tensor[at : at + 2].numpy().tolist() for at in (0, size // 2 - 1, size - 2)] == [[1, 0], [0, 2], [0, 0]]


@pytest.mark.parametrize("count", [3_000_001, 18_000_001], ids=["through the cache", "straight to the disk"])
def test_data_of_several_pieces(count):
    values = np.arange(count, dtype="i4")
    ferry.save(GGUF, {"w": values})
    for length in (77, 77 + 4096, 5):  # The data moves on by a part of a page, then by a whole one, and then back.
        ferry.edit(GGUF, {"name": "x" * length})
        assert read_tensors(GGUF)["w"][1] == values.tobytes()


def test_links():
    Path("soft").symlink_to(saved(GGUF))
    Path("hard").hardlink_to(GGUF)
    with pytest.warns(ferry.ConversionWarning, match="1 other hard link"):
        ferry.edit("soft", {"name": "new"})
    assert Path("soft").is_symlink()
    assert [read_keys(name)["name"] for name in (GGUF, "hard")] == ["new", "old"]


@pytest.mark.parametrize("blob", ["5e" * 32, "sha256-" + "5e" * 32, f"SHA256E-s12--{'5e' * 32}.gguf"])
def test_a_caches_blob_is_never_changed(blob):
    old = saved(GGUF).rename(blob).read_bytes()
    GGUF.symlink_to(blob)
    for path in (GGUF, blob):
        with pytest.raises(ferry.UnsupportedError, match="hash of its contents"):
            ferry.edit(path, {"name": "new"}, allow_inexact=True)
    assert GGUF.read_bytes() == old


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write any file")
def test_a_file_that_is_read_only():
    saved(GGUF).chmod(0o444)
    with pytest.raises(PermissionError):
        ferry.edit(GGUF, {"name": "new"})


def test_the_library_reads_a_header_that_is_only_metadata():
    SAFETENSORS.write_bytes(safetensors_files.handmade({}))
    ferry.edit(SAFETENSORS, {"a": "b"})
    assert (safetensors.deserialize(SAFETENSORS.read_bytes()), read_metadata(SAFETENSORS)) == ([], {"a": "b"})

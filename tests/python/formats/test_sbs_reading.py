"""Reading SBS files that the tests make from the format's description."""

import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorferry as ferry
from judges.arrays import gaussian
from judges.programs import inspect, run
from judges.sbs_files import PREFIXES, TOKENIZER, Entry, container, decode, toc, words, write_hollow
from tensorferry import sbs

LAYER = (64, 0, 96, 4, 2, 32, 0, 0, 0, 1, 1, 0, 0, 0)
VIT_LAYER = (1152, 0, 4304, 16, 16, 72, 0, 1, 0, 1, 0, 2, 0, 0)


def config(*later, model=7, wrapping=0, layer=LAYER):
    """The fields up to norm_num_groups, and then `later`."""
    return words((1, "tiny", model, wrapping, 3, 0, 64, 384, 64, 0, 50.0, 30.0, 0, 0, 0, [layer], [8], 1, *later))


def blob(encoding, count):
    values = gaussian(count) / 8
    if encoding in ("f32", "bf16"):
        return values.tobytes() if encoding == "f32" else values.view("u2")[1::2].tobytes()
    return ferry.quantize(values, encoding).tobytes()


def one_tensor(**others):
    return {"w": blob("sfp", 6), **others, "toc": toc({"w": Entry("sfp", (2, 3), 1)})}


@pytest.mark.parametrize("version", ["v1", "v1-padded", "v2"])
@pytest.mark.parametrize("prefixed", [False, True])
def test_every_generation_with_a_table(version, prefixed):
    entries = {f"{e}_{scale}": Entry(e, (3, 111), scale) for e in PREFIXES for scale in (1, 0.3)}
    keys = {name: PREFIXES[entry.encoding] * prefixed + name for name, entry in entries.items()}
    blobs = {keys[name]: blob(entry.encoding, 333) for name, entry in entries.items()}
    table = {"toc": toc({keys[name]: entry for name, entry in entries.items()})}
    others = {"config": config(), "tokenizer": TOKENIZER}
    file = ferry.open(container(blobs | (table | others if prefixed else others | table), version))
    assert (file.format, list(file), dict(file.attachments)) == ("sbs", list(entries), {"tokenizer.model": TOKENIZER})
    assert (file.metadata["sbs.model_dim"], file.metadata["sbs.layer_configs.heads"]) == (64, [4])
    for name, (encoding, shape, scale) in entries.items():
        tensor = file[name]
        assert (tensor.encoding, tensor.shape, tensor.nbytes) == (encoding, shape, len(blobs[keys[name]]))
        assert tensor.dtype == ("bf16" if name == "bf16_1" else "f32")
        expected = decode(encoding, blobs[keys[name]], 333) * np.float32(scale)
        assert tensor.numpy("f32").tobytes() == expected.tobytes()
        assert np.array_equal(tensor.numpy(copy=None).ravel(), expected)


@given(st.sampled_from(list(PREFIXES)), st.sampled_from([1, 2.5]), st.slices(7), st.slices(256))
def test_slices_are_numpys(encoding, scale, rows, columns):
    for width in 256, 203:
        data = blob(encoding, 7 * width)
        tensor = ferry.open(container({"w": data, "toc": toc({"w": Entry(encoding, (7, width), scale)})}))["w"]
        expected = (decode(encoding, data, 7 * width) * np.float32(scale)).reshape(7, width)[rows, columns]
        assert np.array_equal(tensor[rows, columns].numpy("f32"), expected)
        assert np.array_equal(pickle.loads(pickle.dumps(tensor[rows, columns])).numpy("f32"), expected)


def test_bare_names_may_look_like_prefixed_ones():
    entries = {"Foo": Entry("f32", (1, 2), 1), "Fscales": Entry("f32", (1, 2), 1), "Bias": Entry("bf16", (1, 4), 1)}
    data = container(dict.fromkeys(entries, bytes(8)) | {"config": config(), "toc": toc(entries)})
    assert list(ferry.open(data)) == list(entries)


def test_with_no_table_scales_go_by_layer_and_kind():
    names = ["linear_w_10", "qkv_ein_2", "pre_att_ns_2", "gating_ein_2", "att_ein_10", "att_ein_2"]
    blobs = {f"${name}": b"\x78" for name in names} | {"Fscales": struct.pack("<5f", 2, 3, 4, 5, 6)}
    loaded = ferry.load(container(blobs, "v1"))
    assert {name: values.tolist() for name, values in loaded.items()} == dict(
        zip(names, [[6], [3], [1], [4], [5], [2]], strict=True)
    )
    with pytest.raises(ferry.FormatError, match="4 scales for the 5 tensors"):
        ferry.open(container(blobs | {"Fscales": bytes(16)}, "v1"))


def test_what_is_no_tensor_is_named():
    file = ferry.open(container({"2w": blob("nuq", 300), "Fscales": bytes(4), "sold": b"x", "config": b""}, "v1"))
    assert (file["w"].shape, list(file), set(file.skipped)) == ((300,), ["w"], {"Fscales", "sold"})
    file = ferry.open(container(one_tensor(extra=b"x", tokenizer=b"unavailable")))
    assert (list(file.skipped), list(file.attachments), file.metadata) == (["extra"], [], {})


def test_a_published_model_with_no_table_gets_its_shapes_and_config():
    sizes = {"Bc_embedding": 2 * 256000 * 2304, "Bc_final_norm": 2 * 2304}
    for i in range(26):
        sizes |= {f"$att_ein_{i}": 2048 * 2304, f"$qkv_ein_{i}": 4096 * 2304, f"Bpre_att_ns_{i}": 2 * 2304}
        sizes |= {f"$gating_ein_{i}": 2 * 9216 * 2304, f"$linear_w_{i}": 9216 * 2304}
    write_hollow("2b-it-sfp.sbs", sizes)
    file = ferry.open("2b-it-sfp.sbs")
    assert (file["att_ein_25"].shape, file["c_final_norm"].shape, file.metadata) == ((18432, 256), (1, 2304), {})
    assert "qkv_ein_{0..25}" in file.describe()
    with pytest.warns(ferry.ConversionWarning, match="Gemma2_2B, as tuned for chat"):
        ferry.convert(file, "new.sbs", dry_run=True)
    assert not run("convert", "2b-it-sfp.sbs", "new.sbs", "--dry-run", "--metadata", "sbs.wrapping=1").stderr
    assert (
        "no layers" not in run("convert", "2b-it-sfp.sbs", "new.sbs", "--dry-run", "--metadata", "sbs.model=3").stderr
    )


def test_configs_of_every_date():
    def read(*later, **fields):
        return sbs.SbsReader(container(one_tensor(config=config(*later, **fields)))).config

    loose = read(1152, 256, 108, [VIT_LAYER], 14, 448, model=11, wrapping=2)
    assert loose == read((1152, 256, 108, 14, 448, [VIT_LAYER]), model=11, wrapping=2)
    assert (loose.wrapping, loose.vit_config.image_size) == (sbs.PromptWrapping.PALIGEMMA, 448)
    assert loose.vit_config.layer_configs[0].type == sbs.LayerAttentionType.kVit
    assert read(0, 0, 0, [], 14, 224) == read() == read((0, 0, 0, 14, 224, [], 1), 1, 1, 1, [])
    assert read(layer=(*LAYER[:11], 1)).layer_configs[0].type == sbs.LayerAttentionType.kGriffinRecurrentBlock

    later = config((0, 0, 0, 14, 224, [], 1), 1, 1, 106, ["att_ein"], 1, 42, model=99, wrapping=2)
    file = ferry.open(container(one_tensor(config=later)))
    assert [file.metadata[f"sbs.{key}"] for key in ("model", "wrapping", "use_global_timescale")] == [99, 2, True]
    assert "config" in file.skipped


def test_inspect_shows_scales_and_a_folder_finds_its_file():
    Path("model").mkdir()
    Path("model/tokenizer.spm").write_bytes(TOKENIZER)
    Path("model/old.sbs").write_bytes(container({"w": bytes(6), "toc": toc({"w": Entry("sfp", (2, 3), 1.75)})}))
    assert inspect("model")["tensors"] == [
        {"name": "w", "shape": [2, 3], "dtype": "f32", "encoding": "sfp", "nbytes": 6, "scale": 1.75}
    ]
    assert "sfp * 1.75" in run("inspect", "model").stdout
    assert ferry.open(ferry.convert("model", to="sbs")).attachments["tokenizer.model"] == TOKENIZER


def test_a_tensor_that_cannot_be_read_spares_the_others():
    table = toc({"2n": Entry("nuq", (1, 2304), 1), "$w": Entry("sfp", (1, 1), 1)}) + words(("d", 5, 8, 1, 1, 1))
    file = ferry.open(container({"2n": bytes(2304), "$w": b"\x78", "d": bytes(8), "toc": table}, "v1"))
    assert file["w"].numpy().tolist() == [[1]]
    for name, reason in ("n", "before February 2025"), ("d", "type 5"):
        with pytest.raises(ferry.UnsupportedError, match=reason):
            file[name].numpy()


def with_place(offset, size):
    data = bytearray(container({"Fa": bytes(4), "Fb": bytes(4)}, "v1"))
    struct.pack_into("<QQ", data, 64, offset, size)
    return data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (container(one_tensor())[:-1], "truncated"),
        (container(one_tensor(), "v1")[:-1], "truncated"),
        (container(one_tensor())[:256] + container(one_tensor()), "says that it has 65536 bytes"),
        (b"SBS\n" + struct.pack("<IQ", 2**32 - 1, 64) + bytes(48), "does not fit"),
        (with_place(256, 4), "does not lie"),
        (with_place(512, 2**64 - 256), "does not lie"),
        (container({"Fa": b"1234", "Fb": b"1234"}, "v1").replace(b"Fb", b"Fa"), "two blobs"),
        (container({"Fa": b"1234", "$a": b"1"}), "two tensors"),
        (container({"Fa": b"123"}), "3 bytes"),
        (container({"2a": bytes(150)}), "150 bytes"),
        (container(one_tensor() | {"w": bytes(5)}), "needs 6 bytes"),
        (container({"toc": one_tensor()["toc"]}), "has no blob"),
        (container(one_tensor() | {"toc": one_tensor()["toc"] * 2}), "listed twice"),
        (container(one_tensor() | {"toc": one_tensor()["toc"][:-4]}), "table of contents is damaged"),
        (container(one_tensor() | {"toc": words(("w", 3))}), "ends before its shape"),
        (container(one_tensor() | {"toc": toc({"w": Entry("sfp", (2, 3), np.nan)})}), "not finite"),
        (container(one_tensor(config=config()[:-8])), "config is damaged"),
        (container({"$linear_w_0": b"x", "Fscales": struct.pack("<f", np.inf)}), "not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(data, message):
    with pytest.raises(ferry.FormatError, match=message):
        ferry.open(data)


def test_limits():
    for limits in ferry.Limits(max_tensors=1), ferry.Limits(max_header_size=50):
        with pytest.raises(ferry.LimitError):
            ferry.open(container(one_tensor()), limits=limits)


@pytest.mark.filterwarnings("ignore::tensorferry.ConversionWarning")
def test_unknown_fields_of_the_config_are_not_lost_in_a_new_sbs_file():
    later = container(one_tensor(config=config((0, 0, 0, 14, 224, [], 1), 1, 1, 106, ["att_ein"], 1, 42)))
    for source in later, ferry.convert(later, to="safetensors"):
        with pytest.raises(ferry.InexactError, match="fields of a later"):
            ferry.convert(source, to="sbs")
        assert not ferry.open(ferry.convert(source, to="sbs", allow_inexact=True)).skipped

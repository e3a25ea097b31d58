"""Converting to SBS. A reader in NumPy judges the files."""

import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import tensorferry as ferry
from judges import sbs_files
from judges.arrays import gaussian
from judges.programs import convert, error_of, peak_memory, run, simd_targets
from tensorferry import sbs

ERRORS = {"sfp": 0.04, "nuq": 0.11, "i8": 0.01}


def saved(tensors, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ferry.ConversionWarning)
        return ferry.save(None, tensors, to="sbs", **options)


@given(
    st.sampled_from(list(ERRORS)),
    st.lists(st.integers(9, 40), min_size=2, max_size=3),
    st.sampled_from(["f8", "f4", ml_dtypes.bfloat16]),
    st.sampled_from([0.01, 0.3, 5, 1e30]),
    st.sampled_from("CF"),
)
def test_matrices_are_quantized_with_gemma_cpps_scale(codec, shape, dtype, spread, order):
    values = (gaussian(*shape) * spread).astype(dtype, order=order)
    data = saved({"w": values, "norm": gaussian(5)}, quantize=codec)
    entries, decoded = sbs_files.read(data)
    exact = values.astype("f4").reshape(-1, shape[-1])
    scale = 1 if codec == "i8" else max(1, np.abs(exact).max() / np.float32(1.875))
    assert entries == {"w": (codec.replace("i8", "sbs_i8"), exact.shape, scale), "norm": ("f32", (1, 5), 1)}
    assert np.linalg.norm((decoded["w"] - exact.astype("f8")) / spread) < ERRORS[codec] * np.sqrt(exact.size) * 1.3
    assert np.array_equal(ferry.load(data)["w"], decoded["w"])
    if codec != "nuq":
        shrunk = exact * np.float32(1 / float(scale))
        expected = ferry.quantize(shrunk if codec == "i8" else shrunk.clip(-1.875, 1.875), codec)
        assert sbs_files.blobs_of(data)["w"] == expected.tobytes()


@pytest.mark.parametrize("peak", [1.9, 1.95, 2, float(np.finfo("f4").max)])
@pytest.mark.parametrize("codec", ["sfp", "nuq"])
def test_no_large_value_becomes_zero_or_infinite(codec, peak):
    back = ferry.load(saved({"w": np.float32([[peak, -peak]])}, quantize=codec))["w"]
    np.testing.assert_allclose(back, [[peak, -peak]], rtol=3e-7)


@pytest.mark.parametrize("codec", ERRORS)
def test_the_bytes_are_the_same_from_any_source_on_any_target(codec):
    values = gaussian(701, 523)
    save_file({"w": values}, "in.safetensors")
    np.savez_compressed("in.npz", w=np.asfortranarray(values))
    np.savez_compressed("rows.npz", w=values)
    ferry.save_raster("in.tif", values, tile_size=256)
    expected = saved({"w": values}, quantize=codec, threads=1)
    for source, *options in ["in.npz"], ["rows.npz"], ["in.tif", "--rename", "image=w"]:
        assert convert(source, Path("out.sbs"), "--quantize", codec, *options).read_bytes() == expected
    for target in simd_targets():
        assert (
            convert("in.safetensors", Path("out.sbs"), "--quantize", codec.upper(), simd=target).read_bytes()
            == expected
        )


def test_loose_tensors_arrive_exactly_with_a_config_that_claims_no_model():
    tensors = {"a": gaussian(2, 3), "b": gaussian(4, 5).astype(ml_dtypes.bfloat16), "c": gaussian(2, 2).astype("f2")}
    data = saved(tensors)
    entries, values = sbs_files.read(data)
    assert [entry.encoding for entry in entries.values()] == ["f32", "bf16", "f32"]
    assert all(np.array_equal(values[name], array.astype("f4")) for name, array in tensors.items())
    blobs = sbs_files.blobs_of(data)
    assert blobs["tokenizer"] == b"unavailable"
    empty = (1, "", 0, 1, 2, 0, 0, 0, 0, 0, 0.0, 0.0, 0, 0, 0, [], [], 1, (0, 0, 0, 14, 224, [], 1), 1, 1, 1, [])
    assert blobs["config"] == sbs_files.words(empty)
    assert {entry.encoding for entry in sbs_files.read(saved(tensors, dtype="bf16"))[0].values()} == {"bf16"}


def test_what_changes_is_reported():
    save_file(
        {"cube": gaussian(2, 3, 4), "row": gaussian(4), "dust": gaussian(2, 2) * 1e-9}, "in.safetensors", {"k": "v"}
    )
    said = run("convert", "in.safetensors", "out.sbs", "--quantize", "sfp", "--allow-inexact").stderr
    for part in '[2, 3, 4] to [6, 4], in "cube"', '[1, n], in "row"', 'left out: "k"', 'zero, in "dust"':
        assert part in said


@pytest.mark.parametrize(
    ("codec", "values"),
    [
        ("sfp", np.full(256, 1e-9)),
        ("nuq", np.full(256, 1e-9)),
        ("sfp", np.append(np.full(255, 0.02), 1e6)),
        ("i8", np.full(256, 0.0015)),
    ],
)
def test_values_that_vanish_are_refused(codec, values):
    with pytest.raises(ferry.InexactError, match='became zero, in "w"'):
        ferry.save(None, {"w": values.astype("f4")[None]}, to="sbs", quantize=codec)
    with pytest.warns(ferry.ConversionWarning, match='became zero, in "w"'):
        data = ferry.save(None, {"w": values.astype("f4")[None]}, to="sbs", quantize=codec, allow_inexact=True)
    assert not ferry.load(data)["w"][0, :255].any()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ferry.quantize(np.float32([1e-9, *[0] * 255, *gaussian(256) / 8]), codec)


def test_a_model_is_not_quantized_around_a_nan():
    blobs = sbs_files.blobs_of(tiny_model()) | {"c_final_norm": np.full(8, np.nan, "f4").tobytes()}
    data = sbs_files.container(blobs)
    assert ferry.convert(data, to="sbs") == data
    with pytest.raises(ferry.Error, match='"c_final_norm" holds a NaN'):
        ferry.convert(data, to="sbs", quantize="sfp")


def test_the_report_counts_the_scale():
    values = gaussian(50, 50) * 100
    report = ferry.save("out.sbs", {"w": values}, quantize="nuq", report=True)
    assert report.errors["w"].max_abs == np.abs(ferry.load("out.sbs")["w"].astype("f8") - values).max()
    assert report.files == {"out.sbs": Path("out.sbs").stat().st_size}


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("seventeen_chars_x", gaussian(2, 2), "17 bytes.*--rename.*Gemma folder"),
        ("gewicht_ä", gaussian(2, 2), "ASCII"),
        ("", gaussian(2, 2), "ASCII"),
        ("toc", gaussian(2, 2), "for itself"),
        ("w", gaussian(0, 2), "no empty tensors"),
        ("w", np.float32([[1, np.nan]]), "NaN"),
        ("w", np.float32([[1, -np.inf]]), "infinity"),
        ("w", np.arange(4), "i64.*--exclude"),
        ("w", np.ones(4), "--dtype f32"),
        ("w", np.broadcast_to(np.float32(1), (1 << 16, 1 << 16)), "32 bits"),
    ],
)
@pytest.mark.parametrize("codec", ERRORS)
def test_what_sbs_cannot_hold_is_refused_by_name(codec, name, values, message):
    Path("out.sbs").write_bytes(b"old")
    with pytest.raises(ferry.Error, match=f'"{name}".*{message}|{message}.*"{name}"|"{name}" for itself'):
        ferry.save("out.sbs", {"good": gaussian(2, 2), name: values}, quantize=codec)
    assert [path.read_bytes() for path in Path().iterdir()] == [b"old"]


def test_the_number_of_tensors_is_bounded():
    for count, message in (0, "at least one"), (16380, "at most 16,379"):
        with pytest.raises(ferry.UnsupportedError, match=message):
            saved({f"t{i}": np.float32([[1]]) for i in range(count)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("out.sbs --quantize q4_k", "sfp, nuq, i8"),
        ("out.gguf --quantize sfp", "write a .sbs"),
        ("out.safetensors --quantize nuq", "write a .sbs"),
        ("out.sbs --dtype f16", "cannot hold f16"),
        ("out.sbs --quantize sfp --imatrix x", "for GGUF"),
        ("out.sbs --quantize sfp --tensor-type w=q8_0", "sfp, nuq, i8"),
        ("out.sbs --max-shard-size 1GB", "no shards"),
    ],
)
def test_wrong_usage(arguments, message):
    assert message in error_of("convert", "absent.safetensors", *arguments.split(), status=2)


def tiny_model():
    config = sbs.ModelConfig("gemma2-2b-sfp-it", model_dim=8, vocab_size=16, num_layers=1, attention_window_sizes=[4])
    config.layer_configs = [sbs.LayerConfig(model_dim=8, ff_hidden_dim=12, heads=2, kv_heads=1, qkv_dim=4)]
    tensors = {"c_embedding": gaussian(16, 8), "c_final_norm": gaussian(1, 8), "linear_w_0": gaussian(96)}
    return saved(tensors | {"ffw_out_b_0": gaussian(8)}, metadata=config.to_metadata())


def test_a_model_keeps_what_gemma_cpp_needs():
    def encodings(**options):
        return [tensor.encoding for tensor in ferry.open(ferry.convert(tiny_model(), to="sbs", **options)).values()]

    assert ferry.open(tiny_model())["linear_w_0"].shape == (8, 12)
    assert encodings(quantize="sfp", dtype="bf16") == ["sfp", "bf16", "sfp", "f32"]
    assert encodings(quantize="nuq", token_embedding_type="bf16") == ["bf16", "f32", "nuq", "f32"]
    assert encodings(quantize="sfp", tensor_type={"^linear": "i8"}) == ["sfp", "f32", "sbs_i8", "f32"]
    assert sbs.SbsReader(ferry.convert(tiny_model(), to="sbs", quantize="nuq")).config.weight == sbs.Type.kNUQ


def test_types_that_gemma_cpp_aborts_on_are_refused():
    metadata = ferry.open(tiny_model()).metadata
    for names, options in (["qkv_ein_0"], {}), (["gating1_w_0", "gating2_w_0"], {"tensor_type": {"gating2": "sfp"}}):
        tensors = {name: gaussian(16, 8) for name in names}
        with pytest.raises(ferry.InexactError, match=names[-1]):
            saved(tensors, metadata=metadata, quantize="nuq", **options)
        assert (
            list(ferry.open(saved(tensors, metadata=metadata, quantize="nuq", allow_inexact=True, **options))) == names
        )


def test_the_older_layout_of_nuq_is_recognized():
    def split_file(groups):
        tables = groups[:, :16].tobytes()
        return sbs_files.container({"2w": tables + bytes(-len(tables) % 64) + groups[:, 16:].tobytes()}, "v1")

    groups = ferry.quantize(gaussian(5000 * 256) / 8, "nuq").reshape(-1, 144)
    expected = ferry.dequantize(groups.ravel(), "nuq")
    for data in split_file(groups), sbs_files.container({"2w": groups.tobytes()}, "v1"):
        assert np.array_equal(ferry.load(data)["w"], expected)
        assert np.array_equal(ferry.open(data)["w"][300:999].numpy(), expected[300:999])
    with pytest.raises(ferry.Error, match="before February 2025"):
        ferry.load(split_file(groups[:9]))


def test_a_model_comes_back_whole_from_a_folder():
    blobs = sbs_files.blobs_of(tiny_model()) | {"tokenizer": sbs_files.TOKENIZER}
    Path("in.sbs").write_bytes(sbs_files.container(blobs))
    run("convert", "in.sbs", "folder/")
    assert Path("folder/tokenizer.model").read_bytes() == sbs_files.TOKENIZER
    assert sorted(load_file("folder/model.safetensors")) == sorted(ferry.open("in.sbs"))
    back = sbs_files.blobs_of(convert("folder", Path("out.sbs")).read_bytes())
    assert back | {"toc": b""} == blobs | {"toc": b""}

    Path("folder/config.json").write_text("{}")
    assert "--raw" in error_of("convert", "folder", "out.sbs")
    assert "sbs.model" in error_of("convert", "in.sbs", "out.sbs", "--metadata", "sbs.model:str=gemma")


def test_quantized_tensors_are_copied_and_requantized_only_on_request():
    data = saved({"w": gaussian(3, 96) * 9}, quantize="nuq")
    values = ferry.load(data)["w"]
    assert ferry.convert(data, to="sbs", quantize="nuq") == ferry.convert(data, to="sbs") == data
    with pytest.raises(ferry.Error, match="already nuq"):
        ferry.convert(data, to="sbs", quantize="sfp")
    assert ferry.convert(data, to="sbs", quantize="sfp", allow_requantize=True) == saved({"w": values}, quantize="sfp")
    with pytest.raises(ferry.Error, match="outside the range"):
        ferry.quantize(ferry.open(data)["w"], "nuq")

    for source in ferry.open(data)["w"], ferry.open(saved({"w": gaussian(3001, 96) / 9}, quantize="i8"))["w"]:
        importance = np.arange(96, dtype="f4")
        assert np.array_equal(*(ferry.quantize(w, "q4_0", importance) for w in (source, source.numpy())))


@pytest.mark.parametrize("codec", ["sfp", "i8"])
def test_memory_does_not_grow_with_the_tensor(codec):
    ferry.save("in.safetensors", {"w": np.broadcast_to(gaussian(8191) * 3, (8192, 8191))})
    assert peak_memory("convert", "in.safetensors", "out.sbs", "--quantize", codec, "--threads", 2) < 32 << 20
    assert peak_memory("convert", "out.sbs", "back.npy", "--threads", 2) < 32 << 20


@pytest.mark.parametrize("count", range(1, 8))
def test_the_older_layout_of_a_short_nuq_tensor(count):
    groups = ferry.quantize(gaussian(count * 256) / 8, "nuq").reshape(-1, 144)
    expected = ferry.dequantize(groups.ravel(), "nuq")
    assert np.array_equal(ferry.load(sbs_files.container({"2w": groups.tobytes()}, "v1"))["w"], expected)
    split = sbs_files.container(
        {"2w": groups[:, :16].tobytes() + bytes(-16 * count % 64) + groups[:, 16:].tobytes()}, "v1"
    )
    if count == 4:
        assert np.array_equal(ferry.load(split)["w"], expected)
    else:
        with pytest.raises(ferry.Error, match=r"before February 2025|no nuq tensor has"):
            ferry.load(split)


@pytest.mark.parametrize("has_table", [True, False])
def test_an_unknown_blob_stops_a_conversion_unless_it_is_excluded(has_table):
    values = gaussian(1, 4)
    blobs = sbs_files.blobs_of(saved({"w": values})) if has_table else {"Fw": values.tobytes()}
    # Scales that apply to no tensor hold none of the file's values.
    Path("in.sbs").write_bytes(sbs_files.container(blobs | {"extra": b"1234", "Fscales": bytes(4)}))
    assert '"extra" would be left out' in error_of("convert", "in.sbs", "out.safetensors")
    assert not Path("out.safetensors").exists()
    for options in ["--exclude", "extra"], ["--allow-inexact"]:
        assert load_file(convert("in.sbs", Path("out.safetensors"), *options))["w"].tobytes() == values.tobytes()

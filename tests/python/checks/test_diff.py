"""diff, against NumPy."""

import json
import math
import pickle
from pathlib import Path

import gguf
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from ml_dtypes import bfloat16

import tensorferry as ferry
from judges import rasters
from judges.arrays import NUMPY_DTYPES, gaussian, random_bits
from judges.folders import FAMILIES, edit_weights, weights_of, write_folder
from judges.programs import CORPUS, convert, error_of, peak_memory, run, simd_targets
from judges.safetensors_files import write_arrays
from judges.samples import SOURCES

A, B = Path("a.safetensors"), Path("b.safetensors")


def one(a, b, **options):
    return ferry.diff({"w": np.asarray(a)}, {"w": np.asarray(b)}, **options).tensors[0]


def printed(*arguments, status=3, **options):
    return json.loads(run("diff", *arguments, "--json", status=status, **options).stdout)


def assert_errors(entry, a, b):
    a, b = a.astype("f8").ravel(), b.astype("f8").ravel()
    assert (entry.max_abs, entry.differing) == (abs(a - b).max(), (a != b).sum())
    assert entry.rmse == pytest.approx(np.sqrt(((a - b) ** 2).mean()), rel=1e-12)
    assert entry.relative == pytest.approx(np.linalg.norm(a - b) / np.linalg.norm(a), rel=1e-12)
    assert entry.cosine == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b), rel=1e-12)


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_against_its_values_in_every_order(kind):
    source = SOURCES[kind]()
    values = ferry.load(source, dtype="f32")
    assert ferry.diff(source, values).equal
    noisy = {name: a + gaussian(*a.shape, seed=7) / 100 for name, a in values.items()}
    np.savez_compressed("deflated.npz", **noisy)
    np.savez("fortran.npz", **{name: np.asfortranarray(a) for name, a in noisy.items()})
    for other in (noisy, "deflated.npz", "fortran.npz"):
        for entry in ferry.diff(source, other).tensors:
            assert_errors(entry, values[entry.name], noisy[entry.name])
        for entry in ferry.diff(other, source).tensors:
            assert_errors(entry, noisy[entry.name], values[entry.name])


def test_the_command_reports_names_shapes_and_errors_worst_first():
    w = gaussian(70, 64)
    write_arrays(A, {"same": w, "near": w, "far": w, "turned": w, "mine": w}, {"note": "a"})
    write_arrays(B, {"same": w, "near": w + 1e-3, "far": w * 2, "turned": w.T.copy(), "yours": w})
    result = printed(A, B)
    assert (result["equal"], result["only_in_a"], result["only_in_b"]) == (False, ["mine"], ["yours"])
    assert [t["name"] for t in result["tensors"]] == ["turned", "far", "near", "same"]
    turned, far, _, same = result["tensors"]
    assert (turned["max_abs"], turned["shape_a"], turned["shape_b"]) == (None, [70, 64], [64, 70])
    assert (far["max_abs"], far["relative"], far["cosine"]) == (abs(w).max(), 1, pytest.approx(1))
    assert (same["equal"], same["max_abs"], same["rmse"], same["cosine"]) == (True, 0, 0, 1)

    text = run("diff", A, B, status=3).stdout
    assert text.startswith("different: 3 of 4 shared tensors, 1 only in A, 1 only in B\n")
    assert text.index("mine") < text.index("yours") < text.index("turned") < text.index("far") < text.index("near")
    assert "same" not in text
    assert text.rstrip() == str(ferry.diff(A, B))
    assert run("diff", A, B, "--include", "same").stdout == "equal: 1 tensor, exactly\n"
    assert "within the tolerances" in run("diff", A, B, "--include", "near", "--atol", "2e-3").stdout
    assert run("diff", A, B, "--rename", "mine=yours", "--include", "yours", "-q").stdout == ""


def test_wrong_calls():
    write_arrays(A, {"w": gaussian(4)})
    for value in ("-1", "nan", "inf", "", "1x"):
        assert "--atol" in error_of("diff", A, A, "--atol", value, status=2)
    assert "No such file" in error_of("diff", A, B)
    assert "leave no tensor" in error_of("diff", A, A, "--include", "x")
    with pytest.raises(ValueError, match="rtol"):
        ferry.diff(A, A, rtol=-1)
    with pytest.raises(TypeError, match="equal"):
        bool(ferry.diff(A, A))
    assert pickle.loads(pickle.dumps(ferry.diff(A, A))).equal


@pytest.mark.parametrize("dtype", [*NUMPY_DTYPES, bfloat16])
def test_any_bits_equal_themselves(dtype):
    values = random_bits(dtype, (5000,))
    assert one(values, values.copy())[1:7] == (True, 0, 0, 0, 1, 0)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8"])
def test_values_that_are_not_finite(dtype):
    def of(*values):
        return np.array(values, dtype)

    assert one(of(np.nan, np.inf, -0.0), of(-np.nan, np.inf, 0.0)).equal
    for x, y in [(np.nan, 1), (1, np.nan), (np.inf, -np.inf), (np.inf, np.nan), (1, np.inf)]:
        entry = one(of(x, 3, 3), of(y, 1, 1), atol=1e30, rtol=1e30)
        assert (entry.equal, entry.differing, entry.max_abs, entry.rmse) == (False, 1, math.inf, 2)


def test_no_dtype_is_rounded():
    assert one(np.int64([2**62 + 1]), np.int64([2**62])).max_abs == 1
    assert one(np.int64([-(2**62) - 1]), np.int64([-(2**62)])).max_abs == 1
    assert one(np.uint64([2**64 - 1]), np.float64([2**64])).max_abs == 1
    assert one(np.uint64([2**64 - 1]), np.int64([-1])).max_abs == 2**64
    assert one(np.int32([2**24 + 1]), np.float32([2**24])).max_abs == 1
    assert one(np.int64([2**60, -3]), np.float32([2**60, -3])).equal
    assert one([True, False], np.int8([1, 0])).equal
    assert one([1 + 2**-52], np.float32([1])).max_abs == 2**-52
    assert one([3 + 4j], [0.0]).max_abs == 5
    for size in (1e300, 1e-300):
        entry = one([size, size], [size, -size])
        assert (entry.rmse, entry.cosine) == (pytest.approx(size * 2**0.5, rel=1e-15, abs=0), 0)
    assert one([1.7e308], [-1.7e308]).relative == 2
    assert one([0.0], [1.0])[4:6] == (math.inf, 0)
    assert one(np.zeros((0, 3)), np.zeros((0, 3), "i4")).equal


@given(
    arrays.arrays("f4", (2, 37), elements=st.floats(-4, 4, width=32) | st.sampled_from([np.nan, np.inf])),
    st.floats(0, 2),
    st.floats(0, 1),
    st.sampled_from(["f4", "f8"]),
)
def test_tolerances_are_those_of_isclose(pair, atol, rtol, dtype):
    close = np.isclose(*pair.astype("f8"), rtol, atol, equal_nan=True)
    assert one(*pair.astype(dtype), atol=atol, rtol=rtol).differing == (~close).sum()


def test_quantized_blocks_as_gguf_py_decodes_them_on_any_threads_and_target():
    w = gaussian(3000, 512)
    quantized = convert(write_arrays(A, {"w": w}), Path("q.gguf"), "--quantize", "Q4_K")
    stored = gguf.GGUFReader(quantized).tensors[0]
    assert_errors(ferry.diff(A, quantized).tensors[0], w, gguf.dequantize(stored.data, stored.tensor_type))
    first = printed(A, quantized, "--threads", 1)
    assert all(printed(A, quantized, "--threads", 5, simd=target) == first for target in simd_targets())


@pytest.mark.filterwarnings("ignore::tensorferry.ConversionWarning")
@pytest.mark.parametrize(("family", "ending"), [*((f, "gguf") for f in FAMILIES), ("gemma2", "sbs"), ("gemma3", "sbs")])
def test_a_folder_is_matched_to_its_model(family, ending):
    folder = write_folder(family)
    model = convert(folder, Path(f"model.{ending}"))
    assert printed(folder, model, status=0)["equal"]
    assert ferry.diff(model, folder).equal
    assert not ferry.diff(folder, model, raw=True).tensors

    name = "model.layers.1.self_attn.k_proj.weight"
    changed = weights_of()[name].copy()
    changed[5, 7] = 1
    edit_weights({name: changed})
    Path(folder, "tokenizer.json").unlink(missing_ok=True)
    wrong = [(t.name, t.differing) for t in ferry.diff(folder, model).tensors if not t.equal]
    assert wrong == [("blk.1.attn_k.weight" if ending == "gguf" else "qkv2_w_1", 1)]


def test_a_folder_whose_tensors_are_not_the_models():
    model, up = convert(write_folder(), Path("model.gguf")), "model.layers.1.mlp.up_proj.weight"
    edit_weights(
        {"model.norm.weight": None, up: gaussian(2, 2), "score.weight": gaussian(2), "vision_tower.w": gaussian(2)}
    )
    result = ferry.diff("hf", model)
    assert sorted(result.only_in_a) == [up, "score.weight", "vision_tower.w"]
    assert result.only_in_b == ["output_norm.weight", "blk.1.ffn_up.weight"]
    assert [tensor.equal for tensor in result.tensors] == [True] * 19
    for glob in ("model.layers.0.*", "blk.0.*"):
        assert run("diff", "hf", model, "--include", glob).stdout == "equal: 9 tensors, exactly\n"
    assert "give its folder" in run("diff", "hf/model.safetensors", model, status=3).stderr


def test_globs_take_the_names_before_a_rename_too():
    assert not ferry.diff({"m.w": np.eye(2)}, {"w": -np.eye(2)}, include="m.*", rename={"m.": ""}).tensors[0].equal


def test_what_is_no_tensor_is_named():
    np.savez("a.npz", w=1, labels=["x"])
    np.savez("b.npz", labels=["y"])
    assert run("diff", "a.npz", "a.npz").stdout.startswith("equal: 2 tensors, exactly\n")
    assert [(entry.name, entry.equal) for entry in ferry.diff("a.npz", "b.npz").tensors] == [("labels", False)]
    assert ferry.diff("b.npz", "b.npz").equal
    assert list(ferry.diff("a.npz", {"w": np.array(1)}).skipped) == ["labels"]


def test_arrays_of_strings_are_compared():
    np.savez("a.npz", w=1, labels=["x"])
    np.savez_compressed("same.npz", w=1, labels=["x"])
    np.savez("other.npz", w=1, labels=["y"])
    np.savez("renamed.npz", w=1, names=["y"])
    run("diff", "a.npz", "same.npz")
    run("diff", "a.npz", "other.npz", "--atol", "1000", status=3)
    run("diff", "a.npz", "other.npz", "--exclude", "labels")
    run("diff", "a.npz", "renamed.npz", "--rename", "labels=names", status=3)
    run("diff", "other.npz", "renamed.npz", "--rename", "labels=names")


def test_values_that_cannot_be_compared_are_not_called_equal():
    for name, tail in {"a.npy": b"one", "b.npy": b"two"}.items():
        np.save(name, np.arange(3))
        Path(name).write_bytes(Path(name).read_bytes() + tail)
    assert "cannot be compared" in error_of("diff", "a.npy", "b.npy")
    assert run("diff", "a.npy", "b.npy", "--exclude", "tensor.1").stdout.startswith("equal")


def test_pages_and_masks_that_both_have():
    pages = rasters.random_pixels((3, 20, 30), "u1")
    for name, last in {"a.tif": 0, "b.tif": 1}.items():
        pages[2, 0, 0] = last
        tifffile.imwrite(name, pages, photometric="minisblack")
        with rasters.create(f"masked-{name}", (3, 20, 30), "u1") as file:
            file.write_mask(pages[2] != 0)
    assert [t.name for t in ferry.diff("a.tif", "b.tif").tensors if not t.equal] == ["page.2.image"]
    assert [t.name for t in ferry.diff("masked-a.tif", "masked-b.tif").tensors if not t.equal] == ["mask"]
    assert ferry.diff("masked-a.tif", convert("masked-a.tif", Path("cog.tif"))).equal
    assert ferry.diff(ferry.open_raster("a.tif", page=1), ferry.open_raster("b.tif", page=1)).equal
    assert ferry.diff(ferry.open("a.tif")["image"], pages[:1]).equal


def test_models_that_were_stored_in_other_ways():
    folder = write_folder("gemma2")
    assert ferry.diff(folder, convert(folder, Path("raw.gguf"), "--raw")).equal
    model, sbs = convert(folder, Path("model.gguf")), convert(folder, Path("model.sbs"))
    assert ferry.diff(model, sbs, atol=1e-7).equal

    with ferry.open(model) as file:
        ferry.save("untied.gguf", {**file, "output.weight": file["token_embd.weight"]})
    assert ferry.diff(folder, "untied.gguf").equal

    stacked = ferry.load(sbs)
    for i in range(2):
        stacked[f"qkv_ein_{i}"] = np.concatenate([stacked.pop(f"qkv{j}_w_{i}") for j in (1, 2)])
        stacked[f"gating_ein_{i}"] = np.concatenate([stacked.pop(f"gating{j}_w_{i}") for j in (1, 2)])
        stacked[f"att_ein_{i}"] = stacked.pop(f"att_w_{i}").reshape(64, 4, 32).transpose(1, 0, 2).reshape(-1, 32)
    ferry.save("stacked.sbs", stacked)
    assert ferry.diff(folder, "stacked.sbs").equal


@pytest.mark.skipif(not (CORPUS / "sbs").exists(), reason="there is no corpus")
@pytest.mark.parametrize("model", ["tiny_gemma2", "tiny_gemma3"])
def test_the_files_of_gemma_cpp_against_their_folder(model):
    folder = CORPUS / "sbs" / model
    for file in folder.glob("*.sbs"):
        result = ferry.diff(folder, file)
        assert not result.only_in_a + result.only_in_b
        assert min(tensor.cosine for tensor in result.tensors) > 0.99


def test_what_a_format_cannot_store_is_no_difference():
    write_arrays(A, {"w": gaussian(20, 32)})
    for other in ("out.npy", "out.tif"):
        assert [(t.name, t.equal) for t in ferry.diff(A, convert(A, Path(other))).tensors] == [("w", True)]
    write_arrays(A, {"row": gaussian(8), "stack": gaussian(2, 3, 8), "matrix": gaussian(4, 8)})
    assert ferry.diff(convert(A, Path("out.sbs")), A).equal
    assert not ferry.diff("out.sbs", ferry.load(A) | {"matrix": gaussian(8, 4)}).equal
    assert ferry.diff({"x": np.eye(2)}, {"y": np.eye(2)}).only_in_b == ["y"]


def test_rasters_in_other_tiles():
    pixels = rasters.random_pixels((3, 700, 2100), "u2")
    rasters.write("tiles.tif", pixels, 256, compress="zstd")
    pixels[2, 699, 2099] ^= 4
    rasters.write("strips.tif", pixels, compress="lzw", interleave="band")
    assert [(t.differing, t.max_abs) for t in ferry.diff("tiles.tif", "strips.tif").tensors] == [(1, 4)]


def test_damage_on_either_side_is_an_error():
    np.savez("good.npz", w=gaussian(1000))
    data = bytearray(Path("good.npz").read_bytes())
    data[2000] ^= 1
    Path("bad.npz").write_bytes(data)
    assert "CRC" in error_of("diff", "good.npz", "bad.npz")
    assert "CRC" in error_of("diff", "bad.npz", "good.npz")


def test_it_streams():
    np.savez_compressed("a.npz", w=np.zeros(1 << 26, "f4"))
    assert peak_memory("diff", "a.npz", "a.npz", "--threads", 2) < 32 << 20
    run("diff", "a.npz", "a.npz", env={"TMPDIR": "/absent"})


def test_urls(web):
    write_arrays(A, {"w": gaussian(2000, 512)})
    assert ferry.diff(f"{web.url}/{A}", f"{web.url}/{convert(A, Path('b.npz'))}").equal

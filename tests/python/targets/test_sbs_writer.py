"""tensorferry.sbs, as scripts for gemma.cpp use it."""

import copy
import errno
import pickle
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensorferry as ferry
from judges import sbs_files
from judges.arrays import gaussian
from judges.programs import peak_memory_of
from tensorferry import sbs
from tensorferry.sbs import CompressorMode, Model, ModelConfig, SbsWriter, TensorInfo, Type

pytestmark = pytest.mark.filterwarnings("error")
SMALL = gaussian(300) / 8


@pytest.fixture(params=[CompressorMode.NO_TOC, CompressorMode.WITH_TOC, "out.sbs"])
def writer(request):
    return SbsWriter(request.param)


def finish(writer, config=None):
    config = config or ModelConfig()
    writer.write(config, "") if writer._path else writer.write_with_config("out.sbs", config)
    return sbs_files.read(Path("out.sbs").read_bytes())


def blobs(path="out.sbs"):
    return sbs_files.blobs_of(Path(path).read_bytes())


def insert_each_kind(writer):
    info = TensorInfo()
    info.name, info.axes, info.shape = "foo", [0], [300]
    writer.insert("foo", SMALL, Type.kSFP, info, 1.0)
    writer.insert_sfp("bar", SMALL)
    writer.insert_nuq("baz", SMALL)
    writer.insert_bf16("qux", SMALL)
    writer.insert_float("quux", SMALL)


@pytest.mark.parametrize("mode", [CompressorMode.NO_TOC, CompressorMode.WITH_TOC])
def test_blobs_come_in_the_order_of_the_calls(mode):
    Path("tokenizer.model").write_bytes(sbs_files.TOKENIZER)
    writer = SbsWriter(mode)
    writer.add_scales([])
    writer.add_tokenizer("tokenizer.model")
    writer.add_scales([1.5, 2])
    insert_each_kind(writer)
    assert writer.debug_num_blobs_added() == 7
    assert writer.write("out.sbs") == writer.write_with_config("same.sbs", None) == 0
    assert list(blobs()) == ["tokenizer", "Fscales", "$foo", "$bar", "2baz", "Bqux", "Fquux"]
    assert (blobs()["tokenizer"], blobs()["Fscales"]) == (sbs_files.TOKENIZER, struct.pack("<2f", 1.5, 2))
    assert len(blobs()["2baz"]) == 32 + 150
    assert blobs() == blobs("same.sbs")

    with pytest.warns(ferry.ConversionWarning, match="apply to none"):
        assert writer.write_with_config("out.sbs", ModelConfig(), legacy=True) == 0
    assert (list(blobs())[-2:], writer.debug_num_blobs_added()) == (["toc", "config"], 9)
    assert np.array_equal(sbs_files.read(Path("out.sbs").read_bytes())[1]["Fquux"], [SMALL])


def test_test_only_counts_insert_and_encodes_the_rest():
    writer = SbsWriter(CompressorMode.TEST_ONLY)
    writer.insert("mock", np.ones(10), Type.kSFP, TensorInfo(shape=[2304, 9216]), 1)
    assert (writer.write("out.sbs"), list(Path().iterdir())) == (0, [])
    insert_each_kind(writer)
    writer.add_scales([1])
    assert (writer.debug_num_blobs_added(), writer.write("out.sbs")) == (6, 0)
    assert list(blobs()) == ["$bar", "2baz", "Bqux", "Fquux", "Fscales"]


def test_shapes_fold_and_scales_are_recorded_or_chosen(writer):
    large = SMALL * 100
    before = large.copy()
    writer.insert("rows", SMALL, Type.kBF16, TensorInfo(shape=[2, 3, 50]), 0.5)
    writer.insert("cols", SMALL, Type.kI8, TensorInfo(shape=[2, 3, 50], cols_take_extra_dims=True), 1)
    writer.insert("large", large, Type.kSFP, TensorInfo(shape=[300]))
    assert np.array_equal(large, before)
    large[:] = 0
    entries, values = finish(writer)
    scale = np.abs(before).max() / np.float32(1.875)
    assert entries == {
        "rows": ("bf16", (6, 50), 0.5),
        "cols": ("sbs_i8", (2, 150), 1),
        "large": ("sfp", (1, 300), scale),
    }
    np.testing.assert_allclose(values["rows"].ravel(), SMALL / 2, rtol=1 / 256)
    np.testing.assert_allclose(values["large"].ravel(), before, rtol=1 / 7)
    reader = sbs.SbsReader("out.sbs")
    assert (reader.find_mat("rows"), reader.find_mat("absent")) == ((6, 50, Type.kBF16, 0.5), None)


def test_flat_inserts_and_listed_scales_become_a_model_that_gemma_cpp_loads(writer):
    config = sbs.config_from_model(Model.GEMMA2_2B)
    config.model_dim, config.seq_len, config.layer_configs = 10, 16, []
    config.add_layer_config(sbs.LayerConfig(ff_hidden_dim=30, heads=3, kv_heads=1, qkv_dim=10))
    writer.insert_sfp("linear_w_0", SMALL)
    writer.insert("att_ein_0", SMALL, Type.kI8)
    writer.add_scales([2, 3])
    assert finish(writer, config)[0] == {"linear_w_0": ("sfp", (10, 30), 3), "att_ein_0": ("sbs_i8", (30, 10), 2)}
    assert list(blobs())[2:] == ["config", "tokenizer", "toc"]
    stored = sbs.SbsReader("out.sbs").config
    assert (stored.weight, stored.num_layers, stored.max_seq_len) == (Type.kSFP, 1, 16)
    assert (config.weight, config.num_layers) == (Type.kUnknown, 0)


def test_scales_that_would_be_lost_are_refused():
    writer = SbsWriter(CompressorMode.NO_TOC)
    writer.insert("linear_w_0", SMALL, Type.kSFP, None, 2.5)
    with pytest.raises(ferry.InexactError, match="lose their scales"):
        writer.write("out.sbs")
    writer.add_scales([4, 5])
    with pytest.raises(ferry.InexactError, match="2 scales for the 1 tensor"):
        writer.write_with_config("out.sbs", ModelConfig())
    assert not Path("out.sbs").exists()


def test_scales_may_be_lost_on_request():
    writer = SbsWriter(CompressorMode.NO_TOC, allow_inexact=True)
    writer.insert("w", SMALL, Type.kSFP, TensorInfo(shape=[300]), 2.5)
    with pytest.warns(ferry.ConversionWarning, match='lose their scales: "w"'):
        writer.write("out.sbs")
    writer.add_scales([4])
    with pytest.warns(ferry.ConversionWarning, match="apply to none"):
        assert finish(writer)[0]["w"].scale == 2.5
    assert blobs()["Fscales"] == struct.pack("<f", 4)


@pytest.mark.parametrize("legacy", [False, True])
def test_a_listed_scale_multiplies_a_chosen_one_and_yields_to_a_given_one(legacy):
    writer = SbsWriter(CompressorMode.WITH_TOC)
    writer.insert_sfp("att_ein_0", [1])
    writer.insert("qkv_ein_0", [1], Type.kSFP, None, 3)
    writer.insert("linear_w_0", [7.5], Type.kSFP)
    writer.add_scales([2, 3, 5])
    writer.write_with_config("out.sbs", ModelConfig(), legacy=legacy)
    assert [tensor.numpy().item() for tensor in ferry.open("out.sbs").values()] == [2, 3, 37.5]
    with pytest.raises(ferry.Error, match='"linear_w_0" is out of range without its scale'):
        writer.write("out.sbs")


def test_a_list_of_scales_hides_no_loss():
    writer = SbsWriter(CompressorMode.NO_TOC, allow_inexact=True)
    writer.insert("linear_w_0", [1], Type.kSFP, None, 2)
    writer.add_scales([2])
    assert writer.write("out.sbs") == 0
    writer.insert("w", [1], Type.kSFP, None, 3)
    with pytest.warns(ferry.ConversionWarning, match='lose their scales: "w"$'):
        writer.write("out.sbs")
    writer.insert_sfp("linear_w_1", [1])
    with pytest.warns(ferry.ConversionWarning) as said:
        writer.write("out.sbs")
    assert "1 scale for the 2 tensors" in str(said[0].message)


@pytest.mark.parametrize(
    ("tensors", "fields", "message"),
    [
        ([("att_ein_0", Type.kNUQ, 1)], {}, "stacked matrices as nuq"),
        ([("gating1_w_0", Type.kSFP, 1), ("gating2_w_0", Type.kBF16, 1)], {}, "one type"),
        ([("c_final_norm", Type.kBF16, 4)], {}, "norms"),
        ([("pre_att_ns_0", Type.kSFP, 1)], {}, "norms"),
        ([("w_999", Type.kSFP, 1)], {}, "from 999"),
        ([("w", Type.kSFP, 1)], {"wrapping": 9}, "an enum"),
        ([("w", Type.kSFP, 1)], {"model": Model.GEMMA_2B}, "no longer runs"),
        ([("w", Type.kSFP, 1)], {"layer_configs": []}, "no layers"),
    ],
)
def test_what_gemma_cpp_would_not_run_is_reported_here_and_by_convert(tensors, fields, message):
    is_wrong = any(scale != 1 for _, _, scale in tensors)
    writer = SbsWriter("out.sbs", allow_inexact=is_wrong)
    for name, kind, scale in tensors:
        writer.insert(name, SMALL, kind, None, scale)
    with pytest.warns(ferry.ConversionWarning, match=message):
        writer.write(ModelConfig("9b-sfp", **fields), "")
    with pytest.warns(ferry.ConversionWarning, match=message):
        ferry.convert("out.sbs", to="sbs", allow_inexact=is_wrong)
    if is_wrong:
        with pytest.raises(ferry.InexactError, match=message):
            ferry.convert("out.sbs", to="sbs")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: w.insert_float("bad", SMALL.reshape(2, -1)), ValueError, "1D and densely packed"),
        (lambda w: w.insert_float("bad", SMALL[::2]), ValueError, "1D and densely packed"),
        (lambda w: w.insert_float("bad", 1.0), ValueError, "1D and densely packed"),
        (lambda w: w.insert_float("bad", []), IndexError, "empty"),
        (lambda w: w.insert_float("bad", [1j]), TypeError, "complex"),
        (lambda w: w.insert_float("bad" + "x" * 14, SMALL), ferry.Error, "17 bytes"),
        (lambda w: w.insert_sfp("bad", [1.95]), ferry.Error, "outside the range"),
        (lambda w: w.insert_nuq("bad", [-2]), ferry.Error, "outside the range"),
        (lambda w: w.insert("bad", [9], Type.kSFP, TensorInfo(), 8), ferry.Error, "outside the range"),
        (lambda w: w.insert("bad", np.append(np.ones(999_999), np.nan), Type.kI8), ferry.Error, "NaN"),
        (lambda w: w.insert("bad", [1], Type.kF64), ValueError, "must be kF32"),
        (lambda w: w.insert("bad", [1], Type.kF32, None, np.inf), ferry.Error, "not finite"),
        (lambda w: w.insert("bad", [1], Type.kF32, None, 1e-50), ferry.Error, "is 0"),
        (lambda w: w.insert("bad", [1], "sfp"), TypeError, "Type.kSFP"),
        (lambda w: w.insert_bf16("bad_before", SMALL), ferry.Error, "inserted before"),
    ],
)
def test_a_refused_insert_names_its_tensor_and_adds_nothing(writer, call, error, message):
    writer.insert_float("bad_before", SMALL)
    with pytest.raises(error, match=message) as raised:
        call(writer)
    assert "bad" in str(raised.value)
    assert writer.debug_num_blobs_added() == 1
    writer.insert_float("after", [1, 2])
    assert list(finish(writer)[0]) == ["bad_before", "after"]


def test_other_types_are_converted(writer):
    for name, data in enumerate([[1, 2], np.arange(1, 4.0, 0.5)[:4:2], np.float16([1, 2]), np.array([1, 2], ">f4")]):
        writer.insert_float(str(name), data)
    assert [values.tolist() for values in finish(writer)[1].values()] == [[[1, 2]]] * 4


def test_only_a_mode_needs_room_for_a_prefix():
    with pytest.raises(ferry.Error, match="holds 15 beside a type prefix"):
        SbsWriter(CompressorMode.NO_TOC).insert_float("sixteen_chars_xx", SMALL)
    writer = SbsWriter()
    writer.insert_float("sixteen_chars_xx", SMALL)
    writer.write(ModelConfig(), "", "out.sbs")
    assert list(ferry.open("out.sbs")) == ["sixteen_chars_xx"]


def test_a_wrong_shape_is_refused_wherever_it_would_be_stored():
    for form in CompressorMode.WITH_TOC, "out.sbs":
        with pytest.raises(ValueError, match="do not fill"):
            SbsWriter(form).insert("w", SMALL, Type.kSFP, TensorInfo(shape=[7]), 1)
    writer = SbsWriter(CompressorMode.NO_TOC)
    writer.insert("w", SMALL, Type.kSFP, TensorInfo(shape=[7]), 1)
    assert writer.write("out.sbs") == 0
    with pytest.raises(ValueError, match="do not fill"):
        writer.write_with_config("out.sbs", ModelConfig())


def test_the_old_file_stays_until_a_new_one_is_whole(writer):
    Path("out.sbs").write_bytes(b"old")
    with pytest.raises(ferry.Error, match="at least one tensor"):
        finish(writer)
    writer.insert_float("w", SMALL)
    with pytest.raises(ferry.FormatError, match="not a SentencePiece model"):
        writer.add_tokenizer("out.sbs")
    with pytest.raises(ferry.Error, match="display_name must be ASCII"):
        finish(writer, ModelConfig(display_name="é"))
    with pytest.raises(ferry.Error, match="model_dim"):
        finish(writer, ModelConfig(model_dim=-1))
    assert [path.read_bytes() for path in Path().iterdir()] == [b"old"]
    assert list(finish(writer)[0]) == ["w"]


def test_a_path_that_cannot_be_written():
    with pytest.raises(FileNotFoundError):
        SbsWriter("absent/out.sbs")
    writer = SbsWriter(CompressorMode.NO_TOC)
    writer.insert_float("w", SMALL)
    with pytest.warns(ferry.ConversionWarning, match="nothing was written"):
        assert writer.write("absent/out.sbs") == errno.ENOENT


def test_threads_may_share_a_writer(writer):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: writer.insert_float(f"t{i}", np.full(50_000, i)), range(40)))
    assert all((values == int(name[1:])).all() for name, values in finish(writer)[1].items())
    assert len(blobs()) == 43


@pytest.mark.parametrize("form", ["'out.sbs'", "sbs.CompressorMode.NO_TOC"])
def test_memory_does_not_grow_with_the_file(form):
    inserts = "[writer.insert_float(str(i), row) for i in range(40)]"
    setup = (
        f"from tensorferry import sbs; import numpy; row = numpy.ones(1 << 20, 'f4'); writer = sbs.SbsWriter({form})"
    )
    assert peak_memory_of(f"{setup}; {inserts}") < 32 << 20


def test_configs():
    config = ModelConfig(Model.GEMMA3_4B, Type.kNUQ, sbs.PromptWrapping.GEMMA_VLM)
    assert config == ModelConfig("gemma3-4b-nuq") == ModelConfig.from_metadata(config.to_metadata())
    assert config == pickle.loads(pickle.dumps(config)) == copy.deepcopy(config)
    assert (config.model_name, config.seq_len, config.specifier()) == ("Gemma3_4B", 32768, "gemma3-4b-nuq")
    assert config.vit_config.layer_configs[26].type is sbs.LayerAttentionType.kVit
    assert ModelConfig("9b-bf16").specifier() == "9b-bf16-it"
    assert sbs.config_from_model(Model.GRIFFIN_2B).num_tensor_scales == 140
    for wrong in "gemma2-2b", "gemma2-2b-sfp-it-pt", "gemma9-sfp", "9b-sfp-x":
        with pytest.raises(ValueError, match="the models are"):
            ModelConfig(wrong)
    assert sbs.model_from_config(config) == Model.GEMMA3_4B
    assert (sbs.model_from_config(sbs.vit_config(config)), sbs.vit_config(config).seq_len) == (Model.UNKNOWN, 4096)
    with pytest.raises(TypeError, match="a Model, a Type"):
        ModelConfig(Model.GEMMA2_2B)
    with pytest.raises(AttributeError):
        config.modle_dim = 1
    with pytest.raises(ValueError, match="no model"):
        sbs.config_from_model(Model.UNKNOWN)

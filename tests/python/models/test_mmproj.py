"""--mmproj: the options, the files and the refusals. tests/peers/towers has what llama.cpp computes from the files."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import tensorferry as ferry
from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of, write_folder, write_multimodal
from judges.gguf_files import read_keys
from judges.programs import error_of, run

MODEL, MMPROJ = Path("model.gguf"), Path("mmproj.gguf")
PAIR = ["hf", MODEL, "--mmproj", MMPROJ]
TOWER = "vision_tower.vision_model."


@pytest.fixture(autouse=True)
def _folder():
    write_multimodal()


def encodings(path=MMPROJ):
    return {name: tensor.encoding for name, tensor in ferry.open(path).items()}


def test_without_the_option_one_warning_says_how_to_get_the_tower():
    assert run("convert", "hf", "text.gguf", "--quiet").stderr.count("--mmproj FILE") == 1
    assert "model.gguf and mmproj.gguf" in run("convert", *PAIR).stderr
    assert MODEL.read_bytes() == Path("text.gguf").read_bytes()
    assert "--mmproj" not in run("convert", "hf", "model.sbs", "--allow-inexact").stderr


def test_python_writes_the_pair_and_the_folder():
    report = ferry.convert("hf", MODEL, mmproj=MMPROJ, mmproj_type="F16")
    assert report.files == {str(path): path.stat().st_size for path in (MMPROJ, MODEL)}
    assert len(report.tensors) == len(weights_of())
    ferry.convert("hf", MODEL, mmproj=MMPROJ)
    ferry.convert(MODEL, "back/", mmproj=MMPROJ)
    back = weights_of("back")
    assert back.keys() == weights_of().keys()
    for name, array in weights_of().items():
        np.testing.assert_allclose(back[name].astype("f4"), array.astype("f4"), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "matrix"),
    [
        ("", "bf16"),
        ("--quantize Q4_K_M", "bf16"),
        ("--quantize F16", "f16"),
        ("--dtype f32", "f32"),
        ("--quantize Q4_K_M --mmproj-type q8_0", "q8_0"),
        ("--dtype f32 --mmproj-type F16", "f16"),
    ],
)
def test_only_the_matrices_of_the_layers_change_their_type(options, matrix):
    assert run("convert", *PAIR, *options.split(), "--quiet").stderr == ""
    types = encodings()
    assert types["v.blk.0.attn_q.weight"] == matrix
    plain = ["v.patch_embd.weight", "v.position_embd.weight", "v.blk.0.attn_q.bias", "mm.input_projection.weight"]
    assert {types[name] for name in plain} == {"f32"}


def test_metadata_goes_to_the_file_that_it_is_about():
    edits = ["general.name=Both", "clip.vision.image_std=[1, 2, 3]", "gemma3.context_length=99"]
    run("convert", *PAIR, *[part for edit in edits for part in ("--metadata", edit)])
    model, mmproj = ferry.open(MODEL).metadata, ferry.open(MMPROJ).metadata
    assert (model["general.name"], mmproj["general.name"]) == ("Both", "Both")
    assert (model["gemma3.context_length"], list(mmproj["clip.vision.image_std"])) == (99, [1, 2, 3])
    assert "clip.vision.image_std" not in read_keys(MODEL)
    assert "gemma3.context_length" not in read_keys(MMPROJ)


def test_the_model_may_have_shards_and_the_mmproj_another_folder():
    Path("towers").mkdir()
    for mmproj in (MMPROJ, "towers/model.gguf"):
        run("convert", "hf", MODEL, "--mmproj", mmproj, "--max-shard-size", "200KB")
        (first,) = Path().glob("model-00001-*")
        run("convert", first, f"back-{Path(mmproj).stem}/", "--mmproj", mmproj)
    run("diff", "back-mmproj", "back-model")
    run("convert", *PAIR)
    assert MODEL.exists()


def test_a_dry_run_lists_the_tower_and_writes_nothing():
    assert "v.patch_embd.weight" in run("convert", *PAIR, "--dry-run").stdout
    assert os.listdir() == ["hf"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("hf model.gguf --mmproj ./model.gguf", 2, "a path of its own"),
        ("hf model.gguf --mmproj towers/", 2, "not of a folder"),
        ("hf model.gguf --mmproj hf/model.safetensors", 1, "will not be overwritten"),
        ("hf model.gguf --mmproj absent/mmproj.gguf", 1, "No such file"),
        ("hf model.gguf --mmproj mmproj.gguf --raw", 2, "--raw"),
        ("hf model.gguf --mmproj mmproj.gguf --mmproj-type Q9", 2, "--mmproj-type takes"),
        ("hf model.gguf --mmproj-type F16", 2, "--mmproj-type"),
        ("hf model.sbs --mmproj mmproj.gguf", 2, "goes to GGUF"),
        ("hf copy/ --mmproj mmproj.gguf", 2, "goes to GGUF"),
        ("hf model.gguf --mmproj mmproj.gguf --exclude vision_tower.* --exclude multi_*", 1, "no vision tower"),
        ("hf model.gguf --mmproj mmproj.gguf --exclude *fc2.bias", 1, "missing"),
    ],
)
def test_a_wrong_job_writes_neither_file(arguments, status, message):
    assert message in error_of("convert", *arguments.split(), status=status)
    assert os.listdir() == ["hf"]


@pytest.mark.parametrize(
    "name", [f"{TOWER}encoder.layers.0.mlp.fc1.weight", "language_model.model.embed_tokens.weight"]
)
@pytest.mark.parametrize("mmproj", [MMPROJ, "hf/mmproj.gguf"])
def test_a_failure_in_either_file_leaves_neither(name, mmproj):
    edit_weights({name: weights_of()[name] * 2**20})
    assert "f16" in error_of("convert", "hf", MODEL, "--mmproj", mmproj, "--dtype", "f16")
    assert os.listdir() == ["hf"]
    assert not Path(mmproj).exists()


def test_a_stray_tensor_in_the_tower_is_refused():
    edit_weights({f"{TOWER}extra.weight": np.ones(3, "f4")})
    assert "extra.weight" in error_of("convert", *PAIR)


@pytest.mark.parametrize(
    "setting",
    [{"do_pan_and_scan": True}, {"do_resize": False}, {"do_center_crop": True}, {"resample": 0}, {"size": 64}],
    ids=lambda setting: next(iter(setting)),
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_processor_that_llama_cpp_cannot_follow_is_refused(setting, is_nested):
    if is_nested:
        edit_json("hf/processor_config.json", image_processor=read_json("hf/preprocessor_config.json") | setting)
    else:
        edit_json("hf/preprocessor_config.json", **setting)
    assert next(iter(setting)) in inexact_cause("hf", MODEL, "--mmproj", MMPROJ)


def test_a_folder_must_say_how_pixels_are_scaled_and_mark_pictures_as_llama_cpp_does():
    edit_json("hf/tokenizer_config.json", boi_token="<img>")
    assert "boi_token" in inexact_cause("hf", "a.gguf", "--mmproj", MMPROJ)
    Path("hf/preprocessor_config.json").rename("hf/params.json")  # That file stands in for it only in Mistral's models.
    assert "preprocessor_config.json" in inexact_cause("hf", "b.gguf", "--mmproj", MMPROJ)


@pytest.mark.parametrize("value", [0, -1, 2**31 - 1, 2**40, 0.5, "text", [], {}])
def test_no_number_in_a_config_crashes(value):
    whole, processor = read_json("hf/config.json"), read_json("hf/preprocessor_config.json")
    variants = [("config.json", whole | {"mm_tokens_per_image": value})]
    vision = whole["vision_config"]
    variants += [("config.json", whole | {"vision_config": vision | {key: value}}) for key in vision]
    variants += [("preprocessor_config.json", processor | {key: value}) for key in ("size", "resample")]
    for name, contents in variants:
        original = Path("hf", name).read_text()
        Path("hf", name).write_text(json.dumps(contents))
        assert error_of("convert", *PAIR).startswith("error: ")
        Path("hf", name).write_text(original)


def test_the_way_back_needs_the_model_s_own_mmproj():
    run("convert", *PAIR)
    assert "no vision tower" in error_of("convert", MODEL, "back/", "--mmproj", MODEL)
    assert "swap" in error_of("convert", MMPROJ, "back/", "--mmproj", MODEL, status=2)
    run("convert", write_folder("llama", Path("llama")), "llama.gguf")
    assert "does not go with a llama" in error_of("convert", "llama.gguf", "back/", "--mmproj", MMPROJ)
    run("convert", write_folder("gemma3", Path("wider"), hidden_size=96), "wider.gguf")
    assert "hidden size is 64" in error_of("convert", "wider.gguf", "back/", "--mmproj", MMPROJ)
    other = ["--metadata", "clip.projector_type=minicpmv"]
    assert "minicpmv" in error_of("convert", MODEL, "back/", "--mmproj", MMPROJ, *other)
    assert "n_wa_pattern" in inexact_cause(
        MODEL, "back/", "--mmproj", MMPROJ, "--metadata", "clip.vision.n_wa_pattern=2"
    )


def test_diff_compares_the_folder_with_each_file_of_the_pair():
    run("convert", *PAIR)
    assert "only the text model is compared" in run("diff", "hf", MODEL).stderr
    run("diff", MMPROJ, "hf")
    run("convert", MODEL, "text/")
    assert "v.patch_embd.weight" in ferry.diff("text", MMPROJ).only_in_b
    edit_weights({"stray.weight": np.ones(3, "f4")})
    assert json.loads(run("diff", "hf", MODEL, "--json", status=3).stdout)["only_in_a"] == ["stray.weight"]


def test_an_mmproj_alone_says_how_to_get_a_model():
    run("convert", *PAIR)
    assert "give this file as --mmproj" in run("convert", MMPROJ, "tower/").stderr
    assert run("convert", MMPROJ, "raw/", "--raw", "--quiet").stderr == ""


def test_the_option_is_not_offered_for_a_tower_that_does_not_go_with_the_text_model():
    edit_json(model_type="mistral3", vision_config={"model_type": "pixtral"})
    assert "--mmproj" not in run("convert", "hf", MODEL).stderr


def test_the_activation_that_llama_cpp_runs_wins_over_the_kept_one():
    run("convert", *PAIR, "--metadata", "clip.use_gelu=false", "--metadata", "clip.use_silu=true")
    run("convert", MODEL, "back/", "--mmproj", MMPROJ)
    assert read_json("back/config.json")["vision_config"]["hidden_act"] == "silu"


def test_a_private_mmproj_makes_the_folder_private():
    run("convert", *PAIR)
    MMPROJ.chmod(0o600)
    run("convert", MODEL, "back/", "--mmproj", MMPROJ)
    assert Path("back/model.safetensors").stat().st_mode & 0o077 == 0

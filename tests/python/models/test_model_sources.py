"""Whole models that come in other forms than a plain folder, and the types of a GGUF's keys."""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorferry as ferry
from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of, write_adapter, write_folder
from judges.gguf_files import finish, read_keys, read_tensors
from judges.models import write_model
from judges.programs import convert, error_of, run

OUT = Path("model.gguf")
Type = gguf.GGUFValueType
pytestmark = pytest.mark.filterwarnings("error::tensorferry.ConversionWarning")


def types_of(path):
    return {name: field.types for name, field in gguf.GGUFReader(path).fields.items()}


@pytest.mark.parametrize("name", ["model.safetensors", "model.fp16.safetensors", "only.safetensors"])
def test_a_weights_file_is_converted_with_its_folder(name):
    expected = convert(write_folder("qwen3"), OUT).read_bytes()
    Path("hf/model.safetensors").rename(f"hf/{name}")
    assert ferry.convert(f"hf/{name}", to="gguf") == expected


def test_a_model_without_its_config_needs_raw():
    write_folder()
    shutil.copy("hf/model.safetensors", "hf/other.safetensors")
    shutil.copytree("hf", "bare", ignore=shutil.ignore_patterns("config.json", "other.*"))
    np.savez("stripped.npz", **ferry.load(convert("hf", Path("whole.gguf")), dtype="f32"))
    for source in "hf/other.safetensors", "bare", "bare/model.safetensors", "stripped.npz", write_adapter():
        assert "--raw" in error_of("convert", source, OUT)
        assert not OUT.exists()
        assert ferry.open(convert(source, Path("raw.gguf"), "--raw")).keys() == ferry.open(source).keys()
    assert "--lora" in error_of("convert", "adapter/adapter_model.safetensors", OUT)
    edit_json("bare/params.json", dim=64)
    assert "is no text model with a tok_embeddings.weight" in error_of("convert", "bare", OUT)
    edit_json(architectures=["XLNetModel"], model_type="xlnet")
    assert "XLNetModel" in error_of("convert", "hf/model.safetensors", OUT)


def test_tensors_that_are_no_model_need_no_flag():
    write_folder()
    assert len(read_tensors(convert("hf/model.safetensors", OUT, "--include", "*.layers.0.mlp.*"))) == 3
    save_file({"encoder.layers.0.weight": np.ones((2, 2), "f4")}, "hf/features.safetensors")
    assert list(read_tensors(convert("hf/features.safetensors", OUT))) == ["encoder.layers.0.weight"]


@pytest.mark.parametrize("options", [[], ["--dtype", "bf16"]])
def test_a_gguf_comes_back_from_safetensors(options):
    newer = ["llama.new_count:u32=3", "llama.new_scale:f32=2", "llama.new_flags:bool[]=[true]", "general.name=7"]
    convert(write_folder("mixtral", tokenizer="llama.model"), OUT, *(f"--metadata={edit}" for edit in newer))
    back = convert(convert(OUT, Path("between.safetensors"), *options), Path("back.gguf"))
    assert (read_keys(back), types_of(back), read_tensors(back)) == (read_keys(OUT), types_of(OUT), read_tensors(OUT))


def test_a_decoded_gguf_loses_the_label_of_its_mix():
    convert(write_folder(), OUT, "--quantize", "Q8_0")
    back = convert(convert(OUT, Path("between.safetensors"), "--dtype", "f16"), Path("back.gguf"))
    assert read_keys(back)["general.file_type"] == gguf.LlamaFileType.MOSTLY_F16


@pytest.mark.parametrize("source", ["hf", "in.gguf", "loose.safetensors"])
@pytest.mark.parametrize("from_python", [False, True])
def test_known_keys_take_their_own_types(source, from_python):
    convert(write_folder(), Path("in.gguf"))
    save_file({"w": np.ones(2, "f4")}, "loose.safetensors")
    edits = {
        "llama.rope.scaling.factor": (2, [Type.FLOAT32]),
        "llama.attention.scale": (0.1, [Type.FLOAT32]),
        "llama.rope.scaling.original_context_length": (256.0, [Type.UINT32]),
        "llama.attention.causal": (True, [Type.BOOL]),
        "phi3.attention.head_count_kv": ([1, 2], [Type.ARRAY, Type.INT32]),
        "clip.vision.block_count": (3, [Type.UINT32]),
        "general.sampling.top_k": (40, [Type.INT32]),
        "general.version": (2, [Type.STRING]),
        "tokenizer.ggml.eot_token_id": (5, [Type.UINT32]),
        "mine.block_count": ("many", [Type.STRING]),
    }
    if from_python:
        ferry.convert(source, OUT, metadata={key: value for key, (value, _) in edits.items()})
    else:
        convert(source, OUT, *(f"--metadata={key}={value}" for key, (value, _) in edits.items()))
    assert types_of(OUT).items() >= {key: types for key, (_, types) in edits.items()}.items()
    assert read_keys(OUT)["llama.rope.scaling.original_context_length"] == 256


def test_a_known_key_takes_no_other_value_unless_its_type_is_given():
    write_model(Path("in.gguf"), rows=2)
    assert "u32" in error_of("convert", "in.gguf", OUT, "--metadata", "llama.pooling_type=mean", status=2)
    as_text = ["--metadata", "llama.pooling_type:str=mean"]
    assert "refuses it as str" in error_of("convert", "in.gguf", OUT, *as_text)
    assert read_keys(convert("in.gguf", OUT, *as_text, "--allow-inexact"))["llama.pooling_type"] == "mean"
    assert "KEY:u32=VALUE" in run("convert", "in.gguf", OUT, "--metadata", "llama.unheard_of=5").stderr
    assert (
        ferry.open(convert("in.gguf", Path("a.safetensors"), "--metadata", "a.block_count=+1")).metadata[
            "a.block_count"
        ]
        == "+1"
    )


def test_an_adapter_in_the_models_folder_is_merged():
    write_adapter(write_folder(dtype="f4"))
    plain = convert("hf", OUT).read_bytes()
    expected = ferry.convert("hf", to="gguf", lora="adapter")
    run("convert", "hf", "merged/", "--lora", "adapter")
    shutil.copytree("adapter", "hf", dirs_exist_ok=True)
    assert ferry.convert("hf", to="gguf") == ferry.convert("hf", to="gguf", lora="hf") == expected != plain
    assert ferry.convert("hf/model.safetensors", to="gguf") == plain
    assert ferry.diff(convert("hf", Path("one.safetensors")), "merged").equal
    with pytest.raises(ferry.InexactError, match="has an adapter"):
        ferry.load("hf")
    with pytest.warns(ferry.ConversionWarning, match="has an adapter"):
        assert ferry.load("hf", allow_inexact=True).keys() == ferry.load("hf/model.safetensors").keys()
    assert "adapter of its own" in error_of("convert", "hf", OUT, "--lora", "adapter")

    run("convert", "hf", "once/", "--lora", "hf")
    assert ferry.diff("once", "merged").equal
    assert not list(Path("once").glob("adapter*"))
    run("convert", "hf", "copy/")
    assert ferry.diff("copy/model.safetensors", "hf/model.safetensors").equal
    assert ferry.diff("copy/adapter_model.safetensors", "adapter/adapter_model.safetensors").equal


def test_a_head_in_a_file_of_its_own_is_not_dropped():
    expected = convert(write_folder(), OUT).read_bytes()
    ferry.save("hf/value_head.safetensors", {"weight": np.ones(4, "f4")})
    assert "value_head.safetensors" in error_of("convert", "hf", "other.gguf")
    assert ferry.convert("hf", to="gguf", exclude="value_head.*") == expected


@pytest.mark.parametrize("family", ["mixtral", "qwen2", "gemma3"])
def test_biases_of_zeros_are_passed_over(family):
    expected = convert(write_folder(family), OUT).read_bytes()
    matrices = {name: w for name, w in weights_of().items() if w.ndim == 2 and ".layers." in name}
    biases = {name.replace(".weight", ".bias"): np.zeros(len(w), "f2") for name, w in matrices.items()}
    edit_weights(biases | weights_of())
    assert ferry.convert("hf", to="gguf") == expected
    edit_weights({"model.layers.1.self_attn.o_proj.bias": np.eye(64, dtype="f2")[63]})
    assert 'unexpected: "model.layers.1.self_attn.o_proj.bias"' in error_of("convert", "hf", OUT)


def write_modules(pooling, *more):
    steps = [("", "Transformer"), ("pool", "Pooling"), *((f"2_{kind}", kind) for kind in more)]
    modules = ", ".join(f'{{"path": "{path}", "type": "sentence_transformers.models.{kind}"}}' for path, kind in steps)
    Path("hf/modules.json").write_text(f"[{modules}]")
    Path("hf/pool").mkdir()
    edit_json("hf/pool/config.json", **pooling)


@pytest.mark.parametrize(
    ("pooling", "more", "expected"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": False}, [], gguf.PoolingType.MEAN),
        ({"pooling_mode": "cls"}, ["Normalize"], gguf.PoolingType.CLS),
        ({"pooling_mode_lasttoken": True, "include_prompt": False}, ["Normalize"], gguf.PoolingType.LAST),
    ],
)
def test_pooling_there_and_back(pooling, more, expected):
    write_folder("mistral", architectures=["MistralModel"])
    edit_weights({"lm_head.weight": None})
    write_modules(pooling, *more)
    ferry.convert("hf", OUT)
    assert read_keys(OUT)["llama.pooling_type"] == expected
    ferry.convert(OUT, "back/")
    assert [m["type"] for m in read_json("back/modules.json")] == [m["type"] for m in read_json("hf/modules.json")]
    assert read_keys(convert("back", Path("again.gguf")))["llama.pooling_type"] == expected


@pytest.mark.parametrize(
    ("pooling", "more", "word"),
    [
        ({"pooling_mode": "mean"}, ["Dense"], "Dense"),
        ({"pooling_mode_weightedmean_tokens": True}, [], "weightedmean"),
        ({"pooling_mode": ["mean", "cls"]}, [], '"mean", "cls"'),
        ({"pooling_mode": "mean", "include_prompt": False}, [], "include_prompt"),
    ],
)
def test_pooling_that_llama_cpp_does_not_have(pooling, more, word):
    write_folder("qwen3")
    write_modules(pooling, *more)
    assert word in error_of("convert", "hf", OUT)
    assert word in run("convert", "hf", OUT, "--allow-inexact").stderr


def test_a_reranker_that_llama_cpp_cannot_rank_with_is_refused():
    write_folder("qwen2")
    kinds = ("base.modules.transformer.Transformer", "cross_encoder.modules.logit_score.LogitScore")
    Path("hf/modules.json").write_text(json.dumps([{"type": f"sentence_transformers.{kind}"} for kind in kinds]))
    assert "LogitScore" in inexact_cause("hf", OUT)
    assert "qwen2.pooling_type" not in read_keys(OUT)
    assert run("convert", "hf", OUT, "--quiet", "--metadata", "qwen2.pooling_type=0").stderr == ""


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("sentence_bert_config.json", {"do_lower_case": True}),
        ("config_sentence_transformers.json", {"default_prompt_name": "query", "prompts": {"query": "Find: "}}),
        ("tokenizer_config.json", {"split_special_tokens": True}),
        ("tokenizer_config.json", {"eos_token": "<absent>"}),
    ],
)
def test_settings_that_change_the_tokens_of_a_text(file, settings):
    write_folder("qwen3")
    write_modules({"pooling_mode": "cls"})
    edit_json(f"hf/{file}", **settings)
    assert next(iter(settings)) in inexact_cause("hf", OUT)


def test_an_adapter_brings_its_pooling():
    write_adapter(write_folder("qwen3"))
    write_modules({"pooling_mode": "cls"})
    Path("adapter/1_Pooling").mkdir()
    edit_json("adapter/1_Pooling/config.json", pooling_mode="lasttoken")
    Path("adapter/modules.json").write_text(Path("hf/modules.json").read_text().replace('"pool"', '"1_Pooling"'))
    assert read_keys(convert("hf", OUT, "--lora", "adapter"))["qwen3.pooling_type"] == gguf.PoolingType.LAST


def test_an_adapter_that_may_be_merged_already_is_not_merged_unasked():
    write_adapter(write_folder(), base_model_name_or_path="someone/base")
    expected = ferry.convert("hf", to="gguf", lora="adapter")
    shutil.copytree("adapter", "hf", dirs_exist_ok=True)
    assert "merged already" in inexact_cause("hf", OUT)
    assert ferry.convert("hf", to="gguf", lora="hf") == expected
    edit_json("hf/adapter_config.json", base_model_name_or_path="/elsewhere/hf/")
    assert ferry.convert("hf", to="gguf") == expected


def test_a_window_bounds_the_context_of_a_llama_too():
    write_folder(sliding_window=8)
    assert read_keys(convert("hf", OUT))["llama.context_length"] == 8


def test_keys_that_llama_cpp_ignores_do_not_stop_the_way_back():
    write_folder()
    ignored = {"llama.attention.sliding_window": 8, "llama.rope.scaling.yarn_attn_factor": 0.875}
    convert("hf", OUT, *(f"--metadata={key}={value}" for key, value in ignored.items()))
    assert read_json(convert(OUT, "back/") + "config.json").get("sliding_window") is None


def write_as_ollama(source, path, keys, vision):
    """A copy with only the keys that Ollama's converter wrote, and one more token than the embedding has rows."""
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(path, "gemma3")
    absent = ("GGUF.", "general.", "rope.", "epsilon", "chat_template", "add_space_prefix", "tensorferry")
    last = {"tokens": "<image_soft_token>", "scores": 0.0, "token_type": 3}
    for name, field in reader.fields.items():
        end = name.rpartition(".")[2]
        if not any(part in name for part in absent):
            writer.add_key_value(
                name, [*field.contents(), last[end]] if end in last else field.contents(), *field.types
            )
    for name, value in keys.items():
        writer.add_key_value(name, value, Type.get_type(value))
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, np.array(tensor.data))
    if vision:
        writer.add_tensor("v.blk.0.attn_q.weight", np.ones((2, 2), "f4"))
    finish(writer)
    return path


@pytest.mark.parametrize("large", [False, True])
def test_ollamas_gemma_3(large):
    convert(write_folder("gemma3", dtype="f4", max_position_embeddings=131072 if large else 32768), OUT)
    small = {"gemma3.rope.global.freq_base": 2e6, "gemma3.rope.local.freq_base": 2e4}
    keys = {"gemma3.vision.block_count": 27, "gemma3.mm.tokens_per_image": 256} if large else small
    run("convert", write_as_ollama(OUT, Path("blob"), keys | {"tokenizer.ggml.eos_token_ids": [1, 4]}, large), "back/")
    config = read_json("back/config.json")
    expected = (1e6, 1e4, {"rope_type": "linear", "factor": 8}) if large else (2e6, 2e4, None)
    assert (config["rope_theta"], config["rope_local_base_freq"], config["rope_scaling"]) == expected
    assert (config["rms_norm_eps"], weights_of("back").keys()) == (1e-6, weights_of().keys())
    assert read_json("back/generation_config.json")["eos_token_id"] == [1, 4, 5]
    assert "<start_of_turn>" in read_json("back/tokenizer_config.json")["chat_template"]
    assert "Prepend" not in Path("back/tokenizer.json").read_text()


def test_no_local_path_is_written(tmp_path):
    folder = write_folder(_name_or_path=str(tmp_path))
    edit_json("hf/tokenizer_config.json", name_or_path=str(tmp_path), tokenizer_file=str(tmp_path))
    assert tmp_path.name.encode() not in convert(folder.resolve(), OUT).read_bytes()
    run("convert", OUT, "back/", "--metadata", f"quantize.imatrix.file={tmp_path}/imatrix.dat")
    assert all(tmp_path.name.encode() not in file.read_bytes() for file in Path("back").iterdir())

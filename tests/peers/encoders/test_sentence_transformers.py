"""The modules and settings of sentence-transformers, whatever the family."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import LoraConfig
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sentence_transformers.sentence_transformer.modules import Normalize

from judges import encoders, servers, vocabularies
from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of
from judges.gguf_files import read_keys
from judges.programs import convert, error_of, run
from judges.sentence_models import (
    GEMMA,
    TEXTS,
    TOLERANCE,
    ask_llama_server,
    assert_comes_back,
    assert_quantizes_as_llama_cpp,
    assert_there_and_back,
    dense,
    difference,
    load,
    load_cross_encoder,
    use_old_names,
    write_base,
    write_embedder,
)

TANH = {"bias": True, "activation": torch.nn.Tanh}
BASES = {
    "gemma": ("Gemma3TextModel", "gemma.json", GEMMA),
    "lfm2": ("Lfm2Model", "llama-bpe", {"layer_types": ["conv", "full_attention"], "block_multiple_of": 16}),
    "bert": ("BertModel", "wordpiece", {}),
    "modernbert": ("ModernBertModel", "modernbert", {"pad_token_id": 598, "local_attention": 16}),
    "qwen3": ("Qwen3Model", "qwen2", {"head_dim": 32}),
}


def write(base, pooling, *later, **options):
    write_base(*BASES[base])
    return write_embedder(pooling, *later, **options)


@pytest.mark.parametrize(
    ("base", "pooling", "sizes", "options", "keeps_modules"),
    [
        ("gemma", "mean", [24], [{}], True),
        ("gemma", "cls", [96, 48, 24], [{}] * 3, False),
        ("lfm2", "lasttoken", [24], [{"bias": True}], True),
        ("lfm2", "mean", [96, 80], [{"bias": True}] * 2, False),
        ("bert", "cls", [64], [TANH], True),  # This is LaBSE's form.
        ("bert", "cls", [64, 24], [TANH, {"bias": True}], True),
        ("bert", "cls", [24, 64], [{"bias": True}, TANH], False),
        ("modernbert", "mean", [96], [{}], True),
    ],
)
def test_dense_modules(base, pooling, sizes, options, keeps_modules):
    layers = [dense(a, b, **option) for a, b, option in zip([64, *sizes], sizes, options, strict=False)]
    write(base, pooling, *layers)
    assert_there_and_back(keeps_modules=keeps_modules)


def test_llama_server_applies_a_head_as_dense_modules():
    model = write("bert", "cls", dense(64, 64, **TANH), dense(64, 24), Normalize())
    assert "without --pooling" in run("convert", "hf", "model.gguf").stderr
    answer = ask_llama_server("model.gguf", "--embeddings", "v1/embeddings", input=TEXTS)
    vectors = [one["embedding"] for one in answer["data"]]
    assert encoders.cosines(vectors, model.encode(TEXTS)).min() > 0.9999
    assert difference(assert_quantizes_as_llama_cpp("Q8_0"), load("decoded")) < TOLERANCE


def test_dense_weights_in_pytorchs_formats():
    write("gemma", "mean", dense(64, 24), saving={"safe_serialization": False})
    assert_there_and_back()
    weights = Path("hf/2_Dense/pytorch_model.bin")
    torch.save(torch.load(weights), weights, _use_new_zipfile_serialization=False)
    assert convert("hf", Path("legacy.gguf")).read_bytes() == Path("model.gguf").read_bytes()
    weights.unlink()
    assert "2_Dense/model.safetensors" in inexact_cause("hf", "lacking.gguf")


def test_dense_weights_on_a_server_without_listings():
    write("gemma", "mean", dense(64, 24), Normalize())
    with servers.nginx(Path(), Path("nginx")) as url:
        remote = convert(f"{url}/hf/", Path("remote.gguf"))
    assert remote.read_bytes() == convert("hf", Path("model.gguf")).read_bytes()


def test_a_dense_module_before_the_pooling():
    transformer = modules.Transformer(str(write_base(*BASES["lfm2"])))
    steps = [transformer, dense(64, 24, bias=True, module_input_name="token_embeddings"), modules.Pooling(24)]
    SentenceTransformer(modules=steps).save("hf", create_model_card=False)
    model, _ = assert_there_and_back(keeps_modules=False)
    # Without the pooling, each token has a vector.
    Path("hf/modules.json").write_text(json.dumps(read_json("hf/modules.json")[:2]))
    expected = model.encode(TEXTS[0], output_value="token_embeddings").numpy()
    states = encoders.token_states(convert("hf", Path("tokens.gguf")), TEXTS[0])
    assert encoders.cosines(states, expected).min() > 0.9999
    run("convert", "tokens.gguf", "tokens/")
    assert read_json("tokens/1_Dense/config.json")["module_input_name"] == "token_embeddings"


def test_a_dense_module_must_fit_its_config():
    write("gemma", "mean", dense(64, 24))
    edit_weights({"linear.bias": np.ones(24, "f4")}, "hf/2_Dense")
    assert 'unexpected: "linear.bias"' in error_of("convert", "hf", "model.gguf")
    edit_json("hf/2_Dense/config.json", bias=True, out_features=25)
    assert "has the shape [24, 64]" in error_of("convert", "hf", "model.gguf")
    edit_json("hf/2_Dense/config.json", in_features=63)
    assert "in_features" in error_of("convert", "hf", "model.gguf")
    edit_json("hf/2_Dense/config.json", out_features=2**30)
    assert "out_features" in error_of("convert", "hf", "model.gguf")


def test_the_dtype_reaches_the_dense_modules():
    write("lfm2", "mean", dense(64, 24, bias=True))
    run("convert", convert("hf", Path("model.gguf")), "back/", "--dtype", "f16")
    for name, values in weights_of("hf/2_Dense").items():
        assert weights_of("back/2_Dense")[name].tobytes() == values.astype("f2").tobytes()


def test_dense_modules_that_were_trained_with_an_adapter():
    write("lfm2", "mean", dense(64, 24, bias=True))
    model = load("hf")
    model.add_adapter(LoraConfig(r=4, target_modules=["q_proj"], init_lora_weights=False))
    for values in model[2].parameters():
        values.data += 0.3 * torch.randn_like(values)
    model.save("adapter", create_model_card=False)
    for base in ("hf", convert("hf", Path("base.gguf"))):
        assert difference(convert(base, Path("merged.gguf"), "--lora", "adapter"), model) < TOLERANCE
    assert "2_Dense" in error_of("convert", "adapter", "lora.gguf", "--base", "hf")
    assert "Dense" in inexact_cause(convert("base", Path("bare.gguf")), "lacking.gguf", "--lora", "adapter")
    edit_json("adapter/1_Pooling/config.json", pooling_mode="cls")
    assert "pooling" in inexact_cause("base.gguf", "other.gguf", "--lora", "adapter")


def test_a_router_of_whole_models_is_refused():
    steps = [modules.Transformer(str(write_base(*BASES["qwen3"]))), modules.Pooling(64)]
    SentenceTransformer(modules=[modules.Router.for_query_document(steps, steps)]).save("hf", create_model_card=False)
    assert "Router" in error_of("convert", "hf", "model.gguf")


def test_a_dense_bias_comes_back_in_its_type():
    write("lfm2", "mean", dense(64, 24, bias=True)).to(torch.bfloat16).save("hf", create_model_card=False)
    run("convert", convert("hf", Path("model.gguf")), "back/")
    saved, back = (weights_of(f"{top}/2_Dense")["linear.bias"] for top in ("hf", "back"))
    assert saved.tobytes() == back.tobytes()


@pytest.mark.parametrize(
    ("base", "pooling", "later", "word"),
    [
        ("gemma", "mean", lambda: [dense(64, 24, bias=True)], "no bias"),
        ("gemma", "mean", lambda: [dense(64, 24, activation=torch.nn.GELU)], "GELU"),
        ("gemma", "mean", lambda: [dense(64, 64, use_residual=True)], "use_residual"),
        ("gemma", "mean", lambda: [dense(64, 1, module_output_name="scores")], "scores"),
        ("gemma", "mean", lambda: [Normalize(), dense(64, 24)], "Dense"),
        ("gemma", "mean", lambda: [modules.LayerNorm(64)], "LayerNorm"),
        ("gemma", "mean", lambda: [modules.Router.for_query_document([dense(64, 8)], [dense(64, 8)])], "Router"),
        ("gemma", "mean_sqrt_len_tokens", list, "mean_sqrt_len_tokens"),
        ("qwen3", "mean", lambda: [dense(64, 24)], "no Dense module"),
        ("bert", "mean", lambda: [dense(64, 64, **TANH)], "only after cls pooling"),
    ],
)
def test_modules_that_llama_cpp_lacks(base, pooling, later, word):
    write(base, pooling, *later())
    assert word in inexact_cause("hf", "model.gguf")


def test_normalize_makes_a_mean_of_a_scaled_sum():
    write("qwen3", "mean_sqrt_len_tokens", Normalize())
    assert_there_and_back()


@pytest.mark.parametrize("is_old", [False, True])
def test_the_settings_come_back(is_old):
    prompts = {"query": "Find: ", "document": "", "título": 'a "b"\n'}
    model = write("qwen3", "lasttoken", prompts=prompts, similarity_fn_name="dot")
    model.max_seq_length = 200
    model.save("hf", create_model_card=False)
    if is_old:
        use_old_names()
    edit_json("hf/config_sentence_transformers.json", trained_in="/home/someone")
    assert "--embd-normalize -1" in run("convert", "hf", "model.gguf").stderr
    assert b"someone" not in Path("model.gguf").read_bytes()
    # The keys get their types back after a format that holds only text.
    convert(convert("model.gguf", Path("between.safetensors")), Path("again.gguf"))
    back = assert_comes_back("again.gguf", model)
    assert (back.prompts, back.similarity_fn_name, back.max_seq_length) == (prompts, "dot", 200)
    np.testing.assert_allclose(back.encode_query(TEXTS[0] * 9), model.encode_query(TEXTS[0] * 9), atol=1e-4)


def test_settings_that_llama_cpp_cannot_follow():
    write("qwen3", "mean")
    pooled = {"text": {"method": "forward", "method_output_name": "pooler_output"}}
    for file, changes, word in [
        ("config_sentence_transformers.json", {"truncate_dim": 32}, "truncate_dim"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "fill-mask"),
        ("sentence_bert_config.json", {"modality_config": pooled}, "pooler_output"),
        ("sentence_bert_config.json", {"config_kwargs": {"is_causal": False}}, "is_causal"),
        ("sentence_bert_config.json", {"tokenizer_args": {"add_eos_token": True}}, "add_eos_token"),
    ]:
        shutil.rmtree("variant", ignore_errors=True)
        edit_json(Path(shutil.copytree("hf", "variant"), file), **changes)
        assert word in inexact_cause("variant", f"{next(iter(changes))}.gguf")
    # sentence-transformers wraps each text in the chat template, if the tokenizer has one when the model is made.
    edit_json("base/tokenizer_config.json", chat_template=vocabularies.TEMPLATE)
    write_embedder("mean")
    assert '"message"' in inexact_cause("hf", "chat.gguf")


def test_lower_case_is_harmless_for_wordpiece():
    write("bert", "mean", Normalize())
    use_old_names()
    Path("hf/sentence_bert_config.json").rename("hf/sentence_distilbert_config.json")
    edit_json("hf/sentence_distilbert_config.json", do_lower_case=True, model_args={"add_pooling_layer": False})
    _, back = assert_there_and_back()
    assert (back.max_seq_length, back[0].do_lower_case) == (200, True)


@pytest.mark.parametrize("form", ["version 3", "version 6"])
def test_a_cross_encoder_keeps_its_activation(form):
    write_base("BertForSequenceClassification", "wordpiece", {"num_labels": 1}, Path("hf"))
    edit_json(sbert_ce_default_activation_function="torch.nn.modules.linear.Identity")
    pairs = [("what is printed?", text) for text in TEXTS]
    if form == "version 6":
        load_cross_encoder("hf", activation_fn=torch.nn.Tanh(), max_length=24).save("saved", create_model_card=False)
    source = "saved" if form == "version 6" else "hf"
    run("convert", convert(source, Path("model.gguf")), "back/")
    assert "general.tensorferry.activation_fn" in read_keys(Path("model.gguf"))
    np.testing.assert_allclose(
        load_cross_encoder("back").predict(pairs), load_cross_encoder(source).predict(pairs), atol=1e-5
    )


def test_a_static_embedding_is_refused():
    tokenizer = modules.Transformer(str(write_base(*BASES["qwen3"]))).tokenizer
    SentenceTransformer(modules=[modules.StaticEmbedding(tokenizer, embedding_dim=8)]).save(
        "hf", create_model_card=False
    )
    assert "StaticEmbedding" in inexact_cause("hf", "model.gguf")

"""BERT, RoBERTa, XLM-RoBERTa, CamemBERT and DistilBERT, as embedders and as classifiers."""

import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file
from sentence_transformers import CrossEncoder

from judges import encoders
from judges.arrays import assert_identical
from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of
from judges.gguf_changes import mapping, setting
from judges.programs import convert, error_of, run, run_peer
from judges.refusals import error_with, inexact_cause_with
from judges.released_forms import store_as
from judges.rewritten_ggufs import arrays_of, rewritten, with_fused_qkv
from judges.tiny_encoders import (
    PAIRS,
    TEXT,
    TOLERANCE,
    add_mean_pooling,
    assert_matters,
    assert_quantizes_as_llama_cpp,
    assert_runs_and_comes_back,
    assert_there_and_back,
    difference,
    outputs,
    write_encoder,
)
from judges.tiny_models import change_gguf, hyperparameters

ROBERTA = {"type_vocab_size": 1, "layer_norm_eps": 1e-5}
DISTILBERT = {"hidden_dim": 80, "intermediate_size": None}
OTHER_SHAPE = {"hidden_size": 45, "num_attention_heads": 3, "num_hidden_layers": 3, "layer_norm_eps": 0.01}
CROSS_ENCODER = {"num_labels": 1, "sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
SENTIMENTS = {"0": "Negative", "1": "neutral", "2": "very positive"}
ENTAILMENTS = {"0": "contradiction", "1": "neutral", "2": "entailment"}
TEXTS_AND_PAIRS = [*PAIRS, (TEXT, "no"), ("a", "b"), TEXT]
SINGLE_TEXTS = ["--metadata", "general.tensorferry.single_texts=true"]


@pytest.mark.parametrize(
    ("name", "tokenizer", "settings"),
    [
        ("Bert", "wordpiece", {}),
        ("Bert", "xlm-roberta", OTHER_SHAPE | {"type_vocab_size": 1, "hidden_act": "gelu_new"}),
        ("Roberta", "roberta", ROBERTA),
        ("Roberta", "wordpiece", {"pad_token_id": 0}),
        ("XLMRoberta", "xlm-roberta", ROBERTA | OTHER_SHAPE),
        ("Camembert", "xlm-roberta", ROBERTA),
        ("DistilBert", "wordpiece", DISTILBERT),
    ],
)
def test_encoder_there_and_back(name, tokenizer, settings):
    write_encoder(f"{name}Model", tokenizer, settings)
    expected = assert_there_and_back()
    assert run("convert", "hf", "model.gguf", "--quiet").stderr == ""
    assert "bert.pooling_type" not in hyperparameters("model.gguf")
    assert weights_of("back").keys() == {name for name in weights_of() if not name.startswith("pooler.")}
    assert_matters(mapping("position_embd.weight", lambda rows: np.roll(rows, 1, 0)), expected)


@pytest.mark.parametrize(
    ("name", "tokenizer", "settings", "inputs"),
    [
        ("Bert", "wordpiece", {"id2label": SENTIMENTS}, [TEXT, "no"]),
        ("Bert", "wordpiece", {"num_labels": 1}, TEXTS_AND_PAIRS),
        ("Roberta", "roberta", ROBERTA, PAIRS),
        ("XLMRoberta", "xlm-roberta", ROBERTA | {"num_labels": 1}, PAIRS),
    ],
)
def test_classifier_there_and_back(name, tokenizer, settings, inputs):
    write_encoder(f"{name}ForSequenceClassification", tokenizer, settings)
    expected = assert_there_and_back(inputs)
    labels = transformers.AutoConfig.from_pretrained("hf").id2label
    assert hyperparameters("model.gguf")["bert.classifier.output_labels"] == list(labels.values())
    assert transformers.AutoConfig.from_pretrained("back").id2label == labels
    assert weights_of("back").keys() == weights_of().keys()
    assert_matters(setting("cls.bias", 1), expected, inputs)


def write_classifier(settings=CROSS_ENCODER):
    write_encoder("BertForSequenceClassification", "wordpiece", settings)


def has_type_layer(*options):
    return "bert.tensorferry.type_layer_separator" in hyperparameters(convert("hf", Path("model.gguf"), *options))


@pytest.mark.parametrize(
    "settings",
    [
        CROSS_ENCODER,
        {"id2label": ENTAILMENTS, "type_vocab_size": 5, "max_position_embeddings": 600} | OTHER_SHAPE,
        {"num_labels": 1, "hidden_size": 32, "num_attention_heads": 1, "intermediate_size": 10},
    ],
)
def test_a_classifier_gets_its_token_types_from_an_extra_layer(settings):
    write_classifier(settings)
    assert "extra first layer" in run("convert", "hf", "model.gguf").stderr
    expected = assert_there_and_back(TEXTS_AND_PAIRS)
    assert difference("model.gguf", expected, TEXTS_AND_PAIRS) < 3e-3
    assert_identical(weights_of("back"), weights_of())
    assert "tensorferry" not in Path("back/config.json").read_text()
    assert_matters(setting("blk.0.attn_q.weight", 0), expected, TEXTS_AND_PAIRS)


def test_the_type_layer_in_other_types():
    write_classifier(CROSS_ENCODER | {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1})
    store_as()
    run("convert", convert("hf", Path("model.gguf")), "back/")
    assert arrays_of()["blk.0.attn_output.weight"].nbytes == 2 * 256 * 256
    assert_identical(weights_of("back"), weights_of())
    assert difference(convert("hf", Path("q8.gguf"), "--quantize", "Q8_0"), outputs("hf", PAIRS), PAIRS) < 0.1
    ours = convert("hf", Path("ours.gguf"), "--quantize", "Q4_K_M")
    run_peer("llama-quantize", "model.gguf", "theirs.gguf", "Q4_K_M", 1)
    assert ours.read_bytes() == Path("theirs.gguf").read_bytes()
    run("diff", "hf", convert(ours, "decoded/"), "--atol", "0.2")
    assert "iq4_nl" in inexact_cause("hf", "pure.gguf", "--quantize", "IQ4_NL", "--pure")
    assert "embedding in q1_0" in inexact_cause(
        "hf", "binary.gguf", "--quantize", "Q4_0", "--token-embedding-type=q1_0"
    )
    assert '"blk.0.attn_q.weight"' in inexact_cause("hf", "grid.gguf", "--quantize", "IQ3_S")
    run("convert", "hf", "cured.gguf", "--quantize", "IQ3_S", "--tensor-type", "blk.0.=q4_0")


def test_only_labels_for_single_texts_go_without_the_type_layer():
    write_classifier({"num_labels": 2})
    assert has_type_layer()
    edit_json(problem_type="multi_label_classification")
    assert not has_type_layer()
    edit_json(problem_type=None, id2label={"0": "positive", "1": "duplicate"})
    assert has_type_layer()
    edit_json(id2label={"0": "1 star", "1": "2 stars"})
    assert has_type_layer("--metadata", "general.tensorferry.single_texts=false")
    assert "metadata" not in run("diff", "hf", "model.gguf").stdout
    assert "single_texts=false" in run("convert", "hf", "model.gguf").stderr
    assert not has_type_layer()
    plain = shutil.copy("model.gguf", "plain.gguf")

    CrossEncoder("hf").save_pretrained("saved")
    edit_json("saved/config.json", sentence_transformers=None)
    assert "extra first layer" in run("convert", "saved", "model.gguf").stderr
    assert "extra first layer" in run("convert", convert("model.gguf", "back/"), "again.gguf").stderr
    run("diff", "saved", plain)


@pytest.mark.parametrize(
    ("name", "settings"), [("Bert", {"intermediate_size": 9}), ("Roberta", {"pad_token_id": 0})], ids=["toy", "roberta"]
)
def test_a_classifier_that_cannot_get_the_type_layer(name, settings):
    write_encoder(f"{name}ForSequenceClassification", "wordpiece", {"num_labels": 1} | settings)
    assert "type 0" in inexact_cause("hf", "model.gguf")
    assert difference("model.gguf", outputs("hf"), [TEXT]) < TOLERANCE


def test_the_user_may_say_that_a_classifier_takes_single_texts():
    write_classifier()
    assert run("convert", "hf", "model.gguf", "--quiet", *SINGLE_TEXTS).stderr == ""
    assert hyperparameters("model.gguf")["bert.embedding_length"] == 64
    assert_runs_and_comes_back("model.gguf", outputs("hf"), [TEXT])
    assert "metadata" not in run("diff", "hf", "model.gguf").stdout


def test_the_type_layer_needs_the_separators_id():
    write_classifier()
    convert("hf", Path("model.gguf"))
    for key, value in [("tensorferry.type_layer_separator", 608), ("block_count", 1), ("attention.head_count", 1)]:
        change_gguf(shutil.copy("model.gguf", "broken.gguf"), setting(f"bert.{key}", value))
        assert "broken.gguf" in error_of("convert", "broken.gguf", "back/")
    separator = transformers.AutoTokenizer.from_pretrained("hf").sep_token_id
    assert separator != 102
    Path("hf/tokenizer.json").unlink()
    without_tokenizer = ["--metadata", "tokenizer.ggml.model=none"]
    for options in ([], without_tokenizer):
        keys = hyperparameters(convert("hf", Path("again.gguf"), *options))
        assert keys["bert.tensorferry.type_layer_separator"] == separator
    Path("hf/vocab.txt").unlink()
    assert "[SEP]" in inexact_cause("hf", "guessed.gguf", *without_tokenizer)
    run("diff", "hf", "model.gguf")
    for damage in ("{", '{"model": {"type": "Unknown"}}'):
        Path("hf/tokenizer.json").write_text(damage)
        run("diff", "hf", "model.gguf")


def test_a_cross_encoder_whose_tokenizer_has_no_types_is_exact():
    write_encoder("BertForSequenceClassification", "xlm-roberta", CROSS_ENCODER)
    assert_there_and_back(PAIRS)
    assert run("convert", "hf", "model.gguf", "--quiet").stderr == ""


@pytest.mark.parametrize(
    ("name", "tokenizer", "settings", "task"),
    [
        ("BertForPreTraining", "wordpiece", {}, "pre-training"),
        ("BertForTokenClassification", "wordpiece", {}, "token classification"),
        ("RobertaForMaskedLM", "roberta", ROBERTA, "masked language"),
        ("XLMRobertaForQuestionAnswering", "xlm-roberta", ROBERTA, "question answering"),
        ("DistilBertForMaskedLM", "wordpiece", DISTILBERT, "masked language"),
        ("DistilBertForMultipleChoice", "wordpiece", DISTILBERT, "multiple choice"),
    ],
)
def test_other_heads_are_refused_unless_they_are_unused(name, tokenizer, settings, task):
    write_encoder(name, tokenizer, settings)
    cause = inexact_cause("hf", "lenient.gguf")
    assert task in cause
    remedy = cause[cause.index("--exclude") :].replace("'", "").split()
    assert run("convert", "hf", "model.gguf", "--quiet", *remedy).stderr == ""
    run("diff", "lenient.gguf", "model.gguf")
    add_mean_pooling()
    assert run("convert", "hf", "embedder.gguf", "--quiet").stderr == ""
    expected = outputs("hf", bare=True).mean(0)
    assert np.abs(encoders.embeddings("embedder.gguf", [TEXT]) - expected).max() < TOLERANCE


def test_a_classifier_that_sentence_transformers_pools_is_an_embedder():
    write_encoder("BertForSequenceClassification", "wordpiece", CROSS_ENCODER)
    add_mean_pooling()
    assert run("convert", "hf", "model.gguf", "--quiet").stderr == ""
    assert_runs_and_comes_back("model.gguf", outputs("hf", bare=True))


def test_distilberts_classifier_is_refused():
    write_encoder("DistilBertForSequenceClassification", "wordpiece", DISTILBERT)
    assert "ReLU" in inexact_cause("hf", "model.gguf")
    assert "ReLU" in inexact_cause("model.gguf", "lenient/")
    assert run("convert", "hf", "model.gguf", "--quiet", "--metadata", "bert.pooling_type=0").stderr == ""
    assert_runs_and_comes_back("model.gguf", outputs("hf", bare=True))


def test_a_classifier_without_its_tensors_is_refused():
    write_classifier()
    expected = outputs("hf", bare=True).mean(0)
    as_embedder = ["--metadata", "bert.pooling_type=1"]
    whole = convert("hf", Path("whole.gguf"), *as_embedder)
    assert np.abs(encoders.embeddings(whole, [TEXT]) - expected).max() < TOLERANCE
    edit_weights({"classifier.weight": None, "classifier.bias": None})
    assert "bert.pooling_type=0" in inexact_cause("hf", "model.gguf")
    assert convert("hf", Path("model.gguf"), *as_embedder).read_bytes() == whole.read_bytes()


def test_an_old_checkpoint():
    """It is a pickle with gamma and beta, a buffer, a tied head and no class but the bare one."""
    write_encoder("BertForMaskedLM", "wordpiece", {})
    expected = outputs("hf", bare=True)
    weights = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file("hf/model.safetensors").items()
    }
    weights["cls.predictions.decoder.weight"] = weights["bert.embeddings.word_embeddings.weight"]
    torch.save(weights | {"bert.embeddings.position_ids": torch.arange(160)[None]}, "hf/pytorch_model.bin")
    for name in ("model.safetensors", "tokenizer.json"):
        Path("hf", name).unlink()
    edit_json(architectures=None)
    assert "does not name" in inexact_cause("hf", "lenient.gguf")
    edit_json(architectures=["BertModel"])
    assert_runs_and_comes_back(convert("hf", Path("model.gguf")), expected)


def test_settings_that_llama_cpp_lacks_are_refused():
    write_encoder("RobertaForSequenceClassification", "roberta", ROBERTA)
    code = {"AutoModelForSequenceClassification": "modeling.Reranker"}
    variants = {"hidden_act": "relu", "position_embedding_type": "relative_key", "is_decoder": True, "auto_map": code}
    variants |= {"pad_token_id": 0}
    for key, value in variants.items():
        assert key in inexact_cause_with({key: value})
    for key, value in [("pad_token_id", None), ("pad_token_id", 10**9), ("id2label", []), ("type_vocab_size", 0)]:
        assert key in error_with({key: value})
    assert "positions" in error_with({"max_position_embeddings": 2})
    assert "labels" in error_with({"num_labels": 2**30})
    assert "classifier.out_proj" in error_with({"num_labels": 3})
    edit_weights({"classifier.dense.bias": None})
    assert "missing" in error_of("convert", "hf", "model.gguf")


@pytest.mark.parametrize(
    ("name", "tokenizer", "settings", "comes_back_as"),
    [
        ("RobertaModel", "roberta", ROBERTA, "roberta"),
        ("XLMRobertaModel", "xlm-roberta", ROBERTA, "xlm-roberta"),
        ("DistilBertModel", "wordpiece", DISTILBERT, "bert"),
    ],
)
def test_another_converters_encoder(name, tokenizer, settings, comes_back_as):
    write_encoder(name, tokenizer, settings)
    arrays = with_fused_qkv(arrays_of(convert("hf", Path("model.gguf"))))
    if "token_types.weight" in arrays:
        arrays["token_types.weight"] = arrays["token_types.weight"][0]
    keys = dict.fromkeys(["vocab_size", "attention.head_count_kv", "attention.key_length", "attention.value_length"])
    assert_runs_and_comes_back(rewritten(keys | {"classifier.output_labels": ["LABEL_0"]}, arrays), outputs("hf"))
    assert read_json("back/config.json")["model_type"] == comes_back_as


def test_another_converters_reranker():
    """It has neither labels nor a pooling_type, and if it is a BERT, no pooler."""
    write_classifier({"num_labels": 1, "type_vocab_size": 1})
    head = arrays_of(convert("hf", Path("model.gguf")))["cls.output.weight"][0]
    tensors = {"cls.weight": None, "cls.bias": None, "cls.output.weight": head}
    path = rewritten({"pooling_type": None, "classifier.output_labels": None}, tensors)
    assert "pooler" in run("convert", path, "back/").stderr
    assert np.abs(outputs("back") - encoders.scores(path, [TEXT], "rank")).max() < TOLERANCE
    run("diff", "back", path, "--include", "token_embd.weight")


@pytest.mark.parametrize("options", [[], ["--metadata", "tokenizer.ggml.model=none"]])
def test_robertas_positions_come_back_whatever_the_tokenizer_pads_with(options):
    write_encoder("RobertaModel", "roberta", ROBERTA | {"pad_token_id": 3})
    edit_json("hf/tokenizer_config.json", model_max_length=None)
    run("convert", convert("hf", Path("model.gguf"), *options), "back/")
    config = read_json("back/config.json")
    assert (config["pad_token_id"], config["max_position_embeddings"]) == (3, 160)
    assert not [key for key in config if "tensorferry" in key]
    assert options or read_json("back/tokenizer_config.json")["model_max_length"] == 156


def test_the_pad_token_id_may_be_an_eos_that_no_text_gets():
    write_encoder("RobertaModel", "gpt-2", ROBERTA | {"max_position_embeddings": 700})
    edit_json(pad_token_id=transformers.AutoTokenizer.from_pretrained("hf").eos_token_id)
    convert("hf", Path("model.gguf"))


def test_the_pad_token_id_must_be_in_no_ordinary_text():
    write_encoder("RobertaModel", "wordpiece", ROBERTA | {"pad_token_id": 0, "max_position_embeddings": 700})
    tokenizer = transformers.AutoTokenizer.from_pretrained("hf")
    for token in ("the", "[UNK]"):
        edit_json(pad_token_id=tokenizer.convert_tokens_to_ids(token))
        assert f'"{token}", which is in ordinary texts' in inexact_cause("hf", f"{len(token)}.gguf")


def test_a_gguf_with_impossible_numbers():
    write_encoder("RobertaModel", "roberta", ROBERTA)
    for key in ("general.tensorferry.pad_token_id", "bert.context_length", "bert.attention.head_count"):
        change_gguf(convert("hf", Path("model.gguf")), setting(key, 2**31 - 1))
        assert "model.gguf" in error_of("convert", "model.gguf", "back/")


@pytest.mark.parametrize("mix", ["Q8_0", "Q4_K_M"])
def test_quantizes_as_llama_cpp(mix):
    settings = ROBERTA | {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1, "num_labels": 3}
    write_encoder("XLMRobertaForSequenceClassification", "xlm-roberta", settings)
    store_as()
    assert_quantizes_as_llama_cpp(mix, PAIRS)
    run("diff", "hf", f"{mix}.gguf", "--atol", "1")


def test_llama_cpp_gets_positions_and_types_in_f32():
    write_encoder("BertModel", "wordpiece", {})
    arrays = arrays_of(convert("hf", Path("model.gguf"), "--dtype", "f16"))
    types = [arrays[f"{name}.weight"].dtype for name in ("token_embd", "position_embd", "token_types")]
    assert types == ["f2", "f4", "f4"]
    assert difference("model.gguf", outputs("hf")) < 0.05


def test_an_adapter_follows_the_type_layer():
    write_classifier({"num_labels": 1})
    saved = Path("hf").rename("saved")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(saved)
    config = peft.LoraConfig(target_modules=r".*layer.*\.(query|value|dense)", init_lora_weights=False)
    adapted = peft.get_peft_model(model, config)
    adapted.save_pretrained("adapter")
    adapted.merge_and_unload().save_pretrained(shutil.copytree(saved, "hf"))
    base, expected = convert(saved, Path("base.gguf")), outputs("hf", PAIRS)
    assert difference(base, expected, PAIRS) > 2 * TOLERANCE
    lora = convert("adapter", Path("lora.gguf"), "--base", saved)
    for adapter in ["adapter", lora, convert(lora, "peft/", "--base", base)]:
        assert difference(convert(base, Path("model.gguf"), "--lora", adapter), expected, PAIRS) < TOLERANCE
    edit_json(id2label={"0": "negative", "1": "positive"})
    narrow = convert("adapter", Path("narrow.gguf"), "--base", "hf")
    assert "extra first layer" in error_of("convert", base, "merged.gguf", "--lora", narrow)

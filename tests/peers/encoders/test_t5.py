"""T5, mT5 and UMT5, whole or the encoder alone: tiny random models, and Flan-T5 as the hub serves it."""

import json
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from ml_dtypes import bfloat16
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

from judges import encoders, seq2seq
from judges.arrays import assert_identical
from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of
from judges.gguf_changes import mapping
from judges.programs import PEERS, convert, error_of, run, run_peer
from judges.refusals import error_with, inexact_cause_with
from judges.released_forms import store_as
from judges.rewritten_ggufs import arrays_of, rewritten
from judges.tiny_models import change_gguf, decoded_by_llama_cpp, hyperparameters, load, random_model, save
from judges.vocabularies import TEXTS, token_ids

SIZES = {"vocab_size": 608, "d_model": 64, "d_kv": 16, "d_ff": 96, "num_layers": 2, "num_heads": 4}
GATED = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
ODD = {"d_model": 40, "d_kv": 7, "num_heads": 3, "d_ff": 50, "layer_norm_epsilon": 0.01}
MODELS = {
    "the original": ("T5", {}),
    "a shallow decoder": (
        "T5",
        ODD | {"num_layers": 3, "num_decoder_layers": 1, "decoder_start_token_id": 5},
    ),
    "a deep decoder": ("T5", {"num_layers": 1, "num_decoder_layers": 3, "relative_attention_num_buckets": 10}),
    "tied and not scaled": ("T5", GATED),
    "mT5": ("MT5", ODD),
    "UMT5": ("UMT5", {"num_decoder_layers": 3, "relative_attention_num_buckets": 64}),
}
# Both are longer than the 128 positions at which the buckets end.
PROMPT, ANSWER = np.random.default_rng(0).integers(3, 590, (2, 140)).tolist()
SENTENCES = [TEXTS[0], "the default value of each option"]
TEXT = " ".join(SENTENCES * 3)
WHOLE, ENCODER = transformers.AutoModelForSeq2SeqLM, transformers.AutoModelForTextEncoding
EMBEDDINGS = ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"]
LAST_NORM = "decoder.final_layer_norm.weight"
MODEL = Path("model.gguf")


def write_t5(family="T5", settings=None, kind="ForConditionalGeneration"):
    model = random_model(family + kind, SIZES | (settings or {}))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith(".q.weight"):
                parameter *= 0.2  # T5 does not scale its scores, and sharp attention would magnify every rounding.
            if "relative_attention_bias" in name:
                parameter *= 8
    save(model, "t5")
    edit_json("hf/tokenizer.json", normalizer=None)  # gguf-py takes seconds to read a normalizer's table.
    Path("hf/spiece.model").unlink()
    return load("hf", ENCODER if kind == "EncoderModel" else WHOLE)


def write_flan(family="T5", **settings):
    """Writes a model with a head of its own, and transformers 4's config."""
    write_t5(family, GATED | settings)
    edit_weights({"lm_head.weight": weights_of()["shared.weight"][::-1] * np.float32(0.3)})
    config = read_json("hf/config.json") | {"tie_word_embeddings": False}
    for key in ["scale_decoder_outputs", "dense_act_fn", "is_gated_act", "relative_attention_max_distance"]:
        config.pop(key, None)
    Path("hf/config.json").write_text(json.dumps(config))
    return load("hf", WHOLE)


def computed_by(model):
    start = getattr(model.config, "decoder_start_token_id", 0)
    with torch.no_grad():
        output = model(input_ids=torch.tensor([PROMPT]), decoder_input_ids=torch.tensor([[start, *ANSWER]]))
    return {"states": output.encoder_last_hidden_state[0].numpy(), "logits": output.logits[0].numpy()}


def difference(ours, theirs):
    """Returns the largest difference, as a share of the largest value."""
    return np.abs(ours - theirs).max() / np.abs(theirs).max()


def difference_in_llama_cpp(model, path):
    theirs = seq2seq.translate(path, PROMPT, ANSWER)
    found = max(difference(theirs[name], expected) for name, expected in computed_by(model).items())
    print(f"llama.cpp differs by {found:.1e}")
    return found


def assert_runs_as(model, path):
    assert difference_in_llama_cpp(model, path) < 0.002


def assert_there_and_back(model):
    assert run("convert", "hf", MODEL, "--quiet").stderr == ""
    assert_runs_as(model, MODEL)
    assert run("convert", MODEL, "back/", "--quiet").stderr == ""
    back = load("back", WHOLE)
    assert type(back) is type(model)
    assert difference(computed_by(back)["logits"], computed_by(model)["logits"]) < 1e-6
    assert back.generation_config.decoder_start_token_id == getattr(model.config, "decoder_start_token_id", 0)
    run("diff", "hf", MODEL)
    assert hyperparameters(convert("back", Path("again.gguf"))) == hyperparameters(MODEL)


def assert_encodes_as(model, path):
    (tokens,) = token_ids(Path("hf"), [TEXT])
    assert len(tokens) > 128
    with torch.no_grad():
        expected = model(torch.tensor([tokens])).last_hidden_state[0].numpy()
    assert gguf.GGUFReader(path).fields["general.architecture"].contents() == "t5encoder"
    found = difference(encoders.token_states(path, TEXT), expected)
    print(f"llama.cpp's encoder differs by {found:.1e}")
    assert found < 0.005


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(name):
    assert_there_and_back(write_t5(*MODELS[name]))
    assert_identical(weights_of("back"), weights_of())


@pytest.mark.parametrize("family", ["T5", "MT5", "UMT5"])
def test_a_head_of_its_own(family):
    model = write_flan(family)
    assert_there_and_back(model)
    assert_identical(weights_of("back"), weights_of())
    assert read_json("back/config.json")["tie_word_embeddings"] is False

    model.save_pretrained("hf")  # transformers 5 calls this head tied.
    assert run("convert", "hf", "saved.gguf", "--quiet").stderr == ""
    assert Path("saved.gguf").read_bytes() == MODEL.read_bytes()


def test_a_scaled_head_of_its_own():
    write_flan()
    edit_json(tie_word_embeddings=True)
    model = load("hf", WHOLE)
    assert_runs_as(model, convert("hf", MODEL))
    run("convert", MODEL, "back/")
    assert_runs_as(load("back", WHOLE), MODEL)


def test_an_untied_head_must_be_there():
    write_flan()
    assert "lm_head.weight" in inexact_cause("hf", MODEL, "--exclude", "lm_head.weight")


def test_the_scale_matters_and_comes_back_exactly():
    model = write_t5("T5", ODD)
    change_gguf(convert("hf", MODEL), mapping("dec.output_norm.weight", lambda values: values * 40**0.5))
    assert difference_in_llama_cpp(model, MODEL) > 1

    write_t5("T5", {"d_model": 1000, "num_layers": 1})
    run("convert", convert("hf", MODEL), "back/")
    assert len(hyperparameters(MODEL)["t5.tensorferry.odd_values"]) > 5
    assert_identical(weights_of("back"), weights_of())
    assert "tensorferry" not in Path("back/config.json").read_text()


def test_the_generation_config_names_the_start_token():
    write_t5()
    edit_json("hf/generation_config.json", decoder_start_token_id=7, do_sample=True, temperature=0.5)
    run("convert", convert("hf", MODEL), "back/")
    assert hyperparameters(MODEL)["t5.decoder_start_token_id"] == 7
    generation = transformers.GenerationConfig.from_pretrained("back")
    assert (generation.decoder_start_token_id, generation.temperature) == (7, 0.5)


def test_the_copies_of_the_embedding():
    write_t5()
    expected, shared = convert("hf", MODEL).read_bytes(), weights_of()["shared.weight"]
    names = [*EMBEDDINGS, "lm_head.weight"]
    for stored in [names, names[1:3], *([name] for name in names[1:])]:
        edit_weights(dict.fromkeys(names) | dict.fromkeys(stored, shared))
        assert convert("hf", MODEL).read_bytes() == expected, stored

    edit_weights({"shared.weight": shared, "decoder.embed_tokens.weight": shared + 1})
    assert "decoder.embed_tokens.weight" in inexact_cause("hf", "other.gguf")
    assert convert("hf", MODEL, "--exclude", "decoder.embed_tokens.weight").read_bytes() == expected


def test_only_layers_of_zeros_are_dropped():
    write_t5("T5", {"num_decoder_layers": 3})
    convert("hf", MODEL)
    for key in ["t5.block_count", "t5.tensorferry.encoder_block_count"]:
        assert "enc.blk.1.attn_norm" in error_of("convert", MODEL, "back/", "--metadata", f"{key}=1")


def test_a_checkpoint_of_2019():
    model = write_t5()
    unused = {"decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight": torch.ones(32, 4)}
    torch.save(model.state_dict() | unused, "hf/pytorch_model.bin")
    Path("hf/model.safetensors").unlink()
    config = SIZES | {"architectures": ["T5WithLMHeadModel"], "model_type": "t5", "n_positions": 256}
    Path("hf/config.json").write_text(json.dumps(config))
    assert run("convert", "hf", MODEL, "--quiet").stderr == ""
    assert_runs_as(model, MODEL)
    assert hyperparameters(MODEL)["t5.context_length"] == 256
    assert "output.weight" not in arrays_of()


def test_f16_weights_beside_an_f32_wo():
    write_t5()
    edit_weights({name: array.astype("f2") for name, array in weights_of().items() if ".wo." not in name})
    arrays = arrays_of(convert("hf", MODEL))
    assert (arrays["enc.blk.0.ffn_down.weight"].dtype, arrays["enc.blk.0.ffn_up.weight"].dtype) == ("f4", "f2")
    assert difference_in_llama_cpp(load("hf", WHOLE), MODEL) < 0.005


def test_a_chat_template_does_not_take_the_eos_away():
    write_t5()
    edit_json("hf/tokenizer_config.json", chat_template="{{ messages[0].content }}")
    assert gguf.GGUFReader(convert("hf", MODEL)).fields["tokenizer.ggml.add_eos_token"].contents()


@pytest.mark.parametrize("family", ["T5", "UMT5"])
def test_a_gguf_of_llama_cpps_converter(family):
    """That converter leaves the scale out and does not name the family. Older ones write no decoder_block_count."""
    write_t5(family)
    keys = {"context_length": 512, "embedding_length": 64, "feed_forward_length": 96, "block_count": 2}
    keys |= {"attention.head_count": 4, "attention.key_length": 16, "attention.value_length": 16}
    keys |= {"attention.layer_norm_epsilon": 1e-6, "attention.layer_norm_rms_epsilon": 1e-6}
    keys |= {"attention.relative_buckets_count": 32, "decoder_start_token_id": 0}
    tensors = {"dec.output_norm.weight": weights_of()[LAST_NORM]}
    tensors["dec.blk.0.cross_attn_rel_b.weight"] = np.ones((32, 4), "f4")
    theirs = rewritten(keys, tensors, convert("hf", MODEL), keeps_keys=False)
    run("convert", theirs, "back/")
    assert_runs_as(load("back", WHOLE), theirs)
    assert_identical(weights_of("back"), weights_of())
    for key, value in {"attention.head_count_kv": 2, "attention.value_length": 8, "attention.causal": "false"}.items():
        assert key in error_of("convert", MODEL, "refused/", "--metadata", f"t5.{key}={value}")


@pytest.mark.parametrize(("family", "settings"), [("T5", {}), ("MT5", ODD), ("UMT5", {"num_layers": 3})])
def test_an_encoder_there_and_back(family, settings):
    model = write_t5(family, settings, "EncoderModel")
    assert run("convert", "hf", MODEL, "--quiet").stderr == ""
    assert_encodes_as(model, MODEL)
    run("convert", MODEL, "back/")
    assert_identical(weights_of("back"), weights_of())
    back = load("back", ENCODER)
    assert back.config.architectures == [type(model).__name__]
    assert_encodes_as(back, MODEL)
    run("diff", "hf", MODEL)


def test_an_encoder_must_be_marked_as_not_causal():
    model = write_t5(kind="EncoderModel")
    with pytest.raises(AssertionError, match=r"< 0\.005"):
        assert_encodes_as(model, convert("hf", MODEL, "--metadata", "t5encoder.attention.causal=true"))


def test_the_encoder_of_a_whole_model():
    encoder = write_flan().encoder
    assert_encodes_as(encoder, convert("hf", MODEL, "--exclude", "decoder.*", "--exclude", "lm_head.weight"))
    expected = MODEL.read_bytes()
    assert convert("hf", MODEL, "--include", "encoder.*", "--include", "shared.*").read_bytes() == expected
    assert convert("hf", MODEL, "--exclude", "decoder.*").read_bytes() == expected
    assert "missing" in error_of("convert", "hf", "broken.gguf", "--exclude", LAST_NORM)
    edit_json(architectures=["T5EncoderModel"])
    assert "decoder is left out" in run("convert", "hf", MODEL).stderr
    assert MODEL.read_bytes() == expected


def test_a_sentence_transformer():
    write_flan()
    model = SentenceTransformer(modules=[Transformer("hf"), Pooling(64)], device="cpu")
    model.save("st", create_model_card=False)
    expected = model.encode(SENTENCES)
    assert difference(encoders.embeddings(convert("st", MODEL), SENTENCES), expected) < 0.002
    run("convert", MODEL, "back/")
    assert difference(SentenceTransformer("back", device="cpu").encode(SENTENCES), expected) < 1e-5

    for name in ["config.json", "model.safetensors"]:  # These are the whole model's.
        shutil.copy(f"hf/{name}", "st")
    assert hyperparameters(convert("st", Path("whole.gguf"))) == hyperparameters(MODEL)

    model.append(Dense(64, 64, bias=False, activation_function=torch.nn.Identity()))
    model.save("dense", create_model_card=False)
    assert "Dense" in inexact_cause("dense", "dense.gguf")


@pytest.mark.parametrize("family", ["T5", "UMT5"])
def test_transformers_loads_a_pipelines_text_encoder(family):
    model = write_t5(family, GATED | {"dense_act_fn": "gelu_new"}, "EncoderModel")
    Path("text_encoder_2").mkdir()
    for name in ["config.json", "model.safetensors"]:
        shutil.copy(f"hf/{name}", "text_encoder_2")
    assert "--metadata tokenizer.ggml.model=none" in error_of("convert", "text_encoder_2", MODEL)
    # transformers tells UMT5 by the model's name, and reads no activation from a GGUF.
    convert("text_encoder_2", MODEL, "--metadata", "tokenizer.ggml.model=none", "--metadata", f"general.name={family}")
    loaded = type(model).from_pretrained(".", gguf_file=str(MODEL), dense_act_fn="gelu_new")
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    tokens = torch.tensor([PROMPT])
    torch.testing.assert_close(loaded(tokens).last_hidden_state, model(tokens).last_hidden_state, rtol=0, atol=1e-4)
    run("convert", MODEL, "back/")
    assert load("back", ENCODER).config.eos_token_id == 1
    for path in Path("hf").glob("tokenizer*"):
        shutil.copy(path, "text_encoder_2")
    assert_encodes_as(model, convert("text_encoder_2", MODEL))


def test_variants_are_refused():
    write_flan()
    for key, value in [
        ("relative_attention_max_distance", 64),
        ("feed_forward_proj", "gated-silu"),
        ("dense_act_fn", "relu"),
        ("is_causal", False),
    ]:
        assert key in inexact_cause_with({key: value})
    for key, value in [
        ("feed_forward_proj", "gelu"),
        ("relative_attention_num_buckets", 2),
        ("relative_attention_num_buckets", 256),
        ("decoder_start_token_id", 608),
        ("num_decoder_layers", 0),
        ("num_decoder_layers", 2**31 - 1),
        ("num_heads", 0),
    ]:
        assert key in error_with({key: value})


@pytest.mark.parametrize(
    ("family", "task", "words"),
    [
        ("T5", "SequenceClassification", "sequence classification"),
        ("MT5", "TokenClassification", "token classification"),
        ("UMT5", "QuestionAnswering", "question answering"),
    ],
)
def test_other_heads_are_refused(family, task, words):
    model = random_model(f"{family}For{task}", SIZES)
    save(model, "t5")
    cause = inexact_cause("hf", "lenient.gguf")
    assert words in cause
    convert("hf", MODEL, *cause[cause.index("--exclude") :].replace("'", "").split())
    run("diff", "lenient.gguf", MODEL)
    run("convert", MODEL, "back/")
    assert read_json("back/config.json")["architectures"] == [f"{family}EncoderModel"]


@pytest.mark.parametrize(
    ("kind", "settings"), [("ForConditionalGeneration", {"num_decoder_layers": 4}), ("EncoderModel", GATED)]
)
def test_quantizes_bf16_as_llama_cpp(kind, settings):
    write_t5("T5", settings | {"d_model": 256, "d_kv": 64, "d_ff": 256, "num_layers": 3}, kind)
    store_as(bfloat16)
    convert("hf", MODEL)
    for mix in ["Q8_0", "Q3_K_M", "Q4_K_S", "Q4_K_M"]:
        run_peer("llama-quantize", MODEL, "theirs.gguf", mix, 1)
        subprocess.check_call(["cmp", convert("hf", Path("ours.gguf"), "--quantize", mix), "theirs.gguf"])
    run("convert", "ours.gguf", "back/")
    if kind == "EncoderModel":
        assert np.isfinite(encoders.token_states("ours.gguf", TEXT)).all()
        assert_encodes_as(load("back", ENCODER), decoded_by_llama_cpp("ours.gguf"))
    else:
        assert np.isfinite(seq2seq.translate("ours.gguf", PROMPT, ANSWER[:4])["logits"]).all()
        assert_runs_as(load("back", WHOLE), decoded_by_llama_cpp("ours.gguf"))


def test_flan_t5_gives_transformers_greedy_text_and_comes_back():
    real = snapshot_download("google/flan-t5-small", allow_patterns=["*.json", "spiece.model", "model.safetensors"])
    assert run("convert", real, MODEL, "--quiet").stderr == ""
    run("convert", MODEL, "back/")
    assert_identical(weights_of("back"), weights_of(real))
    assert token_ids(Path("back"), TEXTS) == token_ids(Path(real), TEXTS)
    config, original = read_json("back/config.json"), read_json(f"{real}/config.json")
    assert all(config[key] == original[key] for key in config.keys() & original.keys())

    model, tokenizer = WHOLE.from_pretrained(real), transformers.AutoTokenizer.from_pretrained(real)
    complete = [PEERS / "bin/llama-completion", "-m", MODEL, "-no-cnv", "--temp", "0", "-n", "20", "-t", "1", "-p"]
    for prompt in [
        "translate English to German: The house is wonderful, and the café is naïve.",
        "Answer the question. Why is the sky blue?",
        "summarize: " + "The council met on Monday and voted to build a new bridge over the river. " * 9,
    ]:
        answer = model.generate(**tokenizer(prompt, return_tensors="pt"), do_sample=False, max_new_tokens=20)[0]
        text = subprocess.check_output(
            [*complete, prompt], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, text=True
        )
        assert len(answer) > 4
        assert text.replace("[end of text]", "").strip() == tokenizer.decode(answer, skip_special_tokens=True)

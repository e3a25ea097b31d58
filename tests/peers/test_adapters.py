"""Merged folders, which have to load in transformers and compute what PEFT's adapted model does."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from peft import LoraConfig, PeftModel, TrainableTokensConfig, get_peft_model
from tokenizers import Tokenizer, models

from judges.folders import read_json
from judges.programs import error_of, run

SMALL = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = SMALL | {"num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0}
GPT2 = {"vocab_size": 96, "n_embd": 32, "n_layer": 1, "n_head": 2, "pad_token_id": 0}
BART = {"vocab_size": 96, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "eos_token_id": 18}
GEMMA3 = {
    "text_config": DECODER,
    "vision_config": SMALL | {"image_size": 16, "patch_size": 8},
    "mm_tokens_per_image": 4,
}
TOKENS = {"input_ids": torch.arange(3, 19)[None]}


def save_base(name, settings):
    torch.manual_seed(0)
    architecture = getattr(transformers, name)
    architecture(architecture.config_class(**settings)).save_pretrained("hf")


def adapt(model, config=None, **settings):
    config = config or LoraConfig(**{"r": 4, "lora_alpha": 12, "target_modules": "all-linear"} | settings)
    adapted = get_peft_model(model, config)
    with torch.no_grad():
        for parameter in adapted.parameters():
            parameter += parameter.requires_grad * 0.1 * torch.randn_like(parameter)
    adapted.save_pretrained("adapter")
    return adapted.eval()


def assert_merges(adapted, inputs=TOKENS, adapter="adapter"):
    """Returns the merged model, as the class that its config names."""
    shutil.rmtree("merged", ignore_errors=True)
    assert "warning" not in run("convert", "hf", "merged/", "--lora", adapter).stderr
    (name,) = transformers.AutoConfig.from_pretrained("merged").architectures
    assert name == type(adapted.get_base_model()).__name__
    merged, found = getattr(transformers, name).from_pretrained("merged", output_loading_info=True)
    assert not any(found.values()), found
    torch.testing.assert_close(merged(**inputs)[0], adapted(**inputs)[0], atol=1e-4, rtol=1e-4)
    return merged


@pytest.mark.parametrize(
    ("base", "settings", "head", "task", "labels"),
    [
        ("LlamaForCausalLM", DECODER, "SequenceClassification", "SEQ_CLS", 1),
        ("Qwen3ForCausalLM", DECODER | {"tie_word_embeddings": True}, "TokenClassification", "TOKEN_CLS", 5),
        ("Gemma3ForCausalLM", DECODER, "SequenceClassification", "SEQ_CLS", 3),
        ("GPT2Model", GPT2, "SequenceClassification", "SEQ_CLS", 3),
        ("BartForConditionalGeneration", BART, "SequenceClassification", "SEQ_CLS", 3),
        ("GPTNeoXForCausalLM", SMALL, "SequenceClassification", "SEQ_CLS", 3),
        ("BertForPreTraining", SMALL, "SequenceClassification", "SEQ_CLS", 4),
        ("BertModel", SMALL, "QuestionAnswering", "QUESTION_ANS", 2),
        ("BertForSequenceClassification", SMALL, "SequenceClassification", "SEQ_CLS", 7),
        ("RobertaForMaskedLM", SMALL, "SequenceClassification", "SEQ_CLS", 3),
        ("DistilBertForMaskedLM", SMALL, "SequenceClassification", "SEQ_CLS", 3),
        ("ModernBertForMaskedLM", SMALL | {"pad_token_id": 0}, "TokenClassification", "TOKEN_CLS", 3),
    ],
)
def test_an_adapter_with_a_new_head(base, settings, head, task, labels):
    save_base(base, settings)
    loader = getattr(transformers, f"AutoModelFor{head}")
    model = loader.from_pretrained("hf", num_labels=labels, ignore_mismatched_sizes=True)
    layers = r".*\.\d+\..*(proj|query|dense|c_attn|lin1|Wqkv|q)"
    saved = ["classification_head"] if base.startswith("Bart") else None
    assert (
        assert_merges(adapt(model, task_type=task, target_modules=layers, modules_to_save=saved)).config.num_labels
        == labels
    )


def test_a_classifier_whose_pooler_was_never_saved():
    save_base("BertForMaskedLM", SMALL)
    model = transformers.AutoModelForSequenceClassification.from_pretrained("hf")
    adapt(model, task_type="SEQ_CLS", target_modules=["query"])
    assert "pooler" in error_of("convert", "hf", "merged/", "--lora", "adapter")
    model = transformers.AutoModelForSequenceClassification.from_pretrained("hf")
    assert_merges(adapt(model, task_type="SEQ_CLS", target_modules=["query"], modules_to_save=["pooler"]))


def test_an_image_classifier_with_an_adapter_on_a_convolution():
    save_base("ResNetForImageClassification", {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]})
    model = transformers.AutoModelForImageClassification.from_pretrained("hf")
    adapted = adapt(model, target_modules=["convolution"], use_dora=True, modules_to_save=["classifier"])
    assert_merges(adapted, {"pixel_values": torch.randn(1, 3, 16, 16)})


@pytest.mark.parametrize(
    ("base", "settings", "adapter"),
    [
        ("GPT2LMHeadModel", GPT2, {"use_dora": True, "target_modules": ["c_attn", "c_proj"]}),
        ("LlamaForCausalLM", DECODER, {"use_dora": True, "target_modules": ["embed_tokens"]}),
        ("Qwen2ForCausalLM", DECODER, {"lora_bias": True, "target_modules": ["q_proj"]}),
        ("GPTNeoXForCausalLM", SMALL, {"target_modules": ["lm_head", "dense"]}),
        ("BioGptForCausalLM", SMALL, {"target_modules": ["embed_tokens", "q_proj"]}),
        ("CTRLLMHeadModel", GPT2 | {"dff": 48}, {"target_modules": ["w"]}),
        ("Gemma3ForConditionalGeneration", GEMMA3, {}),
        ("Gemma3ForConditionalGeneration", GEMMA3, {"target_modules": ["embed_tokens"]}),
    ],
)
def test_variants_and_architectures(base, settings, adapter):
    save_base(base, settings)
    assert_merges(adapt(getattr(transformers, base).from_pretrained("hf"), **adapter))


TOKEN_ADAPTERS = {
    "alone": lambda ids: TrainableTokensConfig(token_indices=ids, target_modules=["embed_tokens", "lm_head"]),
    "with lora": lambda ids: LoraConfig(target_modules=["q_proj"], trainable_token_indices=ids),
    "with other tokens in the head": lambda ids: LoraConfig(
        target_modules=["q_proj"], trainable_token_indices={"embed_tokens": ids, "lm_head": [7, *ids[1:]]}
    ),
    "with lora on the head": lambda ids: LoraConfig(target_modules=["lm_head"], trainable_token_indices=ids),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", TOKEN_ADAPTERS)
@pytest.mark.parametrize("added", [0, 2])
@pytest.mark.parametrize("tied", [False, True])
def test_trainable_tokens(tied, added, kind):
    save_base("LlamaForCausalLM", DECODER | {"tie_word_embeddings": tied})
    model = transformers.AutoModelForCausalLM.from_pretrained("hf")
    model.resize_token_embeddings(96 + added)
    ids = [4, *range(96, 96 + added)]
    adapted, inputs = adapt(model, TOKEN_ADAPTERS[kind](ids)), {"input_ids": torch.tensor([[3, 7, *ids]])}
    assert assert_merges(adapted, inputs).config.tie_word_embeddings == (tied and "head" not in kind)
    adapted.save_pretrained("small", save_embedding_layers=False)
    if added and not tied and "lora" in kind:
        assert "random rows" in error_of("convert", "hf", "other/", "--lora", "small")
    else:
        assert_merges(adapted, inputs, "small")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("version", [None, "0.21.0", "0.21.1.dev0", "0.21.1", "0.22.0"])
def test_older_versions_doubled_the_output_of_multihead_attention(version):
    sizes = SMALL | {"image_size": 16, "patch_size": 8}
    save_base("SiglipVisionModel", sizes)
    adapt(transformers.SiglipVisionModel.from_pretrained("hf"), target_modules=["attention"])
    settings = read_json("adapter/adapter_config.json") | {"peft_version": version}
    Path("adapter/adapter_config.json").write_text(json.dumps({k: v for k, v in settings.items() if v is not None}))
    adapted = PeftModel.from_pretrained(transformers.SiglipVisionModel.from_pretrained("hf"), "adapter")
    inputs = {"pixel_values": torch.randn(1, 3, 16, 16)}
    torch.testing.assert_close(assert_merges(adapted, inputs)(**inputs)[1], adapted(**inputs)[1], atol=1e-4, rtol=1e-4)


def test_generation_stops_at_the_token_that_training_chose():
    save_base("LlamaForCausalLM", DECODER | {"eos_token_id": 2})
    adapted = adapt(transformers.AutoModelForCausalLM.from_pretrained("hf"))
    first = adapted(**TOKENS).logits[0, -1].argmax().item()
    for folder, eos in {"hf": 2, "adapter": first}.items():
        vocabulary = Tokenizer(models.Unigram([(f"<{number}>", -1.0) for number in range(96)]))
        transformers.PreTrainedTokenizerFast(tokenizer_object=vocabulary, eos_token=f"<{eos}>").save_pretrained(folder)
    assert first != 2
    assert assert_merges(adapted).generate(**TOKENS, max_new_tokens=5)[0, 16:].tolist() == [first]

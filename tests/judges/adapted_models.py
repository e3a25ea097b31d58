"""Tiny models of every family with random PEFT adapters, and llama.cpp's logits with a GGUF adapter."""

import re
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model

from judges import llama_cpp
from judges.programs import run_peer
from judges.qwen_models import EXPERTS, HYBRID, MULTIMODAL, SHARED_EXPERT
from judges.tiny_models import PROMPT, SIZES, TOLERANCE, load, logits, random_model, random_wrapper, save

IDS = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
LOCAL = {"num_local_experts": 3, "num_experts_per_tok": 2}
ROUTED = {"moe_intermediate_size": 32, "n_routed_experts": 4, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1}
MLA = {"num_key_value_heads": 4, "q_lora_rank": 24, "kv_lora_rank": 32, "qk_nope_head_dim": 16, "v_head_dim": 12}
MLA |= ROUTED | {"qk_rope_head_dim": 8, "first_k_dense_replace": 1}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16}
GEMMA4 = {"head_dim": 16, "global_head_dim": 32, "sliding_window": 16, "final_logit_softcapping": 5.0}
GEMMA4 |= {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
PER_LAYER = {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 608, "num_kv_shared_layers": 2}
GEMMA4_MOE = {"hidden_size_per_layer_input": 0, "enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
GEMMA4_MOE |= {"moe_intermediate_size": 32, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
GRANITE = {"attention_multiplier": 0.4, "embedding_multiplier": 3.0, "residual_multiplier": 0.7}
MAMBA = {"mamba_n_heads": 8, "mamba_d_state": 16, "mamba_chunk_size": 32, "shared_intermediate_size": 48}
MAMBA |= {"position_embedding_type": "nope", "layer_types": ["mamba", "attention"]}
NEMOTRON = {"mamba_num_heads": 6, "mamba_head_dim": 16, "ssm_state_size": 16, "n_groups": 3, "chunk_size": 32}
NEMOTRON |= ROUTED | {"head_dim": 24, "moe_shared_expert_intermediate_size": 48, "num_hidden_layers": 3}
LFM2 = {"layer_types": ["conv", "full_attention"]}
LLAMA4 = {"head_dim": 16, "num_local_experts": 4, "intermediate_size_mlp": 128, "interleave_moe_layer_step": 2}
LLAMA4 |= {"num_hidden_layers": 4}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}

# Each family's class of causal language model, without "ForCausalLM", its tokenizer and its settings.
FAMILIES = {
    "llama": ("Llama", "llama-bpe", {}),
    "llama4": ("Llama4", "gpt-4o", LLAMA4),
    "mixtral": ("Mixtral", "llama.model", LOCAL),
    "ministral3": ("Ministral3", "tekken", {"head_dim": 32, "rope_parameters": YARN | {"llama_4_scaling_beta": 0.3}}),
    "qwen2": ("Qwen2", "qwen2", {}),
    "qwen3": ("Qwen3", "qwen2", {"head_dim": 32}),
    "qwen2moe": ("Qwen2Moe", "qwen2", EXPERTS | SHARED_EXPERT),
    "qwen3moe": ("Qwen3Moe", "qwen2", EXPERTS | {"norm_topk_prob": True}),
    "qwen3next": ("Qwen3Next", "qwen2", HYBRID | EXPERTS | SHARED_EXPERT),
    "qwen35": ("Qwen3_5", "qwen2", HYBRID),
    "qwen35moe": ("Qwen3_5Moe", "qwen2", HYBRID | EXPERTS | SHARED_EXPERT),
    "gemma2": ("Gemma2", "gemma.model", GEMMA),
    "gemma3": ("Gemma3", "gemma.model", GEMMA | {"num_hidden_layers": 6}),
    "gemma4": ("Gemma4", "gemma.model", GEMMA4 | PER_LAYER),
    "gemma4moe": ("Gemma4", "gemma.model", GEMMA4 | GEMMA4_MOE),
    "gpt-oss": ("GptOss", "gpt-4o", LOCAL | {"head_dim": 64, "sliding_window": 16, "rope_parameters": YARN}),
    "deepseek2": ("DeepseekV2", "llama-bpe", MLA | {"q_lora_rank": None}),
    "deepseek3": ("DeepseekV3", "llama-bpe", MLA),
    "glm4moelite": ("Glm4MoeLite", "llama-bpe", MLA),
    "glm4moe": ("Glm4Moe", "llama-bpe", ROUTED | {"head_dim": 32}),
    "glm4": ("Glm4", "llama-bpe", {"head_dim": 16}),
    "chatglm": ("Glm", "llama-bpe", {"head_dim": 16}),
    "minimax": ("MiniMaxM2", "llama-bpe", LOCAL | {"head_dim": 32}),
    "phi3": ("Phi3", "llama.model", {}),
    "granite": ("Granite", "smollm", GRANITE),
    "granitemoe": ("GraniteMoeShared", "smollm", GRANITE | LOCAL | {"shared_intermediate_size": 48}),
    "granitehybrid": ("GraniteMoeHybrid", "dbrx", GRANITE | MAMBA | LOCAL),
    "granitedense": ("GraniteMoeHybrid", "dbrx", GRANITE | MAMBA | {"num_local_experts": 0, "num_experts_per_tok": 0}),
    "lfm2": ("Lfm2", "llama-bpe", LFM2 | {"block_multiple_of": 16}),
    "lfm2moe": ("Lfm2Moe", "llama-bpe", LFM2 | EXPERTS | {"num_dense_layers": 1}),
    "nemotron": ("NemotronH", "tekken", NEMOTRON | {"hybrid_override_pattern": "M*-"}),
    "nemotronmoe": ("NemotronH", "tekken", NEMOTRON | {"hybrid_override_pattern": "M*E", "moe_latent_size": 48}),
    "olmo2": ("Olmo2", "llama-bpe", {}),
    "olmoe": ("Olmoe", "gpt-2", {"num_key_value_heads": 4, "num_experts": 4, "num_experts_per_tok": 2}),
    "seed-oss": ("SeedOss", "qwen2", {"head_dim": 32}),
    "smollm3": ("SmolLM3", "llama-bpe", {}),
    "gpt2": ("GPT2", "gpt-2", {}),
}

T5 = {"d_model": 64, "d_kv": 16, "d_ff": 96, "num_layers": 2, "num_heads": 4, "vocab_size": 608}
BERT = {key: value for key, value in SIZES.items() if key != "num_key_value_heads"}
MODERNBERT = {"local_attention": 16, "pad_token_id": 598, "bos_token_id": 596, "cls_token_id": 596}
MODERNBERT |= {"eos_token_id": 597, "sep_token_id": 597}
# Each encoder's class, its tokenizer and its settings.
ENCODERS = {
    "bert": ("BertModel", "wordpiece", BERT),
    "xlm-roberta": ("XLMRobertaModel", "xlm-roberta", BERT | {"type_vocab_size": 1}),
    "distilbert": ("DistilBertModel", "wordpiece", BERT | {"hidden_dim": 80}),
    "modernbert": ("ModernBertModel", "modernbert", BERT | MODERNBERT),
    "t5": ("T5ForConditionalGeneration", "t5", T5 | {"num_decoder_layers": 3}),
    "mt5": ("MT5ForConditionalGeneration", "t5", T5),
    "t5encoder": ("T5EncoderModel", "t5", T5 | {"feed_forward_proj": "gated-gelu"}),
    "embeddinggemma": ("Gemma3TextModel", "gemma.json", SIZES | GEMMA | {"use_bidirectional_attention": True}),
}
ENCODERS["embeddinggemma"][2]["layer_types"] = ["sliding_attention", "full_attention"]

LATENT_ATTENTION = ["q_proj", "q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj"]
# The linear layers on whose adapters llama.cpp aborts, or whose adapters it ignores.
NOT_APPLIED = dict.fromkeys(["deepseek2", "deepseek3", "glm4moelite"], LATENT_ATTENTION)
NOT_APPLIED |= {"glm4": ["o_proj", "down_proj"], "glm4moe": ["o_proj", "mlp.down_proj", "shared_experts.down_proj"]}
NOT_APPLIED |= {"gemma4": ["per_layer_model_projection"], "nemotronmoe": ["latent_proj"]}
WRAPPERS = ["Gemma3", "Gemma4", "Llama4", "Mistral3", *MULTIMODAL]
ROUTERS = r"\.(gate|router|router\.proj)\.weight$"


def write_base(name, **changes):
    """Saves a random model of the family as hf/, and returns it."""
    family, tokenizer, settings = FAMILIES[name]
    class_name = "GPT2LMHeadModel" if family == "GPT2" else f"{family}ForCausalLM"
    return load(save(random_model(class_name, SIZES | IDS | settings | changes), tokenizer))


def write_encoder(name):
    class_name, tokenizer, settings = ENCODERS[name]
    model = random_model(class_name, settings)
    for key, parameter in model.named_parameters():
        parameter.data *= 0.2 if key.endswith(".q.weight") else 1  # T5's sharp attention would magnify every rounding.
    return load(save(model, tokenizer), type(model))


def outputs_of(encoder, tokens):
    """Returns what `adapted_encoders.last_outputs` must."""
    inputs = {"input_ids": torch.tensor([tokens])}
    if hasattr(encoder, "decoder"):
        inputs["decoder_input_ids"] = torch.tensor([[0]])
    with torch.no_grad():
        return encoder(**inputs)[0][0, -1].numpy()


def write_multimodal(family):
    """Saves a random "<family>ForConditionalGeneration" as hf/, and returns it."""
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision |= {"image_size": 16, "patch_size": 8}
    _, tokenizer, text = FAMILIES.get({"Mistral3": "ministral3"}.get(family, family.lower()), ("", "qwen2", {}))
    text, vision = MULTIMODAL.get(
        family, (text | {"model_type": "ministral3"} if family == "Mistral3" else text, vision)
    )
    model = random_wrapper(
        family, text, vision_config=vision, **{"mm_tokens_per_image": 4} if family == "Gemma3" else {}
    )
    return load(save(model, tokenizer), type(model))


def adapt(model, **settings):
    """Saves a random adapter for the model as adapter/, and returns the adapted model."""
    adapted = get_peft_model(model, LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": "all-linear"} | settings))
    with torch.no_grad():
        for parameter in adapted.parameters():
            parameter += parameter.requires_grad * 0.05 * torch.randn_like(parameter)
    adapted.save_pretrained("adapter")
    return adapted.eval()


def logits_with_adapter(base, adapter):
    """Returns the tokens of PROMPT and the logits that follow them, as `llama_cpp.last_logits` does."""
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "--no-escape", "--no-warmup", "--threads", 1]
    saving = ["--save-logits", "--logits-output-dir", "logits"]
    run_peer("llama-debug", "-m", base, "--lora", adapter, "-p", PROMPT, *saving, *exact)
    stem = f"logits/llamacpp-{Path(base).stem}"
    return np.fromfile(f"{stem}-tokens.bin", "i4").tolist(), np.fromfile(f"{stem}.bin", "f4")


def adapt_everything(model, name, **settings):
    """Adapts each linear layer, router and stack of experts to which llama.cpp applies an adapter in that family."""
    skipped = [*NOT_APPLIED.get(name.lower(), []), "lm_head", "vision", "visual", "multi_modal"]
    skipped.append("mixer.out_proj")  # PEFT refuses to adapt this layer of Nemotron-H.
    matrices = [key for key, values in model.named_parameters() if values.dim() > 1]
    matrices = [key for key in matrices if not any(word in key for word in skipped)]
    linear = [
        key.removesuffix(".weight")
        for key in matrices
        if type(model.get_submodule(key.rpartition(".")[0])).__name__ in ("Linear", "Conv1D")
        and not re.search(ROUTERS, key)
    ]
    parameters = [key for key in matrices if re.search(rf"{ROUTERS}|experts\.(gate_up|up|down)_proj$", key)]
    return adapt(model, target_modules=linear, target_parameters=parameters, **settings)


def assert_runs_with(adapted, base="base.gguf", adapter="lora.gguf"):
    """llama.cpp must give the adapted model's logits with the adapter, and others without it."""
    tokens, theirs = logits_with_adapter(base, adapter)
    expected = logits(adapted, tokens)
    print(f"llama.cpp differs by {np.abs(theirs - expected).max():.1e}")
    assert np.abs(theirs - expected).max() < TOLERANCE
    assert np.abs(llama_cpp.last_logits(base, PROMPT)[1] - expected).max() > 5 * TOLERANCE

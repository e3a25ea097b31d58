"""Q4_K_M of the families whose tensors need no rule of their own. Each other family's file tests its mix."""

import pytest

from judges.tiny_models import assert_quantizes_as_llama_cpp, write_model

WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}
GEMMA = {"query_pre_attn_scalar": 64}
FAMILIES = {
    "Llama": {},
    "Mistral": {},
    "Mixtral": {"num_local_experts": 8},
    "Qwen2": {},
    "Qwen3": {},
    "Gemma2": GEMMA,
    "Gemma3": GEMMA,
    "Olmoe": {"num_key_value_heads": 4, "num_experts": 4, "num_experts_per_tok": 2, "eos_token_id": 597},
    "SeedOss": {},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_quantizes_as_llama_cpp(family):
    write_model(family, "qwen2", WIDE | FAMILIES[family])
    assert_quantizes_as_llama_cpp()

"""The settings of tiny Qwen models with experts or with linear attention."""

EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
SHARED_EXPERT = {"shared_expert_intermediate_size": 80}
HYBRID = {"num_hidden_layers": 4, "head_dim": 32, "linear_key_head_dim": 16, "linear_value_head_dim": 16}
HYBRID |= {"linear_num_key_heads": 2, "linear_num_value_heads": 6}
OTHER_HYBRID = {"num_hidden_layers": 5, "full_attention_interval": 2, "head_dim": 48, "num_key_value_heads": 1}
OTHER_HYBRID |= {"linear_key_head_dim": 32, "linear_value_head_dim": 32, "linear_conv_kernel_dim": 3}
OTHER_HYBRID |= {"linear_num_key_heads": 3, "linear_num_value_heads": 3, "tie_word_embeddings": True}

# The multimodal families, by their classes without "ForConditionalGeneration". Each has the settings of its text model
# and of its tower.
CHUNKED = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
INTERLEAVED = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
_QWEN2_TEXT = {"rope_parameters": CHUNKED, "rms_norm_eps": 1e-6}
_QWEN3_TEXT = {"rope_parameters": INTERLEAVED, "head_dim": 32, "num_hidden_layers": 3}
_HYBRID_TEXT = HYBRID | {"rope_parameters": INTERLEAVED | {"mrope_section": [3, 3, 2], "partial_rotary_factor": 0.5}}
_TOWER = {"depth": 3, "hidden_size": 32, "intermediate_size": 96, "num_heads": 2, "out_hidden_size": 64}
_QWEN3_TOWER = _TOWER | {"num_position_embeddings": 36}
MULTIMODAL = {
    "Qwen2VL": (_QWEN2_TEXT, {"depth": 2, "embed_dim": 32, "mlp_ratio": 3, "num_heads": 2, "hidden_size": 64}),
    "Qwen2_5_VL": (_QWEN2_TEXT, _TOWER | {"depth": 4, "fullatt_block_indexes": [1, 3]}),
    "Qwen3VL": (_QWEN3_TEXT, _QWEN3_TOWER | {"deepstack_visual_indexes": [0, 2]}),
    "Qwen3VLMoe": (_QWEN3_TEXT | EXPERTS, _QWEN3_TOWER | {"deepstack_visual_indexes": [1]}),
    "Qwen3_5": (_HYBRID_TEXT, _QWEN3_TOWER),
    "Qwen3_5Moe": (_HYBRID_TEXT | EXPERTS | SHARED_EXPERT, _QWEN3_TOWER),
}

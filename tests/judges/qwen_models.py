"""The settings of tiny Qwen models with experts or with linear attention."""

EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
SHARED_EXPERT = {"shared_expert_intermediate_size": 80}
HYBRID = {"num_hidden_layers": 4, "head_dim": 32, "linear_key_head_dim": 16, "linear_value_head_dim": 16}
HYBRID |= {"linear_num_key_heads": 2, "linear_num_value_heads": 6}
OTHER_HYBRID = {"num_hidden_layers": 5, "full_attention_interval": 2, "head_dim": 48, "num_key_value_heads": 1}
OTHER_HYBRID |= {"linear_key_head_dim": 32, "linear_value_head_dim": 32, "linear_conv_kernel_dim": 3}
OTHER_HYBRID |= {"linear_num_key_heads": 3, "linear_num_value_heads": 3, "tie_word_embeddings": True}
